"""What a transfer method or a baseline does, and what it returns for each target."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, cast

from mtrl.access.generative import Tasks
from mtrl.access.protocol import AnyTasks, layout_of, limited, unit_of
from mtrl.core.batches import Pairs
from mtrl.core.belief import Regret
from mtrl.core.errors import InputError
from mtrl.core.handover import Acting
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource, Plan, Sampler
from mtrl.core.reprs import brief
from mtrl.core.simulator import Spec
from mtrl.core.threads import one_thread
from mtrl.data.reused import Reused
from mtrl.knowledge import Knowledge
from mtrl.models.base import FeatureModel, Model
from mtrl.rehearsal.verdict import Verdict

# Up to these sizes, a target is solved on one thread.
_FEW_QUERIES, _FEW_FEATURES, _FEW_WEIGHTS = 2000, 1024, 2**17


@dataclass(frozen=True)
class Solution:
    """One solved target task.

    Attributes:
        pairs: The pairs that were queried for each level from 1 to H. Without them κ is unknown.
        plans: The plan behind them at each level, or None for logged data.
        warnings: What the method noticed, in plain words.
        data: The target's transitions, if they were kept, for a wrapper to use again.
        gap_bound: An upper bound on the policy's normalised gap that holds 9 times in 10. It needs
            knowledge that was rehearsed, as do the next two.
        verdict: "good" if that is within the tolerance, or else "poor" or "unsure".
        regret: The policy's gaps in the belief's drawn models, before any calibration.
        returns: That of each episode, if the target was learned while acting.
        reason: One sentence: what the verdict rests on, or which check failed and what to do.
        value_low: With a goal, a lower bound on the policy's mean return from its own episodes,
            which holds 9 times in 10. The verdict is then "good" if it reaches the goal.
        evidence: The belief's log evidence for each row of the target's data.
        kappa: Under the neural model, the variance that the target's data leaves in the worst
            direction of its vector, as a share of the sources'.
        acting: With a controller, who played each episode, and last who should play the next.
    """

    policy: Policy[Any]
    pairs: Sequence[Pairs] = ()
    plans: Sequence[Plan | None] = ()
    warnings: Sequence[str] = ()
    data: Reused | None = None
    gap_bound: float | None = None
    verdict: Verdict | None = None
    regret: Regret | None = None
    returns: Sequence[float] | None = None
    reason: str | None = None
    value_low: float | None = None
    evidence: float | None = None
    kappa: float | None = None
    acting: Sequence[Acting] | None = None

    __repr__ = brief


class Method(ABC):
    """A way to solve target tasks. A subclass defines `solve`.

    Attributes:
        live: Whether it can be given `LiveTasks`, whose states it cannot choose.
    """

    live = False

    def nested(self, sampler: Sampler) -> bool:
        """Whether a smaller budget's queries are the first ones of a larger budget's.

        A run then pays for its largest budget alone, and replays the answers for the others.
        """
        return False

    def cost(self, spec: Spec, budget: int) -> int:
        """The most queries that one target is asked at this budget."""
        return budget

    def check(self, spec: Spec, sampler: Sampler, calibrated: bool) -> None:  # noqa: B027
        """Refuse a `sampler`, or knowledge that is not `calibrated`, before any long work."""

    def check_model(self, model: Model) -> None:  # noqa: B027
        """Refuse a `model` that it cannot work with, or that would ignore one of its settings."""

    def may_direct(self, spec: Spec, sampler: Sampler) -> bool:
        """Whether a rehearsal should also try it with directed queries."""
        return False

    @abstractmethod
    def solve(
        self,
        knowledge: Knowledge,
        targets: Tasks | DataSource,
        budget: int | None,
        sampler: Sampler,
    ) -> list[Solution]:
        """One solution for each target, in order. Data that is already there has no budget."""

    def path(
        self, knowledge: Knowledge, targets: Tasks, budgets: Sequence[int], sampler: Sampler
    ) -> Iterable[Iterable[Solution]]:
        """For each target, its solution at each of the ascending `budgets`. Rehearsal asks this."""
        solutions = [solve_checked(self, knowledge, targets, budget, sampler) for budget in budgets]
        return zip(*solutions, strict=True)

    def zero_shot(self, knowledge: Knowledge, spec: Spec) -> Policy:
        """The policy before any query. By default it is that of the mean source head."""
        return knowledge.zero_shot_policy().with_spec(spec)


class OnFeatures(Method):
    """A method that needs the features of Algorithm 1, and so discrete actions."""

    def check_model(self, model: Model) -> None:
        if not isinstance(model, FeatureModel):
            raise InputError(
                f"{type(self).__name__} lists every action, and so needs discrete actions and "
                f"another model than {model.name}. Use transfer=bayes or transfer=online."
            )


def check_method(method: object) -> Method:
    if not isinstance(method, Method):
        raise InputError(f"The method is {method!r}; it must be an mtrl.methods.Method.")
    return method


def threads_for(
    knowledge: Knowledge, targets: AnyTasks, budget: int | None
) -> AbstractContextManager[None]:
    """Keeps to one thread where few queries and few features make the work many small operations.

    Those gain nothing from threads, and on a busy machine each of them waits for a free core. Only
    sizes decide, as the number of threads changes how sums are rounded.
    """
    spec = targets.spec
    if unit_of(targets) != "queries" or not knowledge.features or (budget or 0) > _FEW_QUERIES:
        return nullcontext()
    width = max(
        [math.prod(spec.observation_shape) * spec.num_actions, *(q.dim for q in knowledge.sources)]
    )
    weights = sum(each.numel() for each in knowledge.features[0].module.parameters())
    return one_thread() if width <= _FEW_FEATURES and weights <= _FEW_WEIGHTS else nullcontext()


def solve_checked(
    method: Method, knowledge: Knowledge, targets: AnyTasks, budget: int | None, sampler: Sampler
) -> list[Solution]:
    """`method.solve`, held to its cost and to one whole solution for each target.

    The policies speak the spaces of the targets' envs, whichever method made them.
    """
    spec, count = targets.spec, targets.num_tasks
    if unit_of(targets) == "episodes" and not method.live:
        raise InputError(
            f"{type(method).__name__} chooses its states, which a live task cannot offer."
        )
    targets = limited(targets, lambda: method.cost(spec, budget or 0))
    with threads_for(knowledge, targets, budget):
        solutions = method.solve(knowledge, cast(Tasks, targets), budget, sampler)
    name = f"{type(method).__name__}.solve"
    if not isinstance(solutions, list | tuple) or len(solutions) != count:
        what = (
            len(solutions)
            if isinstance(solutions, list | tuple)
            else f"a {type(solutions).__name__}"
        )
        raise InputError(f"{name} must return a list of {count} solutions; it returned {what}.")
    for each in solutions:
        policy = each.policy if isinstance(each, Solution) else None
        if not isinstance(policy, Policy) or len(policy.levels) != spec.horizon:
            raise InputError(
                f"{name} must return a Solution for each target, whose policy is an mtrl.Policy "
                f"with {spec.horizon} levels."
            )
    layout = layout_of(targets)
    return [replace(each, policy=each.policy.for_users_of(layout)) for each in solutions]
