"""Which live families count as a continuum, and what finding that out costs."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import mtrl
from mtrl.access.recurrence import in_a_continuum
from mtrl.envs import grid_navi, key_to_door
from tests.fixtures import drifters, live
from tests.fixtures.commands import call, working_directory  # noqa: F401


class Tank(gymnasium.Env):
    """It always starts empty. A pump fills it, and a share of its water drains at each step."""

    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, task):
        self.kept, self.steps = 0.8 + 0.01 * task, 0

    def reset(self, *, seed=None, options=None):
        self.level = 0.0
        return self.seen(), {}

    def step(self, action):
        self.steps += 1
        self.level = self.kept * self.level + action
        return self.seen(), -abs(self.level - 3), False, False, {}

    def seen(self):
        return np.float32([self.level])


class Gauged(Tank):
    """Its gauge has 40 marks, at eighths."""

    def seen(self):
        return np.float32([min(round(8 * self.level), 39) / 8])


class Brimming(Tank):
    """All its tasks are alike, and random actions make it overflow within a few steps."""

    def __init__(self, task):
        super().__init__(10)

    def step(self, action):
        seen, reward, *_ = super().step(0.1 + action)
        return seen, reward, self.level > 2.2, False, {}


class Lottery(Tank):
    """Its only step ends in one of many states."""

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps % 20 / 8 + self.kept]), 0.0, True, False, {}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("make", "horizon", "continuum", "steps"),
    [
        (drifters.Puck, 12, True, 0),
        (live.ring, 12, False, 0),
        (Tank, 100, True, 240),
        (Tank, 8, True, 240),
        (Brimming, 100, True, 240),
        (Lottery, 100, False, 240),
        (Gauged, 100, False, 240),
        (grid_navi, 15, False, 15),
        (key_to_door, 50, False, 240),
    ],
)
def test_a_continuum_is_told_from_few_states(make, horizon, continuum, steps, seed):
    tasks = mtrl.LiveTasks(make, range(12), horizon, seed=seed)
    assert in_a_continuum(tasks, may_step=True) == continuum
    assert sum(tasks.queries) == steps


def test_each_step_of_a_walk_is_counted_and_a_target_takes_none():
    envs = [Tank(task) for task in range(3)]
    tasks = mtrl.LiveTasks(envs, range(3), 100)
    assert not in_a_continuum(tasks, may_step=False)
    assert [env.steps for env in envs] == [0, 0, 0]
    assert in_a_continuum(tasks, may_step=True)
    assert [env.steps for env in envs] == tasks.queries == [90, 90, 60]


def test_a_run_takes_the_neural_model_for_a_fixed_start_and_announces_its_steps():
    family = f"env=episodic env.make={__name__}.Tank env.num_tasks=8 env.horizon=40 target.tasks=2"
    said = call(f"{family} dry_run=true").err
    assert "neural, as the sources' observations do not recur" in said
    assert "240 for checks" in said
