"""What `Trainer.fit` learns and `Trainer.transfer` uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mtrl.core.errors import InputError
from mtrl.core.features import FeatureMap
from mtrl.core.policy import Policy
from mtrl.core.reprs import brief
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.models.linear.prior import StagePrior
from mtrl.models.neural.planner import TrainedControl
from mtrl.models.tabular.visits import VisitCounts
from mtrl.rehearsal.bound import Calibration
from mtrl.rehearsal.record import Practice, Rehearsal


@dataclass(frozen=True, eq=False)
class Knowledge:
    """Frozen features and, if they came from source tasks, what else those taught.

    Attributes:
        features: φ at each level from 1 to H. Levels that share features share the object.
        sources: The source tasks' Q-functions at each level.
        priors: The prior over tasks, for each level that has dynamics of its own.
        calibration: What a bound on the gap needs. `mtrl.rehearse` adds this and the next.
        rehearsal: How held-out sources fared, from which comes the forecast.
        tally: What an online agent starts from.
        practice: How that agent fared on held-out sources. `mtrl.practise` adds it.
        control: With continuous actions: the model around φ, the prior and the pilot. There are
            then no `features` or `sources`, and the `rehearsal` counts episodes.
    """

    spec: Spec
    features: Sequence[FeatureMap]
    sources: Sequence[QFunction] = ()
    priors: Mapping[int, StagePrior] = field(default_factory=dict)
    calibration: Calibration | None = None
    rehearsal: Rehearsal | None = None
    tally: VisitCounts | None = None
    practice: Practice | None = None
    control: TrainedControl | None = None

    __repr__ = brief

    @classmethod
    def fixed(cls, spec: Spec, features: FeatureMap) -> "Knowledge":
        """Given features at every level, and nothing from any source task."""
        return cls(spec, [features] * spec.horizon)

    @property
    def num_sources(self) -> int:
        if self.control is not None:
            return len(self.control.prior.vectors)
        return len(self.sources[0].heads) if self.sources else 0

    def source_policy(self, task: int) -> Policy[Any]:
        """The greedy policy of one source task."""
        if control := self.control:
            vector = control.prior.vectors[task][None]
            return Policy(self.spec, control.levels(vector, self.spec.horizon))
        return Policy(self.spec, [q.select(slice(task, task + 1)) for q in self.sources])

    def zero_shot_policy(self) -> Policy[Any]:
        """The greedy policy of the mean source head, which needs no target query."""
        if control := self.control:
            vector = control.prior.vectors.mean(0, keepdim=True)
            return Policy(self.spec, control.levels(vector, self.spec.horizon))
        mean = [replace(q, heads=q.heads.mean(0, keepdim=True), bounds=None) for q in self.sources]
        return Policy(self.spec, mean)

    def check_fits(self, spec: Spec) -> None:
        """Refuse tasks that these features were not learned for."""
        if (spec.box is None) != (self.spec.box is None):
            raise InputError(
                "One of the sources and the target has continuous actions, and the other discrete "
                "ones. They must have the same kind."
            )
        for name in ("observation_shape", "num_actions", "horizon", "level_dependent", "flags"):
            if getattr(spec, name) != getattr(self.spec, name):
                raise InputError(
                    f"The features were learned with {name} {getattr(self.spec, name)}, but the "
                    f"target tasks have {getattr(spec, name)}. They must be equal."
                )
