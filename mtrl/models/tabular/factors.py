"""The sources' visit counts as a table of tasks by pairs, and its principal factors."""

import numpy as np

from mtrl.models.tabular.components import BLOCKS, Array
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.visits import VisitCounts

# The factors are fitted to at most this many numbers, and so to the first tasks of very many.
_MAX_NUMBERS = 6_000_000


class SourceTable:
    """Visit counts as arrays, with T tasks numbered from 0, and the O distinct outcomes of all."""

    def __init__(self, visits: VisitCounts, num_folds: int) -> None:
        size = len(visits.cells)
        key = ((visits.pairs * size + visits.entered) * 2 + visits.terminated).cpu().numpy()
        keys, outcomes = np.unique(key, return_inverse=True)
        tasks = np.unique(visits.tasks.cpu().numpy(), return_inverse=True)[1]
        read = tasks < max(_MAX_NUMBERS // max(len(keys), visits.num_pairs), 2)
        keys, outcomes = np.unique(keys[outcomes[read]], return_inverse=True)
        self.tasks = tasks[read]
        self.num_actions = visits.num_actions
        self.num_cells = size
        self.smooth = visits.cells.smooth
        self.pairs, self.entered, self.counts, self.rewards, self.squares = (
            getattr(visits, name).cpu().numpy()[read]
            for name in ("pairs", "entered", "counts", "rewards", "squares")
        )
        self.shape = (int(self.tasks.max()) + 1, visits.num_pairs)
        self.visits = self.by_pair(self.counts).round()
        self.outcome_pairs, rest = np.divmod(keys, 2 * size)
        self.outcome_cells = rest // 2
        self.outcome_ends = rest % 2 == 1
        self.shown = np.zeros((self.shape[0], len(keys)))
        self.shown[self.tasks, outcomes] = self.counts
        order = np.arange(self.shape[0])
        count = min(num_folds, len(order)) if len(order) > 1 else 0
        self.folds = [order % num_folds == fold for fold in range(count)]

    def by_pair(self, values: Array) -> Array:
        """The sums `[T, N]` of `values [M]`."""
        flat = self.tasks * self.shape[1] + self.pairs
        return np.bincount(flat, values, self.shape[0] * self.shape[1]).reshape(self.shape)

    def mean_by_pair(self, values: Array) -> Array:
        """The means `[T, N]` of `values [M]` over the steps, or 0 where there are none."""
        means: Array = self.by_pair(self.counts * values) / np.maximum(self.visits, 1)
        return means


def fit_factors(
    values: Array, weights: Array, pairs: Array, config: TabularConfig, scale: float = 1.0
) -> Array:
    """The loadings `[J, 32]` of the principal factors of `values [T, J]`, padded with 0.

    Column j has the weights of the pair `pairs[j]`, of which `weights [T, N]` is 0 if it is unseen.
    """
    count = len(values)
    loadings = np.zeros((values.shape[1], BLOCKS[-1]))
    rank = min(count - 1, BLOCKS[-1])
    seen = weights[:, pairs]
    varies = np.abs(seen * values).max(0) > 1e-12 * scale
    values = values[:, varies]
    seen = seen[:, varies]
    predicted = 0.0
    if not rank or not varies.any():
        return loadings
    used, index = np.unique(pairs[varies], return_inverse=True)
    for _ in range(2):  # What a task did not show is filled in from the first fit.
        filled = seen * values + (1 - seen) * predicted
        coordinates = np.linalg.eigh(filled @ filled.T)[1][:, : -rank - 1 : -1] * count**0.5
        outer = (coordinates[:, :, None] * coordinates[:, None]).reshape(count, -1)
        grams = (weights[:, used].T @ outer).reshape(-1, rank, rank)
        # A later factor is weaker, so where few tasks show a pair the first ones explain it.
        inverses = np.linalg.inv(grams + np.diag(config.factor_ridge * np.arange(1, rank + 1)))
        moments = (seen * values).T @ coordinates
        parts = np.array_split(np.arange(len(index)), len(index) // 2048 + 1)
        solved = np.concatenate([(inverses[index[i]] @ moments[i, :, None])[..., 0] for i in parts])
        predicted = coordinates @ solved.T
    loadings[varies, :rank] = solved
    return loadings


def rescale_factors(loadings: Array, shares: Array, rest: float, config: TabularConfig) -> Array:
    """The factors, with the variance that held-out tasks showed, unless the `rest` dwarfs it."""
    # Factors of like strength change places between fits, so none counts less than a weaker one.
    floors = np.maximum.accumulate(np.minimum(shares, 1.0)[::-1])[::-1]
    each = np.clip(shares, floors, config.max_factor_scale)
    variances = each * (loadings**2).mean(0)
    kept = variances > config.min_factor_share * (variances.sum() + rest)
    return loadings[:, kept] * np.sqrt(each[kept])  # type: ignore[no-any-return]
