"""Legal actions, from an observation's flags and from a mask beside it."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from mtrl import LiveTasks
from mtrl.core.errors import InputError
from mtrl.experiment.collect import play
from mtrl.files import Layout, read_log, write_log

THREE = spaces.Discrete(3)
PLANE = spaces.Box(0, 9, (2,))
MASKS = st.lists(st.booleans(), min_size=3, max_size=3).map(np.array)
MASK_SPACES = [spaces.MultiBinary(3), spaces.Box(0, 1, (3,)), spaces.MultiDiscrete([2, 2, 2])]


def logged_layout(states, **columns):
    """That of a log in which actions 0 and 2 have flags, and action 1 is always legal."""
    frame = {**states, "legal_0": 1, "legal_2": 1, "action": [0, 1, 2], "reward": 0.0}
    frame = pd.DataFrame(frame | {"episode": [0, 1, 2], "terminated": True})
    return read_log(frame, columns={"legal": ["legal_0", "legal_2"], **columns}).layout


@pytest.mark.parametrize("mask_space", MASK_SPACES)
@given(MASKS, MASKS)
def test_the_observations_flags_and_the_mask_must_both_hold(mask_space, flags, mask):
    layout = Layout.from_space(spaces.Dict(a=THREE, action_mask=mask_space, z=PLANE), THREE)
    observation = {"a": 2, "action_mask": flags.astype(np.int8), "z": [4, 5]}
    assert layout.flags == (3, 4, 5)
    np.testing.assert_array_equal(layout.mask_of(observation, None), flags, strict=True)
    np.testing.assert_array_equal(layout.mask_of(observation, torch.tensor(mask)), flags & mask)
    assert layout.encode_one(observation).tolist() == [0, 0, 1, *flags, 4, 5]
    assert layout.encode_one(observation, mask).tolist() == [0, 0, 1, *(flags & mask), 4, 5]


def test_a_mask_needs_no_flags_and_is_copied():
    layout = Layout.from_space(PLANE, THREE)
    buffer = np.array([True, False, True])
    mask = layout.mask_of([1, 2], buffer)
    buffer[:] = False
    assert mask.tolist() == [True, False, True]
    assert layout.mask_of([1, 2], None) is None
    assert layout.encode_one([1, 2], mask).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ([1, 0], r"shape \[2\]; it must have shape \[3\]"),
        (1, "shape"),
        ([0, 1, 2], "1 or True"),
        ([0, -np.inf, 0], "1 or True"),
        (["a", "b", "c"], "1 or True"),
    ],
)
def test_a_wrong_mask_is_refused(mask, cause):
    with pytest.raises(InputError, match=cause):
        Layout.from_space(PLANE, THREE).mask_of([1, 2], mask)


def test_a_mask_space_of_another_size_is_refused():
    with pytest.raises(InputError, match="one flag for each action"):
        Layout.from_space(spaces.Dict(action_mask=spaces.MultiBinary(2), x=PLANE), THREE)


@pytest.mark.parametrize(
    ("states", "columns", "space", "observation", "encoded"),
    [
        ({"obs_0": 1.0, "obs_1": 2.0}, {}, PLANE, np.float32([4, 5]), [4, 5]),
        ({"x": 1.0}, {"obs": ["x"]}, spaces.Box(0, 9, (1,)), np.float32([4]), [4]),
        ({"obs{0..2}": [0, 1, 2]}, {}, THREE, 1, [0, 1, 0]),
        (
            {"x": 1.0, "y": 2.0},
            {"obs": ["y", "x"]},
            spaces.Dict(x=spaces.Box(0, 9, ()), y=spaces.Box(0, 9, ())),
            {"x": 4, "y": 5},
            [5, 4],
        ),
        (
            {"obs.0{0..2}": [0, 1, 2], "obs.1[0]": 1.0, "obs.1[1]": 2.0},
            {},
            spaces.Tuple([THREE, PLANE]),
            [2, [4, 5]],
            [0, 0, 1, 4, 5],
        ),
    ],
)
def test_a_mask_fills_the_flags_that_only_the_log_had(states, columns, space, observation, encoded):
    layout = logged_layout(states, **columns).reading(Layout.from_space(space, THREE))
    assert layout.encode_one(observation).tolist() == [*encoded, 1, 1]
    assert layout.encode_one(observation, [0, 1, 1]).tolist() == [*encoded, 0, 1]
    assert layout.mask_of(observation, [1, 0, 1]).tolist() == [True, False, True]
    masks = np.eye(3, dtype=bool)
    expected = [[*encoded, 1, 0], [*encoded, 0, 0], [*encoded, 0, 1]]
    assert layout.encode_records([observation] * 3, masks).tolist() == expected


def test_an_action_mask_entry_fills_a_logs_flags():
    space = spaces.Dict(observation=PLANE, action_mask=spaces.MultiBinary(3))
    layout = logged_layout({"obs_0": 1.0, "obs_1": 2.0}).reading(Layout.from_space(space, THREE))
    observation = {"observation": [4, 5], "action_mask": [1, 0, 0]}
    assert layout.encode_one(observation).tolist() == [4, 5, 1, 0]
    assert layout.encode([observation] * 2).tolist() == [[4, 5, 1, 0]] * 2
    assert layout.mask_of(observation, None).tolist() == [True, False, False]


def test_flags_that_are_given_are_kept_and_a_table_may_not_lose_them():
    layout = logged_layout({"obs_0": 1.0})
    assert layout.encode_one([4, 0, 1]).tolist() == [4, 0, 1]
    assert layout.encode(torch.tensor([[4, 0, 1]]), [[1, 1, 0]]).tolist() == [[4, 0, 0]]
    with pytest.raises(InputError, match="lacks 'legal_0'"):
        layout.encode({"obs_0": [4]})
    with pytest.raises(InputError, match="lacks 'legal_2'"):
        layout.encode_one({"obs_0": 4, "legal_0": 1})


class Turns(gymnasium.Env):
    """Forbids one action in its observation, and the next one in its info."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3), turn=THREE)
    action_space = THREE

    def reset(self, seed=None, options=None):
        self.turn = -1
        observation, *_, info = self.step(0)
        return observation, info

    def step(self, action):
        self.turn = (self.turn + 1) % 3
        mask = np.arange(3) != self.turn
        observation = {"action_mask": mask, "turn": self.turn}
        return observation, 0.0, False, False, {"action_mask": np.roll(mask, 1)}


def test_a_collected_log_holds_legal_actions_only(tmp_path):
    tasks = LiveTasks(lambda task: Turns(), [0], horizon=9)
    write_log(tmp_path / "log.npz", play(tasks, episodes=1, levels=False))
    log = read_log(tmp_path / "log.npz")
    assert log.actions.tolist() == [2, 0, 1] * 3
    assert log.layout.flags == (0, 1, 2)
