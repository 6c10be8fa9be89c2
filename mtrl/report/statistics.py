"""Means and interquartile means, with intervals from a bootstrap over independent clusters."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

_RESAMPLES = 2000


class Trial(NamedTuple):
    """One target task of one run. Trials that share a `cluster` are not independent."""

    cluster: str
    seed: int
    task: int


@dataclass(frozen=True)
class Estimate:
    """A statistic and its 95% interval. The ends are None without two independent repeats."""

    value: float
    low: float | None = None
    high: float | None = None


class Bootstrap:
    """Fixed resamples of some trials' clusters. The first resample is the data itself."""

    def __init__(self, trials: Iterable[Trial]) -> None:
        trials = list(trials)
        clusters = sorted({trial.cluster for trial in trials})
        self._index = {cluster: index for index, cluster in enumerate(clusters)}
        size = len(clusters)
        self._counts = np.ones((1, size), dtype=np.int64)
        if size > 1 and len({trial.seed for trial in trials}) > 1:
            draws = np.random.default_rng(0).multinomial(size, [1 / size] * size, _RESAMPLES)
            self._counts = np.vstack([self._counts, draws])

    def means(self, scores: Mapping[Trial, float]) -> NDArray[np.float64]:
        """The mean in each resample, or NaN in one that holds none of the scores."""
        values, clusters = self._sorted(scores)
        totals = self._counts @ np.bincount(clusters, values, len(self._index))
        sizes = self._counts @ np.bincount(clusters, minlength=len(self._index))
        return np.asarray(totals / np.where(sizes > 0, sizes, np.nan))

    def interquartile_means(self, scores: Mapping[Trial, float]) -> NDArray[np.float64]:
        """The mean in each resample, less the lowest and the highest ⌊n/4⌋ of its n scores."""
        values, clusters = self._sorted(scores)
        means = []
        # In batches, so that memory stays small with many thousands of scores.
        for counts in np.array_split(self._counts, len(self._counts) // 100 + 1):
            ranks = counts[:, clusters].cumsum(1)
            cut = ranks[:, -1:] // 4
            kept = np.diff(ranks.clip(cut, ranks[:, -1:] - cut), prepend=cut)
            means.append(kept @ values / kept.sum(1))
        return np.concatenate(means)

    def estimate(self, statistics: NDArray[np.float64]) -> Estimate:
        """The data's statistic, with Hesterberg's expanded percentile interval.

        Plain percentiles are too narrow for the few seeds that are usual. These are moved outward
        as far as Student's t would move a normal interval.
        """
        if len(statistics) == 1:
            return Estimate(float(statistics[0]))
        size = len(self._index)
        tail = ndtr(np.sqrt(size / (size - 1)) * stdtrit(size - 1, 0.025))
        low, high = np.quantile(statistics[1:], [tail, 1 - tail], method="nearest")
        return Estimate(float(statistics[0]), float(low), float(high))

    def _sorted(
        self, scores: Mapping[Trial, float]
    ) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        ordered = sorted((score, self._index[trial.cluster]) for trial, score in scores.items())
        values, clusters = zip(*ordered, strict=True)
        return np.array(values), np.array(clusters)


def estimate_mean(scores: Mapping[Trial, float]) -> Estimate:
    """The mean of `scores`, with its interval."""
    bootstrap = Bootstrap(scores)
    return bootstrap.estimate(bootstrap.means(scores))
