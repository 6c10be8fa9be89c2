"""The table that planning works on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mtrl.models.tabular.components import Array
from mtrl.models.tabular.payout import Payout


@dataclass(frozen=True, eq=False)
class MeanTable:
    """The posterior mean of a table with N = S·A pairs and O outcomes, and its uncertainty.

    Attributes:
        outcomes: `[3, O]`. See `Outcomes.table`.
        probabilities: `[O]`.
        unknown: `[N]`, the probability that is left for outcomes that nobody has seen.
        epistemic: `[N]`, Var E[V(s′)] / Var V(s′), which is 1 / (α + 1) for a Dirichlet(α).
        rewards: `[N]`, and `variances [N]` of that mean.
        legal: `[S, A]`, with an action in every row. None if there are no masks.
        payout: A known one that the sources vouch for, and which so holds in drawn tables too.
    """

    num_actions: int
    outcomes: Array
    probabilities: Array
    unknown: Array
    epistemic: Array
    rewards: Array
    variances: Array
    legal: Array | None = None
    payout: Payout | None = None

    @cached_property
    def terminates(self) -> bool:
        """Whether any outcome ends the episode."""
        return bool(self.outcomes[2].any())

    @property
    def endings(self) -> Array:
        """The probability `[N]` that a pair ends the episode."""
        pairs, _, ends = self.outcomes
        return np.bincount(pairs, self.probabilities * ends, len(self.rewards))

    def paying(self, payout: Payout | None) -> "MeanTable":
        """With the rewards that a known `payout` allows."""
        if payout is None:
            return self
        return replace(self, rewards=payout.limit(self.rewards, self.endings))

    def by_action(self, values: Array) -> Array:
        """`values [N]` as `[A, S]`."""
        return np.ascontiguousarray(values.reshape(-1, self.num_actions).T)

    def of_legal(self, values: Array) -> Array:
        """Those of `values [N]` whose pairs are legal."""
        return values if self.legal is None else values[self.legal.ravel()]

    def masked(self, q: Array) -> Array:
        """`q [..., A, S]`, with −∞ for each illegal action."""
        return q if self.legal is None else np.where(self.legal.T, q, -np.inf)
