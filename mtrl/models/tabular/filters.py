"""Kalman filters for the part of a task's table that the sources explain. See `prior`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.linalg.blas import dger

from mtrl.models.tabular.components import Array
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.counts import grow
from mtrl.models.tabular.prior import MovePrior, RewardPrior, effect_keys, shift_probabilities


def log_student(error: float, variance: float, degrees: float) -> float:
    """Student's log density, up to a constant. Under its tails one rare prize refutes no model."""
    return -(math.log(variance) + (degrees + 1) * math.log1p(error**2 / (degrees * variance))) / 2


class RewardFilter:
    """The posterior over θ, which joins z and the effects, with each pair's w integrated out.

    After n rewards with the mean ȳ and the mean inputs x̄, a pair's next reward y gives the
    innovation y − κȳ = (x − κx̄)·θ + noise, where κ = τ² / (τ² + σ²/n).
    """

    def __init__(self, prior: RewardPrior, num_cells: int, num_actions: int) -> None:
        self._prior = prior
        self._actions = num_actions
        self._cells = num_cells
        self._kinds = np.union1d(0, np.flatnonzero(prior.effects))
        self._rank = prior.loadings.shape[1]
        # The cells that no source entered share one further effect.
        sizes = np.array([num_cells + 1, num_cells, num_cells, num_actions, 1])[self._kinds]
        self._starts = self._rank + np.cumsum(sizes) - sizes
        variances = np.append(np.ones(self._rank), np.repeat(prior.effects[self._kinds], sizes))
        # BLAS updates it in place only in Fortran order.
        self._covariance = np.asfortranarray(np.diag(variances))
        self._mean = np.zeros_like(variances)
        self._mean[self._rank : self._rank + num_cells] = prior.entering
        # n·x̄ of each pair that was tried.
        self._inputs: dict[int, Array] = {}
        # Of each outcome that is tracked: its pair, its effects, and the variance of its x·θ.
        self._pairs = np.zeros(0, int)
        self._effects = np.zeros((len(sizes), 0), int)
        self._variances = np.zeros(0)
        self._size = 0

    def track(self, pairs: Array, entered: Array) -> None:
        """Add outcomes, in the order of their numbers. Those of new cells' pairs are not used."""
        pairs = np.minimum(pairs, len(self._prior.mean) - 1)
        entered = np.minimum(entered, self._cells)
        keys = effect_keys(pairs, entered, self._prior.usual, self._actions)
        effects = keys[self._kinds] + self._starts[:, None]
        loadings = self._prior.loadings[pairs]
        covariance = self._covariance
        rank = self._rank
        mixed = loadings @ covariance[:rank, :rank] + 2 * covariance[effects, :rank].sum(0)
        variances = (mixed * loadings).sum(1) + covariance[effects[:, None], effects].sum((0, 1))
        new = slice(self._size, self._size + len(pairs))
        self._size = new.stop
        self._pairs = grow(self._pairs, self._size)
        self._effects = grow(self._effects, self._size)
        self._variances = grow(self._variances, self._size)
        self._pairs[new] = pairs
        self._effects[:, new] = effects
        self._variances[new] = variances

    def condition(
        self, outcome: int, reward: float, count: float, visits: float, mean: float
    ) -> tuple[float, float]:
        """Take `count` rewards with this mean, and give their innovation and its variance.

        Their pair has had so many `visits` before, with the `mean` reward.
        """
        prior = self._prior
        pair = int(self._pairs[outcome])
        residual = prior.residual[pair]
        noise = prior.noise[pair]
        kappa = visits * residual / (visits * residual + noise)
        inputs = np.zeros_like(self._mean)
        inputs[: self._rank] = prior.loadings[pair]
        inputs[self._effects[:, outcome]] = 1.0
        total = self._inputs.get(pair, 0.0)
        self._inputs[pair] = total + count * inputs
        inputs -= kappa / max(visits, 1) * total
        used = np.flatnonzero(inputs)
        gain = self._covariance[:, used] @ inputs[used]
        variance = max(gain @ inputs, 0.0) + noise / count + residual * (1 - kappa)
        error = reward - prior.mean[pair] - kappa * (mean - prior.mean[pair]) - inputs @ self._mean
        self._mean += gain * (error / variance)
        dger(-1 / variance, gain, gain, a=self._covariance, overwrite_a=True)
        self._variances[: self._size] -= self._at_outcomes(gain) ** 2 / variance
        return error, variance

    @property
    def factors(self) -> Array:
        """The mean of z."""
        return self._mean[: self._rank]

    def outcomes(self) -> tuple[Array, Array]:
        """The mean and the variance `[O]` of each outcome's reward, without w."""
        mean = self._prior.mean[self._pairs[: self._size]] + self._at_outcomes(self._mean)
        return mean, np.maximum(self._variances[: self._size], 0.0)

    def state(self) -> dict[str, Any]:
        return {
            "mean": self._mean.copy(),
            "covariance": self._covariance.copy(),
            "tried": list(self._inputs),
            "inputs": np.array(list(self._inputs.values())),
            "pairs": self._pairs[: self._size].copy(),
            "effects": self._effects[:, : self._size].copy(),
            "variances": self._variances[: self._size].copy(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._mean = state["mean"].copy()
        self._covariance = state["covariance"].copy(order="F")
        self._inputs = dict(zip(state["tried"], state["inputs"], strict=True))
        self._pairs = state["pairs"].copy()
        self._effects = state["effects"].copy()
        self._variances = state["variances"].copy()
        self._size = len(self._pairs)

    def _at_outcomes(self, weights: Array) -> Array:
        """x·`weights` of each outcome, `[O]`."""
        factors = (self._prior.loadings @ weights[: self._rank])[self._pairs[: self._size]]
        total: Array = factors + weights[self._effects[:, : self._size]].sum(0)
        return total


class MoveFilter:
    """The posterior over z′, for which the outcomes' indicators count as Gaussian.

    Attributes:
        base: `[O]`, the mean of each pair's Dirichlet distribution, given the mean of z′.
        epistemic: `[N]`, the share of the variance of a pair's indicators that is due to z′.
    """

    def __init__(self, prior: MovePrior, config: TabularConfig) -> None:
        self._prior = prior
        self._config = config
        self._bounds = np.searchsorted(prior.pairs, np.arange(len(prior.novelty) + 1))
        self._mean = np.zeros(prior.loadings.shape[1])
        self._covariance = np.eye(len(self._mean))
        self._variances = (prior.loadings**2).sum(1)
        self._refresh()

    @property
    def factors(self) -> Array:
        """The mean of z′."""
        return self._mean

    def of(self, pair: int) -> slice:
        """The outcomes that the sources showed at a pair."""
        return slice(self._bounds[pair], self._bounds[pair + 1])

    def condition(
        self, pair: int, shown: Array, earlier: Array, count: float, visits: float
    ) -> None:
        """Take `count` steps that have `shown [K]` the pair's outcomes, after so many `visits`."""
        prior = self._prior
        span = self.of(pair)
        base = prior.base[span]
        if not len(self._mean) or len(base) < 2:
            return
        alpha = prior.concentration[pair]
        weight = alpha / (alpha + visits)
        inputs = weight * prior.loadings[span]
        errors = shown / count - earlier / (alpha + visits) - weight * base - inputs @ self._mean
        noise = prior.noise * (base + self._config.indicator_variance)
        noise = noise * (alpha + visits + count) / (alpha + visits + 1) / count
        gains = inputs @ self._covariance
        root = np.linalg.inv(np.linalg.cholesky(gains @ inputs.T + np.diag(noise)))
        gains = root @ gains
        self._mean = self._mean + gains.T @ (root @ errors)
        self._covariance = self._covariance - gains.T @ gains
        self._variances = self._variances - ((prior.loadings @ gains.T) ** 2).sum(1)
        self._refresh()

    def state(self) -> list[Array]:
        """These arrays are replaced and never changed, so they need no copy."""
        return [self._mean, self._covariance, self._variances]

    def restore(self, state: list[Array]) -> None:
        self._mean, self._covariance, self._variances = state
        self._refresh()

    def _refresh(self) -> None:
        prior = self._prior
        size = len(prior.novelty)
        shift = prior.loadings @ self._mean
        self.base = shift_probabilities(prior.pairs, prior.base, shift, self._config)
        total = np.bincount(prior.pairs, self.base * (1 - self.base), size)
        explained = np.bincount(prior.pairs, np.maximum(self._variances, 0), size)
        self.epistemic = np.minimum(explained / (total + 1e-9), 1.0)
