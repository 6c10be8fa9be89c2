"""What a run's method achieves without the learned features, or without queries."""

from collections.abc import Callable

from torch import Tensor, nn

from mtrl.access.generative import Tasks
from mtrl.core.features import FeatureMap, Scaling
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource, Sampler
from mtrl.core.simulator import Spec
from mtrl.data.reused import Reused
from mtrl.knowledge import Knowledge
from mtrl.methods.method import Method, Solution, solve_checked
from mtrl.methods.ridge import Ridge
from mtrl.representations import RawInput

Targets = Tasks | DataSource


class _OnFixedFeatures(Method):
    """`method` on the given features, with nothing from any source task."""

    def __init__(self, method: Method, spec: Spec, features: FeatureMap) -> None:
        self.method, self.nested = method, method.nested
        self._fixed = Knowledge.fixed(spec, features)

    def cost(self, spec: Spec, budget: int) -> int:
        return self.method.cost(spec, budget)

    def solve(
        self, knowledge: Knowledge, targets: Targets, budget: int | None, sampler: Sampler
    ) -> list[Solution]:
        return solve_checked(self.method, self._fixed, targets, budget, sampler)


class Oracle(_OnFixedFeatures):
    """`method` on the true features."""

    def __init__(self, method: Method, spec: Spec, true_features: nn.Module) -> None:
        super().__init__(method, spec, FeatureMap(true_features, spec.actions))


class Scratch(_OnFixedFeatures):
    """`method` on the raw input.

    Args:
        observations: `[S, ...]`, by which the input is standardised.
        train: Algorithm 1 with T = 1. If given, `method` chooses the queries, and this learns
            features and a policy from the answers.
    """

    def __init__(
        self,
        method: Method,
        spec: Spec,
        observations: Tensor,
        train: Callable[[DataSource], Policy] | None = None,
    ) -> None:
        scaling = Scaling.of(observations) if spec.standardize else None
        raw = FeatureMap(RawInput(spec.standardize), spec.actions, scaling)
        super().__init__(method, spec, raw)
        self.train = train

    def solve(
        self, knowledge: Knowledge, targets: Targets, budget: int | None, sampler: Sampler
    ) -> list[Solution]:
        if self.train is None:
            return super().solve(knowledge, targets, budget, sampler)
        solutions, levels = [], range(1, targets.spec.horizon + 1)
        for own in targets.split() if isinstance(targets, Tasks | Reused) else [targets]:
            if not isinstance(own, Tasks):
                data = own
            elif isinstance(self.method, Ridge):
                # Algorithm 2 may query for the labels of its learner's V, which no other can use.
                data = self.method.data(self._fixed, own, budget, sampler)
            else:
                (solution,) = super().solve(knowledge, own, budget, sampler)
                if solution.data is None:  # With nothing to train on, the raw input's policy stays.
                    solutions.append(solution)
                    continue
                data = solution.data
            policy, kept = self.train(data), data if isinstance(data, Reused) else None
            pairs, plans = [data.pairs(h) for h in levels], [data.plans.get(h) for h in levels]
            solutions.append(Solution(policy, pairs, plans, data=kept))
        return solutions


class ZeroShot(Method):
    """The policy that `method` has before any query."""

    def __init__(self, method: Method) -> None:
        self.method = method

    def cost(self, spec: Spec, budget: int) -> int:
        return 0

    def solve(
        self, knowledge: Knowledge, targets: Targets, budget: int | None, sampler: Sampler
    ) -> list[Solution]:
        return [Solution(self.method.zero_shot(knowledge, targets.spec))] * targets.num_tasks
