"""What a rehearsal found, and the forecast that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import stdtrit
from torch import Tensor

from mtrl.core.reprs import brief
from mtrl.rehearsal.bound import Calibration

# An interval is wider by this on each side, for rare failures that no held-out source showed.
_UNSEEN = 0.01

# The name of a class of features that the user chose.
OWN = "own"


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
        gaps: `[K, R]`, normalised against the best policy that was found for each source.
        chosen: The name of the candidate whose features these are.
        tried: The mean gap of each candidate at the run's budgets, in the order of trying.
        warnings: What limits the forecast or the transfer, and what to try, in plain words.
    """

    budgets: Sequence[int]
    gaps: Tensor
    chosen: str
    tried: Mapping[str, float]
    warnings: Sequence[str]

    __repr__ = brief

    def forecast(self, budget: int) -> Forecast:
        """Interpolated in the budget's logarithm, with Student's interval over the sources.

        Above the largest rehearsed budget the gap may fall to 0. Below the least, it may be 1.
        """
        # More queries are not expected to hurt, so budgets at which they seem to are averaged.
        gaps = self.gaps.cpu().numpy().copy()
        for start, stop in pairwise(isotonic_regression(gaps.mean(0), increasing=False).blocks):
            gaps[:, start:stop] = gaps[:, start:stop].mean(1, keepdims=True)
        own = np.array([np.interp(np.log(budget), np.log(self.budgets), row) for row in gaps])
        mean, count, margin = max(float(own.mean()), 0.0), len(own), 1.0
        if count > 1:
            margin = float(stdtrit(count - 1, 0.95) * own.std(ddof=1)) / count**0.5 + _UNSEEN
        low = 0.0 if budget > self.budgets[-1] else max(mean - margin, 0.0)
        high = max(mean + margin, 1.0) if budget < self.budgets[0] else mean + margin
        return Forecast(budget, mean, low, high)


@dataclass(frozen=True, eq=False)
class Practice:
    """An online agent's rehearsal, whose budgets count episodes, and the settings that it chose."""

    optimism: float
    impatience: float
    rehearsal: Rehearsal
    calibration: Calibration

    __repr__ = brief
