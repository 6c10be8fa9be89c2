"""Racing (Maron and Moore, 1994): candidates meet the same trials, and the hopeless drop out."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Rules:
    """When a candidate's lag, its mean loss beyond the front-runner's on the same trials, counts.

    Attributes:
        min_trials: No candidate drops out before it has had so many.
        drop_errors: It drops out once it lags by so many standard errors and the `resolution`.
        yield_errors: The leader gives way if it lags by so many standard errors and the `margin`.
    """

    min_trials: float = math.inf
    drop_errors: float = 0.0
    resolution: float = 0.0
    yield_errors: float = 0.0
    margin: float = 0.0


class Race(Generic[Outcome]):
    """Heats, in each of which some entrants challenge the leader. The very first entrant leads.

    Args:
        losses: Gives the named candidate's loss `[n]` in each of its trials so far.

    Attributes:
        outcomes: Each candidate's trials, on the same sources in the same order.
        alive: The leader and the present entrants, less those that have dropped out.
    """

    def __init__(self, rules: Rules, losses: Callable[["Race[Outcome]", str], np.ndarray]) -> None:
        self.rules = rules
        self.outcomes: dict[str, list[Outcome]] = {}
        self.alive: list[str] = []
        self.leader = ""
        self._losses = losses

    def heat(
        self, entrants: Mapping[str, Iterator[Outcome]], enough: Callable[[], bool] = bool
    ) -> Iterator[int]:
        """Take one trial of each entrant after another, and yield how many each has had."""
        rules = self.rules
        self.leader = self.leader or next(iter(entrants))
        self.alive = list(dict.fromkeys([self.leader, *entrants]))
        self.outcomes |= {name: [] for name in entrants}
        count = 0
        while running := [name for name in self.alive if name in entrants]:
            outcomes = [next(entrants[name], None) for name in running]
            for name, outcome in zip(running, outcomes, strict=True):
                self.outcomes[name] += [] if outcome is None else [outcome]
            if outcomes[0] is None:
                break
            count += 1
            yield count
            if count >= rules.min_trials:
                lagging = [n for n in running if self.lags(n, rules.drop_errors, rules.resolution)]
                self.alive = [name for name in self.alive if name not in lagging]
            if enough():
                break
        if self.leader not in self.alive or self.lags(
            self.leader, rules.yield_errors, rules.margin
        ):
            self.leader = self._front_runner(self.losses())

    def losses(self) -> dict[str, np.ndarray]:
        """Those of the candidates that are `alive`, on the trials that all of them have had."""
        count = min(len(self.outcomes[name]) for name in self.alive)
        return {name: self._losses(self, name)[:count] for name in self.alive}

    def lags(self, name: str, errors: float, slack: float) -> bool:
        """Whether it is behind the front-runner by so many standard `errors`, and the `slack`."""
        losses = self.losses()
        lag = losses[name] - losses[self._front_runner(losses)]
        if len(lag) < (2 if errors else 1):
            return False
        noise = errors * lag.std(ddof=1) / len(lag) ** 0.5 if errors else 0.0
        return bool(lag.mean() > noise + slack)

    @staticmethod
    def _front_runner(losses: Mapping[str, np.ndarray]) -> str:
        return min(losses, key=lambda name: losses[name].sum())
