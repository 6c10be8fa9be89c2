"""Tasks that pay in very different units share one network."""

import pytest
import torch

import mtrl
from mtrl.core.batches import Transitions
from mtrl.models import NeuralModel
from mtrl.models.neural.reward_scales import RewardScales
from tests.fixtures.drifters import HORIZON, Puck, Smooth, loss_of
from tests.models.neural.test_actions import SMALL

UNITS = [1, 1, 1000, 1000, 1, 1, 1e-3, 1e-3]


def paying(kind):
    class Paying(kind):
        def __init__(self, task):
            super().__init__(task)
            self.unit = UNITS[task % len(UNITS)]

        def step(self, action):
            seen, reward, *rest = super().step(action)
            return seen, self.unit * reward, *rest

    return Paying


@pytest.mark.parametrize("kind", [Puck, Smooth])
@pytest.mark.slow
def test_sources_and_targets_are_solved_whatever_their_units(kind):
    make = paying(kind)
    sources = mtrl.LiveTasks(make, range(8), HORIZON)
    knowledge = mtrl.explore(sources, 200, model=NeuralModel(**SMALL))
    assert max(loss_of(knowledge.source_policy(task), kind(task)) for task in range(8)) < 1.5
    solutions = mtrl.transfer(knowledge, mtrl.LiveTasks(make, [9, 11, 14], HORIZON), budget=1)
    for task, solution in zip([9, 11, 14], solutions, strict=True):
        assert loss_of(solution.policy, kind(task)) < 1.5
        assert not solution.warnings
    if kind is Puck:
        seen = torch.tensor([[0.8]])
        usual, large = (knowledge.source_policy(t).q_values(seen, 1).max() for t in (0, 2))
        assert 300 < large / usual < 3000


def rows_of(*rewards):
    paid = torch.tensor(rewards, dtype=torch.float64)
    tasks, zeros = torch.arange(len(paid)).repeat_interleave(3), torch.zeros(paid.numel(), 1)
    return Transitions(tasks, zeros, 0 * tasks, paid.flatten(), zeros, tasks < 0, len(paid))


def scales_of(*rewards):
    found = RewardScales.of(rows_of(*rewards))
    return found and found.scales.tolist()


def test_only_a_task_whose_usual_and_largest_rewards_are_both_far_off_is_scaled():
    usual = [-0.1, -0.1, 100]
    assert scales_of(usual, usual, [-0.1, -0.1, -0.1]) is None
    assert scales_of(usual, usual, [0, 0, 0], [-0.5, -0.5, 500]) is None
    assert scales_of(usual, usual, [-3, -3, 1e5]) == [1, 1, 32]


@pytest.mark.parametrize(("rooted", "expected"), [(False, 1), (True, 16)])
def test_a_task_that_joins_is_scaled_as_a_source_like_it_was(rooted, expected):
    sources = [[1] * 3, [1] * 3, [1] * 3, [1024] * 3, [16] * 3]
    scales = RewardScales.of(rows_of(*sources), rooted)
    rewards = scales.applied(rows_of(*sources, [16] * 3), rooted).rewards
    assert rewards[-6:].tolist() == [expected] * 6
