"""Bayesian linear regression whose prior covariance is a weighted sum of given components."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from mtrl.linalg.spectra import eigen

# Multiplies rows `[r, p]` by a covariance `[p, p]`, which need not be written out.
Component = Callable[[Tensor], Tensor]

_STEP = 3.0
_MAX_RATIO = 1e9


class Rows:
    """A design matrix `[n, p]`, rotated so that at most p rows are left. No likelihood changes.

    Attributes:
        matrix: `[r, p]`, with r ≤ min(n, p).
        count: n.
    """

    def __init__(self, design: Tensor) -> None:
        self.matrix, self.count = design, len(design)
        self._rotation: Tensor | None = None
        if design.shape[0] > design.shape[1]:
            values, vectors = eigen(design.T @ design)
            roots, vectors = values[values > 0].sqrt(), vectors[:, values > 0]
            self.matrix, self._rotation = (vectors * roots).T, design @ (vectors / roots)

    def project(self, targets: Tensor) -> Tensor:
        """The targets `[r, K]` of the rotated rows, from `[n, K]`."""
        return targets if self._rotation is None else self._rotation.T @ targets

    def leave_one_out(self, inverse: Tensor, targets: Tensor) -> Tensor:
        """Each row's error `[n, K]` when the others predict it, given (I + kernel)⁻¹ `[r, r]`."""
        if self._rotation is None:
            return inverse @ targets / inverse.diagonal()[:, None]
        smoothed = self._rotation - self._rotation @ inverse
        leverage = (smoothed * self._rotation).sum(1, keepdim=True)
        return (targets - smoothed @ self.project(targets)) / (1 - leverage).clamp(min=1e-12)


class Mixture:
    """The model y = Xw + ε with w ~ N(0, Σⱼ aⱼ·Σⱼ) and unit noise, for rows X `[r, p]`."""

    def __init__(self, rows: Tensor, components: Sequence[Component]) -> None:
        self._images = torch.stack([component(rows) for component in components])
        self._kernels = self._images @ rows.T

    def cost(
        self, weights: Sequence[float], targets: Tensor, energy: Tensor, count: int, trust: float
    ) -> float:
        """The negative log marginal likelihood for each column, on average, up to a constant.

        Args:
            weights: The aⱼ.
            targets: `[r, K]`.
            energy: `[K]`, the sums of squares of all `count` targets before any rotation.
            trust: The noise level is unknown, with an inverse-gamma prior that is worth this many
                observations of unit noise.
        """
        factor, failed = torch.linalg.cholesky_ex(self._covariance(weights))
        if failed:
            return math.inf
        explained = torch.linalg.solve_triangular(factor, targets, upper=False).square().sum(0)
        left = explained + (energy - targets.square().sum(0)).clamp(min=0) + trust + 1e-9 * energy
        return float(factor.diagonal().log().sum() + (count + trust) / 2 * left.log().mean())

    def inverse(self, weights: Sequence[float]) -> Tensor:
        """(I + kernel)⁻¹, `[r, r]`."""
        return torch.cholesky_inverse(torch.linalg.cholesky(self._covariance(weights)))

    def gain(self, weights: Sequence[float]) -> Tensor:
        """The matrix `[p, r]` that turns targets into the posterior mean of w."""
        factor = torch.linalg.cholesky(self._covariance(weights))
        return torch.cholesky_solve(_weighted(weights, self._images), factor).T

    def _covariance(self, weights: Sequence[float]) -> Tensor:
        covariance = _weighted(weights, self._kernels)
        covariance.diagonal().add_(1.0)
        return covariance


def climb(
    cost: Callable[[Sequence[float]], float], start: Sequence[float], toll: float
) -> list[float]:
    """Positive weights that lower `cost`, found by multiplying or dividing one at a time by 3.

    Each such step away from `start` must pay `toll`: a Laplace prior on the weights' logarithms.
    """
    known: dict[tuple[int, ...], float] = {}

    def weights(steps: Sequence[int]) -> list[float]:
        return [weight * _STEP**step for weight, step in zip(start, steps, strict=True)]

    def total(steps: tuple[int, ...]) -> float:
        if steps not in known:
            within = all(_STEP ** abs(step) < _MAX_RATIO for step in steps)
            known[steps] = (
                cost(weights(steps)) + toll * sum(map(abs, steps)) if within else math.inf
            )
        return known[steps]

    best = (0,) * len(start)
    while True:
        # The long stride crosses the plateau on which a weight is too small to matter.
        moves = [
            (*best[:index], best[index] + stride, *best[index + 1 :])
            for index in range(len(start))
            for stride in (1, -1, 4)
        ]
        moved = min(moves, key=total)
        if total(moved) >= total(best) - 1e-3:
            return weights(best)
        best = moved


def _weighted(weights: Sequence[float], stack: Tensor) -> Tensor:
    return torch.einsum("j,jrp->rp", stack.new_tensor(weights), stack)
