"""Layouts of Gymnasium's spaces, with `spaces.flatten` and `contains` as the oracles."""

import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mtrl.core.errors import InputError
from mtrl.files import Layout, Log, read_log, write_log

TWO = spaces.Discrete(2)
LINE = spaces.Box(0, 1, (1,))
SEEDS = st.integers(0, 1000)
SHAPES = st.sampled_from([(), (1,), (2,), (3,), (2, 2)])
LEAVES = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-2, 2)),
    st.builds(lambda: spaces.Discrete(100, start=28, dtype=np.int8)),
    st.builds(
        spaces.Box,
        st.just(0),
        st.just(9),
        SHAPES,
        st.sampled_from([np.float16, np.float32, np.float64, np.uint8, np.int64]),
    ),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, (2, 2)])),
    st.lists(st.integers(1, 3), min_size=1, max_size=3).map(
        lambda sizes: spaces.MultiDiscrete(sizes, start=range(-1, len(sizes) - 1))
    ),
)
SPACES = st.recursive(
    LEAVES,
    lambda parts: st.one_of(
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple),
        st.dictionaries(st.sampled_from("abc"), parts, min_size=1).map(
            lambda named: spaces.Dict(sorted(named.items()))
        ),
    ),
    max_leaves=6,
)


def sampled(space, seed, count=1):
    space.seed(seed)
    return [space.sample() for _ in range(count)]


def flat(space, observation):
    return np.float32(spaces.flatten(space, observation))


def respelled(observation, leaf, sequence=tuple):
    if isinstance(observation, dict):
        return {key: respelled(observation[key], leaf, sequence) for key in reversed(observation)}
    if isinstance(observation, tuple):
        return sequence([respelled(part, leaf, sequence) for part in observation])
    return leaf(observation)


def as_python(value):
    value = np.asarray(value).tolist()
    return bool(value) if value in (0, 1) else value


def as_objects(parts):
    array = np.empty(len(parts), object)
    for index, part in enumerate(parts):
        array[index] = part
    return array


@pytest.mark.filterwarnings("ignore:.*Casting input")
@settings(max_examples=150)
@given(SPACES, SEEDS)
@pytest.mark.slow
def test_every_spelling_of_an_observation_encodes_as_gymnasium_flattens_it(space, seed):
    layout = Layout.from_json(Layout.from_space(space, TWO).to_json())
    (observation,) = sampled(space, seed)
    members = [
        observation,
        respelled(observation, as_python, list),
        respelled(observation, np.asarray, as_objects),
    ]
    assert all(map(space.contains, members))
    for spelling in (*members, respelled(observation, torch.tensor)):
        encoded = layout.encode_one(spelling)
        assert encoded.shape == layout.observation_shape
        np.testing.assert_array_equal(encoded.ravel(), flat(space, observation), strict=True)


@settings(max_examples=150)
@given(SPACES, SEEDS, st.integers(1, 4))
@example(spaces.Tuple([spaces.Tuple([spaces.Discrete(1)])]), 0, 1)
@example(spaces.MultiDiscrete([1, 1]), 0, 2)
def test_every_spelling_of_a_batch_encodes_as_gymnasium_flattens_it(space, seed, count):
    layout = Layout.from_space(space, TWO)
    records = sampled(space, seed, count)
    expected = np.array([flat(space, record) for record in records])
    stacked = concatenate(space, records, create_empty_array(space, count))
    lists = [respelled(record, as_python, list) for record in records]
    encoded = expected.reshape(count, *layout.observation_shape)
    for batch in (records, lists, stacked, respelled(stacked, torch.tensor), encoded):
        for encode in (layout.encode, layout.encode_records):
            # An array that needs no encoding keeps its dtype, until a policy casts it.
            np.testing.assert_array_equal(np.asarray(encode(batch)).astype(np.float32), encoded)


@settings(max_examples=60)
@given(SPACES, SEEDS)
def test_an_encoded_observation_outlives_the_envs_buffer(space, seed):
    layout = Layout.from_space(space, TWO)
    (observation,) = sampled(space, seed)
    for convert, overwrite in ((np.array, np.ndarray.fill), (torch.tensor, torch.Tensor.fill_)):
        buffer = respelled(observation, convert)
        results = [layout.encode_one(buffer), layout.encode([buffer])]
        respelled(buffer, lambda part, overwrite=overwrite: overwrite(part, 77))
        for encoded in results:
            np.testing.assert_array_equal(encoded.ravel(), flat(space, observation))


