"""Kalman filters for the part of a task's table that the sources explain. See `prior`."""

import math

import numpy as np
from scipy.linalg.blas import dger

from mtrl.models.tabular.components import Array
from mtrl.models.tabular.counts import grown
from mtrl.models.tabular.prior import RARE, MovePrior, RewardPrior, effect_keys, tilted

# The degrees of freedom of the Student's t by which a reward's surprise is judged.
_TAILS = 4.0


def log_student(error: float, variance: float) -> float:
    """The log density of an `error`, up to a constant. One rare prize does not refute a model."""
    return -(math.log(variance) + (_TAILS + 1) * math.log1p(error**2 / (_TAILS * variance))) / 2


class RewardFilter:
    """The posterior over θ, which joins z and the effects, with each pair's w integrated out.

    After n rewards with the mean ȳ and the mean inputs x̄, a pair's next reward y gives the
    innovation y − κȳ = (x − κx̄)·θ + noise, where κ = τ² / (τ² + σ²/n).
    """

    def __init__(self, prior: RewardPrior, num_cells: int, num_actions: int) -> None:
        self._prior, self._actions, self._cells = prior, num_actions, num_cells
        self._kinds, self._rank = (
            np.union1d(0, np.flatnonzero(prior.effects)),
            prior.loadings.shape[1],
        )
        # The cells that no source entered share one further effect.
        sizes = np.array([num_cells + 1, num_cells, num_cells, num_actions, 1])[self._kinds]
        self._starts = self._rank + np.cumsum(sizes) - sizes
        variances = np.append(np.ones(self._rank), np.repeat(prior.effects[self._kinds], sizes))
        self._covariance, self._mean = np.asfortranarray(np.diag(variances)), 0 * variances
        self._mean[self._rank : self._rank + num_cells] = prior.entering
        self._inputs: dict[int, Array] = {}
        # Of each outcome that is tracked: its pair, its effects, and the variance of its x·θ.
        self._pairs, self._effects = np.zeros(0, int), np.zeros((len(sizes), 0), int)
        self._variances, self._size = np.zeros(0), 0

    def track(self, pairs: Array, entered: Array) -> None:
        """Add outcomes, in the order of their numbers. Those of new cells' pairs are not used."""
        pairs, start = np.minimum(pairs, len(self._prior.mean) - 1), self._size
        keys = effect_keys(
            pairs, np.minimum(entered, self._cells), self._prior.usual, self._actions
        )
        effects, loadings = keys[self._kinds] + self._starts[:, None], self._prior.loadings[pairs]
        covariance, rank = self._covariance, self._rank
        mixed = loadings @ covariance[:rank, :rank] + 2 * covariance[effects, :rank].sum(0)
        variances = (mixed * loadings).sum(1) + covariance[effects[:, None], effects].sum((0, 1))
        self._size += len(pairs)
        self._pairs, self._effects, self._variances = (
            grown(each, self._size) for each in (self._pairs, self._effects, self._variances)
        )
        new = slice(start, self._size)
        self._pairs[new], self._effects[:, new], self._variances[new] = pairs, effects, variances

    def condition(
        self, outcome: int, reward: float, count: float, visits: float, mean: float
    ) -> float:
        """Take `count` rewards with this mean, and give the log density of that.

        Their pair has had so many `visits` before, with the `mean` reward.
        """
        prior, pair = self._prior, int(self._pairs[outcome])
        own, noise = prior.own[pair], prior.noise[pair]
        share = visits * own / (visits * own + noise)
        inputs = np.zeros_like(self._mean)
        inputs[: self._rank], inputs[self._effects[:, outcome]] = prior.loadings[pair], 1.0
        total = self._inputs.get(pair, 0 * inputs)
        self._inputs[pair] = total + count * inputs
        inputs -= share / max(visits, 1) * total
        used = np.flatnonzero(inputs)
        gain = self._covariance[:, used] @ inputs[used]
        variance = max(gain @ inputs, 0.0) + noise / count + own * (1 - share)
        error = reward - prior.mean[pair] - share * (mean - prior.mean[pair]) - inputs @ self._mean
        self._mean += gain * (error / variance)
        dger(-1 / variance, gain, gain, a=self._covariance, overwrite_a=True)
        self._variances[: self._size] -= self._at_outcomes(gain) ** 2 / variance
        return log_student(error, variance)

    def outcomes(self) -> tuple[Array, Array]:
        """The mean and the variance `[O]` of each outcome's reward, without w."""
        mean = self._prior.mean[self._pairs[: self._size]] + self._at_outcomes(self._mean)
        return mean, np.maximum(self._variances[: self._size], 0.0)

    def _at_outcomes(self, weights: Array) -> Array:
        factors = (self._prior.loadings @ weights[: self._rank])[self._pairs[: self._size]]
        return factors + weights[self._effects[:, : self._size]].sum(0)  # type: ignore[no-any-return]


class MoveFilter:
    """The posterior over z′, for which the outcomes' indicators count as Gaussian.

    Attributes:
        base: `[O]`, the mean of each pair's Dirichlet distribution, given the mean of z′.
        doubt: `[N]`, the share of the variance of a pair's indicators that knowing z′ would remove.
    """

    def __init__(self, prior: MovePrior) -> None:
        self._prior, rank = prior, prior.loadings.shape[1]
        self._bounds = np.searchsorted(prior.pairs, np.arange(len(prior.novelty) + 1))
        self._covariance, self._mean = np.eye(rank), np.zeros(rank)
        self._variances = (prior.loadings**2).sum(1)
        self._refresh()

    def of(self, pair: int) -> slice:
        """The outcomes that the sources showed at a pair."""
        return slice(self._bounds[pair], self._bounds[pair + 1])

    def condition(
        self, pair: int, shown: Array, earlier: Array, count: float, visits: float
    ) -> None:
        """Take `count` steps that have `shown [K]` the pair's outcomes, after so many `visits`."""
        prior, own = self._prior, self.of(pair)
        base, alpha = prior.base[own], prior.concentration[pair]
        if not len(self._mean) or len(base) < 2:
            return
        left = alpha / (alpha + visits)
        inputs = left * prior.loadings[own]
        errors = shown / count - earlier / (alpha + visits) - left * base - inputs @ self._mean
        noise = (
            prior.noise * (base + RARE) * (alpha + visits + count) / (alpha + visits + 1) / count
        )
        gains = inputs @ self._covariance
        root = np.linalg.inv(np.linalg.cholesky(gains @ inputs.T + np.diag(noise)))
        gains = root @ gains
        self._mean = self._mean + gains.T @ (root @ errors)
        self._covariance = self._covariance - gains.T @ gains
        self._variances = self._variances - ((prior.loadings @ gains.T) ** 2).sum(1)
        self._refresh()

    def _refresh(self) -> None:
        prior, size = self._prior, len(self._prior.novelty)
        self.base = tilted(prior.pairs, prior.base, prior.loadings @ self._mean)
        total = np.bincount(prior.pairs, self.base * (1 - self.base), size)
        explained = np.bincount(prior.pairs, np.maximum(self._variances, 0), size)
        self.doubt = np.minimum(explained / (total + 1e-9), 1.0)
