"""Pessimism about pairs that the data does not support."""

import torch
from torch import Tensor

from mtrl.linalg.spectra import eigen

# A pair with no support at all has a standard error of this many times the largest label.
_UNSUPPORTED = 3.0


def caution_matrix(
    gram: Tensor, rows: int, noise: Tensor, labels: Tensor, caution: float
) -> Tensor:
    """The matrix `[C, k, k]` for which ‖φᵀ·matrix‖ is `caution` standard errors of Q.

    Args:
        gram: ΦᵀΦ of each block, `[C, k, k]`, over `rows` pairs.
        noise: The variance of a label around its fit.
        labels: Set the scale of what an unsupported pair could be worth.
    """
    values, vectors = eigen(gram)
    prior_variance = (_UNSUPPORTED * labels.abs().max()).square().clamp(min=1e-200)
    precision = (
        values / torch.maximum(noise, 1e-8 * prior_variance) + values.sum() / rows / prior_variance
    )
    return vectors * (caution * precision.clamp(min=1e-200).rsqrt()).unsqueeze(1)
