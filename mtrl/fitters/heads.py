"""Closed-form heads for every task on given features."""

import torch
from torch import Tensor

from mtrl.core import ranks
from mtrl.core.batches import Pairs
from mtrl.core.features import Features
from mtrl.linalg.groups import Groups
from mtrl.linalg.ridge import RidgeSystem
from mtrl.linalg.spectra import second_moment


class HeadSystem:
    """The normal equations of every task and block: `gram [T, C, k, k]`, over `rows` rows."""

    def __init__(self, gram: Tensor, rows: int) -> None:
        self._rows = ranks.count(rows)
        self._tasks = ranks.count(len(gram))
        self.per_task = RidgeSystem(gram)
        self.pooled = RidgeSystem(ranks.total(gram.sum(0)))

    def solve_shrunk(self, moments: Tensor, energy: Tensor) -> Tensor:
        """Heads shrunk toward the fit of all tasks together, as far as marginal likelihood says.

        `energy [K]` is yᵀy over all tasks.
        """
        totals = ranks.total(moments.sum(0))
        energy = ranks.total(energy)
        ridge = self.pooled.likeliest_ridge(totals, energy, self._rows)
        common = self.pooled.solve(totals, ridge)
        if self._tasks == 1:
            return common[None]
        fitted = self.per_task.gram @ common
        explained = ((2 * totals - ranks.total(fitted.sum(0))) * common).sum((0, 1))
        left = (energy - explained).clamp(min=1e-12 * energy)
        task_ridge = self.per_task.likeliest_ridge(moments - fitted, left, self._rows, ranks.total)
        return common + self.per_task.solve(moments - fitted, task_ridge)


class HeadSolver:
    """Regresses any labels on the features of fixed pairs, for each task and block on its own.

    Args:
        features: Of the pairs' M observations.
        pairs: Their tasks, actions and weights.
        weights: `[M]`, in place of the pairs' own. A weight of 0 holds a row out.
    """

    def __init__(self, features: Features, pairs: Pairs, weights: Tensor | None = None) -> None:
        self._shape = (pairs.num_tasks, features.num_blocks)
        self.cells = cells_of(features, pairs)
        self.groups = Groups(self.cells, pairs.num_tasks * features.num_blocks)
        self.weights = pairs.weights if weights is None else weights
        self._tiles = self.groups.pack(features.chosen(pairs.actions)).double()
        weighted = self._tiles
        if not (self.weights == 1).all():
            weighted = self._tiles * self.groups.pack(self.weights[:, None])
        self.gram = self.groups.outer(weighted, self._tiles).unflatten(0, self._shape)
        self.system = HeadSystem(self.gram, int((self.weights > 0).sum()))

    def solve(self, labels: Tensor, ridge: float | None) -> Tensor:
        """Heads `[T, C, k, K]` for `labels [M, K]`. With no ridge, see `solve_shrunk`."""
        weighted = labels * self.weights[:, None]
        moments = self.groups.outer(self._tiles, self.groups.pack(weighted))
        moments = moments.unflatten(0, self._shape)
        if ridge is None:
            return self.system.solve_shrunk(moments, (weighted * labels).sum(0))
        return self.system.per_task.solve(moments, ridge)

    def predict(self, heads: Tensor) -> Tensor:
        """The fitted labels `[M, K]` of `heads [T, C, k, K]`."""
        return self.groups.times(self._tiles, heads.flatten(0, 1))

    def errors(self, heads: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """Each column's mean squared error `[K]`, under `weights [M]`."""
        squares = self.predict(heads).sub_(labels).square_()
        return ranks.total(weights @ squares) / ranks.total(weights.sum()).clamp(min=1e-300)


def cells_of(features: Features, pairs: Pairs) -> Tensor:
    """Which of the T·C heads each pair belongs to, `[M]`."""
    return pairs.tasks * features.num_blocks + features.blocks(pairs.actions)


def label_range(tasks: Tensor, values: Tensor, num_tasks: int) -> Tensor:
    """The least and the greatest of each task's `values [M]`, as `[T, 2]`."""
    empty = values.new_zeros(num_tasks)
    ends = [
        empty.scatter_reduce(0, tasks, values, end, include_self=False) for end in ("amin", "amax")
    ]
    return torch.stack(ends, dim=1)


def label_scales(values: Tensor) -> Tensor:
    """A unit `[K]` for each column of `values [M, K]`: its spread, or its size if it has none."""
    variance, mean = moments_of(values)
    size = (variance + mean.square()).sqrt()
    return torch.where(size > 0, torch.maximum(variance.sqrt(), 0.05 * size), 1.0)


def moments_of(values: Tensor) -> tuple[Tensor, Tensor]:
    """The variance and the mean `[K]` of all shards' `values [M, K]`."""
    variance, local = torch.var_mean(values, 0, correction=0)
    mean = ranks.average(local, len(values))
    return ranks.average(variance + (local - mean).square(), len(values)), mean


def moment_of(rows: Tensor) -> Tensor:
    """E[xxᵀ] `[k, k]` over all shards' `rows [M, k]`."""
    return ranks.average(second_moment(rows), len(rows))
