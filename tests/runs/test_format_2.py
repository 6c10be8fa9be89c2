"""Folders of format 2. tests/fixtures/format_2/make.py says how they were made.

The tests use documented interfaces alone, so they hold however the folders are read.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import mtrl
from tests.fixtures import live, sliders
from tests.fixtures.commands import ROOT, contents, read, succeed, train
from tests.fixtures.format_2 import users
from tests.runs.test_format_1 import assert_same, assert_transferred, table

STORED = ROOT / "tests/fixtures/format_2"

SIMULATED = ["linear", "lock", "radial"]
# smooth: clustered cells. lamps: cells on a network's features. levels: level-dependent dynamics.
# pretrained: it was itself given `pretrained=`, whose folder is gone. slides: a continuous log.
VARIED = ["smooth", "lamps", "user_module", "levels", "pretrained", "slides"]
# What a row measures. Its bound, verdict and warnings are judgements, which a release may revise.
MEASURED = ["method", "task", "budget", "queries", "value", "returns", "logged_return"]


@pytest.fixture(scope="module")
def fetch(tmp_path_factory):
    """A function that copies a stored folder to the working directory, and gives its name."""
    unpacked = tmp_path_factory.mktemp("format_2")
    for archive in STORED.glob("*.tar.xz"):
        shutil.unpack_archive(archive, unpacked, filter="data")

    def copy(name, folder=None):
        parent = STORED if (STORED / name).is_dir() else unpacked
        return shutil.copytree(parent / name, folder or name)

    return copy


def expected(name):
    return read(STORED / f"{name}.json")


def assert_answers(policy, observations, level, stored):
    answers = users.answers(policy, observations, level)
    if "q_values" in stored:
        np.testing.assert_allclose(answers["q_values"], stored["q_values"], rtol=1e-4, atol=1e-3)
    else:
        assert_actions(answers["actions"], stored["actions"])


def assert_actions(actions, stored):
    """A search magnifies another processor's rounding. This is 1% of the sliders' range."""
    np.testing.assert_allclose(actions, stored, rtol=0, atol=0.4)


def assert_measured(rows, stored):
    assert_same(rows, [{key: row[key] for key in MEASURED if key in row} for row in stored])


@pytest.mark.parametrize("name", SIMULATED + VARIED)
def test_every_method_gives_the_answers_that_it_gave(name, fetch):
    before = contents(fetch(name))
    run = mtrl.load(name, trust=name == "user_module")
    stored = expected(name)
    for case in stored["cases"]:
        policy = run.policy(case.get("task", 0), case["method"])
        assert_answers(policy, stored["observations"], case["level"], case)
    assert contents(name) == before


@pytest.mark.parametrize("name", SIMULATED)
@pytest.mark.slow
def test_a_pretrained_prior_solves_targets_from_few_queries(name, fetch):
    command = f"{expected(name)['targets']} pretrained={fetch(name)} baselines=[zero_shot]"
    assert_transferred(train(command, "new")["rows"])


@pytest.mark.parametrize("name", VARIED)
@pytest.mark.slow
def test_a_pretrained_prior_gives_a_new_target_the_rows_and_the_policy_that_it_gave(name, fetch):
    shutil.copy(STORED / "slides.csv", ".")
    stored = expected(name)
    searching = "transfer.caution=0" if name == "slides" else ""  # The changelog's upgrade step.
    results = train(f"{stored['targets']} pretrained={fetch(name)} trust=true {searching}", "new")
    assert results["source"]["queries"] == 0
    assert_measured(results["rows"], stored["pretrained"]["rows"])
    shutil.rmtree(name)
    policy = mtrl.load("new", trust=True).policy()
    assert_answers(policy, stored["observations"], 1, stored["pretrained"])


def test_a_users_module_is_filled_with_its_weights_and_is_not_built_unasked(fetch):
    with pytest.raises(mtrl.InputError, match="trust"):
        mtrl.load(fetch("user_module"))
    run = mtrl.load("user_module", module=users.Encoder((5,), width=6))
    stored = expected("user_module")
    assert_answers(run.policy(), stored["observations"], 1, stored["cases"][0])


def test_a_rehearsed_run_keeps_its_forecast_and_bounds_new_targets(fetch):
    run = mtrl.load(fetch("radial"))
    assert run.results["forecast"]
    for stored in run.results["forecast"]:
        forecast = run.knowledge.rehearsal.forecast(stored["budget"])
        assert forecast.normalized_gap == pytest.approx(stored["normalized_gap"])
        assert forecast.low <= stored["low"] < stored["high"] <= forecast.high
    rows = train(f"{expected('radial')['targets']} pretrained=radial baselines=[]", "new")["rows"]
    assert all(row["gap_bound"] > 0 and row["verdict"] for row in rows)


@pytest.mark.parametrize("name", ["rings", "sliders"])
def test_a_run_on_live_tasks_acts_as_it_did_and_serves_new_targets(name, fetch):
    run = mtrl.load(fetch(name))
    stored = expected(name)
    for task, actions in enumerate(stored["actions"]):
        np.testing.assert_allclose(run.policy(task).act(stored["observations"], 1), actions, 0.01)
    results = train(f"{stored['targets']} pretrained={name}", "new")
    assert budgets_of(results) == budgets_of(run.results) != []
    for new, old in zip(results["rows"], run.results["rows"], strict=True):
        assert new["returns"][-1] == pytest.approx(old["returns"][-1], abs=0.5)


def budgets_of(results):
    return [forecast["budget"] for forecast in results["forecast"]]


@pytest.mark.slow
def test_a_stored_online_rehearsal_is_kept_unless_another_is_asked_for(fetch):
    command = f"{expected('rings')['targets']} pretrained={fetch('rings')}"
    stored = read("rings/results.json")["forecast"]
    assert_same(train(command, "kept")["forecast"], stored)
    renewed = train(f"{command} rehearsal.tasks=2", "renewed")["forecast"]
    assert renewed[0]["high"] != pytest.approx(stored[0]["high"])


def test_a_run_on_logs_keeps_its_legal_actions_and_their_numbers(fetch):
    states = {"obs_0": [-0.7, 0.7, -0.7, 0.7], "legal_500": [1, 1, 0, 0]}
    assert mtrl.load(fetch("doses")).policy("3").act(states).tolist() == [500, 500, 0, 250]


def test_a_run_on_a_continuous_log_predicts_as_it_did(fetch):
    stored = expected("slides")
    rows = users.predicted(fetch("slides"), stored["states"])
    assert [list(row) for row in rows] == [list(row) for row in stored["predicted"]]
    for row, old in zip(rows, stored["predicted"], strict=True):
        assert_actions([*map(float, row.values())], [*map(float, old.values())])


@pytest.mark.slow
def test_a_report_has_the_finished_runs_and_lists_the_others(fetch):
    for name in ("linear", "smooth", "doses", "slides", "cut_exploring"):
        fetch(name, f"all/{name}")
    succeed("report all --metric queries")
    assert len({row["group"] for row in table("all/report/summary.csv")}) == 4
    assert [row["status"] for row in table("all/report/problems.csv")] == ["interrupted"]


def test_an_agent_that_was_saved_between_episodes_remembers_its_task(fetch):
    (total,) = live.play(mtrl.load(fetch("rings_agent")).agent(), live.ring(14), 1, 8)
    assert total == expected("rings")["then"]
    (total,) = sliders.play(mtrl.load(fetch("sliders_agent")).agent(), sliders.slider(14))
    assert total == pytest.approx(expected("sliders")["then"], abs=0.05)


# The last three were saved in the middle of an episode. `alone` had found its task to be unlike the
# sources, and had trained the networks on its own steps.
@pytest.mark.parametrize("kind", ["smooth", "lamps", "midway", "scratch", "alone"])
@pytest.mark.slow
def test_a_saved_agent_goes_on_from_its_very_step(kind, fetch):
    agent = mtrl.load(fetch(f"{kind}_agent")).agent()
    stored = expected(f"{kind}_agent")
    assert_answers(agent.policy(), stored["observations"], 1, stored["policy"])
    # Saving it again must lose nothing that was read.
    agent.save("again")
    horizon, before, then = stored["horizon"], stored["before"], stored["then"]["actions"]
    first, second = (
        users.go_on(each, users.ENVS[stored["env"]](14), horizon, before, len(then))[0]
        for each in (agent, mtrl.load("again").agent())
    )
    assert_actions(second, first)
    # `alone` searches 8 steps ahead. Format 2 drew other candidates where fewer were left.
    left = horizon - (len(before) + np.arange(len(then))) % horizon
    alike = left >= (8 if kind == "alone" else 1)
    # It also trains anew when its episode ends, which format 2 did only after more steps.
    alike[horizon - len(before) % horizon :] &= kind != "alone"
    for actions in (first, second):
        assert_actions(np.array(actions)[alike], np.array(then)[alike])


def test_resume_within_a_round_pays_for_no_journalled_answer_again(fetch):
    Path(fetch("cut_queries", "forgetful"), "journal.bin").unlink()
    saved = users.resume("forgetful")["3"] - users.resume(fetch("cut_queries"))["3"]
    assert saved == expected("cut_queries")["journalled"]
    # The target pays in cell 3, which is right of cell 2 and left of cell 4.
    assert mtrl.load("cut_queries").policy().act(np.eye(5)[[2, 4]], level=3).tolist() == [1, 0]


@pytest.mark.slow
def test_live_exploration_resumes_with_the_steps_that_each_source_has_left(fetch):
    paid = users.resume(fetch("cut_exploring"))
    # Of 48 steps each, the sources had taken 32, 32, 28 and thrice 24. The target has 2 × 8.
    # The third source's episode was cut off after 4 steps, and is played anew.
    assert list(paid.values()) == [16, 16, 20 + 4, 24, 24, 24, 16]
    results = read("cut_exploring/results.json")
    assert results["source"]["queries"] == 6 * 48
    assert_measured(results["rows"], expected("cut_exploring")["rows"])


def test_a_live_target_resumes_with_the_episode_that_was_cut_off(fetch):
    assert users.resume(fetch("cut_episode")) == {"6": 8}
    (row,) = read("cut_episode/results.json")["rows"]
    assert row["returns"] == expected("cut_episode")["rows"][0]["returns"]


@pytest.mark.slow
def test_the_choice_of_features_resumes_to_the_same_choice_and_rows(fetch):
    stored = expected("cut_choice")
    assert users.resume(fetch("cut_choice"))["3"] == stored["paid"]["3"]
    results = read("cut_choice/results.json")
    assert results["source"]["representation"]["chosen"] == "one_hot"
    assert results["forecast"]
    assert_measured(results["rows"], stored["rows"])


# One was cut after its last round, and the other among the queries of a simulator's target.
@pytest.mark.parametrize("name", ["cut_rehearsed", "cut_simulator"])
def test_a_continuous_run_that_has_learned_pays_only_for_what_its_target_has_left(name, fetch):
    stored = expected(name)
    paid = users.resume(fetch(name))
    assert paid.pop("11") == stored["paid"]["11"]
    assert set(paid) <= {"0"}  # A simulator is checked by a few queries of its first task.
    results = read(f"{name}/results.json")
    assert_same(results["source"]["control"], stored["source"]["control"])
    for row, old in zip(results["rows"], stored["rows"], strict=True):
        assert row["queries"] == old["queries"]
        assert row.get("returns") == pytest.approx(old.get("returns"), abs=0.5)


@pytest.mark.slow
def test_continuous_learning_resumes_after_its_last_round(fetch):
    # Of three episodes each, two sources had played two and the third one. The target has one.
    assert users.resume(fetch("cut_round")) == {"0": 12, "1": 12, "2": 24, "11": 12}
    assert read("cut_round/results.json")["source"]["queries"] == 3 * 36
