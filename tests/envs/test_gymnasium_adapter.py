import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from mtrl.core.errors import InputError
from mtrl.envs.car_on_hill import CarOnHill
from mtrl.envs.cartpole import CartPole
from mtrl.envs.gymnasium_adapter import as_gymnasium
from mtrl.envs.mountain_car import MountainCar
from mtrl.envs.noisy_grid import NoisyGrid
from mtrl.envs.stepwise import StepwiseSimulator


class Clock(StepwiseSimulator):
    """Pays the task plus the level. Action 1 ends the episode."""

    num_tasks, num_actions, level_dependent = 11, 2, True

    def sample_state(self, rng):
        return rng.normal()

    def transition(self, task, state, action, rng):
        return state, task + self.level, action == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", [NoisyGrid, CarOnHill, CartPole, MountainCar])
def test_gymnasiums_checker_has_no_complaint(family):
    check_env(as_gymnasium(family(num_sources=1, num_targets=1), 1), skip_render_check=True)


def test_the_horizon_truncates_and_does_not_terminate():
    env = as_gymnasium(Clock(horizon=3), task=10)
    assert env.reset(seed=0)[1] == {"level": 1}
    assert [env.step(0)[1:] for _ in range(3)] == [
        (11, False, False, {"level": 2}),
        (12, False, False, {"level": 3}),
        (13, False, True, {"level": 4}),
    ]
    env.reset()
    assert env.step(np.array([1]))[1:4] == (11, True, False)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_open_ended_control_stays_at_level_one_and_outlasts_the_horizon():
    env = as_gymnasium(CartPole(1, 0, horizon=2, episode_length=4), 0)
    env.reset(seed=0)
    assert [env.step(step % 2)[3:] for step in range(4)] == [
        (step == 3, {"level": 1}) for step in range(4)
    ]


def test_an_episode_matches_gymnasiums_own():
    family = MountainCar(0, 1, target_force=(0.001, 0.001), target_gravity=(0.0025, 0.0025))
    ours, theirs = as_gymnasium(family, 0), gymnasium.make("MountainCar-v0")
    observation, _ = ours.reset(seed=0)
    theirs.reset()
    theirs.unwrapped.state = observation.astype(float)
    terminated = False
    while not terminated:
        action = 2 * int(observation[1] >= 0)
        observation, reward, terminated, truncated, _ = ours.step(action)
        expected = theirs.step(action)
        np.testing.assert_allclose(observation, expected[0], atol=1e-5)
        assert (reward, terminated, truncated) == expected[1:4]


def test_a_seed_decides_the_episodes_and_they_differ():
    env = as_gymnasium(Clock(horizon=3), 0)
    first, second, again = (env.reset(seed=seed)[0] for seed in (0, None, 0))
    assert first == again != second


def test_a_bad_task_or_action_is_refused():
    with pytest.raises(InputError, match=r"task is 11.*from 0 to 10"):
        as_gymnasium(Clock(horizon=3), 11)
    env = as_gymnasium(Clock(horizon=3), 0)
    env.reset()
    for action in (-1, 2, 0.5):
        with pytest.raises(InputError, match=f"action is {action}"):
            env.step(action)
