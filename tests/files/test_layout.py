import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from mtrl.core.errors import InputError
from mtrl.files import Layout, Log, read_log, write_log
from mtrl.files.fields import Field

SPACES = {
    "box": spaces.Box(-1, 1, (3,)),
    "discrete": spaces.Discrete(5, start=-2),
    "tuple": spaces.Tuple((spaces.Discrete(32), spaces.Discrete(11), spaces.Discrete(2))),
    "multi": spaces.MultiDiscrete([2, 3]),
    "dict": spaces.Dict(
        {
            "arm": spaces.Dict({"angle": spaces.Box(-1, 1, ()), "xy": spaces.Box(-1, 1, (2, 2))}),
            "bits": spaces.MultiBinary(1),
            "door key": spaces.Discrete(9),
            "gears": spaces.MultiDiscrete([2, 3]),
            "pair": spaces.Tuple((spaces.Box(0, 1, (2,)), spaces.Discrete(2))),
        }
    ),
}
ROADS = Layout((Field("speed"), Field("road", categories=("dry", "wet"))), 2)


def samples(space):
    space.seed(0)
    records = [space.sample() for _ in range(5)]
    return records, np.array([spaces.flatten(space, record) for record in records], np.float32)


@pytest.mark.parametrize("name", SPACES)
def test_encoding_agrees_with_gymnasium(name):
    space = SPACES[name]
    layout = Layout.from_space(space, spaces.Discrete(2))
    records, expected = samples(space)
    batch = concatenate(space, records, create_empty_array(space, len(records)))
    for observations in (records, batch, expected):
        np.testing.assert_array_equal(layout.encode(observations), expected, strict=True)
    np.testing.assert_array_equal(layout.encode(records[0]), expected[:1])
    assert Layout.from_json(layout.to_json()) == layout


@pytest.mark.parametrize("suffix", ["csv", "npz"])
@pytest.mark.parametrize("name", SPACES)
def test_a_collected_file_alone_restores_the_layout(tmp_path, name, suffix):
    layout = Layout.from_space(SPACES[name], spaces.Discrete(1))
    _, encoded = samples(SPACES[name])
    zeros, never = np.zeros(5, np.int64), np.zeros(5, bool)
    log = Log(zeros, ("0",), encoded, zeros, np.ones(5), encoded[::-1], never, never, layout)
    write_log(tmp_path / f"log.{suffix}", log)
    for given in (None, layout):
        copy = read_log(tmp_path / f"log.{suffix}", layout=given)
        assert (copy.layout, copy.notes) == (layout, [])
        np.testing.assert_array_equal(copy.observations, encoded)
        np.testing.assert_array_equal(copy.next_observations, encoded[::-1])
    with pytest.raises(InputError):
        read_log(tmp_path / f"log.{suffix}", layout=Layout.plain((4,), 1))


def test_records_are_read_by_name():
    batch = {"Road": ["wet", "dry"], "note": None, "speed": [1, 2]}
    assert ROADS.encode(batch).tolist() == [[1, 0, 1], [2, 1, 0]]
    assert Layout.plain((2,), 2).encode({"obs_1": [3, 4], "obs_0": [1, 2]}).tolist() == [
        [1, 3],
        [2, 4],
    ]


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        ({"speed": 1, "road": "Dry"}, "'road' is 'Dry'; .* 'dry', 'wet'"),
        ({"speed": 1}, "lacks 'road'"),
        ({"speed": "fast", "road": "dry"}, "must be numbers"),
        ({"speed": np.nan, "road": "dry"}, "finite"),
        ({"speed": [1, 2], "road": ["dry"]}, "equally many"),
        ({"speed": [[1, 2]], "road": ["dry"]}, "shape"),
        (np.zeros((2, 5)), "shape"),
    ],
)
def test_bad_observations_are_refused(observations, message):
    with pytest.raises(InputError, match=message):
        ROADS.encode(observations)


def test_unsupported_spaces_and_damaged_layouts_are_refused():
    with pytest.raises(InputError, match="must be one Discrete, MultiDiscrete"):
        Layout.from_space(SPACES["box"], spaces.Text(2))
    with pytest.raises(InputError, match=r"obs\.path"):
        Layout.from_space(spaces.Dict(path=spaces.Sequence(SPACES["box"])), spaces.Discrete(2))
    for text in ("{", "[]", '{"fields": [{}]}'):
        with pytest.raises(InputError, match="damaged"):
            Layout.from_json(text)


@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([3, 2, 4], start=[-1, 5, 0], dtype=np.int8),
        spaces.MultiBinary(3),
        spaces.MultiDiscrete([5] * 8),
        spaces.MultiBinary(12),
    ],
)
def test_an_action_of_several_parts_survives_the_way_there_and_back(space):
    layout = Layout.from_json(Layout.from_space(SPACES["box"], space).to_json())
    assert (layout.box is None) == (space.shape == (3,))
    space.seed(0)
    for action in (space.sample() for _ in range(30)):
        again = layout.env_action(layout.checked_action(action))
        assert space.contains(again)
        assert again.tolist() == action.tolist()
    with pytest.raises(InputError, match="action"):
        layout.checked_action(space.sample() + 9)
