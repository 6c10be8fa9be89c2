"""Reported values against pymdptoolbox, known figures and Gymnasium's own step()."""

import mdptoolbox.mdp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mtrl
from mtrl import Tasks, evaluate, transfer
from mtrl.core.actions import Discrete
from mtrl.core.features import FeatureMap, Features
from mtrl.core.seeding import stream
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.envs import (
    CartPole,
    CliffWalking,
    FrozenLake,
    GymnasiumTables,
    LinearMDP,
    NoisyGrid,
    Taxi,
)
from mtrl.evaluation import Score, bound_terms, broken_conditions, coverage, diagnose
from mtrl.evaluation.exact import ExactEvaluator
from mtrl.evaluation.rollouts import RolloutEvaluator
from mtrl.knowledge import Knowledge
from mtrl.methods import Ridge
from mtrl.models.linear.model import LinearModel, LinearPrior
from mtrl.representations import Linear, RawInput
from mtrl.samplers import Uniform
from tests.fixtures.sources import source_data


def raw(env):
    return Knowledge.fixed(env.spec, FeatureMap(RawInput(), env.spec.actions))


def rough_policy(env, budget):
    return transfer(
        raw(env), Tasks(env, [0]), budget, Ridge(repeats=1, reuse=True, clip=True), Uniform()
    )[0].policy


@pytest.mark.parametrize("family", [NoisyGrid, LinearMDP, FrozenLake])
def test_v_star_agrees_with_pymdptoolbox(family):
    env = family(num_sources=0, num_targets=1, discount=0.9, horizon=7)
    tables, size = env.tables(0, 1), env.num_states
    entered = torch.where(tables.terminated, size, tables.next_states)
    moves = torch.zeros(size + 1, 4, size + 1, dtype=torch.float64)
    moves[:size].scatter_add_(2, entered, tables.probabilities)
    moves[size, :, size] = 1
    rewards = np.vstack([(tables.probabilities * tables.rewards).sum(2), np.zeros(4)])
    solver = mdptoolbox.mdp.FiniteHorizon(
        (moves / moves.sum(2, keepdim=True)).transpose(0, 1).numpy(), rewards, 0.9, 7
    )
    solver.run()
    np.testing.assert_allclose(
        ExactEvaluator(env).optimum(0).q_values.amax(2), solver.V[:size, :7].T, atol=1e-9
    )


@pytest.mark.parametrize(
    ("name", "horizon", "value"),
    [("FrozenLake-v1", 100, 0.7442), ("FrozenLake8x8-v1", 200, 0.9132)],
)
def test_v_star_of_the_standard_lakes(name, horizon, value):
    env = GymnasiumTables(name, horizon, tasks=[{}, {"is_slippery": False}])
    assert evaluate(env, 0, rough_policy(env, 50)).optimal_value == pytest.approx(value, abs=5e-5)


@pytest.mark.parametrize(
    ("family", "budget"), [(FrozenLake, 1000), (CliffWalking, 1000), (Taxi, 6000)]
)
def test_the_reported_value_is_what_gymnasiums_own_step_pays(family, budget):
    env = family(num_sources=0, num_targets=1, horizon=15)
    policy, real = rough_policy(env, budget), env.gymnasium_env(0)
    actions = [policy.act(torch.eye(env.num_states), level).tolist() for level in range(1, 16)]
    returns = np.zeros(1500)
    for episode in range(len(returns)):
        state, _ = real.reset(seed=episode)
        for level in range(15):
            state, reward, terminated, _, _ = real.step(actions[level][state])
            returns[episode] += reward
            if terminated:
                break
    assert evaluate(env, 0, policy).value == pytest.approx(
        returns.mean(), abs=4 * returns.std() / 1500**0.5
    )


def test_with_noisy_observations_the_exact_value_agrees_with_rollouts():
    env = NoisyGrid(num_sources=0, num_targets=1, noise=0.3, discount=0.9)
    policy, player = rough_policy(env, 700), RolloutEvaluator(env, episodes=8000)
    exact, played = evaluate(env, 0, policy), player.score([0], [policy.levels])[0]
    assert exact.normalized_gap > 0.05
    assert 0 < exact.value_stderr < 0.5
    assert exact.value == pytest.approx(
        played.value, abs=4 * np.hypot(exact.value_stderr, played.value_stderr)
    )
    assert player.queries == round(8000 * played.extras["steps"])
    assert played.gap is None


