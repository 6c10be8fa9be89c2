"""Many ridge regressions at once, from their Gram matrices."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from mtrl.linalg.spectra import eigen


class RidgeSystem:
    """Solves (XᵀX + λI)w = Xᵀy for any λ and y, after one factorisation of `gram [..., k, k]`."""

    def __init__(self, gram: Tensor) -> None:
        self.gram = gram
        self._factors: dict[float, Tensor | None] = {}

    def solve(self, moments: Tensor, ridge: float | Tensor) -> Tensor:
        """Weights `[..., k, K]` from Xᵀy `[..., k, K]` and one ridge, or one for each column.

        A ridge of 0 gives the solution of least norm.
        """
        if not isinstance(ridge, Tensor) and (factor := self._factor(ridge)) is not None:
            halfway = solve_triangular(factor, moments, upper=False)
            return solve_triangular(factor.mT, halfway, upper=True)  # type: ignore[no-any-return]
        values, vectors = self._eigen
        gains = torch.where(values > 0, 1 / (values + ridge), 0.0)
        return vectors @ (gains * (vectors.mT @ moments))

    def likeliest_ridge(
        self,
        moments: Tensor,
        energy: Tensor,
        rows: int,
        total: Callable[[Tensor], Tensor] = lambda sums: sums,
    ) -> Tensor:
        """For each column, the ridge `[K]` of greatest marginal likelihood over all the systems.

        Args:
            moments: Xᵀy, `[..., k, K]`.
            energy: yᵀy summed over the systems, `[K]`.
            rows: How many rows all the systems have together.
            total: Adds the sums of further systems, which `energy` and `rows` take in.
        """
        values, vectors = self._eigen
        values = values.flatten()
        squares = (vectors.mT @ moments).square().flatten(0, -2) * (values > 0)[:, None]
        grid = torch.logspace(-7, 4, 23, dtype=values.dtype, device=values.device)
        trace, count = total(torch.stack([values.sum(), values.new_tensor(len(values))]))
        grid = grid[:, None] * (trace / count).clamp(min=1e-200)
        unexplained = energy - total(1 / (values + grid) @ squares)
        cost = rows * unexplained.clamp(min=1e-12 * energy + 1e-300).log()
        cost += total((values / grid).log1p().sum(1, keepdim=True))
        return torch.take(grid, cost.argmin(0))

    @cached_property
    def _eigen(self) -> tuple[Tensor, Tensor]:
        values, vectors = eigen(self.gram)
        return values.unsqueeze(-1), vectors

    def _factor(self, ridge: float) -> Tensor | None:
        """The Cholesky factor of XᵀX + λI, if λ is large enough to make that fast route safe."""
        if ridge not in self._factors:
            self._factors[ridge] = None
            if ridge > 1e-9 * self.gram.diagonal(dim1=-2, dim2=-1).sum(-1).max():
                shifted = self.gram.clone()
                shifted.diagonal(dim1=-2, dim2=-1).add_(ridge)
                self._factors[ridge] = torch.linalg.cholesky(shifted.mT)
        return self._factors[ridge]
