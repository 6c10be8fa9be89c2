"""What a rehearsal found, and the forecast that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from scipy.special import stdtrit
from torch import Tensor

from mtrl.core.handover import Handover
from mtrl.core.recipes import Unit
from mtrl.core.reprs import brief
from mtrl.rehearsal.bound import Calibration

# An interval is wider by this on each side, for rare failures that no held-out source showed.
_UNSEEN = 0.01

# The name of a class of features that the user chose.
OWN = "own"
# What a rehearsal's gaps are measured against.
BEST_POLICY = "the best policy found"
BEST_EPISODE = "the best episode found"
OWN_TABLE = "the optimum of the source's estimated table"


@dataclass(frozen=True)
class Forecast:
    """What to expect of new tasks at a budget. What is unknown is None.

    Attributes:
        normalized_gap: Their mean, with a 90% interval from `low` to `high`. There is none where
            nothing stands for the optimum but the best episode found.
        value: Their mean return. That of one task lies from `value_low` to `value_high`, 9 times
            in 10.
    """

    budget: int
    normalized_gap: float | None = None
    low: float | None = None
    high: float | None = None
    value: float | None = None
    value_low: float | None = None
    value_high: float | None = None


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """How K held-out sources fared at R budgets.

    Attributes:
        budgets: In ascending order.
        gaps: `[K, R]`, normalised against the `reference` of each source.
        chosen: The name of the class of features.
        tried: Each candidate's mean gap or return, in the order of trying.
        warnings: What limits the forecast or the transfer, and what to try, in plain words.
        unit: What the budgets count.
        reference: What stood for the optimum, which no learner knows.
        settings: The method's settings that won.
        calibration: What a bound on the gap needs, if the belief can draw models.
        returns: `[K, R]`, of the same policies as the `gaps`. Format 2 stored none.
        controller_returns: `[K]`, of the user's controller on the same sources, if there is one.
    """

    budgets: Sequence[int]
    gaps: Tensor
    chosen: str
    tried: Mapping[str, float]
    warnings: Sequence[str]
    unit: Unit = "queries"
    reference: str = BEST_POLICY
    settings: Mapping[str, Any] = field(default_factory=dict)
    calibration: Calibration | None = None
    returns: Tensor | None = None
    controller_returns: Tensor | None = None

    __repr__ = brief

    @classmethod
    def pending(cls, settings: Mapping[str, Any], calibration: Calibration) -> "Rehearsal":
        """What a held-out source is solved with, while there are no findings yet."""
        return cls((), torch.zeros(0, 0), OWN, {}, (), settings=settings, calibration=calibration)

    def handover(self) -> Handover:
        """At the least budget from which the held-out sources returned more under the agent."""
        if self.returns is None or self.controller_returns is None:
            return Handover(None)
        behind = self.returns.mean(0) <= self.controller_returns.mean()
        ahead = [each for place, each in enumerate(self.budgets) if not behind[place:].any()]
        return Handover(min(ahead, default=None), float(self.controller_returns.min()))

    def forecast(self, budget: int) -> Forecast:
        """Interpolated in the budget's logarithm, with Student's intervals over the sources."""
        figures = {} if self.reference == BEST_EPISODE else self._forecast_gap(budget)
        if self.returns is not None:
            figures |= self._forecast_return(self.returns, budget)
        return Forecast(budget, **figures)

    def _forecast_gap(self, budget: int) -> dict[str, float]:
        """Above the largest rehearsed budget the gap may fall to 0, and below the least be 1."""
        gaps = self._interpolate(self.gaps, budget)
        mean = max(float(gaps.mean()), 0.0)
        margin = _spread(gaps) / len(gaps) ** 0.5 + _UNSEEN if len(gaps) > 1 else 1.0
        low = 0.0 if budget > self.budgets[-1] else max(mean - margin, 0.0)
        high = max(mean + margin, 1.0) if budget < self.budgets[0] else mean + margin
        return {"normalized_gap": mean, "low": low, "high": high}

    def _forecast_return(self, returns: Tensor, budget: int) -> dict[str, float]:
        """mean ± t·s·√(1 + 1/K). Nothing is known below the least rehearsed budget."""
        if budget < self.budgets[0]:
            return {}
        values = -self._interpolate(-returns, budget)
        mean = float(values.mean())
        if len(values) == 1:
            return {"value": mean}
        margin = _spread(values) * (1 + 1 / len(values)) ** 0.5
        return {"value": mean, "value_low": mean - margin, "value_high": mean + margin}

    def _interpolate(self, losses: Tensor, budget: int) -> np.ndarray:
        """Each source's loss `[K]` at a `budget`, from its `losses [K, R]`."""
        # More queries are not expected to hurt, so budgets at which they seem to are averaged.
        table = losses.cpu().numpy().copy()
        for start, stop in pairwise(isotonic_regression(table.mean(0), increasing=False).blocks):
            table[:, start:stop] = table[:, start:stop].mean(1, keepdims=True)
        return np.array([np.interp(np.log(budget), np.log(self.budgets), row) for row in table])


def _spread(values: np.ndarray) -> float:
    """t·s: their standard deviation, times Student's 95% quantile."""
    return float(stdtrit(len(values) - 1, 0.95) * values.std(ddof=1))
