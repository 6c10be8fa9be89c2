"""`mtrl inspect` finds every fault at once, and the commands that it prints work."""

import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from mtrl.cli import inspect
from tests.fixtures.commands import read, working_directory  # noqa: F401

ODD = 'Road ${oc.env:HOME} "a", b\\'


def shown(capsys, *words):
    """The status, the text, and the words of its last command."""
    try:
        inspect.main([*words])
        status = 0
    except SystemExit as error:
        status = error.code
    text = capsys.readouterr().out
    return status, text, shlex.split(text.splitlines()[-1])


@pytest.fixture
def frame():
    rng, rows = np.random.default_rng(0), np.arange(240)
    columns = {"Store": np.where(rows < 200, "null", "Zürich 2"), "Session ID": rows // 4}
    columns |= {"Load": rng.normal(size=240).round(2), ODD: rng.choice(["dry", "wet"], 240)}
    columns |= {"Offer": rng.choice(["none", "10%"], 240), "Profit": rows % 4, "Remark": rows + 0.5}
    return pd.DataFrame(columns).assign(Remark=lambda table: "row " + table.Remark.astype(str))


@pytest.mark.slow
def test_its_advice_leads_from_an_export_to_a_run(frame, capsys):
    frame.to_csv("my log.csv", sep=";", decimal=",")
    status, text, again = shown(capsys, "my log.csv")
    assert status == 1
    assert "Set env.episode_end to terminal" in text
    status, text, run = shown(capsys, *again[2:], "env.episode_end=terminal")
    assert status == 0, text
    assert "not used     '(column 1)', 'Remark'" in text
    assert ["Zürich", "2", "40", "10", "10", "6"] in [line.split() for line in text.splitlines()]
    assert run[-2] == "env.horizon=4"
    rest = ["representation=linear", "baselines=[]", "hydra.run.dir=run"]
    subprocess.run([sys.executable, "-m", *run, *rest], check=True)
    assert [row["logged_return"] for row in read("run/results.json")["rows"]] == [6]


def test_the_faults_of_all_columns_are_listed_together(frame, capsys):
    frame = frame.astype(object)
    frame.loc[3, "Load"], frame.loc[7, "Store"], frame.loc[9, "Profit"] = "?", "", None
    frame.to_csv("log.csv", index=False)
    status, text, _ = shown(capsys, "log.csv", "env.columns.time=Wehn")
    assert status == 1
    for fault in (
        "row 5, column 'Load'",
        "row 9, column 'Store'",
        "row 11, column 'Profit'",
        "'Wehn'",
    ):
        assert fault in text
