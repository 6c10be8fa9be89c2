"""What a run's method achieves without the learned features, or without queries."""

from collections.abc import Callable
from copy import deepcopy
from typing import cast

from torch import Tensor, nn

from mtrl.access.generative import Tasks
from mtrl.access.protocol import described_by
from mtrl.core.features import FeatureMap, Scaling
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource, Sampler
from mtrl.core.simulator import Spec
from mtrl.data.reused import Reused
from mtrl.knowledge import Knowledge
from mtrl.methods.adaptive import Adaptive
from mtrl.methods.method import Method, OnFeatures, Solution, solve_checked
from mtrl.methods.ridge import Ridge
from mtrl.models.base import Model
from mtrl.representations import RawInput
from mtrl.representations.radial import placed

Targets = Tasks | DataSource


class _OnFixedFeatures(OnFeatures):
    """`method` on the given features, with nothing from any source task."""

    def __init__(self, method: Method, model: Model, spec: Spec, features: FeatureMap) -> None:
        self.method = method
        self._model = model
        self._fixed = Knowledge.fixed(spec, features, model)

    def nested(self, sampler: Sampler) -> bool:
        return self.method.nested(sampler)

    def cost(self, spec: Spec, budget: int) -> int:
        return self.method.cost(spec, budget)

    def solve(
        self, knowledge: Knowledge, targets: Targets, budget: int | None, sampler: Sampler
    ) -> list[Solution]:
        return solve_checked(self.method, self._fixed, targets, budget, sampler)


class Oracle(_OnFixedFeatures):
    """`method` on the true features."""

    def __init__(self, method: Method, model: Model, spec: Spec, true_features: nn.Module) -> None:
        super().__init__(method, model, spec, FeatureMap(true_features, spec.actions))


class Scratch(_OnFixedFeatures):
    """`method` on the raw input.

    Args:
        observations: `[S, ...]`, by which the input is standardised.
        network: Untrained features, which choose the queries. A design for the raw input alone
            would ask only at its extremes, from which no network can learn.
        train: Algorithm 1 with T = 1. It learns features from the answers, and `method` solves the
            target on those.
    """

    def __init__(
        self,
        method: Method,
        model: Model,
        spec: Spec,
        observations: Tensor,
        network: nn.Module | None = None,
        train: Callable[[DataSource], Policy] | None = None,
    ) -> None:
        scaling = Scaling.of(observations).hiding(spec.actions) if spec.standardize else None
        module = RawInput(spec.standardize) if network is None else deepcopy(network)
        features = FeatureMap(module.to(observations.device), spec.actions, scaling)
        super().__init__(method, model, spec, placed(features, observations))
        self.train = train

    def solve(
        self, knowledge: Knowledge, targets: Targets, budget: int | None, sampler: Sampler
    ) -> list[Solution]:
        if self.train is None:
            return super().solve(knowledge, targets, budget, sampler)
        each = targets.split() if hasattr(targets, "split") else [targets]
        return [self._with_network(self.train, target, budget, sampler) for target in each]

    def _with_network(
        self,
        train: Callable[[DataSource], Policy],
        target: Targets,
        budget: int | None,
        sampler: Sampler,
    ) -> Solution:
        spec, method = target.spec, self.method
        if isinstance(method, Ridge):
            # Algorithm 2 queries for the labels of its learner's V, so the network is that learner.
            data = method.data(self._fixed, target, budget, sampler)
            levels = range(1, spec.horizon + 1)
            return Solution(
                train(data), [data.pairs(h) for h in levels], [data.plans.get(h) for h in levels]
            )
        if budget is not None:
            (raw,) = solve_checked(method, self._fixed, target, budget, sampler)
            if raw.data is None:  # With nothing to train on, the first policy stays.
                return raw
            target = raw.data
        features = [q.features for q in train(cast(DataSource, target)).levels]
        trained = Knowledge.fixed(spec, features, self._model)
        return solve_checked(method, trained, target, None, sampler)[0]


class ZeroShot(Method):
    """The policy that `method` has before any query."""

    live = True

    def __init__(self, method: Method) -> None:
        self.method = method

    def cost(self, spec: Spec, budget: int) -> int:
        return 0

    def solve(
        self, knowledge: Knowledge, targets: Targets, budget: int | None, sampler: Sampler
    ) -> list[Solution]:
        method, spec, tasks = self.method, targets.spec, range(targets.num_tasks)
        if not isinstance(method, Adaptive):
            return [Solution(method.zero_shot(knowledge, spec))] * len(tasks)
        typical = targets.typical if isinstance(targets, Reused) else dict
        if (known := described_by(targets)) is not None:
            return [Solution(method.zero_shot(knowledge, spec, each, typical)) for each in known]
        return [Solution(method.zero_shot(knowledge, spec, None, typical))] * len(tasks)
