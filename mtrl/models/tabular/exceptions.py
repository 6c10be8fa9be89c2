"""The pairs at which a task departs from its sources, so that only its own data tells of them."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from mtrl.models.tabular.components import Array
from mtrl.models.tabular.config import TabularConfig


class ExceptionPrior(NamedTuple):
    """Mean rewards are N(centre, spread), seen with `noise`, and moves are Dirichlet."""

    centre: float
    spread: float
    noise: float
    concentration: float


class Exceptions:
    """Which pairs depart from the prior. One that no source `tried [N]` always does."""

    def __init__(self, tried: Array, config: TabularConfig) -> None:
        self._shares = np.array(config.exception_shares)
        self._log_odds = np.where(tried, 0.0, -np.inf)
        self._evidence = np.log(config.exception_prior)

    def weigh(self, pair: int, log_ratio: float, first: bool) -> None:
        """Take the log likelihood ratio of the prior to the exception, for a pair's new data."""
        self._log_odds[pair] += log_ratio
        if first:  # Later data says more of a pair's noise than of whether the sources foretold it.
            ratio = math.exp(min(max(log_ratio, -30), 30))
            self._evidence += np.log((1 - self._shares) * ratio + self._shares)

    @property
    def share(self) -> float:
        """The posterior mean of the share of exceptions."""
        weights = np.exp(self._evidence - self._evidence.max())
        return float(weights @ self._shares / weights.sum())

    def trust(self, size: int) -> Array:
        """The probability `[size]` that each pair follows the prior."""
        share = self.share
        trust: Array = expit(self._log_odds[:size] + math.log((1 - share) / share))
        return trust

    def state(self) -> list[Array]:
        return [self._log_odds.copy(), self._evidence.copy()]

    def restore(self, state: list[Array]) -> None:
        self._log_odds, self._evidence = (each.copy() for each in state)