@settings(max_examples=60)
@given(SPACES, SEEDS, st.integers(0, 1))
def test_text_is_left_out_wherever_it_stands(space, seed, place):
    parts = [space]
    parts.insert(place, spaces.Dict(hint=spaces.Text(4)))
    whole = spaces.Tuple(parts)
    layout = Layout.from_space(whole, TWO)
    (observation,) = sampled(whole, seed)
    expected = flat(space, observation[1 - place])
    assert Layout.left_out(whole) == [f"obs.{place}.hint"]
    for encoded in (layout.encode_one(list(observation)), layout.encode([observation])):
        np.testing.assert_array_equal(encoded.ravel(), expected)


def test_minigrids_mission_is_left_out():
    from minigrid.envs import EmptyEnv

    env = EmptyEnv(size=5)
    observation, _ = env.reset(seed=0)
    layout = Layout.from_space(env.observation_space, env.action_space)
    assert Layout.left_out(env.observation_space) == ["obs.mission"]
    expected = [*np.eye(4)[observation["direction"]], *observation["image"].ravel()]
    assert layout.encode_one(observation).tolist() == expected
    with pytest.raises(InputError, match="not text"):
        Layout.from_space(spaces.Text(5), TWO)


def test_tensors_that_numpy_cannot_read_are_encoded():
    layout = Layout.from_space(spaces.Box(0, 9, (2,)), TWO)
    tracked = torch.tensor([1.0, 2.0], requires_grad=True)
    for observation in (tracked, tracked.bfloat16(), list(tracked)):
        assert layout.encode_one(observation).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("space", "observation", "cause"),
    [
        (spaces.Box(0, 1, (2,)), [0, np.nan], "finite"),
        (spaces.Box(0, 1, (2,)), [0, 1, 0], "shape"),
        (spaces.Box(0, 1, (2,)), np.zeros((3, 2)), "batch of 3"),
        (spaces.Box(0, 1, (2,)), None, "shape"),
        (spaces.Discrete(3, start=1), 0, "known values"),
        (spaces.Discrete(3, start=1), False, "known values"),
        (spaces.Discrete(3), 0.5, "known values"),
        (spaces.Tuple([TWO, TWO]), (0, 1, 1), r"obs\.2"),
        (spaces.Tuple([TWO, TWO]), [0, 1, 1], "shape"),
        (spaces.Tuple([TWO, TWO]), (0,), "lacks"),
        (spaces.Dict(gears=spaces.MultiDiscrete([2, 2])), {"gears": [0, 1, 1]}, r"gears\.2"),
        (spaces.Dict(x=LINE, y=LINE), {"x": [0]}, "lacks 'y'"),
    ],
)
def test_a_wrong_observation_is_refused(space, observation, cause):
    with pytest.raises(InputError, match=cause):
        Layout.from_space(space, TWO).encode_one(observation)


@given(SPACES, SEEDS)
def test_no_member_of_a_space_is_outside_its_bounds(space, seed):
    assert Layout.bounds_check(space)(sampled(space, seed)[0]) is None


def test_a_number_outside_its_bounds_is_kept_and_named():
    arm = spaces.Box(np.float32([-1, -np.inf]), np.float32([np.inf, 2.5]))
    space = spaces.Tuple([TWO, spaces.Dict(arm=arm)])
    check = Layout.bounds_check(space)
    assert Layout.from_space(space, TWO).encode_one((1, {"arm": [-3, 4]})).tolist() == [0, 1, -3, 4]
    assert check([1, {"arm": torch.tensor([0, 2.511])}]) == (
        "The observation's number obs.1.arm[1] is 2.511, above its declared upper bound of 2.5."
    )
    assert "[0] is -3, below its declared lower bound of -1." in check((1, {"arm": [-3, 0]}))
    assert check((1, {"arm": [1e20, 2.5000001]})) is None


@pytest.mark.parametrize(
    "space", [spaces.Discrete(10**12), spaces.Discrete(10_001), spaces.MultiDiscrete([4000] * 3)]
)
def test_too_many_categories_are_refused_with_advice(space):
    with pytest.raises(InputError, match=r"limit is 10,000.*TransformObservation"):
        Layout.from_space(space, TWO)


