"""The loop that spends a target's budget in adaptive rounds."""

from dataclasses import replace
from functools import cache
from unittest import mock

import pytest
import torch

from mtrl import InputError, Simulator, Tasks, Trainer, transfer
from mtrl.access.journal import Replay
from mtrl.core.seeding import seeded_globally, stream
from mtrl.core.simulator import States
from mtrl.data import Reused
from mtrl.envs import CombinationLock, LinearMDP, NoisyGrid
from mtrl.methods import Bayes
from mtrl.representations import Linear
from mtrl.samplers import Plan, Uniform, Variance

SOURCES = 10
ENVS = {
    "finite": LinearMDP(SOURCES, 2, input_dim=40, dim=3, horizon=3),
    "noisy": NoisyGrid(num_sources=SOURCES, num_targets=2, observation_dim=24, horizon=3),
    "levels": CombinationLock(
        num_sources=SOURCES, num_targets=2, horizon=2, num_actions=3, donors=3
    ),
}


def fit(env, sampler=None, width=6):
    with seeded_globally(0):
        spec = env.spec
        module = Linear(spec.observation_shape, spec.num_actions, width * spec.num_actions)
    return Trainer(module, sweeps=1).fit(Tasks(env, range(SOURCES)), 200, sampler)


@cache
def learned(name):
    return fit(ENVS[name])


def solve(env, knowledge, budget, sampler=None, method=None, task=SOURCES):
    return transfer(knowledge, Tasks(env, [task], purpose="target"), budget, method, sampler)[0]


def pairs_of(rows):
    return torch.cat([rows.observations, rows.actions[:, None]], dim=1)


def whole(rows):
    outcomes = torch.stack([rows.rewards, rows.terminated], dim=1)
    return torch.cat([pairs_of(rows), outcomes, rows.next_observations], dim=1)


@pytest.mark.parametrize("sampler", [Variance, Uniform])
@pytest.mark.parametrize("name", ENVS)
@pytest.mark.slow
def test_the_first_20_queries_of_100_are_the_run_with_20(name, sampler):
    env = ENVS[name]
    small, large = (solve(env, learned(name), budget, sampler()).data for budget in (20, 100))
    for stage in env.spec.stages:
        first = large.transitions(stage)[: 20 // len(env.spec.stages)]
        assert torch.equal(whole(small.transitions(stage)), whole(first))


def test_a_budget_that_ends_within_a_call_asks_the_same_pairs():
    small, large = (solve(ENVS["noisy"], learned("noisy"), budget).data for budget in (23, 40))
    assert torch.equal(pairs_of(small.transitions(1)), pairs_of(large.transitions(1)[:23]))


@pytest.mark.parametrize(("rounds", "adapts"), [("auto", True), (4, False)])
def test_later_queries_depend_on_earlier_outcomes(rounds, adapts):
    """The two targets share all random draws, and so differ by their answers alone."""
    env, method = ENVS["noisy"], Bayes(rounds=rounds)
    first, second = (
        pairs_of(solve(env, learned("noisy"), 80, None, method, task).data.transitions(1))
        for task in (SOURCES, SOURCES + 1)
    )
    assert torch.equal(first[:5], second[:5])
    assert torch.equal(first, second) != adapts


def test_pairs_that_no_source_showed_are_reached():
    env, unseen = ENVS["finite"], torch.zeros(10, 4, dtype=torch.bool)
    unseen[:2] = unseen[5, 3] = True
    # With a feature for each state, no other pair says anything about these.
    knowledge = fit(env, lambda request: Plan(env.all_states(1), ~unseen / (~unseen).sum()), 10)
    # So many uniform queries would reach all nine once in a hundred runs.
    rows = solve(env, knowledge, 40).data.transitions(1)
    asked = torch.zeros_like(unseen)
    asked[rows.observations.argmax(1), rows.actions] = True
    assert asked[unseen].all()


@pytest.mark.parametrize("budget", [3, 5, 23, 107])
@pytest.mark.parametrize("name", ["finite", "levels"])
def test_each_target_is_asked_exactly_the_budget(name, budget):
    env, knowledge = ENVS[name], learned(name)
    targets, asked = Tasks(env, [SOURCES, SOURCES + 1], purpose="target"), [0, 0]
    with mock.patch.object(env, "step", wraps=env.step) as step:
        solutions = transfer(knowledge, targets, budget)
    for task, handles, *_ in (call.args for call in step.call_args_list):
        asked[task - SOURCES] += len(handles)
    assert asked == targets.queries == [budget] * 2
    assert [each.data.queries for each in solutions] == [[budget]] * 2


def test_the_policy_is_that_of_its_answers_in_any_order():
    env, knowledge = ENVS["finite"], learned("finite")
    live = solve(env, knowledge, 60)
    rows = live.data.transitions(1)[torch.randperm(60, generator=stream(0))]
    logs = (Reused(env.spec, each) for each in (rows, live.data.transitions(1)))
    shuffled, ordered = (transfer(knowledge, log)[0].policy for log in logs)
    for policy, tolerance in ((ordered, 1e-5), (live.policy, 0.02)):
        found, expected = (each.q_values(torch.eye(10)) for each in (shuffled, policy))
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)


