"""The steps that a user's method is made of."""

import torch

from mtrl import Tasks, evaluate
from mtrl.core.features import FeatureMap
from mtrl.envs import FrozenLake
from mtrl.fitters import Frozen
from mtrl.knowledge import Knowledge
from mtrl.methods import fitted_q, query_targets
from mtrl.representations import RawInput
from mtrl.samplers import Uniform, Variance

LAKE = FrozenLake(num_sources=0, num_targets=2, size=4, success_rate=[1, 1])
RAW = Knowledge.fixed(LAKE.spec, FeatureMap(RawInput(), LAKE.spec.actions))


def test_one_query_of_each_pair_solves_deterministic_tasks():
    targets = Tasks(LAKE, range(2))
    for task, data in enumerate(query_targets(RAW, targets, 64, Variance())):
        (solution,) = fitted_q(RAW, data, Frozen(1e-3))
        assert abs(evaluate(LAKE, task, solution.policy).gap) < 1e-9
        assert torch.equal(solution.data.transitions(1).rewards, data.transitions(1).rewards)
    assert targets.queries == [64, 64]


def test_asking_a_second_time_gives_new_pairs():
    targets = Tasks(LAKE, [0])
    first, second = (query_targets(RAW, targets, 20, Uniform())[0].pairs(1) for _ in range(2))
    assert not torch.equal(first.observations, second.observations)
