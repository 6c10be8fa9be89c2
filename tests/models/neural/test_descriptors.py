"""What the user knows about a task moves the prior, and data can overrule it."""

import numpy as np
import pytest
import torch

import mtrl
from mtrl.core.seeding import stream
from mtrl.models import NeuralModel
from mtrl.models.neural.descriptors import guess_vector
from tests.fixtures import live
from tests.fixtures.drifters import HORIZON, Puck, loss_of, sign_of
from tests.models.neural.test_actions import SMALL


def test_a_smooth_function_of_the_descriptor_is_recovered_in_any_units():
    def vector(points):
        return torch.stack([1 / points[:, 0], points[:, 0] * points[:, 1]], 1)

    points = 1 + torch.rand(41, 2, generator=stream("points"), dtype=torch.float64)
    described = points * torch.tensor([1e-6, 1e4]) + 3
    guess = guess_vector(described[1:], vector(points[1:]), torch.eye(2), described[0])
    assert guess.explains > 0.99
    assert torch.allclose(guess.mean, vector(points[:1]), atol=0.02)


def test_descriptors_of_noise_seldom_explain_anything():
    def explains(seed):
        noise = torch.randn(21, 7, generator=stream("noise", seed))
        guess = guess_vector(noise[1:, :3], noise[1:, 3:], torch.eye(4), noise[0, :3])
        return guess.explains if guess else 0

    shares = [explains(seed) for seed in range(100)]
    assert np.mean(shares) < 0.01
    assert max(shares) < 0.3


@pytest.fixture(scope="module")
def knowledge():
    sources = mtrl.LiveTasks(Puck, range(8), HORIZON, describe=sign_of)
    return mtrl.explore(sources, 180, model=NeuralModel(**SMALL))


def test_a_described_task_is_solved_before_any_step_also_by_a_saved_agent(knowledge, tmp_path):
    for task in (10, 11):
        mtrl.Agent(knowledge, descriptor=sign_of(task)).save(tmp_path / str(task))
        assert loss_of(mtrl.load(tmp_path / str(task)).policy(), Puck(task)) < 1.5
    assert max(loss_of(mtrl.Agent(knowledge).policy(), Puck(task)) for task in (10, 11)) > 5


def test_a_wrong_descriptor_is_outweighed_within_an_episode(knowledge):
    lied_about = mtrl.LiveTasks(Puck, [10, 11], HORIZON, describe=lambda task: sign_of(task + 1))
    for task, solution in zip((10, 11), mtrl.transfer(knowledge, lied_about, 1), strict=True):
        assert loss_of(mtrl.Agent(knowledge, descriptor=sign_of(task + 1)).policy(), Puck(task)) > 5
        assert loss_of(solution.policy, Puck(task)) < 1.5


def test_more_steps_lower_the_kappa_of_the_task_vector(knowledge):
    target = mtrl.LiveTasks(Puck, [10], HORIZON)
    few, more = (mtrl.transfer(knowledge, target, episodes)[0].kappa for episodes in (1, 3))
    assert 0 < more < few
    assert mtrl.Agent(knowledge).solution().kappa is None


@pytest.mark.parametrize(
    ("describe", "cause"),
    [
        (lambda task: "heavy", "task 0.*must be a list of finite numbers"),
        (lambda task: [1.0, np.nan], "finite numbers"),
        (lambda task: [1] * (1 + task), "task 1.*2 numbers, but 1 for task 0"),
        (lambda task: {}[task], "describe failed on task 0.*KeyError"),
    ],
)
def test_a_faulty_descriptor_is_refused_at_once(describe, cause):
    with pytest.raises(mtrl.InputError, match=cause):
        mtrl.LiveTasks(Puck, range(2), HORIZON, describe=describe)


def test_a_descriptor_that_cannot_be_used_is_refused(knowledge):
    with pytest.raises(mtrl.InputError, match="2 numbers, but those of the sources had 1"):
        mtrl.Agent(knowledge, descriptor=[1, 2])
    rings = mtrl.LiveTasks(live.ring, range(2), 8, describe=sign_of)
    with pytest.raises(mtrl.InputError, match="model=tabular makes no use of descriptors"):
        mtrl.explore(rings, 16, model="tabular")
    assert sum(rings.queries) == 0
