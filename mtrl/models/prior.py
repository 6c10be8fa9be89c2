"""What sources taught a model, and the learner that starts each target from it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import torch
from torch import Tensor

from mtrl.access.generative import Tasks
from mtrl.access.interaction import Paths
from mtrl.core.belief import ActingBelief, TaskBelief, Typical
from mtrl.core.errors import InputError
from mtrl.core.features import FeatureMap
from mtrl.core.handover import Handover
from mtrl.core.policy import Policy
from mtrl.core.protocols import Sampler
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.models.acquisition import most_informative
from mtrl.models.base import Model
from mtrl.models.goal import GoalSeeker
from mtrl.rehearsal.bound import VOUCHING, Calibration
from mtrl.rehearsal.driver import Trials
from mtrl.rehearsal.record import Rehearsal
from mtrl.samplers import Variance


class Prior(ABC):
    """A distribution over tasks. With no data it gives zero-shot, and with no sources scratch.

    Attributes:
        features: φ at each level from 1 to H, if it rests on Algorithm 1.
        sources: The source tasks' Q-functions at each level, likewise.
        descriptors: `[T, p]`, what the user knows about each source, if anything.
        controller_returns: `[T]`, the mean of the user's controller on each source, if it played.
    """

    features: Sequence[FeatureMap] = ()
    sources: Sequence[QFunction] = ()
    controller_returns: Tensor | None = None

    def __init__(
        self, model: Model, spec: Spec, num_sources: int, descriptors: Tensor | None = None
    ) -> None:
        self.descriptors = descriptors
        self.model = model
        self.spec = spec
        self.num_sources = num_sources

    @property
    def device(self) -> torch.device:
        """Where it computes."""
        return self.sources[0].heads.device if self.sources else torch.device("cpu")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.num_sources} sources)"

    @abstractmethod
    def belief(self, learner: "Learner", seed: int, typical: Typical) -> TaskBelief:
        """The belief about a new task, before any of its data."""

    @abstractmethod
    def source_policy(self, task: int) -> Policy[Any]:
        """The multitask policy, on one of the sources."""

    @abstractmethod
    def without(self, tasks: Sequence[int]) -> "Prior":
        """The prior of all other sources."""

    def describe_sources(self, descriptors: Tensor) -> None:
        """Take the sources' `descriptors [T, p]`, as the last step of learning."""
        self.descriptors = descriptors

    def complete(self) -> None:  # noqa: B027
        """Learn whatever has waited until it is needed, or say why it cannot be learned."""

    def mean_policy(self) -> Policy[Any]:
        """The policy of the mean source task."""
        return Learner(self, self.spec).belief().plan()

    def zero_shot(self, learner: "Learner", typical: Typical = dict) -> Policy[Any]:
        """The policy of the belief with no data, other than any `typical` states."""
        if learner.descriptor is not None:
            return learner.belief().plan()
        return self.mean_policy().with_spec(learner.spec)

    def acquire(self, learner: "Learner", tasks: Tasks, stops: Sequence[int]) -> Paths:
        """Choose and make the queries of each target, with a snapshot after each of `stops`."""
        return (
            most_informative(learner.described(tasks.descriptor(task)), tasks, task, stops)
            for task in range(len(tasks))
        )

    def trials(self, budgets: Sequence[int], tasks: int | str, seed: int) -> Trials[Any] | None:
        """How so many held-out `tasks` rehearse it at no call to a source, if they can."""
        return None

    def summary(self, rehearsal: Rehearsal | None) -> tuple[dict[str, Any], str]:
        """Its entries under `source` in results.json, and a sentence that says the same."""
        return {}, ""

    def warnings(self) -> list[str]:
        """What the user should know about how it was learned."""
        return []


@dataclass(frozen=True, eq=False)
class Learner:
    """A prior, and all else that decides how a target is learned from it.

    Attributes:
        spec: That of the targets, whose discount and bounds may differ from the sources'.
        settings: Those that the method was given, and else those that the rehearsal chose.
        calibration: That of the bound, if these targets have one.
        episodes: How many each target will have, if that is known.
        sampler: Chooses among the pairs to query.
        goal: The mean return that a policy's own episodes are to prove, if any.
        floor: The least return of the sources, if that is known.
        tolerance: The bound on the gap at which a target stops, if any.
        descriptor: `[p]`, what the user knows about the target, if anything.
        handover: When the agent takes a target over from the user's controller. None is at once.
    """

    prior: Prior
    spec: Spec
    settings: Mapping[str, Any] = field(default_factory=dict)
    calibration: Calibration | None = None
    episodes: int | None = None
    sampler: Sampler = field(default_factory=Variance)
    goal: float | None = None
    floor: float | None = None
    tolerance: float | None = None
    descriptor: Tensor | None = None
    handover: Handover | None = None

    @property
    def needs_own_bound(self) -> bool:
        """Whether a target is to stop at a bound, which too few sources were held out to give."""
        if self.tolerance is None or self.calibration is None:
            return False
        return 0 < len(self.calibration.gaps) < VOUCHING

    def described(self, descriptor: Tensor | None) -> "Learner":
        """The learner of a task with this `descriptor [p]`. Without sources that tells nothing."""
        if descriptor is None or not self.prior.num_sources:
            return self
        self.prior.model.check_descriptors()
        if self.prior.descriptors is None:
            raise InputError("The task has a descriptor, but the sources had none.")
        return replace(self, descriptor=descriptor)

    def after(self, episodes: int) -> "Learner":
        """The learner of a task that shows it so many `episodes` besides its budget."""
        return replace(self, episodes=self.episodes and self.episodes + episodes)

    def belief(self, seed: int = 0, typical: Typical = dict) -> TaskBelief:
        belief = self.prior.belief(self, seed, typical)
        if self.goal is None:
            return belief
        return GoalSeeker(cast(ActingBelief, belief), self.goal, self.floor, self.episodes)

    def acquire(self, tasks: Tasks, stops: Sequence[int]) -> Paths:
        return self.prior.acquire(self, tasks, stops)
