"""Tasks that pay only at their end, apart from a fixed reward for each step.

The table estimates a pair's reward apart from its chance of ending. By their errors a plan could
earn a little at every step without ending, which over a long horizon outweighs the goal. So for as
long as every step that went on has paid the same c, a pair's reward is kept within

    c + p·(least − c) ≤ r(s, a) ≤ c + p·(most − c),   p = P(the step ends).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mtrl.models.tabular.components import Array
from mtrl.models.tabular.visits import VisitCounts

# Rewards that differ by less than this share differ by rounding alone.
ROUNDING = 1e-6


@dataclass(frozen=True)
class Payout:
    """c, if a step has gone on yet, and the `least` and the `most` that an ending has paid."""

    running: float | None = None
    least: float = math.inf
    most: float = -math.inf

    @classmethod
    def of(cls, visits: VisitCounts) -> "Payout | None":
        """None if the steps that went on paid different rewards."""
        going, spreads = ~visits.terminated, (visits.squares / visits.counts).sqrt()
        if (spreads > ROUNDING * visits.rewards.abs())[going].any():
            return None
        payout: Payout | None = cls()
        for terminated, rewards in ((False, visits.rewards[going]), (True, visits.rewards[~going])):
            for reward in rewards.aminmax() if len(rewards) else ():
                payout = payout and payout.after(float(reward), terminated)
        return payout

    def after(self, reward: float, terminated: bool) -> "Payout | None":
        """With one more step, or None if that refutes it."""
        if terminated:
            return replace(self, least=min(self.least, reward), most=max(self.most, reward))
        if self.running is None:
            return replace(self, running=reward)
        return self if math.isclose(reward, self.running, rel_tol=ROUNDING) else None

    @property
    def known(self) -> bool:
        """Whether steps of both kinds have been seen."""
        return self.running is not None and self.least <= self.most

    def limit(self, rewards: Array, endings: Array) -> Array:
        """The `rewards [N]` of pairs that end with these probabilities `[N]`, within the limits."""
        assert self.running is not None
        low, high = (
            self.running + endings * (each - self.running) for each in (self.least, self.most)
        )
        limited: Array = np.clip(rewards, low, high)
        return limited
