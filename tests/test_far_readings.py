"""A real reading that is far out in under 1% of rows gets its own action, and squashes nothing."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import mtrl
from mtrl.core.batches import Transitions
from mtrl.core.features import Scaling
from mtrl.core.tails import compress, tails_of
from mtrl.deploy.export import export
from mtrl.envs import StepwiseSimulator
from mtrl.files import read_log
from mtrl.models.neural.normalizer import Normalizer
from tests.fixtures.commands import working_directory  # noqa: F401
from tests.fixtures.exported import Exported

FAR = 1e6
# The last ordinary state is the one that clipping would merge the far one with.
PROBES = np.array([[0.05], [0.3], [0.7], [0.99], [FAR]], np.float32)
BEST = [0, 0, 1, 1, 2]


def readings(rng, count, far=FAR):
    return np.where(rng.random(count) < 0.008, far * rng.uniform(1, 1.2, count), rng.random(count))


def pay(reading, action):
    return 1.0 * (action == np.digitize(reading, [0.5, 2]))


def assert_acts_rightly(policy):
    assert policy.act(PROBES, 1).tolist() == BEST
    export(policy, Path("policy.onnx"))
    assert Exported("policy.onnx").act(PROBES, 1).tolist() == BEST


@pytest.mark.parametrize("far", [50.0, -1e6, 1e30])
def test_ordinary_values_are_scaled_as_if_the_far_ones_were_not_there(far):
    values = torch.tensor(readings(np.random.default_rng(0), 3000, far)).float()[:, None]
    ordinary = values[(values >= 0) & (values <= 1)]
    scaled = Scaling.of(values)(values)
    expected = (ordinary - ordinary.mean()) / ordinary.std(correction=0)
    torch.testing.assert_close(scaled[(values >= 0) & (values <= 1)], expected)
    assert 4 < scaled.abs().max() < 7

    grid = torch.tensor([-1e30, -1e6, -50, -3, 0, 1, 3, 50, 1e6, 1.1e6, 1e30])[:, None]
    assert (compress(grid, tails_of(values)).diff(dim=0) > 0).all()


def test_ordinary_data_is_standardised_to_the_last_bit_as_without_tails():
    values = torch.randn(2000, 3, generator=torch.Generator().manual_seed(0)).exp()
    values[:, 2] = torch.arange(2000) % 400 == 0  # A rare flag is no far-out value.
    deviation, mean = torch.std_mean(values.double(), 0, correction=0)
    probes = 2 * values
    assert torch.equal(Scaling.of(values)(probes), (probes - mean.float()) / deviation.float())


@pytest.mark.slow
def test_on_a_log():
    rng = np.random.default_rng(0)

    def log(tasks, **options):
        reading, action = readings(rng, len(tasks)), rng.integers(3, size=len(tasks))
        frame = {"task": tasks, "episode": np.arange(len(tasks)), "obs_0": reading}
        frame |= {"action": action, "reward": pay(reading, action) + rng.normal(0, 0.1, len(tasks))}
        return read_log(frame, episode_end="terminal", **options)

    advisor = mtrl.Advisor.fit(log(np.arange(4000) % 4), horizon=1)
    assert_acts_rightly(advisor.advise(log(np.full(2000, 9), layout=advisor.layout))["9"].policy)


class Gauge(gymnasium.Env):
    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(3)

    def show(self):
        self.reading = readings(self.np_random, 1).astype(np.float32)
        return self.reading.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(), {}

    def step(self, action):
        reward = pay(self.reading[0], action)
        return self.show(), reward, False, False, {}


@pytest.mark.slow
def test_on_live_tasks():
    knowledge = mtrl.explore(mtrl.LiveTasks(lambda _: Gauge(), range(3), 5), 1500, episodes=2)
    (solution,) = mtrl.transfer(knowledge, mtrl.LiveTasks(lambda _: Gauge(), [9], 5), 2)
    assert_acts_rightly(solution.policy)


class Gauges(StepwiseSimulator):
    num_tasks = 5
    num_actions = 3

    def sample_state(self, rng):
        return readings(rng, 1)

    def transition(self, task, state, action, rng):
        return state, pay(state[0], action), True


@pytest.mark.slow
def test_on_a_simulator():
    family = Gauges(horizon=1)
    knowledge = mtrl.rehearse(mtrl.Tasks(family, range(4)), 40, samples=1000, tasks=2, episodes=50)
    (solution,) = mtrl.transfer(knowledge, mtrl.Tasks(family, [4], purpose="target"), 40)
    assert_acts_rightly(solution.policy)


def test_the_neural_normaliser_keeps_ordinary_states_apart_and_rare_rewards_whole():
    seen = torch.tensor(readings(np.random.default_rng(0), 2001)).float()[:, None]
    rewards = seen[:-1, 0].double()
    rows = Transitions(
        tasks=torch.zeros(2000, dtype=torch.int64),
        observations=seen[:-1],
        actions=torch.zeros(2000, 1),
        rewards=rewards,
        next_observations=seen[1:],
        terminated=torch.zeros(2000, dtype=torch.bool),
        num_tasks=1,
    )
    normalizer = Normalizer(mtrl.Box.between([0], [1]), (1,))
    normalizer.fit(rows)
    low, high, far = normalizer.states(torch.tensor([[0], [1], [FAR]]))[:, 0].tolist()
    assert (low, high) == pytest.approx((-(3**0.5), 3**0.5), abs=0.1)
    assert 4 < far < 7
    expected = (rewards - rewards.mean()) / rewards.std(correction=0)
    torch.testing.assert_close(normalizer.batch(rows).outcomes[:, 0], expected.float())


def test_the_neural_normaliser_has_the_limits_of_all_rows_though_it_fits_on_some(monkeypatch):
    monkeypatch.setattr("mtrl.linalg.sizes._MAX_NUMBERS", 1000)
    seen = torch.randn(9001, 2, generator=torch.Generator().manual_seed(0))
    seen[7, 0], seen[-1, 1] = FAR, -FAR
    zeros = torch.zeros(9000)
    rows = Transitions(
        zeros.long(), seen[:-1], zeros[:, None], zeros.double(), seen[1:], zeros.bool(), 1
    )
    normalizer = Normalizer(mtrl.Box.between([0], [1]), (2,))
    normalizer.fit(rows)
    states, batch = normalizer.states(seen), normalizer.batch(rows)
    torch.testing.assert_close(normalizer.limits, torch.stack(states.aminmax(dim=0)))
    torch.testing.assert_close(batch.states, states[:-1])
    torch.testing.assert_close(normalizer.next_states(batch.states, batch.deltas), states[1:])
