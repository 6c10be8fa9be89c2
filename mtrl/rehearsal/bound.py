"""The bound on a policy's gap, and the verdict: quantiles of its regret, calibrated on sources.

The belief gives q, the 90% quantile of the regret in its drawn models. Held-out source i had the
quantile q_ir and the gap g_ir after n_r queries. After n queries of a target,

    bound = `RESOLUTION` + max_ir g_ir · min(1, q / q_ir)² · min(1, n_r / n)².

That is the worst that any source did while its belief was as sure, on as much data. A new task is
worse than all of K others once in K + 1 times. The maximum is over each source's whole path, so
the bound may be looked at after every round. A path includes the point at n itself, which is
interpolated in log n between the rehearsed budgets.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mtrl.core.belief import Regret
from mtrl.core.errors import InputError, check_float
from mtrl.core.reprs import brief

# No bound is below this, as rollouts on the sources cannot vouch for less.
RESOLUTION = 0.02
# K sources vouch for K / (K + 1) of the tasks that are like them, so 9 times in 10 takes so many.
VOUCHING = 9
# They can take the bound below q, to no less than this share of it.
_LEAST_SHARE = 0.1
# A target is an outlier if its evidence is below every source's by so many standard deviations.
_OUTLYING = 0.5


def check_tolerance(tolerance: float | None) -> float | None:
    if tolerance is not None and check_float("transfer.tolerance", tolerance) <= RESOLUTION:
        raise InputError(
            f"transfer.tolerance is {tolerance}; it must be above {RESOLUTION}, which is the "
            "least bound that a rehearsal can vouch for."
        )
    return tolerance


def _none() -> Tensor:
    return torch.zeros(0, 0, dtype=torch.float64)


@dataclass(frozen=True, eq=False)
class Calibration:
    """What K held-out sources showed at R budgets. With none, the belief is taken at its word.

    Attributes:
        starts: `[B, ...]`, observations at which episodes start, for targets that play none.
        floor: The gap that a typical source kept even with all of its own data.
        budgets: n_r, `[K, R]`, as are the next three.
        low: The 10% quantiles of the regret.
        high: q_ir.
        gaps: g_ir.
        evidence: The log evidence for each row. It is empty where beliefs give none.
        doubts: The assumptions of a bound that their episodes refuted. See `Assessment`.
    """

    starts: Tensor
    floor: float = 0.0
    budgets: Tensor = field(default_factory=_none)
    low: Tensor = field(default_factory=_none)
    high: Tensor = field(default_factory=_none)
    gaps: Tensor = field(default_factory=_none)
    evidence: Tensor = field(default_factory=_none)
    doubts: Sequence[str] = ()

    __repr__ = brief

    @classmethod
    def of(
        cls,
        starts: Tensor,
        budgets: Sequence[int],
        regrets: Sequence[Sequence[Regret]],
        gaps: Tensor,
        floor: float = 0.0,
        evidence: Sequence[Sequence[float]] = (),
    ) -> "Calibration":
        """From what each source's belief said at each of the `budgets`, and its `gaps [K, R]`."""
        quantiles = gaps.new_tensor([[(each.low, each.high) for each in row] for row in regrets])
        low, high = quantiles.unbind(2)
        spent = gaps.new_tensor(budgets).expand_as(gaps)
        return cls(starts, floor, spent, low, high, gaps, gaps.new_tensor(evidence))

    def bound(self, regret: Regret, queries: int, familiar: bool) -> float:
        """The sources vouch only for a target that is `familiar`. Any other keeps at least q."""
        q = regret.high
        if not len(self.gaps):
            return RESOLUTION + q
        budgets, high, gaps = self._paths(queries)
        sureness = torch.where(high > q, q / high, 1.0)
        shown = gaps * (sureness * (budgets / max(queries, 1)).clamp(max=1)).square()
        rehearsed = q <= self.high.max() and queries >= self.budgets.min()
        vouched = familiar and rehearsed and len(self.gaps) >= VOUCHING
        return RESOLUTION + max(float(shown.max()), self.floor, _LEAST_SHARE * q if vouched else q)

    def own_bound(self, regret: Regret) -> float:
        """From the `regret` under a belief that knows the target's own data alone."""
        return RESOLUTION + max(regret.high, self.floor)

    def is_outlier(self, evidence: float | None, queries: int) -> bool:
        """Whether the prior explains a target worse than any source after as many `queries`."""
        if evidence is None or len(self.evidence) < 2:
            return False
        rungs = self.budgets[0].log().cpu()
        known = np.array([np.interp(math.log(queries), rungs, row) for row in self.evidence.cpu()])
        return bool(evidence < known.min() - _OUTLYING * known.std(ddof=1))

    def is_poor(self, regret: Regret, familiar: bool, tolerance: float) -> bool:
        """Whether the low quantile exceeds twice the tolerance, and every good source's.

        Drawn models overstate a gap, as their best policies profit from the noise of the draw.
        """
        false_alarms = self.low[self.gaps <= tolerance].tolist() if familiar else []
        return regret.low > max([2 * tolerance, *false_alarms])

    def _paths(self, queries: int) -> tuple[Tensor, Tensor, Tensor]:
        """n_r, q_ir and g_ir, with a further column at `queries` if that is between two budgets."""
        rungs, known = self.budgets[0].tolist(), (self.budgets, self.high, self.gaps)
        below = sum(rung <= queries for rung in rungs) - 1
        if not 0 <= below < len(rungs) - 1:
            return known
        share = math.log(queries / rungs[below]) / math.log(rungs[below + 1] / rungs[below])
        between = [each[:, below].lerp(each[:, below + 1], share) for each in known]
        between[0].fill_(queries)
        budgets, high, gaps = map(torch.column_stack, zip(known, between, strict=True))
        return budgets, high, gaps
