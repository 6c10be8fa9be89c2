"""Folders of format 2. tests/fixtures/format_2/make.py says how they were made."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import mtrl
from tests.fixtures import metered
from tests.fixtures.commands import ROOT, read, succeed, train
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
