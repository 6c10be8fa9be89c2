import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mtrl.core.errors import InputError
from mtrl.envs.tabular import Tabular
from mtrl.representations.linear import RawInput


def random_arrays(seed=0):
    rng = np.random.default_rng(seed)
    transitions = rng.random((2, 4, 3, 4)) * (rng.random((2, 4, 3, 4)) < 0.3)
    transitions[..., 1] += 0.1
    transitions /= transitions.sum(3, keepdims=True)
    terminal = np.array([[0, 0, 0, 1], [0, 1, 0, 0]], bool)
    return {"transitions": transitions, "rewards": rng.normal(size=(2, 4, 3)), "terminal": terminal}


def load(folder, arrays):
    np.savez(folder / "mdp.npz", **{name: a for name, a in arrays.items() if a is not None})
    return Tabular(folder / "mdp.npz", horizon=5)


def changed(name, index, value):
    array = random_arrays()[name]
    array[index] = value
    return {name: array}


@given(st.integers(0, 1000), st.booleans())
def test_a_sparse_backup_equals_the_dense_one(tmp_path_factory, seed, by_outcome):
    arrays, rng = random_arrays(seed), np.random.default_rng(seed)
    rewards = arrays["rewards"][..., None]
    if by_outcome:
        rewards = arrays["rewards"] = rng.normal(size=(2, 4, 3, 4))
    env, value = load(tmp_path_factory.mktemp("mdp"), arrays), rng.normal(size=4)
    for task, live in enumerate(~arrays["terminal"]):
        dense, tables = arrays["transitions"][task], env.tables(task, 1)
        expected = (dense * (rewards[task] + live * value)).sum(2) * live[:, None]
        future = torch.tensor(value)[tables.next_states] * ~tables.terminated
        backup = (tables.probabilities * (tables.rewards + future)).sum(2)
        np.testing.assert_allclose(backup, expected, atol=1e-12)
        np.testing.assert_allclose(tables.initial, live / 3)
        assert tables.probabilities.shape[2] == (dense[live] > 0).sum(2).max()


def test_a_terminal_state_needs_no_transitions_and_pays_nothing(tmp_path):
    env = load(tmp_path, random_arrays() | changed("transitions", (0, 3), 0))
    step = env.step(0, torch.tensor([3, 3, 3]), torch.arange(3), 1, torch.Generator())
    assert (step.rewards.tolist(), step.terminated.tolist()) == ([0] * 3, [True] * 3)


def test_observations_are_one_hot_unless_given(tmp_path):
    env = load(tmp_path, random_arrays())
    assert torch.equal(env.all_states(1).observations, torch.eye(4))
    assert isinstance(env.true_features(), RawInput)
    assert not env.spec.standardize
    images = np.arange(24).reshape(4, 2, 3)
    env = load(tmp_path, random_arrays() | {"observations": images, "initial": [0, 0, 1, 0]})
    assert env.starts(1, 1, torch.Generator()).observations.tolist() == [images[2].tolist()]
    assert (env.spec.observation_shape, env.spec.standardize) == ((2, 3), True)
    assert env.true_features() is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (changed("transitions", (1, 2, 0), 0.2), r"transitions\[1, 2, 0, :\] .* sums to 0.8;"),
        (changed("transitions", (1, 2, 0), [2, -1, 0, 0]), r"transitions\[1, 2, 0, 1\] is -1"),
        (changed("rewards", (0, 1, 2), np.nan), r"rewards\[0, 1, 2\] is NaN"),
        (changed("terminal", 1, True), "task 1 starts only in terminal states"),
        ({"transitions": np.ones((4, 3, 4)) / 4}, r"must be \[T, S, A, S\]"),
        ({"rewards": np.ones((2, 3, 4))}, r"\[T, S, A\] = \[2, 4, 3\]"),
        ({"rewards": None}, "no array 'rewards'"),
        ({"terminals": np.zeros((2, 4))}, "Did you mean 'terminal'"),
        ({"terminal": np.full((2, 4), 2)}, r"terminal\[0, 0\] is 2"),
        ({"initial": np.ones(4)}, r"initial\[:\] sums to 4"),
        ({"observations": np.ones((3, 2))}, "S = 4"),
        ({"observations": np.array(list("abcd"))}, "holds text"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(tmp_path, change, message):
    with pytest.raises(InputError, match=f"mdp.npz.*{message}"):
        load(tmp_path, random_arrays() | change)
