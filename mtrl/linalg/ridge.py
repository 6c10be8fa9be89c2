"""Many ridge regressions at once, from their Gram matrices."""

import torch
from torch import Tensor

from mtrl.linalg.spectra import eigen


class RidgeSystem:
    """Solves (XᵀX + λI)w = Xᵀy for any λ and y, after one factorisation of `gram [..., k, k]`."""

    def __init__(self, gram: Tensor) -> None:
        self.gram = gram
        values, self._vectors = eigen(gram)
        self._values = values.unsqueeze(-1)

    def solve(self, moments: Tensor, ridge: float | Tensor) -> Tensor:
        """Weights `[..., k, K]` from Xᵀy `[..., k, K]` and one ridge, or one for each column.

        A ridge of 0 gives the solution of least norm.
        """
        gains = torch.where(self._values > 0, 1 / (self._values + ridge), 0.0)
        return self._vectors @ (gains * (self._vectors.mT @ moments))

    def likeliest_ridge(self, moments: Tensor, energy: Tensor, rows: int) -> Tensor:
        """For each column, the ridge `[K]` of greatest marginal likelihood over all the systems.

        Args:
            moments: Xᵀy, `[..., k, K]`.
            energy: yᵀy summed over the systems, `[K]`.
            rows: How many rows all the systems have together.
        """
        values = self._values.flatten()
        squares = (self._vectors.mT @ moments).square().flatten(0, -2) * (values > 0)[:, None]
        grid = torch.logspace(-7, 4, 23, dtype=values.dtype, device=values.device)
        grid = grid * values.mean().clamp(min=1e-200)
        unexplained = energy - 1 / (values + grid[:, None]) @ squares
        cost = rows * unexplained.clamp(min=1e-12 * energy + 1e-300).log()
        return grid[(cost + (values / grid[:, None]).log1p().sum(1, keepdim=True)).argmin(0)]
