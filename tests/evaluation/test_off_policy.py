"""Estimates from logs against values that are known, or that rollouts give."""

import numpy as np
import pytest
import torch

import mtrl
from mtrl.access.logged import Logged, spec_of
from mtrl.core.features import FeatureMap
from mtrl.core.values import QFunction
from mtrl.evaluation.off_policy import estimate_value
from mtrl.files import read_log
from mtrl.representations import Radial, RawInput
from tests.benchmarks.log_families import Heating, Stock, Upkeep, log_of


def linear_policy(spec, heads):
    """Q is `heads [A, n + 1]` times the observation and a 1."""
    features = FeatureMap(RawInput(), spec.actions, skip=0)
    return mtrl.Policy(spec, [QFunction(features, torch.tensor([heads]).double())] * spec.horizon)


def estimated(log, horizon, heads):
    spec = spec_of(log.layout, horizon)
    policy, episodes = linear_policy(spec, heads), Logged(log, "", spec, "cpu").episodes
    return estimate_value(spec, episodes.of_task(0), policy, lambda data: policy), policy


def bandit(states, actions, rewards, **more):
    frame = {"obs_0": states, "next_obs_0": states, "action": actions, "reward": rewards}
    return read_log(frame | {"terminated": np.ones(len(states), bool)} | more, num_actions=2)


@pytest.mark.parametrize("propensities", [False, True])
@pytest.mark.slow
def test_the_intervals_cover_the_truth_and_are_not_much_wider_than_the_errors(propensities):
    rng, truth, service_from_3 = np.random.default_rng(0), Upkeep(0), [[0, 0], [1, -2.5], [0, -9]]
    logs = [log_of(Upkeep, [0], 150, 0.6, rng, propensities) for _ in range(20)]
    found, policies = zip(*(estimated(log, 10, service_from_3) for log in logs), strict=True)
    value = truth.value_of(policies[0].for_users_of(logs[0].layout))
    gain = value - truth.value(truth.logger(0.6, rng))
    assert sum(each.low <= value <= each.high for each in found) >= 18
    assert sum(each.improvement_low <= gain <= each.improvement_high for each in found) >= 18
    error = np.sqrt(np.mean([(each.value - value) ** 2 for each in found]))
    assert np.mean([each.high - each.value for each in found]) < 2 * 1.96 * error


def test_propensities_undo_what_the_logger_knew_and_the_state_does_not_show():
    rng = np.random.default_rng(0)
    states, lucky = rng.integers(2, size=(2, 4000))
    chance = np.where(lucky, 0.8, 0.2)
    actions = (rng.random(4000) < chance).astype(int)
    rewards, taken = lucky - 0.2 * actions, np.where(actions, chance, 1 - chance)
    always = [[0, 0], [0, 1]]
    assert estimated(bandit(states, actions, rewards), 1, always)[0].low > 0.5
    found = estimated(bandit(states, actions, rewards, propensity=taken), 1, always)[0]
    assert found.low < 0.3 < found.high
    assert found.verdict == "worse"


def test_a_policy_is_not_flattered_by_the_rows_that_chose_it():
    """Rewards are pure noise, so every policy is worth 0, though the best-looking one seems not."""
    rng, values = np.random.default_rng(0), []

    def solve(data):
        rows = data.transitions(1)
        means = torch.zeros(2, 31).double()
        means.index_put_((rows.actions, rows.observations.argmax(1)), rows.rewards, accumulate=True)
        return linear_policy(data.spec, means.tolist())

    for _ in range(12):
        states = np.eye(30)[rng.integers(30, size=300)].tolist()
        frame = {"obs": states, "next_obs": states, "action": rng.integers(2, size=300)}
        log = read_log(frame | {"reward": rng.normal(size=300), "terminated": [True] * 300})
        tasks = Logged(log, "", spec_of(log.layout, 1), "cpu")
        values.append(estimate_value(tasks.spec, tasks.episodes, solve(tasks.open()), solve).value)
    assert abs(np.mean(values)) < 0.1  # The rows that chose it give 0.25.


def test_one_long_episode_gets_an_interval_that_allows_for_dependence():
    """Rewards drift slowly, so 3,000 steps are worth only about 40."""
    rng, found = np.random.default_rng(0), []
    for _ in range(10):
        drift = np.convolve(rng.normal(size=3074), np.ones(75) / 75**0.5, "valid")
        frame = {"episode": 0 * drift, "obs_0": rng.integers(2, size=3000), "reward": drift}
        log = read_log(frame | {"action": rng.integers(2, size=3000)}, episode_end="cutoff")
        found.append(estimated(log, 5, [[0, 0], [0, 1]])[0])
    assert sum(each.low < 0 < each.high for each in found) >= 8
    assert all(each.high - each.low < 6 for each in found)


