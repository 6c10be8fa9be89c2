"""The few-query method: one belief, which chooses the queries and is planned on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from mtrl.access.calls import call_ends
from mtrl.access.generative import Tasks
from mtrl.access.interaction import Snapshot
from mtrl.core.belief import TaskBelief
from mtrl.core.errors import InputError, check_flag, check_float, check_int, check_memory
from mtrl.core.policy import checked_observations
from mtrl.core.protocols import Sampler
from mtrl.core.simulator import Spec
from mtrl.data.reused import Reused
from mtrl.knowledge import Knowledge
from mtrl.methods.adaptive import LOOK, Adaptive, judge
from mtrl.methods.method import Solution
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.model import LinearPrior
from mtrl.models.prior import Learner


@dataclass(frozen=True)
class Start:
    """The belief before any data, and the learner that made it."""

    belief: TaskBelief
    learner: Learner


class Bayes(Adaptive):
    """The budget is all of a target's queries. Without a prior this is strong scratch.

    Args:
        rounds: "auto" lets a sequential sampler choose each round by the belief so far, and nests
            the budgets. A number splits each budget evenly, and designs by the prior alone.
        tolerance: Stop each target as soon as its `gap_bound` is at most this. The budget is then
            a cap. Without sources there is no bound, and the whole budget is spent.
        directed: Ask where the best policies of drawn models go, in small rounds. That finds a
            narrow passage sooner, in about three times the time. "auto" leaves it to the rehearsal.
        caution: Subtract this many standard errors from Q where data is thin. The neural model
            instead clones the data's actions with this weight, and distils its search.
        impatience: Planning counts each step ahead less by this share. Where waiting seems to cost
            nothing, that breaks the tie toward progress.
        prior: Use the sources' prior. This and the next three switches are for ablations.
        outcomes: Update the prior's reward and termination by the target's transitions.
        dynamics: Update the prior's next state by the target's transitions.
        fallback: Include mixture components that ignore the sources, and the raw input.
    """

    unit = "queries"
    defaults: ClassVar[dict[str, Any]] = {
        "rounds": "auto",
        "directed": "auto",
        "caution": 0.0,
        "impatience": 0.0,
        "outcomes": True,
        "dynamics": True,
        "fallback": True,
    }

    def __init__(
        self,
        *,
        rounds: int | str = "auto",
        tolerance: float | None = None,
        directed: bool | str = "auto",
        caution: float = 0.0,
        impatience: float = 0.0,
        prior: bool = True,
        outcomes: bool = True,
        dynamics: bool = True,
        fallback: bool = True,
    ) -> None:
        super().__init__(prior, tolerance)
        if rounds != "auto":
            check_int("transfer.rounds (a number, or auto)", rounds)
        if directed != "auto":
            check_flag("transfer.directed", directed)
        self.rounds = rounds
        self.directed = directed
        self.caution = check_float("transfer.caution", caution)
        self.impatience = check_float("transfer.impatience", impatience, maximum=0.99)
        self.outcomes = check_flag("transfer.outcomes", outcomes)
        self.dynamics = check_flag("transfer.dynamics", dynamics)
        self.fallback = check_flag("transfer.fallback", fallback)

    def nested(self, sampler: Sampler) -> bool:
        return self.rounds == "auto" and getattr(sampler, "sequential", False)

    def may_direct(self, spec: Spec, sampler: Sampler) -> bool:
        return self.directed == "auto" and self._can_direct(spec, sampler)

    def _can_direct(self, spec: Spec, sampler: Sampler) -> bool:
        able = self.nested(sampler) and getattr(sampler, "directable", False)
        return able and not spec.level_dependent

    def cost(self, spec: Spec, budget: int) -> int:
        needed = len(spec.stages) * self.settings.get("rounds", 1)
        if budget < needed:
            raise InputError(
                f"transfer.queries is {budget}; it must be at least {needed}: one for each round "
                "at each level that has dynamics of its own."
            )
        size = torch.Size(spec.observation_shape).numel() * spec.num_actions
        check_memory(f"transfer.queries={budget}", 32 * budget * size, "Lower it.")
        return budget

    def check(self, spec: Spec, sampler: Sampler, calibrated: bool) -> None:
        if self.directed is True and not (calibrated and self._can_direct(spec, sampler)):
            raise InputError(
                "transfer.directed=true needs rehearsed features, sampler=variance, "
                "transfer.rounds=auto, and dynamics that do not depend on the level."
            )
        if self.tolerance is not None and not self.nested(sampler):
            raise InputError(
                "transfer.tolerance needs queries that can stop at any point: transfer.rounds=auto "
                "and a sequential sampler, such as variance or uniform."
            )
        super().check(spec, sampler, calibrated)

    def looks(self, spec: Spec, budget: int) -> list[int]:
        stages = len(spec.stages)
        return [stages * count for count in call_ends(budget // stages, LOOK)]

    def path(
        self, knowledge: Knowledge, targets: Tasks, budgets: Sequence[int], sampler: Sampler
    ) -> Iterable[Iterable[Solution]]:
        if not self.nested(sampler):
            return super().path(knowledge, targets, budgets, sampler)
        learner = self.learner(knowledge, targets.spec, self.unit, sampler=sampler)
        return self.paths(learner, targets, budgets)

    def belief(self, knowledge: Knowledge, observations: Tensor, level: int = 1) -> Belief:
        """The linear model's belief about a new task's dynamics at `level`, before any data.

        `observations [S, ...]` are typical states, which give the raw input its scale.
        """
        prior = knowledge.priors.get("linear")
        if not isinstance(prior, LinearPrior):
            raise InputError(
                "Bayes.belief is that of the linear model, which needs discrete actions. For "
                "continuous ones, use mtrl.Agent or mtrl.transfer."
            )
        stage = knowledge.spec.stage(check_int("level", level, 1, knowledge.spec.horizon))
        typical = checked_observations(observations, knowledge.spec.observation_shape)
        device = knowledge.sources[0].heads.device if knowledge.sources else typical.device
        prior = prior if self.prior else prior.without(range(prior.num_sources))
        return prior.stage_beliefs({stage: typical.to(device)}, self.settings)[stage]

    def start(self, knowledge: Knowledge, targets: Tasks) -> Start:
        """What these targets have in common before any query."""
        learner = self.learner(knowledge, targets.spec, self.unit)
        return Start(learner.belief(typical=targets.typical), learner)

    def fitted(self, start: Start, data: Reused) -> Solution:
        """The solution of one task from its `data`."""
        snapshot = Snapshot(start.belief.condition(data), sum(data.queries), data)
        return judge(snapshot, start.learner)
