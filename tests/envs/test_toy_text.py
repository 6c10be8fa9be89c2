"""The Gymnasium families against Gymnasium's own `step`."""

from functools import cache

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from mtrl.core.errors import InputError
from mtrl.envs.cliff_walking import CliffWalking
from mtrl.envs.frozen_lake import FrozenLake
from mtrl.envs.gymnasium_tables import GymnasiumTables
from mtrl.envs.taxi import Taxi
from tests.envs.table_oracles import assert_frequencies, greedy, outcomes, q_values, start_value

FAMILIES = {
    "frozen lake": lambda: FrozenLake(1, 1),
    "cliff": lambda: CliffWalking(1, 1, success_rate=(0.8, 0.9)),
    "taxi": lambda: Taxi(1, 1),
    "listed": lambda: GymnasiumTables("CliffWalking-v1", 100, [{}, {"is_slippery": True}]),
}


@cache
def family(name):
    return FAMILIES[name]()


@pytest.mark.parametrize(
    ("id", "horizon", "value"), [("FrozenLake-v1", 100, 0.7442), ("FrozenLake8x8-v1", 200, 0.9132)]
)
def test_frozen_lake_has_its_known_values(id, horizon, value):
    assert start_value(GymnasiumTables(id, horizon, [{}]), 0) == pytest.approx(value, abs=5e-5)


def test_termination_ends_the_cliff_walk_although_the_goal_has_live_moves():
    env = GymnasiumTables("CliffWalking-v1", 30, [{}])
    assert outcomes(env.tables(0, 1), 47, 0) == {(35, -1, False): 1}
    assert start_value(env, 0) == -13


def test_one_next_state_keeps_its_different_rewards():
    expected = {(36, -1, False): 1 / 3, (36, -100, False): 1 / 3, (24, -1, False): 1 / 3}
    assert outcomes(family("listed").tables(1, 1), 36, 1) == pytest.approx(expected)


@pytest.mark.parametrize("name", FAMILIES)
def test_tables_match_the_frequencies_of_gymnasiums_step(name):
    env, rng = family(name), np.random.default_rng(0)
    real = env.gymnasium_env(1).unwrapped
    real.reset(seed=0)

    def query(state, action):
        real.s = state
        return real.step(action)[:3]

    for state in [36, *rng.choice(env.num_states, 4).tolist()]:
        for action in range(env.spec.num_actions):
            samples = [query(state, action) for _ in range(200)]
            assert_frequencies(samples, outcomes(env.tables(1, 1), state, action))


@pytest.mark.parametrize("name", FAMILIES)
def test_the_optimal_value_is_earned_in_gymnasium(name):
    env = family(name)
    policy, real = q_values(env, 1).argmax(2), env.gymnasium_env(1)
    returns = np.zeros(200)
    for episode in range(len(returns)):
        state, _ = real.reset(seed=episode)
        for actions in policy:
            state, reward, terminated, truncated, _ = real.step(int(actions[state]))
            returns[episode] += reward
            if terminated:
                break
        assert terminated or truncated
    error = returns.std() / len(returns) ** 0.5
    assert returns.mean() == pytest.approx(start_value(env, 1), abs=4 * error + 0.01)


@pytest.mark.parametrize(
    ("ours", "settings", "rate", "id", "kwargs"),
    [
        (CliffWalking, {"pits": 0, "start": "gymnasium"}, 1, "CliffWalking-v1", {}),
        (CliffWalking, {"pits": 0, "start": "gymnasium"}, 1 / 3, "CliffWalkingSlippery-v1", {}),
        (Taxi, {"stand_shift": 0}, 1, "Taxi-v4", {}),
        (Taxi, {"stand_shift": 0}, 0.8, "Taxi-v4", {"is_rainy": True}),
    ],
)
def test_without_variation_a_family_is_gymnasiums_own(ours, settings, rate, id, kwargs):
    env = ours(1, 0, success_rate=(rate, rate), **settings)
    stock = GymnasiumTables(id, 30, [kwargs])
    np.testing.assert_allclose(q_values(env, 0), q_values(stock, 0), atol=1e-9)
    assert torch.equal(env.tables(0, 1).initial, stock.tables(0, 1).initial)


@pytest.mark.parametrize(("name", "loss"), [("frozen lake", 0.1), ("cliff", 5), ("taxi", 5)])
def test_one_tasks_policy_fails_on_another(name, loss):
    env = family(name)
    assert start_value(env, 1, greedy(q_values(env, 0))) < start_value(env, 1) - loss


