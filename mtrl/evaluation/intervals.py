"""Estimates that are sums over the U units of a log, and their standard errors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtrc, stdtrit

# A part of the log counts as having at least this share of the weight that its size is due.
_LEAST_WEIGHT = 0.1
# Where a few groups both choose a policy and judge it, the folds depend on each other, and it takes
# Student's 99% interval to cover the truth 95 times in 100.
_CLUSTERED_QUANTILE = 0.995


@dataclass(frozen=True)
class Figure:
    """An estimate, and how much each unit moves it, `[U]`. A unit's rows may be dependent."""

    value: float
    influence: np.ndarray

    def __sub__(self, other: "Figure") -> "Figure":
        return Figure(self.value - other.value, self.influence - other.influence)

    @property
    def variance(self) -> float:
        """That of the estimate, if the units are independent."""
        return float(self.influence.var(ddof=1) * len(self.influence))


@dataclass(frozen=True)
class Ratio:
    """sign · Σ totals / Σ weights, with `totals [U]` and `weights [U]`.

    A `summed` one is multiplied by the weights of all units, so over all of them it is Σ totals.
    """

    totals: np.ndarray
    weights: np.ndarray
    summed: bool = False
    sign: int = 1


@dataclass(frozen=True)
class Estimator:
    """A sum of ratios, which any part of the units can estimate on its own."""

    ratios: tuple[Ratio, ...]

    def __sub__(self, other: "Estimator") -> "Estimator":
        negated = (replace(ratio, sign=-ratio.sign) for ratio in other.ratios)
        return Estimator((*self.ratios, *negated))

    def overall(self) -> Figure:
        return self.stratified(np.zeros(len(self.ratios[0].totals), int), np.ones(1))

    def stratified(self, strata: np.ndarray, shares: np.ndarray) -> Figure:
        """Σ_k shares_k · (the estimate from stratum k alone), for `strata [U]` and `shares [K]`."""
        sizes = np.bincount(strata, minlength=len(shares)) / len(strata)
        value = 0.0
        influence = np.zeros(len(strata))
        for ratio in self.ratios:
            whole = max(float(ratio.weights.sum()), 1e-12)
            least = _LEAST_WEIGHT * sizes * whole
            weights = np.maximum(np.bincount(strata, ratio.weights, len(shares)), least)
            means = np.bincount(strata, ratio.totals, len(shares)) / weights
            deviations = ratio.totals - means[strata] * ratio.weights
            scale = ratio.sign * (whole if ratio.summed else 1)
            value += scale * float(shares @ means)
            influence += scale * deviations * (shares / weights)[strata]
            if ratio.summed:
                influence += ratio.sign * ratio.weights * ratio.totals.sum() / whole
        return Figure(value, influence)


def clustered_margin(figure: Figure, groups: np.ndarray, level: float, doubt: float) -> float:
    """Half a 95% interval whose independent units are the `groups [U]`, or 0 if they are alike.

    They are alike unless an F-test at this `level` finds variance between them. The variance of
    the estimate is Σ_g influence_g² / (1 − share_g) + `doubt`, with 1 / Σ share² − 1 degrees of
    freedom, which is G − 1 for G groups of one size.
    """
    sizes = np.bincount(groups)
    if not 1 < len(sizes) < len(groups):
        return 0.0
    centred = figure.influence - figure.influence.mean()
    totals = np.bincount(groups, centred)
    freedom = (len(sizes) - 1, len(groups) - len(sizes))
    between = float((totals**2 / sizes).sum())
    within = max(float(centred @ centred) - between, 1e-12 * between, 1e-200)
    if fdtrc(*freedom, between / freedom[0] / (within / freedom[1])) > level:
        return 0.0
    shares = sizes / len(groups)
    variance = float((totals**2 / (1 - shares)).sum())
    return margin(variance + doubt, max(1 / float(shares @ shares) - 1, 1), _CLUSTERED_QUANTILE)


def margin(variance: float, degrees_of_freedom: float, quantile: float = 0.975) -> float:
    """Half of Student's interval, which by default is the 95% one."""
    return float(stdtrit(degrees_of_freedom, quantile) * variance**0.5)
