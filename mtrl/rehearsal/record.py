"""What a rehearsal found, and the forecast that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mtrl.core.seeding import stream

_RESAMPLES = 2000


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

    def forecast(self, budget: int) -> Forecast:
        """Interpolated in the budget's logarithm. The interval is a bootstrap over the sources.

        Above the largest rehearsed budget the gap may fall to 0. Below the least, it may be 1.
        """
        rungs = np.log(self.budgets)
        own = torch.tensor([np.interp(np.log(budget), rungs, row) for row in self.gaps.tolist()])
        picks = torch.randint(len(own), (_RESAMPLES, len(own)), generator=stream("forecast"))
        low, high = own[picks].mean(1).quantile(own.new_tensor([0.05, 0.95])).tolist()
        low = 0.0 if budget > self.budgets[-1] else low
        high = max(high, 1.0) if budget < self.budgets[0] else high
        return Forecast(budget, *(max(each, 0.0) for each in (float(own.mean()), low, high)))
