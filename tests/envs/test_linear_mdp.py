import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtrl.envs.linear_mdp import LinearMDP
from tests.envs.table_oracles import greedy, q_values, start_value


def features(env, basis="balanced"):
    """φ* of each pair of the basis, `[pairs, d]`, scaled to a largest norm of 1."""
    phi = env.true_features()(env.basis(basis, 1).observations).detach().double().flatten(0, 1)
    return (phi / phi.norm(dim=1).max()).numpy()


def kappa(phi):
    return 1 / np.linalg.eigvalsh(phi.T @ phi / len(phi))[0]


@given(size=st.integers(1, 12), actions=st.integers(1, 4), seed=st.integers(0, 999), data=st.data())
def test_every_policys_q_is_linear_in_the_true_features(size, actions, seed, data):
    dim = data.draw(st.integers(1, size * actions))
    env = LinearMDP(
        1, 1, seed=seed, discount=0.9, input_dim=size * actions, num_actions=actions, dim=dim
    )
    phi = features(env)
    assert np.linalg.matrix_rank(env.features.flatten(0, 1)) == dim
    policy = np.random.default_rng(seed).dirichlet(np.ones(actions), (5, size))
    for task, q in enumerate([q_values(env, 0), q_values(env, 1, policy)]):
        labels = q.reshape(5, -1).T
        np.testing.assert_allclose(phi @ np.linalg.lstsq(phi, labels)[0], labels, atol=1e-5)
        rewards = env.tables(task, 1).rewards
        assert 0 <= rewards.min() <= rewards.max() <= 1 + 1e-12


@pytest.mark.parametrize(("input_dim", "dim"), [(100, 5), (100, 50), (2000, 5), (2000, 40)])
def test_kappa_is_of_order_d_under_uniform_sampling(input_dim, dim):
    assert dim <= kappa(features(LinearMDP(1, 0, input_dim=input_dim, dim=dim))) < 2 * dim


@pytest.mark.parametrize("imbalance", [1, 5, 40])
def test_imbalance_multiplies_kappa(imbalance):
    env = LinearMDP(1, 0, imbalance=imbalance)
    ratio = kappa(features(env, "unbalanced")) / kappa(features(env))
    assert ratio == pytest.approx(imbalance, rel=0.1)


@pytest.mark.parametrize(("tasks", "dim"), [(50, 5), (200, 5), (200, 20)])
def test_heads_are_diverse_at_every_level(tasks, dim):
    env = LinearMDP(tasks, 0, input_dim=20 * dim, dim=dim)
    q = np.stack([q_values(env, task).reshape(5, -1) for task in range(tasks)], axis=2)
    heads = np.linalg.pinv(features(env)) @ q / np.arange(5, 0, -1)[:, None, None]
    assert np.linalg.svd(heads, compute_uv=False).min() ** 2 > 0.02 * tasks / dim


def test_the_myopic_policy_is_clearly_suboptimal():
    env, gaps = LinearMDP(50, 0), []
    for task in range(50):
        best, myopic = start_value(env, task), greedy(q_values(env, task)[[-1] * 5])
        random = start_value(env, task, np.full(myopic.shape, 0.25))
        gaps.append((best - start_value(env, task, myopic)) / (best - random))
    assert np.mean(gaps) > 0.15


def test_a_large_family_keeps_its_tables_small():
    env = LinearMDP(1000, 0, input_dim=2000, dim=20)
    tables = [env.tables(task, 1) for task in range(1000)]
    storages = [field.untyped_storage() for table in tables for field in vars(table).values()]
    assert sum({s.data_ptr(): s.nbytes() for s in storages}.values()) < 20 * 2**20
    assert len({env.task_id(task) for task in range(1000)}) == 1000
