"""The filters and the planner, against dense formulas and literal recursions."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mtrl import Spec
from mtrl.linalg.barycentric import barycentric
from mtrl.models.tabular import player as playing
from mtrl.models.tabular.components import HeldOut, variance_components
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.filters import RewardFilter
from mtrl.models.tabular.learning import learn_table_prior
from mtrl.models.tabular.planning import (
    greedy_levels,
    plan_ahead,
    q_levels,
    table_regret,
    values_of,
)
from mtrl.models.tabular.player import Exploration, Player
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.prior import RewardPrior, effect_keys
from mtrl.models.tabular.table import MeanTable
from tests.fixtures.live import Ring, unrehearsed

CONFIG = TabularConfig()
SEEDS = st.integers(0, 10**6)


@given(SEEDS)
def test_the_reward_filter_is_the_gaussian_process_with_a_residual_for_each_pair(seed):
    rng, cells, actions = np.random.default_rng(seed), 3, 2
    own, noise = rng.uniform(0.1, 1, (2, 6))
    means = rng.normal(size=6), rng.normal(size=3)
    usual, effects = rng.integers(3, size=6), rng.uniform(0.1, 1, 5)
    prior = RewardPrior(*means, rng.normal(size=(6, 2)), usual, effects, own, noise, 0.0, 1.0)
    pairs, entered = np.divmod(np.arange(18), cells)
    found = RewardFilter(prior, cells, actions)
    found.track(pairs[:9], entered[:9])
    seen, rewards = (
        np.append(rng.integers(9, size=6), rng.integers(18, size=9)),
        rng.normal(size=15),
    )
    for step, (outcome, reward) in enumerate(zip(seen, rewards, strict=True)):
        if step == 6:
            found.track(pairs[9:], entered[9:])
        earlier = rewards[:step][pairs[seen[:step]] == pairs[outcome]]
        found.condition(outcome, reward, 1, len(earlier), earlier.mean() if len(earlier) else 0)

    keys = effect_keys(pairs, entered, usual, actions)
    kernel = prior.loadings[pairs] @ prior.loadings[pairs].T
    kernel += np.einsum("k,kij->ij", effects, keys[:, :, None] == keys[:, None])
    rest = (pairs[seen, None] == pairs[seen]) * own[pairs[seen]] + np.diag(noise[pairs[seen]])
    gain = kernel[:, seen] @ np.linalg.inv(kernel[np.ix_(seen, seen)] + rest)
    before = prior.mean[pairs] + prior.entering[entered]
    mean, variance = found.outcomes()
    assert mean == pytest.approx(before + gain @ (rewards - before[seen]))
    assert variance == pytest.approx(np.diag(kernel - gain @ kernel[seen]))


def random_model(rng, ending):
    """Four cells and two actions, and its `[S, A, S]` chances of going on."""
    chances = rng.dirichlet(np.ones(8), 8) * np.tile([1, ending], 4)
    chances /= chances.sum(1, keepdims=True)
    outcomes = np.array(list(np.ndindex(8, 4, 2))).T
    kept, none = chances.ravel() > 0, np.zeros(8)
    model = MeanTable(
        2, outcomes[:, kept], chances.ravel()[kept], none, none, rng.normal(size=8), none
    )
    return model, chances[:, ::2].reshape(4, 2, 4)


@given(SEEDS, st.booleans(), st.sampled_from([0.8, 1.0]))
def test_induction_that_stops_early_agrees_with_the_whole_recursion(seed, ending, discount):
    model, going = random_model(np.random.default_rng(seed), ending)
    spec, values, expected = Spec((1,), 2, 60, discount), np.zeros(4), []
    for _ in range(60):
        expected.insert(
            0, model.rewards.reshape(4, 2) + discount * (1 - 0.02 / 60) * going @ values
        )
        values = expected[0].max(1)
    levels = greedy_levels(model, spec, CONFIG)
    assert np.array(levels).transpose(0, 2, 1) == pytest.approx(np.array(expected), abs=0.03)
    best, value, uniform = values_of([model], levels, np.ones(4) / 4, discount)[0]
    assert (best - value) / (best - uniform) == pytest.approx(0, abs=1e-3)
    assert len(list(q_levels(model, discount, CONFIG))) < 60


def walk_model(following, rewards):
    """The known table in which action a leads from s to `following [S, 2]` and pays `rewards`."""
    pairs = np.arange(following.size)
    zeros = np.zeros(following.size)
    outcomes = np.stack([pairs, following.ravel(), 0 * pairs])
    return MeanTable(2, outcomes, zeros + 1, zeros, zeros, rewards.ravel(), zeros)


@pytest.mark.parametrize("discount", [0.9, 0.99, 1.0])
@pytest.mark.parametrize("family", ["ring", "toll"])
def test_a_plan_stops_on_periodic_values_and_is_best_at_every_depth(family, discount):
    if family == "ring":  # Nothing stays put, so the best policy has the period 2.
        following = (np.arange(10)[:, None] + [-1, 1]) % 10
        rewards = 1.0 * (following == 3)
    else:  # Two loops of two cells. The better one repays its toll only after 60 steps.
        following = np.array([[1, 2], [0, 0], [3, 3], [2, 2]])
        rewards = np.array([[1, -3], [0, 0], [1.1, 1.1], [0, 0]])
    plan = plan_ahead(walk_model(following, rewards), discount, 300, CONFIG)
    values = np.zeros(len(following))
    for steps_left in range(1, 301):
        q = rewards + discount * values[following]
        values = q.max(1)
        chosen = q[np.arange(len(q)), plan.at(steps_left).argmax(0)]
        assert chosen == pytest.approx(values)
    assert family == "toll" or len(plan.levels) < 30


def test_plans_grow_rare_as_the_counts_grow(monkeypatch):
    plans = []
    monkeypatch.setattr(
        playing, "plan_ahead", lambda *a, **k: plans.append(a) or plan_ahead(*a, **k)
    )
    posterior = TablePosterior(None, 1, CONFIG)
    player = Player(Spec((1,), 1, 2000), posterior, Exploration.scratch(CONFIG), 1)
    for _ in range(2000):
        player.q_values(1)
        player.observe(0, np.zeros(1, int), np.ones(1), 1.0, False, False)
    # One for each of the first 33 steps, and then at most one for each 3% of growth.
    assert 33 < len(plans) < 33 + np.log(2000 / 33) / 0.03 + 6


@given(SEEDS)
def test_tables_that_are_evaluated_together_each_get_their_own_values(seed):
    rng = np.random.default_rng(seed)
    tables = [random_model(rng, ending) for ending in (False, True, False)]
    levels, starts = list(rng.normal(size=(5, 2, 4))), rng.dirichlet(np.ones(4))
    found = values_of([model for model, _ in tables], levels, starts, 0.9)
    for (model, going), figures in zip(tables, found, strict=True):
        best = greedy = uniform = np.zeros(4)
        rewards = model.rewards.reshape(4, 2)
        for level in reversed(levels):
            best = (rewards + 0.9 * going @ best).max(1)
            greedy = (rewards + 0.9 * going @ greedy)[range(4), level.argmax(0)]
            uniform = (rewards + 0.9 * going @ uniform).mean(1)
        assert figures == pytest.approx(np.array([best, greedy, uniform]) @ starts)


@given(SEEDS)
def test_regret_is_none_in_a_known_table_and_large_in_an_unknown_one(seed):
    model, _ = random_model(np.random.default_rng(seed), False)
    levels, starts = greedy_levels(model, Spec((1,), 2, 5), CONFIG), np.ones(4) / 4
    sure = replace(model, epistemic=np.full(8, 1e-9))
    unsure = replace(sure, variances=np.full(8, 1e4))
    assert table_regret(sure, levels, starts, 1, CONFIG).high < 0.02
    assert table_regret(unsure, levels, starts, 1, CONFIG).high > 0.8


def test_variance_components_find_a_shared_effect_and_drop_a_false_factor():
    rng, cells, tasks = np.random.default_rng(0), np.arange(120) // 4, []
    loadings = np.pad(rng.normal(size=(120, 2)), ((0, 0), (0, 30)))
    for _ in range(32):
        left = 0.7 * rng.normal() * loadings[:, 0] + 2 * rng.normal(size=30)[cells]
        groups = np.stack([cells, np.arange(120)])
        noisy = left + rng.normal(0, 0.5, 120)
        tasks.append(HeldOut(noisy, np.full(120, 0.25), loadings, groups, cells[None]))
    factors, (shared, own) = variance_components(tasks, 2, CONFIG.variance_iterations)
    assert (factors[0], shared) == pytest.approx((0.49, 4), rel=0.35)
    assert max(factors[1], own) < 0.06


@given(SEEDS, st.integers(1, 3))
def test_a_point_among_centres_is_the_mean_of_its_shares(seed, size):
    generator = torch.Generator().manual_seed(seed)
    centres = torch.cartesian_prod(*[torch.arange(5.0)] * size).view(-1, size).double()
    points = 1 + 2 * torch.rand(20, size, generator=generator).double()
    index, weights = barycentric(points, centres)
    assert weights.min() >= 0
    assert weights.sum(1).tolist() == pytest.approx([1] * 20)
    assert ((weights[:, :, None] * centres[index]).sum(1) - points).abs().max() < 0.03


@cache
def ring_prior():
    counts = unrehearsed(Ring, 10, 60, 6).priors["tabular"].counts
    cell = counts.cells(torch.eye(6)).argmax(1).tolist()
    return learn_table_prior(counts, CONFIG), cell


def chance(belief, pair, cell):
    model = belief.model(6)
    return model.probabilities[(model.outcomes[0] == pair) & (model.outcomes[1] == cell)].sum()


def test_a_reward_that_is_found_one_way_is_expected_by_every_way_in():
    prior, cell = ring_prior()
    belief = TablePosterior(prior, 3, CONFIG)
    belief.condition(3 * cell[1] + 1, np.array([cell[2]]), np.ones(1), False, 1.0)
    rewards = belief.model(6).rewards
    assert min(rewards[3 * cell[2]], rewards[3 * cell[3] + 2]) > 0.9
    assert rewards[3 * cell[4]] < 0.15


def test_one_new_wall_is_learned_at_a_touch_and_many_discredit_the_sources():
    prior, cell = ring_prior()
    belief, one = TablePosterior(prior, 3, CONFIG), np.ones(1)
    for place in range(6):
        belief.condition(3 * cell[place], np.array([cell[place]]), one, False, 0.0)
    belief.condition(3 * cell[0] + 1, np.array([cell[0]]), one, False, 0.0)
    assert chance(belief, 3 * cell[0] + 1, cell[0]) > 0.7
    assert chance(belief, 3 * cell[5] + 2, cell[4]) > 0.7
    for place in range(1, 6):
        belief.condition(3 * cell[place] + 1, np.array([cell[place]]), one, False, 0.0)
    assert belief.ood_score > 0.4
    assert chance(belief, 3 * cell[5] + 2, cell[4]) < 0.6


@given(SEEDS, st.booleans())
def test_every_pairs_probabilities_sum_to_one_whatever_is_seen(seed, informed):
    rng = np.random.default_rng(seed)
    belief = TablePosterior(ring_prior()[0] if informed else None, 3, CONFIG)
    for _ in range(30):  # Two of these cells are new.
        entered, reward = rng.choice(8, 2, replace=False), rng.normal() * 10.0 ** rng.integers(4)
        belief.condition(
            rng.integers(24), entered, rng.dirichlet([1, 1]), rng.random() < 0.2, reward
        )
    model = belief.model(8)
    totals = np.bincount(model.outcomes[0], model.probabilities, 24) + model.unknown
    assert totals == pytest.approx(np.ones(24))
    assert np.isfinite(model.rewards).all()
    assert min(model.probabilities.min(), model.variances.min(), model.epistemic.min()) >= 0
