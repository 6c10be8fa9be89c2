"""Slippery lakes pay only at their end, so small errors of a table must not add up on the way."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given
from hypothesis import strategies as st

import mtrl
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.learning import learn_table_prior
from mtrl.models.tabular.payout import Payout
from mtrl.models.tabular.planning import greedy_levels
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.world import World

CONFIG, HORIZON, SOURCES = TabularConfig(), 100, 6


def lake(task):
    return gymnasium.make("FrozenLake-v1", desc=generate_random_map(4, 0.85, seed=task + 1))


def optimum(task):
    """By backward induction on Gymnasium's own table."""
    table, values = lake(task).unwrapped.P, np.zeros(16)
    for _ in range(HORIZON):
        values = [
            max(
                sum(p * (r + (not end) * values[n]) for p, n, r, end in each)
                for each in row.values()
            )
            for row in table.values()
        ]
    return values[0]


@pytest.fixture(scope="module")
def lakes():
    sources = mtrl.LiveTasks(lake, range(SOURCES), HORIZON)
    knowledge = mtrl.explore(sources, 2000, model=mtrl.models.TabularModel())
    return knowledge.spec, knowledge.priors["tabular"].counts


@pytest.mark.slow
@pytest.mark.parametrize("task", range(SOURCES))
def test_a_held_out_source_is_rehearsed_with_its_true_optimum(lakes, task):
    spec, counts = lakes
    prior = learn_table_prior(counts.of_tasks([task], keep=False), CONFIG)
    best = World(spec, prior, counts.of_tasks([task])).best
    assert best <= 1 + 1e-9
    assert best == pytest.approx(optimum(task), abs=0.05 if optimum(task) > 0.95 else 0.2)


@pytest.mark.slow
@pytest.mark.parametrize("informed", [True, False])
def test_no_plan_expects_more_than_the_prize_until_a_step_that_goes_on_pays(lakes, informed):
    spec, counts = lakes
    prior = learn_table_prior(counts, CONFIG) if informed else None
    posterior = TablePosterior(prior, 4, CONFIG).condition_on(counts.of_tasks([0]))

    def best(posterior):
        return greedy_levels(posterior.model(len(counts.cells)), spec, CONFIG)[0].max()

    assert 0.3 < best(posterior) <= 1 + 1e-9
    posterior.condition(0, np.array([0]), np.array([500.0]), False, 0.5)
    assert best(posterior) > 10


@given(st.lists(st.tuples(st.sampled_from([-1.0, 0.0, 2.0]), st.booleans()), min_size=1))
def test_a_payout_holds_while_the_steps_that_go_on_agree_and_allows_all_that_was_seen(steps):
    payout = Payout()
    for step in steps:
        payout = payout and payout.after(*step)
    assert (payout is None) == (len({reward for reward, end in steps if not end}) > 1)
    if payout and payout.known:
        rewards, ends = np.array(steps).T
        mean, chance = rewards.mean(keepdims=True), ends.mean(keepdims=True)
        assert payout.limit(mean, chance) == pytest.approx(mean)
        assert payout.limit(mean + 9, 0 * chance) == rewards[ends == 0][0]