def test_a_time_limit_is_no_termination():
    env = CartPole(num_sources=0, num_targets=1, horizon=30, episode_length=5)
    rows = source_data(Tasks(env, [0]), 500).transitions(1)
    fallen = (rows.next_observations[:, 0].abs() > 2.4) | (
        rows.next_observations[:, 2].abs() > np.radians(12)
    )
    assert torch.equal(rows.terminated, fallen)
    score = evaluate(env, 0, rough_policy(env, 200), episodes=5)
    assert (score.value, score.extras["terminated"]) == (5, 0)


def test_normalized_gap_is_one_for_the_random_policy_and_undefined_if_that_is_optimal():
    assert Score(value=2, optimal_value=10, random_value=2).normalized_gap == 1
    assert Score(value=3, optimal_value=3, random_value=3).normalized_gap is None


@given(
    st.integers(0, 1000), st.sampled_from([(9, 3), (9, 2, 4)]), st.sampled_from([1e-3, 1.0, 1e4])
)
def test_coverage_follows_its_definition_at_any_scale(seed, shape, scale):
    generator = stream(seed)
    values, weights = torch.randn(shape, generator=generator), torch.rand(9, 2, generator=generator)
    rows = Features(values, Discrete(2)).table().flatten(0, 1).numpy()
    rows /= np.linalg.norm(rows, axis=1).max()
    moment = rows.T * (weights / weights.sum()).flatten().numpy() @ rows
    found = coverage(values * scale, weights)
    assert found.kappa == pytest.approx(1 / np.linalg.eigvalsh(moment)[0], rel=1e-4)
    assert found.leverage == pytest.approx(
        np.diag(rows @ np.linalg.inv(moment) @ rows.T).max(), rel=1e-4
    )


def test_diversity_of_heads_worked_out_on_paper():
    features = FeatureMap(RawInput(), Discrete(2))
    heads = torch.tensor([[[3.0], [0.0]], [[0.0], [1.0]]], dtype=torch.float64)
    spec = Spec((1,), features.num_actions, 2)
    prior = LinearPrior(LinearModel(), spec, [features] * 2, [QFunction(features, heads)] * 2)
    knowledge = Knowledge(spec, {"linear": prior})
    first, last = diagnose(knowledge, torch.tensor([[2.0]]), features.module)
    assert (first.singular_values, first.diversity, last.diversity) == ([6, 2], 1, 4)
    assert (first.balance, first.divergence) == pytest.approx((0.2, 0))


def test_theorem_1s_terms_and_conditions():
    sizes = {"tasks": 10, "dim": 2, "input_dim": 5}
    terms = bound_terms(kappa=3, n=30, samples=100, horizon=1, delta=1, **sizes)
    assert terms == pytest.approx(
        {"target": 0.2, "source": 0.2, "representation": np.log(100) / 10}
    )
    assert broken_conditions(kappa=3, n=6, balance=0.5, **sizes) == {}
    broken = broken_conditions(kappa=3, n=5, balance=0, **sizes | {"tasks": 3})
    assert list(broken) == ["2d ≤ min(D, T)", "task diversity", "n ≥ κd"]
    assert "source.tasks to 4" in broken["2d ≤ min(D, T)"]


def test_a_network_is_not_told_to_shrink_to_the_size_of_its_input():
    sizes = {"kappa": 1, "n": 100, "dim": 64, "input_dim": None, "balance": 0.5}
    assert broken_conditions(tasks=128, **sizes) == {}
    assert broken_conditions(tasks=16, **sizes) == {
        "2d ≤ T": "d = 64, T = 16; raise source.tasks to 128",
        "task diversity": "16 tasks cannot span d = 64; raise source.tasks",
    }


GRID = NoisyGrid(
    num_sources=0, num_targets=1, observation_dim=19, noise=0, horizon=5, target_deviation=0.3
)


@pytest.mark.parametrize(
    ("task", "horizon", "cause"),
    [(-1, 3, "task is -1"), (9, 3, "task is 9"), (0, 2, "horizon is 3")],
)
def test_a_task_or_a_horizon_that_the_simulator_lacks_is_refused(task, horizon, cause):
    trainer = mtrl.Trainer(Linear((20,), 4, dim=8), sweeps=1)
    learned, other = (
        NoisyGrid(num_sources=2, num_targets=1, observation_dim=20, horizon=h) for h in (3, horizon)
    )
    policy = trainer.fit(mtrl.Tasks(learned, range(2)), 50, prior=False).source_policy(0)
    with pytest.raises(mtrl.InputError, match=cause):
        mtrl.evaluate(other, task, policy)
