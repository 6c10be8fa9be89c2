"""The few-query method on small versions of its benchmarks."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from mtrl import Tasks, Trainer, transfer
from mtrl.core.features import FeatureMap
from mtrl.core.seeding import seeded_globally
from mtrl.envs import (
    CombinationLock,
    FrozenLake,
    GymnasiumTables,
    LinearMDP,
    MountainCar,
    NoisyGrid,
    StepwiseSimulator,
    Tabular,
)
from mtrl.evaluation.exact import ExactEvaluator
from mtrl.fitters import Frozen, Gradient
from mtrl.knowledge import Knowledge
from mtrl.methods import Bayes
from mtrl.models.linear.design import design_features
from mtrl.representations import MLP, Linear, RawInput
from mtrl.samplers import Uniform

SOURCES = 80


class Shifted(NoisyGrid):
    """Shows the cell in coordinates that were noise to the sources."""

    def observe(self, *arguments, **options):
        return super().observe(*arguments, **options).roll(20, 1)


def grid(kind=NoisyGrid, **settings):
    return kind(**{"num_sources": SOURCES, "num_targets": 6, "observation_dim": 40} | settings)


def learn(env, sources, dim, samples, blocks=True):
    with seeded_globally(0):
        module = Linear(env.spec.observation_shape, env.spec.num_actions, dim, blocks)
    return Trainer(module, sweeps=2).fit(Tasks(env, range(sources)), samples)


@cache
def learned(**settings):
    return learn(grid(**settings), SOURCES, 76, 1250)


def raw(env):
    return Knowledge.fixed(env.spec, FeatureMap(RawInput(), env.spec.actions))


def solve(env, knowledge, budget, method=None, sampler=None, count=6):
    targets = range(env.num_tasks - count, env.num_tasks)
    solutions = transfer(knowledge, Tasks(env, targets, purpose="target"), budget, method, sampler)
    scores = ExactEvaluator(env).score(targets, [each.policy.levels for each in solutions])
    return np.mean([score.normalized_gap for score in scores]), [
        " ".join(each.warnings) for each in solutions
    ]


@pytest.mark.slow
def test_forty_queries_solve_the_grid_without_a_warning_and_each_ingredient_counts():
    gap, warnings = solve(grid(), learned(), 40)
    assert gap < 0.01
    assert warnings == [""] * 6
    assert solve(grid(), raw(grid()), 40)[0] > 0.3
    assert solve(grid(), learned(), 40, Bayes(prior=False))[0] > 0.3
    assert solve(grid(), learned(), 40, Bayes(outcomes=False))[0] > 0.1


@pytest.mark.slow
def test_the_design_beats_uniform_queries():
    # At this budget a pair of slips can hide the destination, so it takes many tasks to compare.
    env = grid(num_targets=40)
    designed, uniform = (solve(env, learned(), 20, None, each, 40)[0] for each in (None, Uniform()))
    assert designed < uniform / 2


@pytest.mark.slow
def test_scratch_is_strong():
    assert solve(grid(), raw(grid()), 600)[0] < 0.04


@pytest.mark.slow
def test_a_slippery_target_is_solved():
    assert solve(grid(target_deviation=0.3), learned(), 100)[0] < 0.02


@pytest.mark.slow
def test_a_destination_that_no_source_has_is_noticed_and_found():
    gap, warnings = solve(grid(unseen_destinations=2), learned(unseen_destinations=2), 100)
    assert gap < 0.03
    assert all("rewards or endings are unlike" in text for text in warnings)


@pytest.mark.parametrize("budget", [200, 1000])
@pytest.mark.slow
def test_permuted_cells_are_noticed_and_cost_nothing_against_scratch(budget):
    env = grid(permute_target=True)
    gap, warnings = solve(env, learned(), budget)
    assert gap < solve(env, raw(env), budget)[0] + 0.02
    assert all("dynamics are unlike" in text for text in warnings)


@pytest.mark.slow
def test_a_design_that_picks_pairs_where_the_features_are_poor_raises_no_false_alarm():
    env = MountainCar(num_sources=6, num_targets=2, horizon=3)
    with seeded_globally(0):
        trainer = Trainer(MLP((2,), 3, 48, (32,)), Gradient(steps=100), sweeps=1)
    trainer.fit(Tasks(env, range(6)), 2000)
    solutions = trainer.transfer(Tasks(env, [6, 7], purpose="target"), 100)
    assert [each.warnings for each in solutions] == [[], []]


class Windy(StepwiseSimulator):
    """Every task pays −|x|, which no linear features can express."""

    num_tasks, num_actions = 12, 3

    def sample_state(self, rng):
        return rng.uniform(-1, 1, size=1)

    def transition(self, task, state, action, rng):
        state = np.clip(state + 0.2 * (action - 1) + rng.normal(0.1 * np.sin(task), 0.02), -1, 1)
        return state, -abs(state[0]), False


def test_a_shared_reward_that_the_features_miss_is_not_called_new():
    env = Windy(horizon=2)
    trainer = Trainer(Linear((1,), 3, 6, intercept=True), sweeps=1)
    trainer.fit(Tasks(env, range(10)), 300)
    (solution,) = trainer.transfer(Tasks(env, [10], purpose="target"), 300)
    assert solution.warnings == []


@pytest.mark.slow
def test_features_with_the_wrong_span_are_dropped():
    env = grid(Shifted)
    gap, warnings = solve(env, learned(), 1000)
    assert gap < 0.03
    assert all("raw input" in text for text in warnings)
    assert solve(env, learned(), 1000, Bayes(fallback=False))[0] > 0.3


@pytest.mark.slow
def test_scaling_all_rewards_gives_the_same_policy():
    large = {"ground_reward": -1e3, "fire_reward": -1e4, "destination_reward": 1e5}
    observations = ExactEvaluator(grid()).observations(1)
    plain, scaled = (
        transfer(learned(**s), Tasks(grid(**s), [SOURCES], purpose="target"), 40)[0].policy
        for s in ({}, large)
    )
    for level in (1, 5, 10):
        torch.testing.assert_close(
            scaled.q_values(observations, level) / 1000,
            plain.q_values(observations, level),
            atol=1e-3,
            rtol=0,
        )


@pytest.mark.slow
def test_it_transfers_on_other_families_too():
    lake = FrozenLake(num_sources=60, num_targets=6, size=5, frozen=0.8, horizon=15)
    assert solve(lake, learn(lake, 60, 100, 400), 30)[0] < 0.1 < solve(lake, raw(lake), 30)[0]
    linear = LinearMDP(num_sources=30, num_targets=6, input_dim=60)
    assert (
        solve(linear, learn(linear, 30, 5, 500, False), 40)[0]
        < 0.1
        < solve(linear, raw(linear), 40)[0]
    )


@pytest.mark.slow
def test_many_queries_leak_no_value_on_a_long_undiscounted_lake():
    rates = [{"success_rate": rate} for rate in (0.6, 0.9, 0.8)]
    lake = GymnasiumTables("FrozenLake8x8-v1", 50, tasks=rates)
    assert solve(lake, learn(lake, 2, 256, 5000), 1000, count=1)[0] < 0.2


@pytest.mark.slow
def test_the_prior_can_be_used_with_another_discount():
    env = grid(discount=0.5)
    assert env.spec == replace(learned().spec, discount=0.5)
    assert solve(env, learned(), 40)[0] < 0.02


def test_a_constant_reward_is_worth_as_much_at_pairs_that_the_sources_seldom_show(tmp_path):
    transitions = np.random.default_rng(0).dirichlet([0.3] * 8, (5, 8, 2))
    np.savez(tmp_path / "tasks.npz", transitions=transitions, rewards=np.full((5, 8, 2), -100.0))
    env = Tabular(tmp_path / "tasks.npz", horizon=4)
    policy = Bayes().zero_shot(learn(env, 4, 16, 5), env.spec)
    # The bounds would hide an error, as all labels are equal.
    q_values = replace(policy.levels[0], bounds=None).at(torch.eye(8))
    torch.testing.assert_close(q_values, torch.full_like(q_values, -400.0), atol=0.5, rtol=0)


def test_a_noisy_reward_does_not_distract_the_design_from_exact_dynamics():
    env = CombinationLock(5, 1, horizon=2)
    knowledge = Trainer(env.true_features(), Frozen(), sweeps=1).fit(Tasks(env, range(5)), 1500)
    states = env.observe(torch.arange(600) % 3, 1, torch.Generator().manual_seed(0))
    features = design_features(Bayes().belief(knowledge, states), states)
    variances = features.square().sum(2).view(200, 3, -1).mean(0)
    # Tasks differ only at the pairs that open some source's lock.
    differs = torch.zeros_like(variances, dtype=torch.bool)
    differs[torch.arange(2), env.combinations[:5, 0]] = True
    assert variances[differs].mean() > 9 * variances[~differs].mean()


def test_queries_to_terminal_states_do_not_make_scratch_take_the_dynamics_for_noise():
    env = FrozenLake(1, 1, size=6, frozen=0.7, success_rate=(1.0, 1.0))
    (solution,) = transfer(raw(env), Tasks(env, [1], purpose="target"), 100)
    rows = solution.data.transitions(1)
    belief = Bayes().belief(raw(env), torch.eye(36)).condition(rows)
    moved = rows[~rows.terminated]
    entered = belief.probes(moved.next_observations)
    error = belief.mean(moved.observations, moved.actions)[:, 2:] - entered
    assert error.var(0).sum() < 0.1 * entered.var(0).sum()