def test_a_few_episodes_are_judged_in_pieces_whatever_is_left_at_their_ends():
    rng, rows = np.random.default_rng(0), np.arange(19 * 15)
    frame = {"episode": rows // 15, "obs_0": rows % 2, "reward": rng.normal(1, 0.1, len(rows))}
    log = read_log(frame | {"action": rng.integers(2, size=len(rows))}, episode_end="cutoff")
    assert estimated(log, 6, [[0, 0], [0, 1]])[0].value == pytest.approx(6, abs=0.2)


def test_an_estimator_that_misses_the_logged_rules_own_return_widens_its_interval():
    """Episodes all end after 6 steps, which the state does not show, and so looks like chance."""
    rng, rows = np.random.default_rng(0), np.arange(1800)
    frame = {"episode": rows // 6, "obs_0": rng.integers(2, size=1800), "reward": 1 + 0 * rows}
    log = read_log(frame | {"action": rng.integers(2, size=1800)}, episode_end="terminal")
    found = estimated(log, 6, [[0, 0], [0, 1]])[0]
    assert found.value < 4.5
    assert "reach step 6 terminate" in Logged(log, "", spec_of(log.layout, 6), "cpu").notes()[-1]
    assert (found.thin is not None) or found.high >= 6
    assert found.verdict == "unsure"


def test_evidence_is_thin_with_few_rows_or_with_actions_that_were_never_logged():
    states, always = np.arange(200) % 4, [[0, 0], [0, 1]]
    few = estimated(bandit(states[:5], states[:5] % 2, states[:5]), 1, always)[0]
    assert few.thin == "there are only 5 episodes or independent rows, and 20 are needed"
    blind = estimated(bandit(states, 0 * states, states), 1, always)[0]
    assert (blind.value, blind.verdict) == (None, "unsure")
    assert blind.thin.startswith("100%")


@pytest.mark.parametrize("family", [Upkeep, Stock, Heating])
@pytest.mark.slow
def test_the_policy_from_a_narrow_log_beats_its_rule_and_the_interval_covers_it(family):
    """Each has a number whose effect is not linear, and pairs that the rule all but never takes."""
    rng, truth = np.random.default_rng(1), family(116)
    sources = log_of(family, range(100, 108), 800 // family.horizon, 0.1, rng)
    advisor = mtrl.Advisor.fit(sources, family.horizon)
    log = log_of(family, [116], 1500 // family.horizon, 0.1, rng, layout=advisor.layout)
    advice = advisor.advise(log)["116"]
    value = truth.value_of(advice.policy)
    assert value > truth.value(truth.logger(0.1, rng))
    assert advice.estimate.low < value < advice.estimate.high


def test_features_that_fit_only_the_rules_own_actions_are_not_chosen():
    """Lines fit a narrow log well, and their extrapolated values are large and easy to predict."""
    rng = np.random.default_rng([0, *b"upkeep", *b"narrow"])
    advisor = mtrl.Advisor.fit(log_of(Upkeep, range(12), 120, 0.1, rng), Upkeep.horizon)
    assert isinstance(advisor.knowledge.features[0].module, Radial)


def test_a_column_that_is_nearly_constant_in_the_sources_misleads_no_policy():
    rng = np.random.default_rng(0)

    def frame(tasks, dial):
        load, action = rng.normal(size=len(tasks)), rng.integers(2, size=len(tasks))
        reward = load * action + rng.normal(0, 0.3, len(tasks))
        columns = {"task": tasks, "episode": np.arange(len(tasks)), "obs_0": load, "obs_1": dial}
        return columns | {"action": action, "reward": reward, "terminated": tasks >= 0}

    old = frame(np.arange(900) % 6, 0.3 + 1e-5 * rng.integers(2, size=900))
    old["obs_0"][7] = 999999
    advisor = mtrl.Advisor.fit(read_log(old, missing=[999999]), 1)
    new = read_log(frame(np.full(100, 9), np.full(100, 0.31)), layout=advisor.layout)
    policy = advisor.advise(new)["9"].policy
    assert policy.act([[-0.4, 0.31], [0.4, 0.31]]).tolist() == [0, 1]
    with pytest.raises(mtrl.InputError, match=r"layout=advisor\.layout"):
        advisor.advise(bandit([0, 1], [0, 1], [0, 1]))


def test_only_a_large_target_is_thinned_for_planning(monkeypatch):
    monkeypatch.setattr("mtrl.access.logged.PLANNED_ROWS", 500)
    rows = np.arange(3100)
    log = bandit(rows, rows % 2, rows, task=rows < 100)
    tasks = Logged(log, "log", spec_of(log.layout, 1), "cpu", targets=True)
    assert tasks.open().queries == [pytest.approx(500, abs=70), 100]
    assert tasks.notes() == ["log: a policy is planned on 500 random rows of a task."]
    assert Logged(log, "log", tasks.spec, "cpu").open().queries == [3000, 100]


def test_a_click_rates_interval_has_no_negative_rate():
    rng = np.random.default_rng(0)
    states, actions = rng.integers(2, size=(2, 600))
    clicks = np.arange(600) == np.flatnonzero(actions)[0]
    found, _ = estimated(bandit(states, actions, clicks * 1.0), 1, [[0, 0], [0, 1]])
    assert found.low == 0 < found.value < found.high < 0.05


def test_a_reward_that_ends_an_episode_counts_once_toward_the_highest_return():
    rng, steps = np.random.default_rng(0), np.tile([0, 1, 2], 40)
    ended = steps == 2
    frame = {"episode": np.arange(120) // 3, "obs_0": steps, "next_obs_0": steps + 1}
    frame |= {"action": rng.integers(2, size=120), "reward": 1.0 * (ended & (np.arange(120) > 5))}
    found, _ = estimated(read_log(frame | {"terminated": ended}), 3, [[0, 0], [0, 1]])
    assert found.low < 0.95 < found.high == 1
