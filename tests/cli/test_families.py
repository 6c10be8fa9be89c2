"""Every built-in family runs with both representations."""

import pytest

import mtrl
from mtrl.cli.compose import CONFIG_FOLDER
from tests.fixtures.commands import succeed

FAMILIES = [
    path.stem
    for path in sorted((CONFIG_FOLDER / "env").glob("*.yaml"))
    if "_target_" in path.read_text() and "???" not in path.read_text()
]
SMALL = "source.tasks=2 source.samples=100 target.tasks=1 trainer.sweeps=1 env.horizon=3"


@pytest.mark.parametrize("representation", ["linear", "mlp fitter.steps=5"])
@pytest.mark.parametrize("family", FAMILIES)
def test_it_runs_and_counts_its_queries(family, representation):
    rest = "transfer.queries=12 sampler=uniform evaluation.source_tasks=0 baselines=[]"
    succeed(f"env={family} representation={representation} {SMALL} {rest} hydra.run.dir=run")
    results = mtrl.load("run").results
    (row,) = results["rows"]
    assert results["source"]["queries"] == (600 if family == "combination_lock" else 200)
    assert row["queries"] == 12
    assert row["gap"] is None if family == "mountain_car" else row["gap"] > -1e-9
