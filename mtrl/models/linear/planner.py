"""One task under the linear model: a posterior for each stage, and backward induction on them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property

from torch import Tensor

from mtrl.core.batches import Labels, Transitions
from mtrl.core.belief import Assessment, Regret, TaskBelief
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource, Fit
from mtrl.data.reused import Reused
from mtrl.induction import backward_induction
from mtrl.models.linear.backup import ExpectedBackup
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.drawn import Anchors
from mtrl.models.linear.notes import departures
from mtrl.models.linear.regret import regret
from mtrl.models.prior import Learner


@dataclass(frozen=True, eq=False, repr=False)
class LinearBelief(TaskBelief):
    """The belief about each of the `stages`, conditioned on `data`.

    Attributes:
        anchors: The states at which models are drawn, if there is a bound to draw them for.
        scratch: Gives the belief before any data that ignores the sources, which all targets share.
    """

    learner: Learner
    stages: Mapping[int, Belief]
    data: Reused
    anchors: Anchors | None
    scratch: Callable[[], "LinearBelief"]

    @classmethod
    def before_data(cls, learner: Learner, stages: Mapping[int, Belief]) -> "LinearBelief":
        spec = learner.spec
        rows = Transitions.none(
            stages[1].hypotheses.units.new_zeros(0, *spec.observation_shape).float()
        )
        anchors = None
        if learner.calibration is not None:
            hypotheses = {stage: belief.hypotheses for stage, belief in stages.items()}
            anchors = Anchors(hypotheses, learner.calibration.starts)

        @cache
        def scratch() -> LinearBelief:
            bare = {h: Belief.before_data(b.hypotheses.without_prior()) for h, b in stages.items()}
            return cls.before_data(learner, bare)

        return cls(
            learner, stages, Reused(spec, dict.fromkeys(spec.stages, rows)), anchors, scratch
        )

    def condition(self, data: DataSource) -> "LinearBelief":
        rows = {stage: data.transitions(stage) for stage in self.stages}
        stages = {stage: belief.condition(rows[stage]) for stage, belief in self.stages.items()}
        plans = data.plans
        if sum(self.data.queries):  # No one plan describes both parts.
            rows = {h: Transitions.join([self.data.transitions(h), new]) for h, new in rows.items()}
            plans = {}
        return replace(self, stages=stages, data=Reused(self.learner.spec, rows, plans))

    def information(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.stages[1].variance(observations, actions).sum(1)

    def plan(self) -> Policy:
        spec = self.learner.spec
        data = self.data.of_tasks(0)
        data.spec = replace(spec, discount=self._discount)

        def backup(labels: Labels, previous: Fit, seed: int) -> Fit:
            return self._backups[spec.stage(int(labels.levels))](labels, previous, seed)

        features = [self.stages[1].hypotheses.features] * spec.horizon
        levels = backward_induction(data, backup, Fit(features[0]), features=features)
        return Policy(spec, [level.q for level in levels][::-1])

    def assess(self, policy: Policy, draw: bool) -> Assessment:
        """No verdict rests on a descriptor, which the rehearsal's beliefs did not have either."""
        if any(belief.guess for belief in self.stages.values()):
            plain = {stage: replace(belief, guess=None) for stage, belief in self.stages.items()}
            return replace(self, stages=plain).assess(policy, draw)
        warnings = sorted({text for belief in self.stages.values() for text in departures(belief)})
        levels = range(1, self.learner.spec.horizon + 1)
        informed = bool(self.learner.prior.num_sources)

        def own_regret() -> Regret:
            return self.scratch().condition(self.data)._regret(policy)

        return Assessment(
            regret=self._regret(policy) if draw and self.anchors else None,
            own_regret=own_regret if informed else None,
            evidence=self._evidence() if draw and informed else None,
            familiar=informed and not warnings,
            warnings=warnings,
            pairs=[self.data.pairs(level) for level in levels],
            plans=[self.data.plans.get(level) for level in levels],
        )

    def _regret(self, policy: Policy) -> Regret:
        assert self.anchors is not None
        return regret(self.anchors, self._backups, policy)

    def _evidence(self) -> float:
        total = sum(belief.outcome_evidence for belief in self.stages.values())
        return total / max(sum(self.data.queries), 1)

    @property
    def _discount(self) -> float:
        impatience: float = self.learner.settings.get("impatience", 0.0)
        return self.learner.spec.discount * (1 - impatience)

    @cached_property
    def _backups(self) -> dict[int, ExpectedBackup]:
        return {
            stage: ExpectedBackup(
                belief,
                self.data.transitions(stage),
                self.stages.get(stage + 1, belief).hypotheses,
                self._discount,
                self.learner.settings.get("caution", 0.0),
            )
            for stage, belief in self.stages.items()
        }
