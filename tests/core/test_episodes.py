"""An episode whose reward has stopped changing is cut off, and counts as if it had gone on."""

import gymnasium
import numpy as np
import pytest

import mtrl
from mtrl.access.episodic import Play
from mtrl.core.episodes import Episodes, full_return
from mtrl.core.experience import RandomActor, transitions_of

HORIZON = 200
TIMES = np.arange(HORIZON)
# Each curve of rewards, and the step after which it is cut off.
CURVES = {
    "done early": (TIMES >= 10, 50),
    "done later": (TIMES >= 44, 90),
    "never paid": (0 * TIMES, HORIZON),
    "still rising": (TIMES, HORIZON),
    "noisy": (np.random.default_rng(0).random(HORIZON), HORIZON),
}


class Paying(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 200), gymnasium.spaces.Discrete(2)

    def __init__(self, rewards):
        self.rewards = rewards

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), float(self.rewards[self.time - 1]), False, False, {}


@pytest.mark.parametrize(("rewards", "length"), CURVES.values(), ids=CURVES)
def test_only_one_that_has_settled_is_cut_off_and_its_return_is_kept(rewards, length):
    tasks = mtrl.LiveTasks([Paying(rewards)], [0], HORIZON, discount=0.99)
    actor, expected = RandomActor(tasks.spec, 0), rewards @ 0.99**TIMES
    (steps,) = tasks.episodes([Play(0, (0,), actor, until_settled=True)])
    assert len(steps) == tasks.queries[0] == length
    assert full_return(steps, tasks.spec) == pytest.approx(expected)
    brief = tasks.episode(0, (1,), actor, most=45)
    episodes = Episodes.of(
        transitions_of([steps + brief + tasks.episode(0, (2,), actor)]), tasks.spec
    )
    assert episodes.totals[[0, 2], -1].tolist() == pytest.approx([expected] * 2)
    assert episodes.useful_horizon() == HORIZON
    alone = Episodes.of(transitions_of([steps]), tasks.spec)
    assert alone.useful_horizon() == min(1.5 * length, HORIZON)
    assert episodes.whole(episodes.ends >= 0).tolist() == [True, False, True]
