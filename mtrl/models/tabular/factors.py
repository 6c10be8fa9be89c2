"""The sources' tally as a table of tasks by pairs, and its principal factors."""

import numpy as np

from mtrl.models.tabular.components import BLOCKS, Array
from mtrl.models.tabular.visits import VisitCounts

_FOLDS = 4
# The factors are fitted to at most this many numbers, and so to the first tasks of very many.
_MAX_NUMBERS = 6_000_000


class SourceTable:
    """The tally as arrays, with T tasks numbered from 0, and the O distinct outcomes of all."""

    def __init__(self, tally: VisitCounts) -> None:
        size = len(tally.cells)
        key = ((tally.pairs * size + tally.entered) * 2 + tally.terminated).cpu().numpy()
        keys, outcomes = np.unique(key, return_inverse=True)
        tasks = np.unique(tally.tasks.cpu().numpy(), return_inverse=True)[1]
        read = tasks < max(_MAX_NUMBERS // max(len(keys), tally.num_pairs), 2)
        keys, self.outcomes = np.unique(keys[outcomes[read]], return_inverse=True)
        self.tasks, self.num_actions, self.num_cells = tasks[read], tally.num_actions, size
        self.smooth = tally.cells.smooth
        self.pairs, self.entered, self.counts, self.rewards, self.squares = (
            getattr(tally, name).cpu().numpy()[read]
            for name in ("pairs", "entered", "counts", "rewards", "squares")
        )
        self.shape = (int(self.tasks.max()) + 1, tally.num_pairs)
        self.visits = self.by_pair(self.counts).round()
        self.outcome_pairs, rest = np.divmod(keys, 2 * size)
        self.outcome_cells, self.outcome_ends = rest // 2, rest % 2 == 1
        self.shown = np.zeros((self.shape[0], len(keys)))
        self.shown[self.tasks, self.outcomes] = self.counts
        order = np.arange(self.shape[0])
        count = min(_FOLDS, len(order)) * (len(order) > 1)
        self.folds = [order % _FOLDS == fold for fold in range(count)]

    def by_pair(self, values: Array) -> Array:
        """The sums `[T, N]` of `values [M]`."""
        flat = self.tasks * self.shape[1] + self.pairs
        return np.bincount(flat, values, self.shape[0] * self.shape[1]).reshape(self.shape)


def factors_of(values: Array, weights: Array, pairs: Array, scale: float = 1.0) -> Array:
    """The loadings `[J, 32]` of the principal factors of `values [T, J]`, padded with 0.

    Column j has the weights of the pair `pairs[j]`, of which `weights [T, N]` is 0 if it is unseen.
    """
    count, loadings = len(values), np.zeros((values.shape[1], BLOCKS[-1]))
    rank, own = min(count - 1, BLOCKS[-1]), weights[:, pairs]
    varies = np.abs(own * values).max(0) > 1e-12 * scale
    values, own, fitted = values[:, varies], own[:, varies], 0.0
    if not rank or not varies.any():
        return loadings
    used, index = np.unique(pairs[varies], return_inverse=True)
    for _ in range(2):  # What a task did not show is filled in from the first fit.
        filled = own * values + (1 - own) * fitted
        coordinates = np.linalg.eigh(filled @ filled.T)[1][:, : -rank - 1 : -1] * count**0.5
        outer = (coordinates[:, :, None] * coordinates[:, None]).reshape(count, -1)
        grams = (weights[:, used].T @ outer).reshape(-1, rank, rank)
        # A later factor is weaker, so where few tasks show a pair the first ones explain it.
        inverses = np.linalg.inv(grams + np.diag(0.1 * np.arange(1, rank + 1)))
        moments = (own * values).T @ coordinates
        parts = np.array_split(np.arange(len(index)), len(index) // 2048 + 1)
        found = np.concatenate([(inverses[index[i]] @ moments[i, :, None])[..., 0] for i in parts])
        fitted = coordinates @ found.T
    loadings[varies, :rank] = found
    return loadings


def scaled(loadings: Array, shares: Array, rest: float) -> Array:
    """The factors, with the variance that held-out tasks showed, unless the `rest` dwarfs it."""
    # Factors of like strength change places between fits, so none counts less than a weaker one.
    each = np.clip(shares, np.maximum.accumulate(np.minimum(shares, 1.0)[::-1])[::-1], 4.0)
    variances = each * (loadings**2).mean(0)
    kept = variances > 2e-3 * (variances.sum() + rest)
    return loadings[:, kept] * np.sqrt(each[kept])  # type: ignore[no-any-return]
