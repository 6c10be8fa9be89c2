"""Gymnasium's wrappers and spaces, as they reach tables and logs."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from mtrl import InputError
from mtrl.envs import GymnasiumTables
from mtrl.files import Layout, read_log, read_states
from tests.fixtures.commands import refusal, succeed

SPACES = {
    "matrix": spaces.Box(0, 1, (2, 3)),
    "nested": spaces.Dict(
        arm=spaces.Dict(angle=spaces.Box(0, 1, (2,)), grip=spaces.Discrete(3, start=5)),
        view=spaces.Box(0, 1, (2, 2)),
    ),
}


class Paying(gymnasium.Env):
    """Pays its action, which counts from −1."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, kind):
        self.observation_space = SPACES[kind] if kind != "broken" else 1 / 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), False, False, {}


@pytest.fixture
def register(monkeypatch):
    def register(make):
        spec = gymnasium.envs.registration.EnvSpec("Own-v0", make, max_episode_steps=4)
        monkeypatch.setitem(gymnasium.registry, "Own-v0", spec)

    return register


@pytest.mark.parametrize("kind", SPACES)
def test_a_collected_log_keeps_the_envs_spaces_in_either_format(kind, register):
    register(Paying)
    for name in ("log.csv", "log.npz"):
        succeed(f'collect --gymnasium Own-v0 --task {{"kind":"{kind}"}} --episodes 9 --out {name}')
    text, arrays = read_log("log.csv"), read_log("log.npz")
    own, seen = Layout.from_space(SPACES[kind], Paying.action_space), SPACES[kind].sample()
    np.testing.assert_array_equal(text.observations, arrays.observations)
    for log in (text, arrays):
        np.testing.assert_array_equal(log.actions, log.rewards)
        np.testing.assert_array_equal(log.layout.encode(seen), own.encode(seen))


def test_a_matrix_is_still_read_from_flat_columns():
    Path("states.csv").write_text("obs_0,obs_1,obs_2,obs_3\n1,2,3,4\n")
    layout, expected = Layout.plain((2, 2), 2), [[[1, 2], [3, 4]]]
    assert read_states("states.csv", layout).observations.tolist() == expected
    assert layout.encode({f"obs_{n}": n + 1 for n in range(4)}).tolist() == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_quoted_cell_may_follow_a_space(encoding):
    rows = [
        "obs_0, action, reward, next_obs_0, terminated",
        '"1", "a, b", "1.5", 2, 0',
        "2, c, 1, 2, 0",
    ]
    Path("log.csv").write_text("\n".join(rows), encoding)
    log = read_log("log.csv")
    assert (log.layout.labels, log.rewards.tolist()) == (("a, b", "c"), [1.5, 1])


def test_an_env_that_cannot_be_made_is_named(register):
    register(Paying)
    command = 'collect --gymnasium Own-v0 --task {"kind":"broken"} --episodes 1 --out log.csv'
    assert "cannot make Own-v0" in refusal(command)


def test_tables_follow_a_reward_wrapper_and_refuse_one_that_they_cannot_follow(register):
    def cliff():
        return gymnasium.make("CliffWalking-v1")

    register(lambda: wrappers.TransformReward(wrappers.ClipReward(cliff(), -9, 0), lambda r: 2 * r))
    assert GymnasiumTables("Own-v0", 3, [{}]).tables(0, 1).rewards.unique().tolist() == [-18, -2]
    register(lambda: wrappers.StickyAction(cliff(), 0.5))
    with pytest.raises(InputError, match=r"wrapper StickyAction.*env=episodic"):
        GymnasiumTables("Own-v0", 3, [{}])
