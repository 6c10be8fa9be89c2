"""A log's columns for the parts of a known observation, with `spaces.flatten` as the oracle."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from mtrl.core.errors import InputError
from mtrl.files import Layout, read_log

SPACE = spaces.Dict(
    gear=spaces.Discrete(3),
    goal=spaces.Box(0, 9, (2,)),
    level=spaces.Box(0, 9, (1,)),
    state=spaces.Box(0, 9, (2,)),
)
LAYOUT = Layout.from_space(SPACE, spaces.Discrete(2))
BEFORE = {"state": [1, 2], "goal": [3, 4], "level": [5], "gear": 2}
AFTER = {"state": [6, 7], "goal": [8, 9], "level": [0], "gear": 1}
STEP = {"action": [0], "reward": [1.0], "terminated": [False]}
CELLS = [("state", 0), ("state", 1), ("goal", 0), ("goal", 1), ("level", 0), ("gear", None)]


def table(names, cells=CELLS):
    columns = dict(STEP)
    for name, (key, index) in zip(names, cells, strict=True):
        for prefix, seen in (("", BEFORE), ("next_", AFTER)):
            columns[prefix + name] = [seen[key] if index is None else seen[key][index]]
    return columns


def assert_read(log):
    assert log.observations.tolist() == [spaces.flatten(SPACE, BEFORE).tolist()]
    assert log.next_observations.tolist() == [spaces.flatten(SPACE, AFTER).tolist()]


@settings(max_examples=15)
@given(
    st.permutations(CELLS),
    st.sampled_from(["{}_{}", "{}[{}]", "obs_{}_{}", "{} {}"]),
    st.booleans(),
)
def test_columns_named_after_the_keys_are_read_in_any_order(cells, spelling, listed):
    names = [key if index is None else spelling.format(key, index) for key, index in cells]
    columns = {"obs": names} if listed else None
    assert_read(read_log(table(names, cells), layout=LAYOUT, columns=columns))


def test_arrays_named_after_the_keys_are_read():
    arrays = {key: np.array([each]) for key, each in BEFORE.items()}
    arrays |= {f"next_{key}": np.array([each]) for key, each in AFTER.items()}
    assert_read(read_log(arrays | STEP, layout=LAYOUT))


def test_other_names_are_read_in_the_layouts_order_and_a_note_says_so():
    log = read_log(table("abcdef"), layout=LAYOUT, columns={"obs": [*"fcdeab"]})
    assert_read(log)
    assert any("are read as 'obs.gear', 'obs.goal'" in note for note in log.notes)


def test_a_list_whose_names_contradict_its_order_is_refused():
    names = ["x", "y", "goal_0", "goal_1", "level", "gear"]
    with pytest.raises(InputError, match=r"'goal_0' in the place of 'obs\.goal\[1\]'"):
        read_log(table(names), layout=LAYOUT, columns={"obs": names})
