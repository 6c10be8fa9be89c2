"""Continuous actions in logs."""

import numpy as np
import pytest
from gymnasium import spaces

from mtrl import InputError
from mtrl.files import Layout, read_log, write_log

ACTIONS = np.random.default_rng(0).uniform([0, -2], [5, 2], (30, 2)).round(3)


def written(path, names, actions=ACTIONS, separator=",", point="."):
    header = ["obs_0", *names, "reward", "next_obs_0", "terminated"]
    rows = [[row, *own[: len(names)], 0.5, row + 1, 0] for row, own in enumerate(actions.tolist())]
    lines = [separator.join(map(str, each)).replace(".", point) for each in [header, *rows]]
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("spelling", [{}, {"separator": ";", "point": ","}])
@pytest.mark.parametrize(
    ("names", "columns"),
    [
        (["action"], None),
        (["Dose"], {"action": "dose"}),
        (["action_0", "Action 1"], None),
        (["gas", "steer"], {"action": ["gas", "steer"]}),
    ],
)
def test_they_are_recognised_and_written_back(tmp_path, names, columns, spelling):
    log = read_log(written(tmp_path / "a.csv", names, **spelling), columns=columns)
    expected = ACTIONS[:, : len(names)]
    np.testing.assert_array_equal(log.actions, expected)
    assert (log.layout.box.low, log.layout.box.high) == (
        tuple(expected.min(0)),
        tuple(expected.max(0)),
    )
    for name in ("b.csv", "b.npz"):
        write_log(tmp_path / name, log)
        np.testing.assert_array_equal(
            read_log(tmp_path / name, layout=log.layout).actions, expected
        )
    np.testing.assert_array_equal(read_log(tmp_path / "b.npz").actions, expected)


def test_bounds_make_whole_numbers_continuous(tmp_path):
    path = written(tmp_path / "a.csv", ["action"], ACTIONS.round())
    assert read_log(path).layout.box is None
    assert read_log(path, action_bounds=[0, 10]).layout.box.high == (10,)


@pytest.mark.parametrize(
    ("actions", "options", "cause"),
    [
        (ACTIONS, {"action_bounds": [[0, -2], [5, 1]]}, "'action_1'.*allows -2 to 1"),
        (ACTIONS, {"action_bounds": [0, 1, 2]}, r"must be \[low, high\]"),
        (ACTIONS, {"num_actions": 3}, "are continuous"),
        (np.eye(2)[[0, 1, 1]], {}, "only 0 and 1"),
        (np.array([[0.5, 0.5], [0.5, np.nan]]), {}, "row 3, column 'action_1'.*missing"),
    ],
)
def test_doubtful_ones_are_refused(tmp_path, actions, options, cause):
    with pytest.raises(InputError, match=cause):
        read_log(written(tmp_path / "a.csv", ["action_0", "action_1"], actions), **options)


@pytest.mark.parametrize(
    "actions",
    [
        {"action_0": [-1, 1, 0], "action_1": [2, 3, 2]},
        {"action": np.array([[-1, 2], [1, 3], [0, 2]])},
        {"action": [0, 5, 2]},
    ],
)
def test_the_parts_of_a_multi_discrete_action_are_read_as_the_env_takes_them(actions):
    layout = Layout.from_space(spaces.Box(0, 9, (1,)), spaces.MultiDiscrete([3, 2], start=[-1, 2]))
    frame = {"obs_0": [1, 2, 3], "reward": [0, 0, 1], "terminated": [True] * 3}
    log = read_log(frame | actions, layout=layout)
    assert [layout.env_action(a).tolist() for a in log.own_actions] == [[-1, 2], [1, 3], [0, 2]]
    with pytest.raises(InputError, match="'action_1': the action is 4; it must be a whole number"):
        read_log(frame | {"action_0": [0, 0, 0], "action_1": [2, 4, 2]}, layout=layout)
