"""Folders that the first release made. tests/fixtures/format_1/make.py says how."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

import mtrl
from tests.fixtures import metered
from tests.fixtures.commands import ROOT, contents, read, succeed, train

STORED = ROOT / "tests/fixtures/format_1"
SIMULATED = ["linear", "mlp", "paper", "lock"]


def fetch(name, folder=None):
    return shutil.copytree(STORED / name, folder or name)


def expected(name):
    return read(STORED / f"{name}.json")


def table(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def assert_same(found, stored):
    """Later versions may add keys to a row, and another processor rounds differently."""
    if isinstance(stored, dict):
        assert_same([found[key] for key in stored], list(stored.values()))
    elif isinstance(stored, list):
        for pair in zip(found, stored, strict=True):
            assert_same(*pair)
    elif isinstance(stored, float):
        assert found == pytest.approx(stored, rel=1e-3, abs=1e-4)
    else:
        assert found == stored


def assert_transferred(rows):
    """These budgets are too small for the release's scratch baseline: only a prior succeeds."""
    learned, zero_shot = (
        [row["normalized_gap"] for row in rows if row["method"] == method]
        for method in ("learned", "zero_shot")
    )
    assert np.mean(learned) < 0.15
    assert np.mean(zero_shot) > 0.5


@pytest.mark.parametrize("name", SIMULATED)
def test_every_method_gives_the_q_values_that_it_gave(name):
    run, stored = mtrl.load(fetch(name)), expected(name)
    for case in stored["cases"]:
        policy = run.policy(case["task"], case["method"])
        q_values = policy.q_values(np.array(stored["observations"]), case["level"])
        np.testing.assert_allclose(q_values, case["q_values"], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", ["linear", "mlp", "lock"])
@pytest.mark.slow
def test_a_pretrained_prior_solves_targets_from_few_queries(name):
    before = contents(fetch(name))
    results = train(f"{expected(name)['targets']} pretrained={name} baselines=[zero_shot]", "new")
    assert results["source"]["queries"] == 0
    assert_transferred(results["rows"])
    assert contents(name) == before
    # The new folder holds the old knowledge beside its own policies.
    shutil.rmtree(name)
    stored = expected(name)
    case = next(case for case in stored["cases"] if case["method"] == "source")
    policy = mtrl.load("new").policy(case["task"], "source")
    q_values = policy.q_values(np.array(stored["observations"]), case["level"])
    np.testing.assert_allclose(q_values, case["q_values"], rtol=1e-4, atol=1e-3)


def test_the_papers_method_gives_the_same_rows_from_pretrained_features():
    stored = expected("paper")
    results = train(f"{stored['targets']} pretrained={fetch('paper')}", "new")
    assert_same(results["rows"], stored["pretrained"])


@pytest.mark.parametrize("name", [*SIMULATED, "run"])
def test_a_finished_run_is_left_as_it_is_by_resume(name):
    before = contents(fetch(name))
    assert "already finished" in succeed(f"resume={name}")
    assert contents(name) == before


def test_the_papers_fit_resumes_from_its_first_level_to_the_same_rows():
    succeed(f"resume={fetch('cut_paper')}")
    results, whole = read("cut_paper/results.json"), read(STORED / "paper/results.json")
    assert_same(results["rows"], whole["rows"])
    assert results["source"]["queries"] == whole["source"]["queries"]


@pytest.mark.slow
def test_a_networks_fit_resumes_from_its_first_sweep():
    succeed(f"resume={fetch('cut_mlp')}")
    results, whole = read("cut_mlp/results.json"), read(STORED / "mlp/results.json")
    assert results["source"]["gap"] == pytest.approx(whole["source"]["gap"], abs=0.01)
    assert [row["queries"] for row in results["rows"]] == [row["queries"] for row in whole["rows"]]
    # The stored config asks for one design before any answer, which can miss a rare destination.
    command = f"{expected('mlp')['targets']} pretrained=cut_mlp baselines=[zero_shot]"
    assert_transferred(train(command, "new")["rows"])


def test_resume_pays_for_no_journalled_answer_again():
    def queries_to_finish(folder):
        Path("calls").unlink(missing_ok=True)
        succeed(f"resume={folder} trust=true")
        return sum(size for task, size, _ in metered.calls() if task == 3)

    Path(fetch("cut_queries", "forgetful"), "journal.bin").unlink()
    saved = queries_to_finish("forgetful") - queries_to_finish(fetch("cut_queries"))
    assert saved == expected("cut_queries")["journalled"]
    assert [row["queries"] for row in read("cut_queries/results.json")["rows"]] == [80]
    # The target pays in cell 3, which is right of cell 2 and left of cell 4.
    policy = mtrl.load("cut_queries").policy()
    assert policy.act(np.eye(5)[[2, 4]], level=3).tolist() == [1, 0]


@pytest.mark.slow
def test_a_study_resumes_with_the_run_that_is_missing():
    before = contents(Path(fetch("cut_study"), "balanced"))
    succeed("resume=cut_study")
    assert read("cut_study/study.json")["status"] == "finished"
    assert contents("cut_study/balanced") == before
    rows = read("cut_study/unbalanced/0/results.json")["rows"]
    assert_same(rows, expected("cut_study")["rows"])
    groups = {row["group"] for row in table("cut_study/report/summary.csv")}
    assert groups == {"balanced", "unbalanced"}


@pytest.mark.parametrize("name", [*SIMULATED, "run"])
def test_suggest_spreads_trials_over_the_candidates_and_the_actions(name):
    if name == "run":
        shutil.copy(STORED / "target.csv", "states.csv")
    else:
        env = " ".join(each for each in expected(name)["targets"].split() if each[:3] == "env")
        succeed(f"collect {env} target.tasks=1 --targets --samples 40 --out states.csv")
    succeed(f"suggest {fetch(name)} --candidates states.csv --count 12 --out trials.csv")
    trials = table("trials.csv")
    assert len(trials) == 12
    assert len({tuple(trial.values()) for trial in trials}) >= 4
    assert len({trial["move" if name == "run" else "action"] for trial in trials}) > 1


@pytest.mark.slow
def test_a_report_has_every_finished_run_and_lists_the_others():
    for name in [*SIMULATED, "run", "cut_mlp"]:
        fetch(name, f"all/{name}")
    succeed("report all --metric queries")
    assert len({row["group"] for row in table("all/report/summary.csv")}) == 5
    assert [row["status"] for row in table("all/report/problems.csv")] == ["interrupted"]


def test_an_old_run_and_a_new_one_of_the_same_command_are_seeds_of_one_group():
    fetch("paper", "all/old")
    training = "representation.dim=3 source.tasks=6 source.samples=400"
    new = train(f"{expected('paper')['targets']} {training} seed=1", "all/new")
    assert (read("all/old/results.json")["format"], new["format"]) == (1, 3)
    succeed("report all")
    (row,) = (
        row
        for row in table("all/report/summary.csv")
        if (row["method"], row["budget"]) == ("scratch", "10")
    )
    gaps = [
        each["normalized_gap"]
        for each in read("all/old/results.json")["rows"] + new["rows"]
        if (each["method"], each["budget"]) == ("scratch", 10)
    ]
    assert row["seeds"] == "2"
    assert float(row["mean"]) == pytest.approx(np.mean(gaps), abs=1e-4)
