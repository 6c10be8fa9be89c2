"""The linear model and its prior: Gaussian outcomes that are linear in Algorithm 1's features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from mtrl.access.generative import Tasks
from mtrl.access.interaction import Paths
from mtrl.core.belief import Typical
from mtrl.core.codec import Codec
from mtrl.core.errors import InputError
from mtrl.core.features import FeatureMap
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource
from mtrl.core.recipes import Unit
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.induction import Progress
from mtrl.models.base import FeatureModel, Model
from mtrl.models.descriptors import guess_factors
from mtrl.models.linear.acquisition import acquire
from mtrl.models.linear.bases import with_skip
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.codecs import CODECS
from mtrl.models.linear.config import LinearConfig
from mtrl.models.linear.hypotheses import Hypotheses, Switches
from mtrl.models.linear.learning import learn_priors
from mtrl.models.linear.planner import LinearBelief
from mtrl.models.linear.prior import GroupPrior, StagePrior
from mtrl.models.prior import Learner, Prior

_SWITCHES = ("outcomes", "dynamics", "fallback")
_Stages = Mapping[int, StagePrior]


class LinearModel(FeatureModel):
    """For a simulator that can be set to any state, and for logs, with discrete actions.

    Its keyword arguments are the keys of `model=linear`.
    """

    name = "linear"
    config_type = LinearConfig
    unit = "queries"
    takes_descriptors = True
    settings: ClassVar[Mapping[Unit, Sequence[str]]] = {
        "queries": ("rounds", "directed", "caution", "impatience", *_SWITCHES)
    }

    @classmethod
    def codecs(cls) -> dict[str, Codec]:
        prior = Codec(LinearPrior, "model spec features sources stages descriptors")
        return {**super().codecs(), **CODECS, "LinearPrior": prior}

    def reason(self, spec: Spec, unit: Unit) -> str | None:
        if spec.box is None and unit == self.unit:
            return "the actions are discrete, and the targets are queried or logged"
        return None

    def prior(self, checkpoint: Progress, data: DataSource) -> "LinearPrior":
        features = [q.features for q in checkpoint.levels]
        stages = partial(learn_priors, features, data, self.config)
        return LinearPrior(self, data.spec, features, checkpoint.levels, stages, data=data)

    def scratch(self, spec: Spec) -> "LinearPrior":
        return LinearPrior(self, spec, ())


class LinearPrior(Prior):
    """Frozen `features`, the `sources`' heads on them, and a prior for each of the `stages`.

    Args:
        stages: Or what learns them, when they are first needed.
        data: The sources' transitions, while they are at hand. `without` needs them.
    """

    def __init__(
        self,
        model: Model,
        spec: Spec,
        features: Sequence[FeatureMap],
        sources: Sequence[QFunction] = (),
        stages: _Stages | Callable[[], _Stages] = dict,
        descriptors: Tensor | None = None,
        data: DataSource | None = None,
    ) -> None:
        super().__init__(model, spec, len(sources[0].heads) if sources else 0, descriptors)
        self.features = features
        self.sources = sources
        self._stages = stages
        self._data = data

    @property
    def stages(self) -> _Stages:
        if callable(self._stages):
            self._stages = self._stages()
        return self._stages

    def complete(self) -> None:
        self.stages  # noqa: B018

    def belief(self, learner: Learner, seed: int, typical: Typical) -> LinearBelief:
        beliefs = self.stage_beliefs(typical(), learner.settings)
        return self._described(LinearBelief.before_data(learner, beliefs), learner.descriptor)

    def _described(self, belief: LinearBelief, descriptor: Tensor | None) -> LinearBelief:
        if descriptor is None or self.descriptors is None:
            return belief
        stages = dict(belief.stages)
        for stage, prior in self.stages.items():
            assert prior.vectors is not None
            mixings = torch.cat([group.mixing for group in prior.groups])
            strengths = torch.cat([_strengths(group) for group in prior.groups])
            weight = self.model.config.max_descriptor_weight
            guess = guess_factors(
                self.descriptors, prior.vectors, mixings.T * strengths, descriptor, weight
            )
            stages[stage] = replace(stages[stage], guess=guess)
        return replace(belief, stages=stages)

    def stage_beliefs(
        self, typical: Mapping[int, Tensor], settings: Mapping[str, Any]
    ) -> dict[int, Belief]:
        """The belief before any data, for each stage that has `typical` observations."""
        switches = Switches(**{name: settings[name] for name in _SWITCHES if name in settings})
        widened: dict[FeatureMap, FeatureMap] = {}
        beliefs = {}
        for stage, observations in typical.items():
            prior, features = self.stages.get(stage), self.features[stage - 1]
            if features not in widened:
                widened[features] = (
                    prior.features if prior else with_skip(features, torch.cat([*typical.values()]))
                )
            hypotheses = Hypotheses(
                widened[features], observations, prior, switches, self.model.config
            )
            beliefs[stage] = Belief.before_data(hypotheses)
        return beliefs

    def acquire(self, learner: Learner, tasks: Tasks, stops: Sequence[int]) -> Paths:
        start = self.belief(learner, tasks.seed, tasks.typical)
        if tasks.descriptors is None or not self.num_sources:
            return acquire(start, learner, tasks, stops)
        starts = (
            self._described(start, learner.described(each).descriptor) for each in tasks.descriptors
        )
        return chain.from_iterable(
            acquire(each, learner, tasks.part([task]), stops) for task, each in enumerate(starts)
        )

    def source_policy(self, task: int) -> Policy:
        return Policy(self.spec, [q.select(slice(task, task + 1)) for q in self.sources])

    def mean_policy(self) -> Policy:
        """The greedy policy of the mean source head."""
        mean = [replace(q, heads=q.heads.mean(0, keepdim=True), bounds=None) for q in self.sources]
        return Policy(self.spec, mean)

    def zero_shot(self, learner: Learner, typical: Typical = dict) -> Policy:
        # A prior keeps no raw states, by which one level's features could value another's pool.
        if len({prior.features for prior in self.stages.values()}) != 1:
            return self.mean_policy().with_spec(learner.spec)
        switches = Switches(fallback=False)
        beliefs = {
            stage: Belief.before_data(Hypotheses(prior.features, None, prior, switches))
            for stage, prior in self.stages.items()
        }
        belief = LinearBelief.before_data(learner, beliefs)
        return self._described(belief, learner.descriptor).plan()

    def without(self, tasks: Sequence[int]) -> "LinearPrior":
        rest = [task for task in range(self.num_sources) if task not in tasks]
        if not rest:
            return LinearPrior(self.model, self.spec, self.features)
        if self._data is None:
            raise InputError("A stored linear prior keeps too little to leave some sources out.")
        learn = partial(learn_priors, self.features, self._data, self.model.config, without=tasks)
        sources = [q.select(rest) for q in self.sources]
        return LinearPrior(self.model, self.spec, self.features, sources, learn)


def _strengths(group: GroupPrior) -> Tensor:
    """How much each of a group's factors matters, `[r]`. Each group has the same norm."""
    return functional.normalize(group.loadings.square().sum((0, 1)).sqrt(), dim=0)