@given(seed=st.integers(0, 10**6))
def test_the_hardest_maps_are_solvable(seed):
    sure = {"success_rate": (1, 1), "start": "gymnasium", "horizon": 50}
    assert start_value(FrozenLake(1, 0, seed=seed, size=6, frozen=0.6, **sure), 0) == 1
    assert start_value(CliffWalking(1, 0, seed=seed, pits=12, **sure), 0) > -40


@pytest.mark.parametrize("name", ["frozen lake", "cliff"])
def test_the_maze_matches_the_tables_and_episodes_start_on_any_unmarked_cell(name):
    maze, tables = family(name).maze(1), family(name).tables(1, 1)
    plain = [state for state in range(len(maze.cells)) if state not in maze.marks]
    assert tables.initial[plain].tolist() == pytest.approx([1 / len(plain)] * len(plain))
    for state in plain:
        for action, move in enumerate(maze.moves):
            cell = tuple(np.add(maze.cells[state], move))
            aim = maze.cells.index(cell) if cell in maze.cells else state
            expected = {
                "goal": (aim, 1 if name == "frozen lake" else -1, True),
                "hole": (aim, 0, True),
                "cliff": (36, -100, False),
                None: (aim, 0 if name == "frozen lake" else -1, False),
            }
            likeliest = outcomes(tables, state, action).most_common(1)[0][0]
            assert likeliest == expected[maze.marks.get(aim)]


def test_true_features_are_the_one_hot_state():
    env = family("frozen lake")
    assert torch.equal(env.true_features()(env.all_states(1).observations), torch.eye(64))


def test_a_tasks_arguments_override_the_shared_ones():
    config = OmegaConf.create(
        {"kwargs": {"desc": ["SG"], "success_rate": 0.5}, "tasks": [{}, {"success_rate": 0.9}]}
    )
    env = GymnasiumTables("FrozenLake-v1", 1, **config)
    assert [start_value(env, task) for task in (0, 1)] == [0.5, 0.9]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("id", "tasks", "message"),
    [
        ("FrozenLake-v1", [], r"must list each task's keyword arguments.*env\.tasks=\[\{"),
        ("FrozenLake-v1", 3, "env.tasks is 3"),
        ("FrozenLake-v1", [0.5], r"env.tasks\[0\] is 0.5"),
        (None, [{}], "env.id is None"),
        ("FrozenLak-v1", [{}], "Did you mean"),
        ("Taxi-v3", [{}], "Taxi-v4"),
        ("CartPole-v1", [{}], "CartPole-v1 has no tables"),
        ("Taxi-v4", [{"fickle_passenger": True}], "fickle_passenger=true; it must be false"),
        ("FrozenLake-v1", [{}, {"slipery": True}], r"env.tasks\[1\].*slipery"),
        ("FrozenLake-v1", [{"map_name": "5x5"}], "KeyError: '5x5'"),
        ("FrozenLake-v1", [{"success_rate": 2}], r"P\[0\]\[0\].*sum to 1"),
        ("FrozenLake-v1", [{"reward_schedule": [1, 0, np.nan]}], "rewards be finite"),
        ("FrozenLake-v1", [{"desc": ["FG"]}], "initial_state_distrib that sums to nan"),
        ("FrozenLake-v1", [{}, {"map_name": "8x8"}], r"env.tasks\[1\] has 64 states"),
        ("FrozenLake-v1", [{"map_name": None}], "different tables each time"),
        ("FrozenLake-v1", [{"max_episode_steps": 5}], "set env.horizon instead"),
    ],
)
def test_a_bad_listing_is_refused(id, tasks, message):
    with pytest.raises(InputError, match=message):
        GymnasiumTables(id, 10, tasks)


class Loop(gymnasium.Env):
    observation_space = action_space = Discrete(1)
    initial_state_distrib = (1.0,)

    def __init__(self, table):
        self.P = table


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "malformed tables"),
        ([[[(1.0, 0, 0.0)]]], "malformed tables"),
        ([[[(1.0, 1, 0.0, False)]]], "next states run from 0 to 0"),
        ([[[(0.5, 0, 0.0, False)]]], "sum to 1"),
    ],
)
def test_a_users_broken_table_is_refused(monkeypatch, table, message):
    monkeypatch.setitem(gymnasium.registry, "Loop-v0", EnvSpec("Loop-v0", Loop))
    with pytest.raises(InputError, match=message):
        GymnasiumTables("Loop-v0", 5, [{"table": table}])
