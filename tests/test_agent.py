"""`mtrl.Agent` in a user's loop, on families whose best returns are known."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward

import mtrl
from mtrl import Agent, InputError
from mtrl.methods import Online
from mtrl.methods.lsvi_ucb import LSVIUCB
from tests.fixtures.commands import refusal, working_directory  # noqa: F401
from tests.fixtures.live import Ring, Slider, Stopping, best_return, play, ring, unrehearsed

HORIZON = 8


@cache
def rings():
    return mtrl.explore(mtrl.LiveTasks(ring, range(10), HORIZON), 60, episodes=2)


@cache
def sliders():
    return unrehearsed(Slider, 6, 400, 30)


@pytest.mark.slow
def test_a_new_goal_is_found_in_one_episode_where_scratch_needs_more():
    best = [best_return(task, HORIZON) for task in range(10, 15)]
    learned, scratch = (
        np.array(
            [
                play(Agent(rings(), ring(task), episodes=2, method=method), ring(task), 2, HORIZON)
                for task in range(10, 15)
            ]
        )
        for method in (None, Online(prior=False))
    )
    assert learned[:, 1].tolist() == best
    assert learned.sum() > scratch.sum() + 15


@pytest.mark.slow
def test_the_verdict_turns_good_once_the_policy_is_optimal():
    agent = Agent(rings(), ring(12))
    assert (agent.solution().verdict, agent.solution().gap_bound) == ("unsure", None)
    play(agent, ring(12), 2, HORIZON)
    found = agent.solution()
    assert (found.verdict, found.gap_bound < 0.1) == ("good", True)
    # The goal is cell 3. This env's actions are −1 to stay, 0 to go up and 1 to go down.
    assert found.policy.act([2, 3, 4], level=1).tolist() == [0, -1, 1]


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, -50)])
def test_the_unit_of_the_rewards_changes_nothing(scale, shift):
    def make(task):
        return TransformReward(Ring(task), lambda reward: scale * reward + shift)

    agent = Agent(unrehearsed(make, 10, 60, HORIZON), make(13))
    returns = play(agent, make(13), 2, HORIZON)
    assert agent.solution().warnings == []
    assert (returns[1] - HORIZON * shift) / scale == pytest.approx(best_return(13, HORIZON))


def test_dynamics_that_vary_and_are_noisy_are_told_apart_within_the_first_episode():
    def make(task):
        return Ring(task, goal=2, slip=0.2, swapped=task % 2)

    knowledge = unrehearsed(make, 12, 150, HORIZON)
    first = [play(Agent(knowledge, make(t)), make(t), 1, HORIZON, seed=t)[0] for t in range(20, 60)]
    # Told the task it would earn 6.5, and a first step the wrong way costs 2.5 of that.
    assert np.mean(first) > 4.7


def test_an_unrelated_target_ends_as_well_as_without_sources():
    knowledge = unrehearsed(lambda task: Ring(task, goal=1), 8, 60, HORIZON)
    env = Ring(0, goal=3, swapped=True)
    for method in (None, Online(prior=False)):
        agent = Agent(knowledge, env, episodes=8, method=method)
        assert play(agent, env, 8, HORIZON)[-1] == 6
        assert len(agent.solution().warnings) == (method is None)


def test_a_clock_that_matters_is_not_dropped_before_that_can_show():
    knowledge = unrehearsed(Stopping, 4, 200, HORIZON)
    for method in (None, Online(prior=False)):
        agent = Agent(knowledge, episodes=40, method=method)
        assert play(agent, Stopping(0), 40, HORIZON)[-10:] == [1] * 10


@pytest.mark.parametrize("prior", [True, False])
def test_with_episodes_to_spare_a_better_reward_off_the_known_path_is_found(prior):
    class Richer(Ring):
        def step(self, action):
            cell, reward, *rest = super().step(action)
            return cell, reward + 5.0 * (cell == 4 and action == 0), *rest

    knowledge = unrehearsed(lambda task: Ring(task, goal=1), 4, 60, HORIZON)
    agent = Agent(knowledge, Ring(0), episodes=100, method=Online(prior=prior))
    assert play(agent, Richer(0, goal=1), 30, HORIZON)[-1] == 5 * (HORIZON - 2)


def test_categories_that_few_steps_showed_are_still_told_apart():
    agent = Agent(unrehearsed(Ring, 3, 1, HORIZON), Ring(2), episodes=15)
    assert play(agent, Ring(2), 15, HORIZON)[-1] == best_return(2, HORIZON)


def test_states_that_no_source_saw_do_not_break_the_fit():
    """LAPACK's default eigensolver fails on this data's second moment."""
    taxis = mtrl.LiveTasks(lambda task: gymnasium.make("Taxi-v4"), range(2), horizon=20)
    visits = mtrl.explore(taxis, 100, episodes=1).priors["tabular"].counts
    assert float(visits.counts.sum()) == 200


@pytest.mark.slow
def test_in_a_continuum_a_reversed_motor_is_noticed_within_a_few_steps():
    for task in (10, 11):
        env = Slider(task)
        start = abs(env.reset(seed=0)[0][0])
        best = -sum(max(start - 0.02 * step, 0.01) for step in range(1, 31))
        assert play(Agent(sliders(), env), env, 1, 30)[0] > best - 0.8


@pytest.mark.parametrize(("terminated", "best"), [(True, 0), (False, 1)])
def test_only_termination_says_that_nothing_more_could_be_earned(terminated, best):
    """In cell 0 one action pays 0.5 and stays. The other leads to a cell that pays 1 forever."""
    agent = Agent(rings(), Ring(0), method=Online(prior=False))
    for _ in range(30):
        agent.observe(0, 0, 0.5, 0, False, False)
        agent.observe(1, 0, 1.0, 1, False, False)
        agent.observe(0, 1, 0.0, 1, terminated, not terminated)
    assert agent.policy().act([0], level=1).tolist() == [best]


SPACES = {
    "Discrete": (spaces.Discrete(6, start=-2), lambda cell: cell - 2),
    "MultiDiscrete": (spaces.MultiDiscrete([2, 3]), lambda cell: np.array(divmod(cell, 3))),
    "Box": (spaces.Box(0, 5, (1,)), lambda cell: np.array([cell], np.float64)),
    "scalar": (spaces.Box(0, 5, ()), np.float32),
    "Tuple": (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 2)]), lambda c: (c // 3, [c % 3])),
    "Dict": (
        spaces.Dict(row=spaces.Discrete(2), column=spaces.Discrete(3)),
        lambda cell: {"row": cell // 3, "column": cell % 3},
    ),
    "image": (
        spaces.Box(0, 255, (4, 6, 3), np.uint8),
        lambda cell: np.tile(255 * np.eye(6, dtype=np.uint8)[cell, :, None], (4, 1, 3)),
    ),
}


@pytest.mark.parametrize("name", SPACES)
@pytest.mark.slow
def test_every_kind_of_observation_gives_the_same_return(name):
    space, show = SPACES[name]

    def make(task):
        return TransformObservation(Ring(task), show, space)

    agent = Agent(unrehearsed(make, 10, 40, HORIZON), make(12))
    assert play(agent, make(12), 2, HORIZON)[1] == best_return(12, HORIZON)
    assert agent.policy().act([show(3)], level=1).tolist() == [0]


@pytest.mark.parametrize("stop", [0, 5, 29, 70])
@pytest.mark.parametrize("kind", ["table", "continuum", "scratch"])
@pytest.mark.slow
def test_a_saved_agent_goes_on_exactly_where_it_stopped(kind, stop):
    def actions(saves):
        env = Ring(11, -1, slip=0.3) if kind == "table" else Slider(11)
        knowledge = rings() if kind == "table" else sliders()
        agent = Agent(knowledge, env, episodes=20, seed=3, method=Online(prior=kind != "scratch"))
        observation, taken = env.reset(seed=0)[0], []
        for step in range(90):
            if saves and step == stop:
                agent.save("agent")
                agent = mtrl.load("agent").agent()
            taken.append(agent.act(observation))
            following, *rest, _ = env.step(taken[-1])
            agent.observe(observation, taken[-1], rest[0], following, *rest[1:])
            observation = following
        return taken, agent.policy().q_values([observation], 1).tolist()

    assert actions(saves=True) == actions(saves=False)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ((0, 2, 0.0, 1, False), "action is 2.* from -1 to 1"),
        ((0, 0, np.nan, 1, False), "reward is nan"),
        ((0, 0, 0.0, 6, False), "one of the known values"),
        (([0, 1], 0, 0.0, 1, False), "batch of 2"),
        ((0, 0, 0.0, 1, {}), "True or False"),
    ],
)
def test_a_step_that_is_refused_changes_nothing(step, message):
    agent = Agent(rings(), ring(10))
    before = agent.policy().q_values([0, 1], 1)
    with pytest.raises(InputError, match=message):
        agent.observe(*step)
    assert agent.policy().q_values([0, 1], 1).equal(before)


def test_an_env_with_other_spaces_is_refused():
    with pytest.raises(InputError, match="observations are not like the sources'"):
        Agent(rings(), gymnasium.make("CartPole-v1"))
    fewer = ring(0)
    fewer.action_space = gymnasium.spaces.Discrete(2)
    with pytest.raises(InputError, match="2 actions"):
        Agent(rings(), fewer)


def test_the_same_targets_are_solved_through_transfer():
    targets = mtrl.LiveTasks(ring, [10, 12], HORIZON, purpose="target")
    solutions = mtrl.transfer(rings(), targets, 2)
    assert [each.returns[1] for each in solutions] == [8, 6]
    assert targets.queries == [16, 16]
    with pytest.raises(InputError, match="chooses its states"):
        mtrl.transfer(rings(), targets, 2, mtrl.methods.Bayes())


def test_lsvi_ucb_with_a_large_bonus_ends_at_the_best_return():
    solutions = mtrl.transfer(rings(), mtrl.LiveTasks(ring, [11, 12], HORIZON), 30, LSVIUCB(0.1))
    assert [each.returns[-1] for each in solutions] == [7, 6]
    # The goal is cell 2. This env's action 0 goes up, and −1 stays.
    assert solutions[0].policy.act([1, 2], level=3).tolist() == [0, -1]


WIDE_FEATURES = """
import torch, mtrl
from mtrl.methods.lsvi_ucb import LSVIUCB
from tests.fixtures.live import ring

class Waves(torch.nn.Module):
    def forward(self, x):
        return (x @ torch.randn(x.shape[1], 160, generator=torch.Generator().manual_seed(0))).cos()

torch.set_num_threads(2)
trainer = mtrl.Trainer(Waves(), mtrl.fitters.Frozen())
knowledge = mtrl.explore(mtrl.LiveTasks(ring, range(3), 8), 60, trainer=trainer)
print(mtrl.transfer(knowledge, mtrl.LiveTasks(ring, [11], 8), 30, LSVIUCB(0.1))[0].returns[-1])
"""


@pytest.mark.slow
def test_lsvi_ucb_takes_wide_features_after_the_threads_were_set():
    """That cannot be undone within a process."""
    command, root = [sys.executable, "-c", WIDE_FEATURES], Path(__file__).parents[1]
    assert float(subprocess.check_output(command, cwd=root)) == best_return(11, HORIZON)


def test_a_saved_agent_is_no_run_and_says_so():
    Agent(rings(), ring(10)).save("agent")
    assert "holds a saved agent" in refusal("env=grid_navi pretrained=agent")
