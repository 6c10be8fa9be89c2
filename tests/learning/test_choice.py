"""`mtrl.rehearse` on rooms, whose true gaps are known."""

import math

import pytest
import torch

import mtrl
from mtrl import InputError, Tasks, Trainer
from mtrl.methods import Bayes, Ridge
from mtrl.representations import Linear
from tests.fixtures.own_methods import Bare
from tests.fixtures.rooms import Flat, Room, Stranger, Unrelated, calls, one_hot, true_gap

ENV = Stranger(horizon=3)
FAMILIAR, STRANGER = 16, 17


def rehearsed(env, budget=30, sources=16, **settings):
    settings = {"samples": 300, "trainer": one_hot(), "tasks": 2} | settings
    return mtrl.rehearse(Tasks(env, range(sources)), budget, **settings)


def solved(knowledge, task, budget, env=ENV, **settings):
    target = Tasks(env, [task], purpose="target")
    return mtrl.transfer(knowledge, target, budget, Bayes(**settings))[0]


@pytest.fixture(scope="module")
def knowledge():
    return rehearsed(ENV, 100, trainer=None, tasks=9)


@pytest.mark.slow
def test_the_chosen_features_solve_a_room_that_linear_ones_cannot(knowledge):
    linear = rehearsed(ENV, 100, trainer=Trainer(Linear((2,), 5, 15, intercept=True)))
    good, bad = (solved(each, FAMILIAR, 100) for each in (knowledge, linear))
    assert true_gap(ENV, FAMILIAR, good.policy) <= good.gap_bound <= 0.1
    assert (good.verdict, knowledge.rehearsal.warnings) == ("good", [])
    assert knowledge.rehearsal.forecast(100).high < 0.1

    assert min(true_gap(ENV, FAMILIAR, bad.policy), bad.gap_bound) > 0.3
    assert bad.verdict != "good"
    assert linear.rehearsal.forecast(100).normalized_gap > 0.3
    assert any("misjudged" in text and "=auto" in text for text in linear.rehearsal.warnings)


@pytest.mark.slow
def test_a_target_unlike_every_source_is_not_good_until_its_own_data_settles_it(knowledge):
    found = [solved(knowledge, STRANGER, budget) for budget in (5, 10, 20, 40, 400)]
    gaps = [true_gap(ENV, STRANGER, each.policy) for each in found]
    assert gaps[0] > 0.2
    assert not any(each.verdict == "good" for each, x in zip(found, gaps, strict=True) if x > 0.1)
    assert (gaps[-1] < 0.05, found[-1].verdict) == (True, "good")


def test_a_tolerance_pays_for_the_first_of_the_full_budgets_queries_and_no_more(knowledge):
    before = calls[FAMILIAR]
    early = solved(knowledge, FAMILIAR, 200, tolerance=0.1)
    paid = calls[FAMILIAR] - before
    assert [paid] == early.data.queries
    assert paid < 100
    assert true_gap(ENV, FAMILIAR, early.policy) <= early.gap_bound <= 0.1
    first, whole = (each.data.transitions(1) for each in (early, solved(knowledge, FAMILIAR, 200)))
    for name in ("observations", "actions", "rewards", "next_observations"):
        assert torch.equal(getattr(first, name), getattr(whole, name)[:paid])


def test_a_tolerance_that_is_out_of_reach_spends_the_cap(knowledge):
    found = solved(knowledge, STRANGER, 13, tolerance=0.03)
    assert (found.data.queries, found.verdict == "good") == ([13], False)


def test_the_prior_that_meets_a_held_out_source_has_seen_none_of_its_rows():
    class Spy(Bare):
        def solve(self, knowledge, targets, budget, sampler):
            prior = Bayes().zero_shot(knowledge, targets.spec)
            self.held, self.q = targets.indices, prior.q_values(ENV.all_states(1).observations)
            return super().solve(knowledge, targets, budget, sampler)

    def spied(changed):
        class Changed(Room):
            def pay(self, task, level):
                return super().pay(task, level) * (-5 if task == changed else 1)

        spy = Spy()
        rehearsed(Changed(horizon=2), sources=5, tasks=1, method=spy)
        return spy

    plain = spied(None)
    (held,) = plain.held
    assert torch.equal(spied(held).q, plain.q)
    assert not torch.allclose(spied((held + 1) % 5).q, plain.q, atol=0.1)