def test_bounds_can_be_given_for_actions():
    unbounded = spaces.Box(-np.inf, np.inf, (2,))
    with pytest.raises(InputError, match=r"env\.action_bounds"):
        Layout.from_space(LINE, unbounded)
    box = Layout.from_space(LINE, unbounded, (-1, [2, 3])).box
    assert (box.low, box.high, box.shape) == ((-1, -1), (2, 3), (2,))
    box = Layout.from_space(LINE, spaces.Box(0, np.inf, (1,)), (-1, 4)).box
    assert (box.low, box.high) == ((0,), (4,))
    for space, bounds in [
        (unbounded, (1, 0)),
        (unbounded, (0, [1, 2, 3])),
        (unbounded, (0, np.inf)),
        (unbounded, (0, np.nan)),
        (unbounded, 1),
        (LINE, (2, 3)),
        (TWO, (0, 1)),
    ]:
        with pytest.raises(InputError, match=r"env\.action_bounds"):
            Layout.from_space(LINE, space, bounds)


@given(st.integers(1, 100), st.integers(-128, 28), SEEDS)
def test_a_discrete_action_keeps_the_envs_number(count, start, seed):
    space = spaces.Discrete(count, start=start, dtype=np.int8)
    layout = Layout.from_json(Layout.from_space(LINE, space).to_json())
    (action,) = sampled(space, seed)
    index = int(action) - start
    for spelling in (action, as_python(action), np.array([action]), torch.tensor(action)):
        assert layout.checked_action(spelling) == index
    assert space.contains(layout.env_action(np.int64(index)))
    assert layout.env_action(index) == layout.labels[index] == action
    assert layout.name_actions(np.array([action])).tolist() == [action]
    for wrong in (start - 1, start + count, start + 0.5, [start, start], None, "left"):
        with pytest.raises(InputError, match="The action is"):
            layout.checked_action(wrong)


def test_a_continuous_action_is_copied_flat_or_refused():
    layout = Layout.from_space(LINE, spaces.Box(0, 4, (2, 1), np.float64))
    buffer = np.array([[1.0], [2.0]])
    results = [layout.checked_action(each) for each in (buffer, torch.from_numpy(buffer))]
    buffer.fill(0)
    assert np.array(results).tolist() == [[1, 2], [1, 2]]
    for wrong in ([1, 5], [1, np.nan], [1], "up"):
        with pytest.raises(InputError, match="An action must be 2 numbers"):
            layout.checked_action(wrong)


def test_a_logs_names_follow_the_numbers_of_the_env_that_it_reads():
    named = Layout(Layout.plain((1,), 3).fields, 3, ("left", "stay", "right"))
    env = Layout.from_space(spaces.Dict(obs=LINE, other=LINE), spaces.Discrete(3, start=-1))
    assert named.reading(env).name_actions(np.array([-1, 1])).tolist() == ["left", "right"]


@pytest.mark.parametrize("names", [[], ["-1", "0", "1"]])
def test_a_stored_layout_without_action_values_opens(names):
    field = {"name": "obs", "shape": [1], "categories": [], "next_name": None}
    stored = {"fields": [field], "num_actions": 3, "action_names": names, "first_action": -1}
    expected = Layout.from_space(LINE, spaces.Discrete(3, start=-1))
    assert Layout.from_json(json.dumps(stored)) == expected


def test_a_log_has_the_envs_actions_in_every_file(tmp_path):
    layout = Layout.from_space(LINE, spaces.Discrete(3, start=-1))
    states = np.float32([[0], [1]])
    ends = np.ones(2, bool)
    actions = np.array([-1, 0])
    log = Log(
        np.zeros(2, int), ("0",), states, actions, np.ones(2), 1 - states, ends, ~ends, layout
    )
    write_log(tmp_path / "log.csv", log)
    write_log(tmp_path / "log.npz", log)
    unlisted = json.dumps(json.loads(layout.to_json()) | {"action_values": []})
    with np.load(tmp_path / "log.npz") as arrays:
        from_zero = {**arrays, "action": actions + 1, "mtrl_layout": unlisted}
    np.savez(tmp_path / "from_zero.npz", **from_zero)
    for name in ("log.csv", "log.npz", "from_zero.npz"):
        assert read_log(tmp_path / name, layout=layout).actions.tolist() == [-1, 0]
