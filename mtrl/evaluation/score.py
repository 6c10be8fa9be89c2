"""How good a policy really is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from mtrl.access.journal import Journal
from mtrl.core.gaps import beats_chance, normalized_gap
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource
from mtrl.core.values import QFunction

Levels = Sequence[QFunction]
Refit = Callable[[DataSource], Policy]


@dataclass(frozen=True)
class Score:
    """One policy on one task. What is unknown is None.

    Attributes:
        value: The expected return from the start distribution.
        value_stderr: Its standard error, from observation noise or from rollouts.
        optimal_value: The value that gaps are measured against.
        reference: How that is known, such as "exact".
        random_value: The value of the uniformly random policy.
        max_gap: The largest gap over start states.
        level_gaps: The gap from the start distribution at each level, ending at level H.
        extras: Further figures that this kind of evaluation gives.
        warnings: What limits the score, in plain words.
        returns: That of each episode, if any were played.
        yardsticks: The scores of other ways to act, from the same seeds, by their names.
    """

    value: float | None = None
    value_stderr: float | None = None
    optimal_value: float | None = None
    reference: str | None = None
    random_value: float | None = None
    max_gap: float | None = None
    level_gaps: Sequence[float] = ()
    extras: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    returns: Sequence[float] = ()
    yardsticks: Mapping[str, "Score"] = field(default_factory=dict)

    @property
    def gap(self) -> float | None:
        if self.value is None or self.optimal_value is None:
            return None
        return self.optimal_value - self.value

    @property
    def normalized_gap(self) -> float | None:
        """The gap as a share of the random policy's, unless that policy is optimal."""
        if self.value is None or self.optimal_value is None or self.random_value is None:
            return None
        if not beats_chance(self.optimal_value, self.random_value):
            return None
        return float(normalized_gap(self.optimal_value, self.value, self.random_value))


class Scorer(Protocol):
    """Values policies on a family's tasks: by tables, by rollouts or from a log.

    Attributes:
        queries: The simulator steps taken so far. No learner sees them.
        partial: Whether it also scores Q-functions that start after level 1.
        episodes: How many it plays of each policy.
        journal: Keeps the steps of those episodes.
    """

    queries: int = 0
    partial: bool = False
    episodes: int = 0
    journal: Journal | None = None

    def cost(self, tasks: Sequence[int], policies: int) -> int:
        """The most queries for scoring so many policies on each task."""
        return 0

    def score(
        self, tasks: Sequence[int], policies: Sequence[Levels], refit: Refit | None = None
    ) -> list[Score]:
        """The score of each task's Q-functions. `refit` learns them anew from part of a log."""
        ...