@pytest.mark.slow
def test_sources_that_say_little_about_each_other_get_a_large_forecast_and_a_warning():
    rehearsal = rehearsed(Unrelated(horizon=3), 5, samples=600, tasks=4).rehearsal
    (warning,) = rehearsal.warnings
    assert "say too little about each other for 5 queries" in warning
    assert rehearsal.forecast(5).normalized_gap > 0.3


@pytest.mark.parametrize("env", [Flat(horizon=3), Room(horizon=3, num_actions=1)])
def test_where_no_policy_beats_random_actions_the_rehearsal_says_so_and_vouches_for_none(env):
    knowledge = rehearsed(env, 10)
    (warning,) = knowledge.rehearsal.warnings
    assert "on 2 of 2 held-out sources, nothing did better than random actions" in warning
    solution = solved(knowledge, FAMILIAR, 10, env)
    assert solution.verdict != "good"
    assert 0.1 < solution.gap_bound < math.inf


@pytest.mark.parametrize("env", [Room(horizon=1), Room(horizon=2, level_dependent=True)])
@pytest.mark.slow
def test_a_single_level_or_levels_that_differ_are_forecast_and_solved(env):
    knowledge = rehearsed(env, 40, tasks=9)
    found = solved(knowledge, FAMILIAR, 120, env, tolerance=0.1)
    assert true_gap(env, FAMILIAR, found.policy) <= found.gap_bound <= 0.1
    assert knowledge.rehearsal.forecast(40).normalized_gap < 0.1


@pytest.mark.parametrize("sources", [2, 3])
@pytest.mark.slow
def test_very_few_sources_are_each_held_out_in_turn(sources):
    knowledge = rehearsed(ENV, 10, sources, tasks="auto")
    assert len(knowledge.rehearsal.gaps) == sources


def test_a_method_without_a_belief_gets_a_forecast_and_no_bound():
    knowledge = rehearsed(ENV, [10, 250], method=Ridge())
    few, many = (knowledge.rehearsal.forecast(budget).normalized_gap for budget in (10, 250))
    assert few > many + 0.3
    assert solved(knowledge, FAMILIAR, 10).gap_bound is None
    with pytest.raises(InputError, match="needs a bound"):
        solved(knowledge, FAMILIAR, 10, tolerance=0.1)


@pytest.mark.slow
def test_a_candidate_that_the_whole_data_rules_out_gives_way_to_the_next():
    class Blurred(Room):
        """One cell is blurred, so a sample shows few observations, and all the data too many."""

        def observe(self, hidden, level, generator, unseen=False):
            blur = 0.01 * torch.randn(len(hidden), 2, generator=generator)
            return super().observe(hidden, level, generator) + blur * (hidden == 0)[:, None]

    env = Blurred(horizon=2)
    env.noisy = True
    found = rehearsed(env, 20, samples=2400, trainer=None, tasks=1).rehearsal
    assert "one_hot" not in found.tried
    assert found.forecast(20).normalized_gap < 0.2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sources": 1}, "at least 2 source tasks"),
        ({"tasks": 17}, "rehearsal.tasks"),
        ({"tasks": 0}, "rehearsal.tasks"),
        ({"episodes": 3}, "rehearsal.episodes"),
        ({"budget": 0}, "budget is 0"),
        ({"budget": []}, "budget"),
        ({"samples": 0}, "samples is 0"),
        ({"method": "bayes"}, "mtrl.methods.Method"),
        ({"method": Bayes(rounds=2, tolerance=0.1)}, "transfer.rounds=auto"),
    ],
)
def test_a_bad_argument_is_refused_before_the_first_call(settings, message):
    before = calls.total()
    with pytest.raises(InputError, match=message):
        rehearsed(ENV, **settings)
    assert calls.total() == before
