"""The returns of episodes, also of those that were cut off because they had settled.

Many tasks are done long before their time limit, and the rest of an episode repeats one step. An
episode has settled if its reward has moved, and has then stayed level for as long again. A source
can then be reset, and spend those steps on another start.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.experience import Experience
from mtrl.core.simulator import Spec

# Level rewards span at most this share of the episode's.
_LEVEL = 0.2
# No episode settles in less than this share of the horizon, or in fewer steps.
_SHARE, _FEWEST = 0.25, 40
# It is looked at once in so many steps.
_EVERY = 10
# A learner may take this many times as long as the episodes that it has seen.
_SLACK = 1.5


def has_settled(rewards: Sequence[float] | np.ndarray, horizon: int) -> bool:
    """Whether an episode may be cut off after these `rewards`."""
    if len(rewards) < max(_SHARE * horizon, _FEWEST) or len(rewards) % _EVERY:
        return False
    return bool(np.ptp(rewards[len(rewards) // 2 :]) < _LEVEL * np.ptp(rewards))


def completed(rewards: np.ndarray, horizon: int) -> np.ndarray:
    """The `rewards` of an episode that has settled, with its level up to the `horizon`."""
    level = rewards[len(rewards) // 2 :].mean()
    return np.pad(rewards, (0, horizon - len(rewards)), constant_values=level)


def full_return(steps: Sequence[Experience], spec: Spec) -> float:
    """That of an episode or, if it has settled, what it would have come to."""
    rewards = np.array([step.reward for step in steps])
    if not steps[-1].terminated and has_settled(rewards, spec.horizon):
        rewards = completed(rewards, spec.horizon)
    return float(rewards @ spec.discount ** np.arange(len(rewards)))


@dataclass(frozen=True, eq=False)
class Episodes:
    """The E episodes of M rows.

    Attributes:
        of_rows: `[M]`, each row's episode.
        ends: `[E]`, the last row of each.
        known: `[E]`, for how many steps its return is known. That is H if it terminated or settled.
        settled: `[E]`, whether it was cut off for that.
        totals: `[E, H]`, its discounted return up to each step.
    """

    of_rows: Tensor
    ends: Tensor
    known: Tensor
    settled: Tensor
    totals: Tensor

    @classmethod
    def of(cls, rows: Transitions, spec: Spec) -> "Episodes":
        episodes, times = rows.episodes(spec.horizon)
        lengths = episodes.bincount()
        ends = lengths.cumsum(0) - 1
        paid = rows.rewards.new_zeros(len(ends), spec.horizon)
        paid[episodes, times] = rows.rewards
        known = lengths.where(~rows.terminated[ends], spec.horizon)
        settled = torch.zeros_like(rows.terminated[ends])
        for episode in ((known < spec.horizon) & (known >= _FEWEST)).nonzero()[:, 0].tolist():
            rewards = paid[episode, : known[episode]].cpu().numpy()
            if has_settled(rewards, spec.horizon):
                paid[episode] = torch.from_numpy(completed(rewards, spec.horizon))
                known[episode], settled[episode] = spec.horizon, True
        weights = spec.discount ** torch.arange(spec.horizon).to(paid)
        return cls(episodes, ends, known, settled, (paid * weights).cumsum(1))

    @property
    def lengths(self) -> Tensor:
        """`[E]`."""
        return self.of_rows.bincount()

    def useful_horizon(self) -> int:
        """H or, if most episodes have settled, a little more than the usual one took."""
        horizon = self.totals.shape[1]
        if 2 * self.settled.sum() <= len(self.settled):
            return horizon
        return min(round(_SLACK * float(self.lengths[self.settled].median())), horizon)

    def whole(self, among: Tensor) -> Tensor:
        """`[E]`: those `among [E]` that no round or budget has cut short.

        An env's own time limit may be below H, so the longest episode that was cut off is whole.
        """
        cut = among & (self.known < self.totals.shape[1])
        full = among & (self.lengths == self.totals.shape[1])
        return among & (~cut | (self.known == (self.known * (cut | full)).max()))
