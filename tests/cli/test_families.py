"""Every built-in family runs with both representations."""

from pathlib import Path

import pytest

import mtrl
from mtrl.cli.compose import CONFIG_FOLDER
from tests.fixtures.commands import succeed

FAMILIES = [
    path.stem
    for path in sorted((CONFIG_FOLDER / "env").glob("*.yaml"))
    if "_target_" in path.read_text() and "???" not in path.read_text()
    if path.stem != "metaworld"  # It needs an extra that the tests do not install.
]
SMALL = "source.tasks=2 source.samples=100 target.tasks=1 trainer.sweeps=1 env.horizon=3"
EPISODIC = [
    name for name in FAMILIES if "Episodic" in (CONFIG_FOLDER / f"env/{name}.yaml").read_text()
]
CONTINUOUS = ["cheetah_vel", "pendulum", "point_robot"]


@pytest.mark.parametrize("family", CONTINUOUS)
@pytest.mark.slow
def test_a_continuous_one_runs_with_linear_features_and_leaves_no_file(family):
    brief = "model=neural model.min_updates=5"
    linear = "representation=mlp representation.hidden=[] baselines=[] evaluation.episodes=0"
    succeed(f"env={family} {SMALL.replace('trainer.sweeps=1', linear)} {brief} hydra.run.dir=run")
    assert mtrl.load("run").results["cost"] == {"source": 200, "target": [6]}
    assert [path.name for path in Path().iterdir()] == ["run"]


@pytest.mark.parametrize("family", [name for name in EPISODIC if name not in CONTINUOUS])
@pytest.mark.slow
def test_an_episodic_one_counts_its_steps_and_says_that_the_table_ignores_a_network(family):
    network = "representation=mlp fitter.steps=5 transfer.episodes=2 evaluation.episodes=0"
    succeed(f"env={family} {SMALL} {network} hydra.run.dir=run")
    results = mtrl.load("run").results
    assert results["cost"] == {
        "source": 200,
        "target": [sum(r["queries"] for r in results["rows"])],
    }
    assert any("does not use the representation" in each for each in results["warnings"])
    assert [len(row.get("returns", ())) for row in results["rows"]] == [2, 2, 0, 2]


@pytest.mark.parametrize(
    "representation", ["linear rehearsal.tasks=1 rehearsal.episodes=4", "mlp fitter.steps=5"]
)
@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in EPISODIC])
@pytest.mark.slow
def test_it_runs_and_counts_its_queries(family, representation):
    rest = "transfer.queries=12 sampler=uniform evaluation.source_tasks=0 baselines=[]"
    succeed(f"env={family} representation={representation} {SMALL} {rest} hydra.run.dir=run")
    results = mtrl.load("run").results
    (row,) = results["rows"]
    assert results["source"]["queries"] == (600 if family == "combination_lock" else 200)
    assert row["queries"] == 12
    if family == "mountain_car":
        assert row["gap"] is None
    else:  # No policy beats the optimum.
        assert (
            0 <= row["gap"] + 1e-9 == pytest.approx(row["optimal_value"] - row["value"], abs=1e-6)
        )
