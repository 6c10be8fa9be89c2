"""The learned method and the baselines, which all spend their queries in the same way."""

import copy
from collections.abc import Callable

from mtrl.core.features import FeatureMap, Scaling
from mtrl.core.protocols import DataSource, Sampler
from mtrl.data import Reused, Tasks
from mtrl.experiment.world import Solver, World
from mtrl.knowledge import Knowledge
from mtrl.methods.method import Method, Solution
from mtrl.representations import Linear, RawInput
from mtrl.trainer import Trainer, transfer


def solver_for(
    name: str,
    world: World,
    trainer: Trainer,
    method: Method,
    sampler: Sampler,
    learned: Callable[[], Knowledge],
) -> Solver:
    """The solver of this name. `learned` is not called before the solver is."""
    spec = world.spec

    def transferring(knowledge: Callable[[], Knowledge]) -> Solver:
        def solve(targets: Tasks | DataSource, budget: int | None) -> list[Solution]:
            return transfer(
                knowledge(), targets, budget, method, None if budget is None else sampler
            )

        return Solver(name, solve, lambda budget: method.cost(spec, budget))

    if name == "learned":
        return transferring(learned)
    if name == "zero_shot":
        return Solver(name, lambda targets, _: _unqueried(learned(), targets), lambda budget: 0)
    if name == "oracle":
        truth = world.true_features()
        assert truth is not None
        return transferring(lambda: Knowledge.fixed(spec, FeatureMap(truth, spec.num_actions)))

    scaling = Scaling.of(world.free_observations()) if spec.standardize else None
    raw = Knowledge.fixed(spec, FeatureMap(RawInput(spec.standardize), spec.num_actions, scaling))
    if isinstance(trainer.representation, Linear):
        return transferring(lambda: raw)

    def train(targets: Tasks | DataSource, budget: int | None) -> list[Solution]:
        """Algorithm 1 with T = 1: the same network, trained on the target's data alone."""
        (data,) = (
            method.query(raw, targets, sampler, budget or 0)
            if isinstance(targets, Tasks)
            else [targets]
        )
        alone = copy.copy(trainer)
        alone.shared = isinstance(data, Reused)
        levels = range(1, spec.horizon + 1)
        policy = alone.fit(data, prior=False).source_policy(0)
        return [
            Solution(policy, [data.pairs(h) for h in levels], [data.plans.get(h) for h in levels])
        ]

    return Solver(name, train, lambda budget: method.cost(spec, budget), one_by_one=True)


def _unqueried(knowledge: Knowledge, targets: Tasks | DataSource) -> list[Solution]:
    count = len(targets) if isinstance(targets, Tasks) else 1
    return [Solution(knowledge.zero_shot_policy(), (), ())] * count
