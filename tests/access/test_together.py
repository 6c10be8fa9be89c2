"""Sources that step together give the steps that they would alone, wherever their envs live."""

import os
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import mtrl
from mtrl.access.episodic import Play
from mtrl.core.experience import RandomActor, record_of

HORIZON = 28


def pole(task):
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.length *= 1 + task / 4
    return env


def steps_of(tasks, together):
    """Two episodes of each task, of which some terminate and some are cut off."""
    episodes = []
    for number in range(2):
        actors = [RandomActor(tasks.spec, 10 * number + task) for task in range(len(tasks))]
        plays = [Play(task, (number,), actor) for task, actor in enumerate(actors)]
        episodes += tasks.episodes(plays) if together else [tasks.episodes([p])[0] for p in plays]
    assert sum(tasks.queries) == sum(map(len, episodes))
    assert {steps[-1].terminated for steps in episodes} == {True, False}
    return [{name: each.tolist() for name, each in record_of(steps).items()} for steps in episodes]


@pytest.fixture(scope="module")
def alone():
    return steps_of(mtrl.LiveTasks(pole, range(3), HORIZON), together=False)


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize(
    "kind", [SyncVectorEnv, AsyncVectorEnv, partial(AsyncVectorEnv, shared_memory=False)]
)
def test_a_vector_env_gives_the_same_steps_in_any_autoreset_mode(kind, mode, alone):
    vector = kind([partial(pole, task) for task in range(3)], autoreset_mode=mode)
    try:
        assert steps_of(mtrl.LiveTasks(vector, range(3), HORIZON), together=True) == alone
    finally:
        vector.close()


class Faulty(gymnasium.Wrapper):
    """Task 4 fails at its third step. A reward tells which process gave it."""

    def __init__(self, task):
        super().__init__(pole(task))
        self.left = 3 if task == 4 else np.inf

    def step(self, action):
        self.left -= 1
        if not self.left:
            raise OSError("The rig is offline.")
        observation, _, *rest = super().step(action)
        return observation, os.getpid(), *rest


@pytest.mark.slow
def test_workers_give_the_same_steps(alone):
    with mtrl.LiveTasks(pole, range(3), HORIZON, workers=2) as tasks:
        assert steps_of(tasks, together=True) == alone


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.slow
def test_one_failing_env_costs_no_other_its_episode(workers):
    sources = mtrl.LiveTasks(Faulty, [3, 4, 5], 6, workers=workers)

    def play():
        with sources.resumable("work") as tasks:
            return tasks.episodes([Play(t, (0,), RandomActor(tasks.spec, t)) for t in range(3)])

    with sources:
        with pytest.raises(mtrl.InputError, match=r"task 4.*OSError at .*test_together.*offline"):
            play()
        assert sources.queries == [6, 3, 6]
        processes = {steps[0].reward for steps in play()}
    assert sources.queries == [6, 9, 6]
    assert len(processes) == workers
    assert (os.getpid() in processes) == (workers == 1)


class Resetting(gymnasium.Wrapper):
    def __init__(self, env, task):
        super().__init__(env)
        self.task = task

    def reset(self, **arguments):
        self.unwrapped.length = 0.5 * (1 + self.task / 4)
        return super().reset(**arguments)


def test_tasks_that_share_an_env_take_turns(alone):
    tasks = mtrl.LiveTasks(partial(Resetting, pole(0)), range(3), HORIZON)
    assert steps_of(tasks, together=True) == alone


def test_what_cannot_be_stepped_in_workers_or_apart_is_refused():
    with pytest.raises(mtrl.InputError, match="need a function"):
        mtrl.LiveTasks([pole(0), pole(1)], range(2), HORIZON, workers=2)
    native = gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point")
    with pytest.raises(mtrl.InputError, match="cannot step one env"):
        mtrl.LiveTasks(native, range(2), HORIZON)
