"""How much of each kind of variation new tasks have: variance components by maximum likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

Array = np.ndarray

# Factors get their variance in blocks that end at these ranks.
BLOCKS = (1, 2, 4, 8, 16, 32)
# The likelihood is that of at most so many tasks, and of so many rows of each.
_TASKS = 32
_ROWS = 250


@dataclass(frozen=True)
class HeldOut:
    """n rows of a task that the factors were not fitted to.

    Attributes:
        residuals: `[n]`, from the sources' mean, and `noise [n]` the variance of their noise.
        loadings: `[n, 32]`.
        groups: `[G, n]`. Rows with equal keys in a group share one effect.
        cells: `[C, n]`, the cells that each row touches.
    """

    residuals: Array
    noise: Array
    loadings: Array
    groups: Array
    cells: Array

    def part(self) -> "HeldOut":
        """The rows at some cells, among which are those of the row that departs the most."""
        ranks = np.random.default_rng(0).random(self.cells.max() + 1)
        ranks[self.cells[:, np.abs(self.residuals).argmax()]] = 0.0
        rows = ranks[self.cells].min(0).argsort(kind="stable")[:_ROWS]
        return HeldOut(
            residuals=self.residuals[rows],
            noise=self.noise[rows],
            loadings=self.loadings[rows],
            groups=self.groups[:, rows],
            cells=self.cells[:, rows],
        )

    def kernels(self) -> torch.Tensor:
        """`[6 + G, n, n]`: that of each block of factors, and then that of each group."""
        factors = [block @ block.T for block in np.split(self.loadings, BLOCKS[:-1], axis=1)]
        return torch.from_numpy(np.stack([*factors, *(key[:, None] == key for key in self.groups)]))


def variance_components(
    tasks: Sequence[HeldOut], num_groups: int, iterations: int
) -> tuple[Array, Array]:
    """The multiple `[32]` of each factor's variance, and the variance `[G]` of each group's effect.

    MacKay's fixed point, vₖ ← vₖ·(yᵀC⁻¹KₖC⁻¹y) / tr(C⁻¹Kₖ) with C = Σ vₖKₖ + noise, gives their
    proportions on a part of the rows. All rows give their total.
    """
    tasks = [task for task in tasks if len(task.residuals)]
    total = sum((task.residuals**2 - task.noise).sum() for task in tasks)
    if total <= 0:
        return np.zeros(BLOCKS[-1]), np.zeros(num_groups)
    factors = sum(np.add.reduceat((task.loadings**2).sum(0), [0, *BLOCKS[:-1]]) for task in tasks)
    count = sum(len(task.residuals) for task in tasks)
    sizes = torch.from_numpy(np.append(factors, [count] * num_groups))
    shares = total / len(sizes) / sizes
    shares[: len(BLOCKS)].masked_fill_(sizes[: len(BLOCKS)] <= 1e-9 * total, 0.0)
    parts = [task.part() for task in tasks[:: -(-len(tasks) // _TASKS)]]
    kernels = [part.kernels() for part in parts]
    for _ in range(iterations):
        shown = torch.zeros_like(shares)
        expected = torch.zeros_like(shares)
        for part, kernel in zip(parts, kernels, strict=True):
            flat = kernel.flatten(1)
            noise = torch.from_numpy(part.noise + 1e-4 * total / count)
            covariance = (shares @ flat).view_as(kernel[0]) + noise.diag()
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
            weights = inverse @ torch.from_numpy(part.residuals)
            shown += flat @ torch.outer(weights, weights).flatten()
            expected += flat @ inverse.flatten()
        shares *= (shown / expected.clamp(min=1e-300)).clamp(0, 10)
    variances = (shares * total / (shares @ sizes).clamp(min=1e-300)).numpy()
    return np.repeat(variances[: len(BLOCKS)], np.diff([0, *BLOCKS])), variances[len(BLOCKS) :]
