"""What the user knows about a task moves the prior, and data can overrule it."""

import gymnasium
import numpy as np
import pytest
import torch

import mtrl
from mtrl.core.seeding import stream
from mtrl.envs import StepwiseSimulator
from mtrl.files import read_log
from mtrl.methods.baselines import ZeroShot
from mtrl.models import NeuralModel
from mtrl.models.descriptors import guess_vector
from tests.fixtures.drifters import HORIZON, Puck, loss_of, sign_of
from tests.models.neural.test_actions import SMALL, learned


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


@pytest.mark.slow
def test_a_described_task_is_solved_before_any_step_also_by_a_saved_agent(knowledge, tmp_path):
    for task in (10, 11):
        mtrl.Agent(knowledge, descriptor=sign_of(task)).save(tmp_path / str(task))
        assert loss_of(mtrl.load(tmp_path / str(task)).policy(), Puck(task)) < 1.5
    assert max(loss_of(mtrl.Agent(knowledge).policy(), Puck(task)) for task in (10, 11)) > 5


@pytest.mark.slow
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
    with pytest.raises(mtrl.InputError, match="the sources had none"):
        mtrl.Agent(learned(Puck), descriptor=[1])


class Doors(gymnasium.Env):
    """Of two doors in each of three rooms, one pays. Which one is the other way in odd tasks."""

    observation_space = gymnasium.spaces.Discrete(3)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, task):
        self.task = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room = int(self.np_random.integers(3))
        return self.room, {}

    def step(self, action):
        paid = action == best_doors(self.task)[self.room]
        self.room = (self.room + 1) % 3
        return self.room, paid + self.np_random.normal(0, 0.1), False, False, {}


class QueriedDoors(StepwiseSimulator):
    num_tasks, num_actions = 14, 2

    def sample_state(self, rng):
        return rng.integers(3, size=1)

    def start(self, task, rng):
        return self.sample_state(rng)

    def observe(self, state, rng):
        return np.eye(3)[state[0]]

    def transition(self, task, state, action, rng):
        return (state + 1) % 3, (action == best_doors(task)[state[0]]) + rng.normal(0, 0.1), False


def best_doors(task):
    return [(room + task) % 2 for room in range(3)]


def doors(kind, indices, describe, purpose="source"):
    if kind == "tabular":
        return mtrl.LiveTasks(Doors, indices, 6, purpose=purpose, describe=describe)
    return mtrl.Tasks(QueriedDoors(horizon=6), indices, purpose=purpose, describe=describe)


@pytest.mark.parametrize("kind", ["tabular", "linear"])
@pytest.mark.slow
def test_the_other_models_start_from_a_descriptor_and_outgrow_a_wrong_one(kind):
    sources = doors(kind, range(12), sign_of)
    if kind == "tabular":
        knowledge, method, budget = mtrl.explore(sources, 90), mtrl.methods.Online(), 3
    else:
        knowledge = mtrl.Trainer(mtrl.representations.Linear((3,), 2, 6)).fit(sources, 90)
        method, budget = mtrl.methods.Bayes(), 20
    assert knowledge.prior_for(method.unit).model.name == kind

    def choices(solutions):
        return [each.policy.act(np.eye(3)).tolist() for each in solutions]

    def wrong(task):
        return sign_of(task + 1)

    best, zero_shot = [best_doors(12), best_doors(13)], ZeroShot(method)
    truthful, lied_about = (doors(kind, [12, 13], each, "target") for each in (sign_of, wrong))
    assert choices(mtrl.transfer(knowledge, truthful, 1, zero_shot)) == best
    assert choices(mtrl.transfer(knowledge, lied_about, 1, zero_shot)) == best[::-1]
    assert choices(mtrl.transfer(knowledge, lied_about, budget, method)) == best


def test_a_log_describes_its_tasks_in_columns():
    rng = np.random.default_rng(0)
    task = np.append(np.arange(1200) % 12, [12, 13] * 30)
    room, action = rng.integers(3, size=len(task)), rng.integers(2, size=len(task))
    frame = {"task": task, "obs_0": room, "action": action, "terminated": [True] * len(task)}
    frame |= {"reward": (action == (room + task) % 2) * 1.0, "next_obs_0": room, "side": task % 2}
    columns = {"categorical": ["obs_0"], "descriptor": ["side"]}
    log = read_log(frame, columns=columns)
    advisor = mtrl.Advisor.fit(log.of_tasks([12, 13], keep=False), horizon=1)
    assert advisor.knowledge.descriptors[:, 0].tolist() == [0, 1] * 6
    for name in (12, 13):
        policy = mtrl.methods.Bayes().zero_shot(
            advisor.knowledge, advisor.knowledge.spec, torch.tensor([name % 2.0])
        )
        assert policy.act(np.eye(3)).tolist() == best_doors(name)
    advice = advisor.advise(log.of_tasks([12, 13]))
    assert [advice[name].policy.act([0, 1, 2]).tolist() for name in advice] == [
        [0, 1, 0],
        [1, 0, 1],
    ]
    with pytest.raises(mtrl.InputError, match="constant within a task"):
        read_log(frame | {"side": room}, columns=columns)
