"""Folders of format 2. tests/fixtures/format_2/make.py says how they were made."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import mtrl
from tests.fixtures import metered, sliders
from tests.fixtures.commands import ROOT, read, succeed, train
from tests.fixtures.format_2.make import play
from tests.runs.test_format_1 import assert_transferred

STORED = ROOT / "tests/fixtures/format_2"


@pytest.mark.parametrize("name", ["linear", "lock", "radial"])
def test_every_method_gives_the_q_values_that_it_gave(name):
    run, stored = mtrl.load(STORED / name), read(STORED / f"{name}.json")
    for case in stored["cases"]:
        policy = run.policy(case["task"], case["method"])
        q_values = policy.q_values(np.array(stored["observations"]), case["level"])
        np.testing.assert_allclose(q_values, case["q_values"], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", ["linear", "lock", "radial"])
def test_a_pretrained_prior_solves_targets_from_few_queries(name):
    shutil.copytree(STORED / name, "old")
    targets = read(STORED / f"{name}.json")["targets"]
    assert_transferred(train(f"{targets} pretrained=old baselines=[zero_shot]", "new")["rows"])


def test_a_rehearsed_run_keeps_its_forecast_and_its_calibration():
    run = mtrl.load(STORED / "radial")
    for stored in run.results["forecast"]:
        found = run.knowledge.rehearsal.forecast(stored["budget"])
        assert found.normalized_gap == pytest.approx(stored["normalized_gap"])
        assert found.low <= stored["low"] < stored["high"] <= found.high
    assert len(run.knowledge.calibration.gaps) == 3
    targets = read(STORED / "radial.json")["targets"]
    rows = train(f"{targets} pretrained={run.folder} baselines=[]", "new")["rows"]
    assert all(row["gap_bound"] > 0 and row["verdict"] for row in rows)


def test_resume_within_a_round_pays_for_no_journalled_answer_again():
    def queries_to_finish(folder):
        Path("calls").unlink(missing_ok=True)
        succeed(f"resume={folder} trust=true")
        return sum(size for task, size, _ in metered.calls() if task == 3)

    for folder in ("cut", "forgetful"):
        shutil.copytree(STORED / "cut_queries", folder)
    Path("forgetful/journal.bin").unlink()
    saved = queries_to_finish("forgetful") - queries_to_finish("cut")
    assert saved == read(STORED / "cut_queries.json")["journalled"]
    # The target pays in cell 3, which is right of cell 2 and left of cell 4.
    assert mtrl.load("cut").policy().act(np.eye(5)[[2, 4]], level=3).tolist() == [1, 0]


@pytest.mark.parametrize("name", ["rings", "sliders"])
def test_a_run_on_live_tasks_acts_as_it_did_and_serves_new_targets(name):
    run, stored = mtrl.load(STORED / name), read(STORED / f"{name}.json")
    for task, actions in enumerate(stored["actions"]):
        found = run.policy(task).act(stored["observations"], level=1)
        np.testing.assert_allclose(found, actions, rtol=0.01)
    results = train(f"{stored['targets']} pretrained={run.folder}", "new")
    assert results["forecast"] == run.results["forecast"] != []
    for new, old in zip(results["rows"], run.results["rows"], strict=True):
        assert new["returns"][-1] == pytest.approx(old["returns"][-1], abs=0.5)
        assert new["verdict"] == old["verdict"]


@pytest.mark.parametrize("name", ["rings", "sliders"])
def test_a_saved_agent_remembers_its_task(name):
    agent, stored = mtrl.load(STORED / f"{name}_agent").agent(), read(STORED / f"{name}.json")
    assert play(name, agent) == pytest.approx(stored["then"], abs=0.05)


def test_continuous_learning_resumes_after_its_last_round():
    shutil.copytree(STORED / "cut_round", "cut")
    sliders.steps.clear()
    sliders.faults.clear()
    succeed("resume=cut trust=true allow_edits=true")
    # Two sources had played their second episode, and the third its first.
    assert [sliders.steps[task] for task in range(3)] == [12, 12, 24]


def test_a_run_on_logs_keeps_its_legal_actions_and_their_numbers():
    run = mtrl.load(STORED / "doses")
    states = {"obs_0": [-0.7, 0.7, -0.7, 0.7], "legal_500": [1, 1, 0, 0]}
    assert run.policy("3").act(states).tolist() == [500, 500, 0, 250]
    succeed(f"report {run.folder} --out report")


def test_a_stored_online_rehearsal_gives_way_to_one_on_the_sources_that_are_asked_for():
    targets = read(STORED / "rings.json")["targets"]
    train(f"{targets} pretrained={STORED / 'rings'} rehearsal.tasks=2", "new")
    runs = (mtrl.load(each) for each in (STORED / "rings", "new"))
    assert [len(run.knowledge.practice.rehearsal.gaps) for run in runs] == [4, 2]