def test_a_sequential_sampler_sees_every_earlier_answer_and_rounds_that_grow():
    class Watching(Uniform):
        def __call__(self, request):
            seen.append((len(request.answers or ()), request.budget))
            return super().__call__(request)

    seen = []
    solve(ENVS["finite"], learned("finite"), 100, Watching())
    assert seen == [(0, 5), (5, 5), (10, 10), (20, 20), (40, 40), (80, 80)]


@pytest.mark.parametrize("order", [[0, 1, 2], [0, 1, 2, 3, 40], [-1, 0, 1, 2, 3]])
def test_an_order_that_is_not_the_rounds_pairs_is_refused(order):
    class Ordered(Uniform):
        def __call__(self, request):
            return replace(super().__call__(request), order=torch.tensor(order))

    with pytest.raises(InputError, match="order must number 5 pairs"):
        solve(ENVS["finite"], learned("finite"), 5, Ordered())


class Scrambled(Simulator):
    """`env`, whose handles are other numbers in another order."""

    def __init__(self, env):
        self.env, self.spec, self.num_tasks = env, env.spec, env.num_tasks
        self.codes = torch.randperm(1000, generator=stream("codes"))

    def scrambled(self, states):
        return states and States(self.codes[states.handles], states.observations)

    def states(self, count, level, generator):
        return self.scrambled(self.env.states(count, level, generator))

    def all_states(self, level):
        return self.scrambled(self.env.all_states(level))

    def step(self, task, handles, actions, level, generator):
        step = self.env.step(task, self.codes.argsort()[handles], actions, level, generator)
        return replace(step, next_states=self.scrambled(step.next_states))


@pytest.mark.parametrize("name", ["finite", "noisy"])
def test_scrambling_the_handles_changes_nothing(name):
    env, scrambled = ENVS[name], Scrambled(ENVS[name])
    plain, other = solve(env, learned(name), 40), solve(scrambled, fit(scrambled), 40)
    assert torch.equal(whole(plain.data.transitions(1)), whole(other.data.transitions(1)))
    observations = env.states(20, 1, stream(0)).observations
    assert torch.equal(plain.policy.q_values(observations), other.policy.q_values(observations))


def test_a_journal_that_ends_within_a_call_serves_a_larger_budget():
    env, journal = ENVS["finite"], Replay(None)

    def answers(budget):
        tasks = Tasks(env, [SOURCES], purpose="target", journal=journal)
        return whole(transfer(learned("finite"), tasks, budget)[0].data.transitions(1))

    first = answers(12)
    with mock.patch.object(env, "step", wraps=env.step) as step:
        assert torch.equal(answers(20)[:12], first)
    assert sum(len(call.args[2]) for call in step.call_args_list) == 8


def test_the_weights_of_a_first_round_do_not_stand_for_the_later_ones():
    def moving(request):
        states = request.source.all_states(request.level)
        weights = torch.zeros(len(states), 4, dtype=torch.float64)
        weights[len(request.answers or ()) // 5] = 0.25
        return Plan(states, weights)

    moving.sequential = True
    assert not any(solve(ENVS["finite"], learned("finite"), 20, moving).plans)


def test_a_level_at_which_a_target_has_no_rows_is_left_to_the_prior():
    env, knowledge = ENVS["levels"], learned("levels")
    data, alone = solve(env, knowledge, 20).data, Bayes().zero_shot(knowledge, env.spec)
    first, last = data.transitions(1), data.transitions(2)

    def change_at_the_last_level(stages):
        (solution,) = transfer(knowledge, Reused(env.spec, stages))
        assert solution.policy.q_values(last.observations, 1).isfinite().all()
        own, prior = (each.q_values(last.observations, 2) for each in (solution.policy, alone))
        return (own - prior).abs().max()

    informed = change_at_the_last_level({1: first[:0], 2: last})
    assert change_at_the_last_level({1: first, 2: last[:0]}) < informed / 10
