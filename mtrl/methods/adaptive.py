"""The one loop of every model: learn a target, plan, assess, and stop at the first good verdict."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar, cast

from torch import Tensor

from mtrl.access.interaction import Snapshot
from mtrl.access.protocol import AnyTasks, interact, unit_of
from mtrl.core.belief import UNLIKE, Typical
from mtrl.core.errors import InputError, check_flag, check_int
from mtrl.core.handover import Handover
from mtrl.core.policy import Policy
from mtrl.core.protocols import Sampler
from mtrl.core.recipes import Unit
from mtrl.core.simulator import Spec
from mtrl.data.reused import Reused
from mtrl.knowledge import Knowledge
from mtrl.methods.method import Method, Solution
from mtrl.models.base import Model
from mtrl.models.prior import Learner
from mtrl.rehearsal.bound import check_tolerance
from mtrl.rehearsal.record import Rehearsal
from mtrl.rehearsal.verdict import judge_gap, judge_return
from mtrl.samplers import Variance

# The bound is looked at whenever the spending has grown by this factor.
LOOK = 1.2

_Item = TypeVar("_Item")


class Adaptive(Method):
    """Learns each target with a model's belief.

    Attributes:
        unit: What its budget counts.
        defaults: The settings that it can hand to a belief. A model may use only some of them.
    """

    unit: ClassVar[Unit]
    defaults: ClassVar[Mapping[str, Any]]
    goal: float | None = None
    handover: int | str = "auto"

    def __init__(self, prior: bool, tolerance: float | None) -> None:
        self.prior = check_flag("transfer.prior", prior)
        self.tolerance = check_tolerance(tolerance)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that differ from their `defaults`."""
        values = {name: getattr(self, name) for name in self.defaults}
        return {name: value for name, value in values.items() if value != self.defaults[name]}

    @abstractmethod
    def looks(self, spec: Spec, budget: int) -> list[int]:
        """The amounts below `budget` at which to consider stopping."""

    def check_model(self, model: Model) -> None:
        for name in self.settings.keys() - model.settings.get(self.unit, ()):
            raise InputError(f"transfer.{name} has no effect with model={model.name}.")
        if self.tolerance is not None and not (model.bounded and model.unit == self.unit):
            raise InputError(
                f"transfer.tolerance needs a bound on the gap, and model={model.name} has none "
                f"on {self.unit}."
            )

    def check(self, spec: Spec, sampler: Sampler, calibrated: bool) -> None:
        if self.tolerance is not None and not calibrated:
            raise InputError(
                "transfer.tolerance needs a bound, which a rehearsal on at least 2 source tasks "
                "calibrates. These features have none."
            )

    def learner(
        self,
        knowledge: Knowledge,
        spec: Spec,
        unit: Unit | None,
        budget: int | None = None,
        sampler: Sampler | None = None,
    ) -> Learner:
        """What learns targets whose budget counts this `unit`, with the settings that apply."""
        prior = knowledge.prior_for(self.unit)
        rehearsal = knowledge.rehearsal_for(unit)
        if not self.prior:
            prior = prior.without(range(prior.num_sources))
            # A rehearsal says nothing of scratch, unless that still has the rehearsed features.
            rehearsal = rehearsal if prior.features else None
        sampler = sampler or Variance()
        calibration = rehearsal.calibration if rehearsal else None
        self.check_model(prior.model)
        if knowledge.num_sources and unit is not None:
            self.check(spec, sampler, calibration is not None)
        settings = {**(rehearsal.settings if rehearsal else {}), **self.settings}
        return Learner(
            prior=prior,
            spec=spec,
            settings=settings,
            calibration=calibration,
            episodes=budget if self.live else None,
            sampler=sampler,
            goal=self.goal,
            floor=knowledge.floor,
            tolerance=self.tolerance,
            handover=self._handover(rehearsal) if self.live and prior.num_sources else None,
        )

    def _handover(self, rehearsal: Rehearsal | None) -> Handover:
        if isinstance(self.handover, int):
            return Handover(self.handover)
        return rehearsal.handover() if rehearsal else Handover(None)

    def solve(
        self, knowledge: Knowledge, targets: AnyTasks, budget: int | None, sampler: Sampler
    ) -> list[Solution]:
        unit = unit_of(targets)
        learner = self.learner(knowledge, targets.spec, unit, budget, sampler)
        stops = [] if unit is None else [check_int(f"transfer.{unit}", budget)]
        if self.goal is not None:  # Looking at a proof is free, but planning and assessing are not.
            paths = interact(targets, learner, range(1, stops[0] + 1))
            ends = (_first(path, lambda snapshot: snapshot.belief.reached) for path in paths)
            return [judge(snapshot, learner) for snapshot in ends]
        if self.tolerance is not None and learner.calibration is not None:
            stops[:0] = self.looks(targets.spec, stops[0])
        solutions = self.paths(learner, targets, stops)
        return [_first(path, lambda solution: solution.verdict == "good") for path in solutions]

    def paths(
        self, learner: Learner, targets: AnyTasks, stops: Sequence[int]
    ) -> Iterator[Iterator[Solution]]:
        """For each target, its solution after each of `stops`."""
        for snapshots in interact(targets, learner, stops):
            yield (judge(each, learner) for each in snapshots)

    def zero_shot(
        self,
        knowledge: Knowledge,
        spec: Spec,
        descriptor: Tensor | None = None,
        typical: Typical = dict,
    ) -> Policy[Any]:
        """The policy of the belief with no data, about a task that may have a `descriptor [p]`."""
        prior = knowledge.prior_for(self.unit)
        return prior.zero_shot(Learner(prior, spec, self.settings).described(descriptor), typical)


def judge(snapshot: Snapshot, learner: Learner) -> Solution:
    """The belief's policy, with the bound and the verdict that the learner's calibration allows."""
    calibration = learner.calibration
    policy = snapshot.belief.plan()
    assessment = snapshot.belief.assess(policy, draw=calibration is not None)
    by_gap = judge_gap(assessment, calibration, snapshot.spent, learner.tolerance)
    judgement = judge_return(assessment.proof) if assessment.proof else by_gap
    warnings = [*assessment.warnings] or ([UNLIKE] if by_gap.unlike and assessment.familiar else [])
    returns, handover, acting = snapshot.returns or (), snapshot.handover, None
    if handover is not None:
        acting = [handover.acting(returns[:episode]) for episode in range(len(returns) + 1)]
        warnings += handover.warnings(returns)
    return Solution(
        policy,
        pairs=assessment.pairs,
        plans=assessment.plans,
        warnings=warnings,
        data=cast(Reused | None, snapshot.data),
        gap_bound=by_gap.gap_bound,
        verdict=judgement.verdict,
        regret=assessment.regret,
        returns=snapshot.returns,
        reason=judgement.reason,
        value_low=assessment.proof.value_low if assessment.proof else None,
        evidence=assessment.evidence,
        kappa=assessment.kappa,
        acting=acting,
    )


def _first(path: Iterable[_Item], enough: Callable[[_Item], bool]) -> _Item:
    """The first item that is `enough`, or else the last. No later one is paid for."""
    for item in path:
        if enough(item):
            break
    return item
