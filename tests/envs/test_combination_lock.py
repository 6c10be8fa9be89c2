import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard

from mtrl.envs.combination_lock import CombinationLock
from tests.envs.table_oracles import generator, outcomes, q_values, start_value


def test_the_combination_is_worth_1_and_any_slip_005():
    env = CombinationLock(num_targets=1)
    expected = np.zeros((25, 3, 10))
    expected[:, :2] = np.where(np.eye(10)[env.combinations[5]], 1, 0.05)
    np.testing.assert_allclose(q_values(env, 5), expected)
    assert start_value(env, 5) == 1
    assert env.spec.level_dependent


def test_outcomes():
    env = CombinationLock(1, 0)
    right = int(env.combinations[0, 3, 1])
    tables = env.tables(0, 4)
    assert outcomes(tables, 1, right) == {(0, 0, False): 0.5, (1, 0, False): 0.5}
    assert outcomes(tables, 1, (right + 1) % 10) == {(2, 0.1, False): 0.5, (2, 0, False): 0.5}
    assert outcomes(tables, 2, right) == {(2, 0, False): 1}


@pytest.mark.parametrize(("horizon", "size"), [(4, 8), (25, 32), (28, 32), (29, 64)])
def test_observations_mix_the_state_the_level_and_noise(horizon, size):
    env, hidden = CombinationLock(1, 0, horizon=horizon), torch.arange(3).repeat(1000)
    for level in (1, horizon + 1):
        observations = env.observe(hidden, level, generator())
        code = np.linalg.solve(hadamard(size), observations.double().numpy().T).T
        noise = code - np.eye(size)[hidden] - np.eye(size)[2 + level]
        np.testing.assert_allclose(np.sqrt((noise**2).mean(0))[: horizon + 4], 0.1, rtol=0.07)
        np.testing.assert_allclose(noise[:, horizon + 4 :], 0, atol=1e-5)
        features = env.true_features()(observations).detach()
        np.testing.assert_allclose(features / size**0.5, code[:, :3], atol=1e-5)


@given(seed=st.integers(0, 999), horizon=st.integers(6, 25), donors=st.integers(2, 5))
def test_a_target_takes_each_level_from_a_donor_and_equals_none(seed, horizon, donors):
    locks = CombinationLock(
        5, 1, seed=seed, horizon=horizon, num_actions=1000, donors=donors
    ).combinations
    shared = (locks[:donors] == locks[5]).all(2)
    assert shared.any(0).all()
    assert not shared.all(1).any()
