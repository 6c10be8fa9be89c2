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
    """The mean normalised gap to expect of new tasks at a budget, with a 90% interval."""

    budget: int
    normalized_gap: float
    low: float
    high: float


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

    __repr__ = brief

    @classmethod
    def pending(cls, settings: Mapping[str, Any], calibration: Calibration) -> "Rehearsal":
        """What a held-out source is solved with, while there are no findings yet."""
        return cls((), torch.zeros(0, 0), OWN, {}, (), settings=settings, calibration=calibration)

    def forecast(self, budget: int) -> Forecast:
        """Interpolated in the budget's logarithm, with Student's interval over the sources.

        Above the largest rehearsed budget the gap may fall to 0. Below the least, it may be 1.
        """
        # More queries are not expected to hurt, so budgets at which they seem to are averaged.
        gaps = self.gaps.cpu().numpy().copy()
        for start, stop in pairwise(isotonic_regression(gaps.mean(0), increasing=False).blocks):
            gaps[:, start:stop] = gaps[:, start:stop].mean(1, keepdims=True)
        at = np.array([np.interp(np.log(budget), np.log(self.budgets), row) for row in gaps])
        mean = max(float(at.mean()), 0.0)
        count = len(at)
        margin = 1.0
        if count > 1:
            margin = float(stdtrit(count - 1, 0.95) * at.std(ddof=1)) / count**0.5 + _UNSEEN
        low = 0.0 if budget > self.budgets[-1] else max(mean - margin, 0.0)
        high = max(mean + margin, 1.0) if budget < self.budgets[0] else mean + margin
        return Forecast(budget, mean, low, high)
