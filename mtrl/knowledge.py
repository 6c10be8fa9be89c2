"""What `Trainer.fit` learns and `Trainer.transfer` uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from mtrl.core.errors import InputError
from mtrl.core.features import FeatureMap
from mtrl.core.policy import Policy
from mtrl.core.recipes import Unit
from mtrl.core.reprs import brief
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.files.layout import Layout
from mtrl.models.base import Model
from mtrl.models.linear.model import LinearModel, LinearPrior
from mtrl.models.prior import Prior
from mtrl.rehearsal.record import Rehearsal


@dataclass(frozen=True, eq=False)
class Knowledge:
    """Priors over tasks, and how held-out sources fared with them, each by the name of its model.

    Attributes:
        priors: Those that one fit gave. Any kind of source thus serves any kind of target.
        rehearsals: In the order in which they were made.
        model: The one that the user named. It serves all targets that it can.
        layout: How the sources name observations and actions, if they were envs or had an origin.
        floor: The least return that the sources showed, and at most 0. A bound on a policy's return
            from its own episodes assumes that none is lower.
    """

    spec: Spec
    priors: Mapping[str, Prior]
    rehearsals: Mapping[str, Rehearsal] = field(default_factory=dict)
    model: str | None = None
    layout: Layout | None = None
    floor: float | None = None

    __repr__ = brief

    @classmethod
    def fixed(
        cls, spec: Spec, features: FeatureMap | Sequence[FeatureMap], model: Model | None = None
    ) -> "Knowledge":
        """Given features, at every level or for each, and nothing from any source task."""
        levels = [features] * spec.horizon if isinstance(features, FeatureMap) else features
        return cls(spec, {LinearModel.name: LinearPrior(model or LinearModel(), spec, levels)})

    @property
    def features(self) -> Sequence[FeatureMap]:
        """φ at each level from 1 to H. Levels that share features share the object."""
        return self._first.features

    @property
    def sources(self) -> Sequence[QFunction]:
        """The source tasks' Q-functions at each level."""
        return self._first.sources

    @property
    def num_sources(self) -> int:
        return self._first.num_sources

    @property
    def descriptors(self) -> Tensor | None:
        """`[T, p]`, what the user knows about each source, if anything."""
        return self._first.descriptors

    @property
    def rehearsal(self) -> Rehearsal | None:
        """How held-out sources fared, from which comes the forecast."""
        return next(iter(self.rehearsals.values()), None)

    def prior_for(self, unit: Unit) -> Prior:
        """The named model's, or else that of the one that is made for budgets of this `unit`."""
        able = [prior for prior in self.priors.values() if unit in prior.model.settings]
        if not able:
            raise InputError(
                f"This knowledge cannot learn a target from {unit}. It was learned without a "
                "prior, or stored in format 1. Learn it anew."
            )
        return max(
            able, key=lambda prior: (prior.model.name == self.model, prior.model.unit == unit)
        )

    def rehearsal_for(self, unit: Unit | None) -> Rehearsal | None:
        """That of `prior_for`, if it was made in this `unit`. A log has none."""
        rehearsal = unit and self.rehearsals.get(self.prior_for(unit).model.name)
        return rehearsal if rehearsal and rehearsal.unit == unit else None

    def with_prior(self, prior: Prior, rehearsal: Rehearsal | None = None) -> "Knowledge":
        """With this `prior`, and perhaps this `rehearsal`, in the place of its model's."""
        name = prior.model.name
        rehearsals = {**self.rehearsals, name: rehearsal} if rehearsal else self.rehearsals
        return replace(self, priors={**self.priors, name: prior}, rehearsals=rehearsals)

    def describe_sources(self, descriptors: Tensor | None) -> None:
        """Tell every prior what the user knows about the sources, `[T, p]`, if anything."""
        if descriptors is not None:
            for prior in self.priors.values():
                prior.describe_sources(descriptors)

    def source_policy(self, task: int) -> Policy[Any]:
        """The greedy policy of one source task."""
        return self._main.source_policy(task).for_users_of(self.layout)

    def zero_shot_policy(self) -> Policy[Any]:
        """The greedy policy of the mean source task, which needs no target query."""
        return self._main.mean_policy().for_users_of(self.layout)

    def check_fits(self, spec: Spec) -> None:
        """Refuse tasks that these features were not learned for."""
        if type(spec.space) is not type(self.spec.space):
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

    @property
    def _first(self) -> Prior:
        return next(iter(self.priors.values()))

    @property
    def _main(self) -> Prior:
        return self.priors.get(self.model or "", self._first)
