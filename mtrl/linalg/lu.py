"""LU factors of a batch of matrices, whatever their size.

After a call of `torch.set_num_threads`, MKL's batched LU fails on matrices of more than about 150
rows. Large ones are therefore factored one at a time.
"""

import torch
from torch import Tensor

_MAX_BATCHED_ROWS = 64


def lu_factor(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The factors `[B, m, m]` and the pivots `[B, m]` of `matrices [B, m, m]`."""
    parts = [matrices] if matrices.shape[-1] <= _MAX_BATCHED_ROWS else matrices.split(1)
    factors, pivots = map(torch.cat, zip(*map(torch.linalg.lu_factor, parts), strict=True))
    return factors, pivots


def solve(matrices: Tensor, columns: Tensor) -> Tensor:
    """M⁻¹·c `[B, m, K]`, for `matrices [B, m, m]` and `columns [B, m, K]`."""
    solution: Tensor = torch.linalg.lu_solve(*lu_factor(matrices), columns)
    return solution
