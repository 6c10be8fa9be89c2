"""What every model's posterior over one task offers: condition, information, plan and assess."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from mtrl.core.batches import Pairs
from mtrl.core.experience import Experience, return_of
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource, Plan
from mtrl.core.reprs import brief
from mtrl.core.simulator import Spec

UNLIKE = "The target is unlike the sources; its verdict rests on its own data."

# Gives observations `[S, ...]` that stand for a task's states, by stage, at no query.
Typical = Callable[[], Mapping[int, Tensor]]


@dataclass(frozen=True)
class Regret:
    """One policy's normalised `gaps [K]` in drawn models, with their 10% and 90% quantiles."""

    gaps: Tensor

    __repr__ = brief

    @property
    def low(self) -> float:
        return float(self.gaps.quantile(0.1))

    @property
    def high(self) -> float:
        return float(self.gaps.quantile(0.9))


@dataclass(frozen=True)
class Proof:
    """How far a frozen policy's own `episodes` have proved that its mean return reaches a `goal`.

    Attributes:
        value_low: The lower bound, if no return can lie below the `floor`. None before any episode.
    """

    goal: float
    value_low: float | None
    floor: float
    episodes: int


@dataclass(frozen=True)
class Assessment:
    """What a belief says of a policy. The verdict follows from it, and from the rehearsal.

    Attributes:
        regret: The policy's gaps in models that are drawn from the belief, where it can draw any.
        own_regret: Gives the same by the task's own data alone, where no source can vouch for it.
        evidence: The log evidence of that data for each row, which ranks it among the sources'.
        doubts: The assumptions of a bound that the data refute, each with what to do about it.
        proof: What the policy's own episodes show, if there is a goal.
        familiar: Whether the sources explain the task, so that held-out ones can vouch for it.
        warnings: What the belief noticed, in plain words.
        unbounded: Whether no rehearsal could bound the gap. The verdict is then "unsure".
        pairs: The pairs behind each level, and `plans` their plans, if κ is to be measured.
        kappa: κ of the information about the task's vector, where a model has no such pairs.
    """

    regret: Regret | None = None
    own_regret: Callable[[], Regret] | None = None
    evidence: float | None = None
    doubts: Sequence[str] = ()
    proof: Proof | None = None
    familiar: bool = True
    warnings: Sequence[str] = ()
    unbounded: bool = False
    pairs: Sequence[Pairs] = ()
    plans: Sequence[Plan | None] = ()
    kappa: float | None = None


class TaskBelief(ABC):
    """A posterior over one task, from which all decisions about it come."""

    @property
    def reached(self) -> bool:
        """Whether it has proved a goal, so that nothing more need be paid for."""
        return False

    @abstractmethod
    def condition(self, data: DataSource) -> Self:
        """The belief after the task's transitions in `data` as well. This one stays as it is."""

    @abstractmethod
    def information(self, observations: Tensor, actions: Tensor) -> Tensor:
        """How much each of B queries would teach, `[B]`. Only the order of the figures counts."""

    @abstractmethod
    def plan(self) -> Policy[Any]:
        """The best policy under the belief, without exploration."""

    @abstractmethod
    def assess(self, policy: Policy[Any], draw: bool) -> Assessment:
        """Judge the `policy` that `plan` gave. Models are drawn only if `draw` asks for them."""


class ActingBelief(TaskBelief):
    """A belief that is quick enough to be updated, in place, after every step of an episode.

    Attributes:
        seed: With the number of steps, decides every random choice.
        episodes: How many the task will have, if that is known.
        steps: All that it has observed.
        time: How many steps the present episode has had.
        shown: Whether the latest step was a controller's, or came from a log.
        episode_returns: Those of the episodes that have ended.
    """

    def __init__(self, spec: Spec, seed: int, episodes: int | None) -> None:
        self.spec = spec
        self.seed = seed
        self.episodes = episodes
        self.steps: list[Experience] = []
        self.time = 0
        self.shown = False
        self.episode_returns: Sequence[float] = []

    @abstractmethod
    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> Any:
        """The action to explore with. It is the same one until the next `observe`."""

    @abstractmethod
    def update(self, step: Experience) -> None:
        """Learn from `step`, which `steps` and `time` already count."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """All that it has learned, in values that can be stored."""

    @abstractmethod
    def load_state(self, state: Mapping[str, Any]) -> None:
        """Undo `state` without learning anything. `steps` and `time` are already restored."""

    def observe(self, step: Experience, shown: bool = False) -> None:
        """The return of an episode that is only `shown` to it says nothing of its own policy."""
        self.shown = shown
        self._count(step)
        self.update(step)

    def previous(self, observation: np.ndarray) -> np.ndarray:
        """The one before the present `observation`, or that itself at an episode's start."""
        return self.steps[-1].observation if self.time else observation

    def restore(self, steps: Sequence[Experience], state: Mapping[str, Any]) -> None:
        """Become the belief that had observed `steps`, and then had this `state`."""
        for step in steps:
            self._count(step)
        self.load_state(state)

    def restarted(self) -> Self:
        """The belief once the present episode is given up. Only one of the two may go on."""
        belief = copy.copy(self)
        belief.steps = [*self.steps[:-1], *(replace(s, last=True) for s in self.steps[-1:])]
        if self.time:
            belief._close_episode(self.time)
        return belief

    def check_horizon(self) -> list[str]:
        """A doubt, if a time limit often ends the episodes before the steps that plans count on."""
        ends = [number for number, step in enumerate(self.steps) if step.last]
        lengths = np.diff([-1, *ends])
        cut = lengths[[not self.steps[end].terminated for end in ends]]
        early = cut[cut < self.spec.horizon]
        # An episode that was given up now and then is no time limit.
        if len(early) <= len(cut) / 2 or len(early) < min(2, len(ends)):
            return []
        return [
            f"Episodes are cut off after {int(np.median(early))} steps, but plans count on "
            f"{self.spec.horizon}; set the horizon to the env's own time limit"
        ]

    def _count(self, step: Experience) -> None:
        if self.time + 1 == self.spec.horizon:
            step = replace(step, last=True)
        self.steps.append(step)
        self.time += 1
        if step.last:
            self._close_episode(self.time)

    def _close_episode(self, length: int) -> None:
        value = return_of(self.steps[-length:], self.spec.discount)
        self.episode_returns, self.time = [*self.episode_returns, value], 0
