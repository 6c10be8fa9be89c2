"""A verdict from a log checks what it rests on. Each log's true improvement is known on paper."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import linprog

import mtrl
from mtrl.access.logged import Logged
from mtrl.evaluation.intervals import Figure, clustered_margin
from mtrl.evaluation.sensitivity import STRONGEST, least_odds_ratio
from mtrl.files import read_log
from tests.evaluation.test_off_policy import bandit, estimated

ALWAYS, NEVER = [[0, 0], [0, 1]], [[0, 1], [0, 0]]


def decisions(rng, chance, pay, logged=True, **options):
    """Single decisions that take action 1 with `chance [M]`, and are paid `pay(actions)`."""
    size = len(chance)
    actions = (rng.random(size) < chance).astype(int)
    frame = {"episode": np.arange(size), "obs_0": rng.integers(2, size=size), "action": actions}
    frame["reward"] = pay(actions) + rng.normal(0, 0.3, size)
    if logged:
        frame["propensity"] = np.where(actions, chance, 1 - chance)
    return frame, {"episode_end": "terminal", **options}


def judged(frame, options, policy=ALWAYS):
    return estimated(read_log(frame, **options), 1, policy)[0]


def episodes(rng, count, length, pay, horizon):
    """The estimate of always taking action 1, from coin flips `[E, L]` that pay `pay(actions)`."""
    actions = rng.integers(2, size=(count, length))
    rewards = pay(actions) + rng.normal(0, 0.3, actions.shape)
    frame = {"episode": np.arange(count).repeat(length), "action": actions.ravel()}
    frame["obs_0"], frame["next_obs_0"] = np.zeros((2, actions.size))
    frame |= {"reward": rewards.ravel(), "propensity": np.full(actions.size, 0.5)}
    return estimated(read_log(frame, episode_end="cutoff"), horizon, ALWAYS)[0]


@pytest.mark.parametrize(("policy", "verdict"), [(ALWAYS, "better"), (NEVER, "worse")])
def test_a_verdict_needs_propensities_or_the_users_word(policy, verdict):
    def estimate(**options):
        log = decisions(np.random.default_rng(100), np.full(2000, 0.5), lambda a: a, **options)
        return judged(*log, policy)

    bare, declared = estimate(logged=False), estimate(logged=False, unconfounded=True)
    assert (bare.verdict, declared.verdict, estimate().verdict) == ("unsure", verdict, verdict)
    assert abs(bare.improvement) == pytest.approx(0.5, abs=0.06)
    assert (bare.improvement_low, bare.sensitivity) == (
        declared.improvement_low,
        declared.sensitivity,
    )
    assert "env.unconfounded=true" in bare.reason
    assert "your word" in declared.reason


def test_the_sensitivity_is_below_the_odds_ratio_of_a_cause_that_did_overturn_the_gain():
    """The cause pays 3 and turns even odds into 9 to 1. Action 1 costs 1."""
    rng = np.random.default_rng(100)
    cause = rng.integers(2, size=1000)
    estimate = judged(*decisions(rng, 0.1 + 0.8 * cause, lambda a: 3 * cause - a, logged=False))
    assert estimate.improvement_low > 0.5
    assert estimate.verdict == "unsure"
    assert 2 < estimate.sensitivity < 9


def test_the_least_odds_ratio_is_that_at_which_a_linear_program_finds_the_bias():
    rng = np.random.default_rng(100)
    residuals, exposures = rng.exponential(size=50), rng.random(50) / 50
    ratio = least_odds_ratio(0.2, residuals, exposures)
    worst = linprog(
        exposures * residuals, A_eq=[exposures], b_eq=[exposures.sum()], bounds=(1 / ratio, ratio)
    )
    assert exposures @ residuals - worst.fun == pytest.approx(0.2)
    assert least_odds_ratio(-0.1, residuals, exposures) == 1
    assert least_odds_ratio(9.0, residuals, exposures) == STRONGEST


@pytest.mark.parametrize("shuffled", [False, True])
def test_time_that_drives_both_actions_and_rewards_is_no_improvement(shuffled):
    rng = np.random.default_rng(100)
    time = (rng.permutation(1000) if shuffled else np.arange(1000)) / 1000
    frame, options = decisions(
        rng, 0.05 + 0.9 * time, lambda a: 4 * time - a / 2, logged=False, unconfounded=True
    )
    estimate = judged(frame | ({"timestamp": time} if shuffled else {}), options)
    assert estimate.improvement > 0.2
    assert estimate.improvement_low < -0.25
    assert estimate.verdict == "unsure"
    assert "early and late" in estimate.reason


def test_a_gain_that_has_ended_is_not_better_but_one_amid_rising_rewards_is():
    rng, time, even = np.random.default_rng(100), np.arange(2000) / 2000, np.full(2000, 0.5)
    ended = judged(*decisions(rng, even, lambda a: a * np.where(time < 0.8, 1, -0.5)))
    assert (ended.verdict, ended.improvement_low < -0.25) == ("unsure", True)
    steady = judged(*decisions(rng, even, lambda a: a + 2 * time))
    assert steady.verdict == "better"
    assert steady.low < 3 < steady.high  # What it earns at the log's end.


def test_groups_that_differ_get_students_interval_of_their_means():
    rng, groups = np.random.default_rng(100), np.arange(30) // 6
    values = rng.normal(size=5)[groups] + rng.normal(0, 0.1, 30)
    means = values.reshape(5, 6).mean(1)
    expected = stats.sem(means) * stats.t.ppf(0.995, 4)
    assert clustered_margin(Figure(0, values / 30), groups, 0.25, 0) == pytest.approx(expected)
    assert clustered_margin(Figure(0, values - means[groups]), groups, 0.25, 0) == 0


def test_a_few_episodes_vouch_for_a_gain_only_if_they_agree():
    rng, effects = np.random.default_rng(100), np.array([[0.9], [-0.3], [0.6], [0.5], [-0.2]])
    differing = episodes(rng, 5, 240, lambda a: a * effects, 5)
    assert differing.improvement == pytest.approx(2.5 * effects.mean(), abs=0.15)
    assert (differing.verdict, "few episodes differ" in differing.reason) == ("unsure", True)
    assert episodes(rng, 5, 240, lambda a: a * effects.mean(), 5).verdict == "better"


@pytest.mark.parametrize("lag", [1, 3])
def test_a_cost_that_comes_later_and_past_the_state_is_noticed(lag):
    """Action 1 pays 1 at once and costs 2 after `lag` steps, so always taking it loses."""

    def pay(actions):
        return actions - 2 * np.pad(actions, ((0, 0), (lag, 0)))[:, :-lag]

    estimate = episodes(np.random.default_rng(100), 200, 10, pay, 10)
    assert estimate.improvement > 3
    assert estimate.improvement_low < 5 - (10 - lag)
    assert (estimate.verdict, "Earlier actions" in estimate.reason) == ("unsure", True)


def test_a_gain_that_the_next_episodes_pay_for_is_noticed():
    def pay(actions):
        return actions - np.convolve(actions, [0, 0.5, 0.5, 0.5])[: len(actions)]

    estimate = judged(*decisions(np.random.default_rng(100), np.full(1000, 0.5), pay))
    assert estimate.improvement_low < -0.25 < 0.4 < estimate.improvement
    assert (estimate.verdict, "Earlier actions" in estimate.reason) == ("unsure", True)


def test_an_effect_that_depends_on_the_step_is_noticed():
    """Action 1 loses in the 5 steps that count, and gains in the 15 that follow."""
    effects = np.where(np.arange(20) < 5, -0.5, 1)
    estimate = episodes(np.random.default_rng(100), 100, 20, lambda a: a * effects, 5)
    assert (estimate.verdict, "the step" in estimate.reason) == ("unsure", True)


def test_what_is_hidden_but_adds_the_same_to_every_action_leaves_the_verdict():
    rng = np.random.default_rng(100)
    offsets = rng.normal(size=(200, 1)) + np.arange(10) / 10
    assert episodes(rng, 200, 10, lambda a: a + offsets, 10).verdict == "better"


def test_propensities_of_a_rule_that_left_nothing_to_chance_vouch_for_nothing():
    rng = np.random.default_rng(100)
    states, cause = rng.integers(2, size=(2, 600))
    rewards = 2 * cause + rng.normal(0, 0.3, 600)
    estimate = estimated(bandit(states, cause, rewards, propensity=np.ones(600)), 1, ALWAYS)[0]
    assert (estimate.verdict, "do not match" in estimate.reason) == ("unsure", True)


@pytest.mark.parametrize(("risks", "verdict"), [((0, 0.4), "unsure"), ((0.2, 0.2), "better")])
def test_records_that_stop_because_of_an_action_vouch_for_nothing(risks, verdict):
    rng = np.random.default_rng(100)
    actions = rng.integers(2, size=(300, 4))
    stops = rng.random(actions.shape) < np.array(risks)[actions]
    kept = stops.cumsum(1) - stops == 0
    frame = {"episode": kept.nonzero()[0], "action": actions[kept]}
    frame["obs_0"], frame["next_obs_0"] = np.zeros((2, kept.sum()))
    frame["reward"] = actions[kept] + rng.normal(0, 0.3, kept.sum())
    estimate = estimated(read_log(frame, episode_end="cutoff", unconfounded=True), 4, ALWAYS)[0]
    assert estimate.verdict == verdict
    assert ("cut off" in estimate.reason) == (verdict == "unsure")


def test_a_log_of_single_decisions_has_no_dynamics_to_be_unlike_the_sources():
    rng = np.random.default_rng(100)

    def log_of(tasks, layout=None):
        size = 400 * len(tasks)
        states, actions = rng.normal(size=(size, 3)), rng.integers(2, size=size)
        frame = {"task": np.repeat(tasks, 400), "episode": np.arange(size), "obs": states.tolist()}
        frame |= {"action": actions, "reward": states[:, 0] * actions + rng.normal(0, 0.3, size)}
        return read_log(frame, episode_end="terminal", layout=layout)

    advisor = mtrl.Advisor.fit(log_of([0, 1, 2, 3]), 1)
    target = Logged(log_of([9], advisor.layout), "", advisor.knowledge.spec, "cpu")
    assert not mtrl.transfer(advisor.knowledge, target.open())[0].warnings


@pytest.mark.parametrize("delay", [6, 24, 50])
def test_a_cost_that_comes_a_fixed_number_of_rows_later_is_found_across_episodes(delay):
    """Action 1 pays 1 now and costs 2 later, so always taking it loses."""

    def pay(actions):
        return actions - 2 * np.roll(actions, delay)

    estimate = episodes(np.random.default_rng(100), 150, 12, pay, horizon=12)
    assert estimate.verdict == "unsure"
    assert "Earlier actions" in estimate.reason


def test_new_categories_that_become_one_give_no_verdict_without_propensities():
    rng, names = np.random.default_rng(0), np.array(["A", "B", "VIP", "Trial"])

    def offers(kinds, tasks):
        """An offer only costs. It mostly goes to the customers who pay the most anyway."""
        kind = rng.integers(kinds, size=1200) * (rng.random(1200) < 0.8)
        action = rng.random(1200) < np.array([0.5, 0.5, 0.9, 0.1])[kind]
        reward = np.array([0, 0.5, 3, -1])[kind] - 0.3 * action + 0.1 * rng.normal(size=1200)
        frame = {"task": np.arange(1200) % tasks, "kind": names[kind], "action": 1 * action}
        return frame | {"reward": reward}

    columns = {"obs": ["kind"], "categorical": ["kind"]}
    options = {"columns": columns, "episode_end": "terminal", "unconfounded": True}
    advisor = mtrl.Advisor.fit(read_log(offers(2, 3), **options), horizon=1)
    one, two = (
        advisor.advise(read_log(offers(kinds, 1), layout=advisor.layout, **options))["0"].estimate
        for kinds in (3, 4)
    )
    assert (one.verdict, two.verdict) == ("better", "unsure")
    assert "env.target_tasks" in two.reason
