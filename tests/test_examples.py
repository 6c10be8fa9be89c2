"""Runs each example by the command in its docstring, from a folder that holds only that file."""

import ast
import runpy
import shutil
from pathlib import Path
from statistics import fmean

import pytest

import mtrl
from tests.fixtures.commands import GRID, MDP, MDP_ENV, ROOT, succeed, train, working_directory  # noqa: F401
from tests.fixtures.events import scalars


def run_example(name, smaller):
    path = Path(shutil.copy(ROOT / "examples" / f"{name}.py", "."))
    command = ast.get_docstring(ast.parse(path.read_text())).partition("\nmtrl ")[2]
    return train(f"{command} {smaller}", "run")["rows"]


@pytest.mark.slow
def test_the_library_solves_a_task_without_hydra_or_files():
    example = runpy.run_path(str(ROOT / "examples/library.py"))
    assert example["score"].normalized_gap < 0.03
    assert example["target"].queries == [100]
    assert list(Path().iterdir()) == []


def test_the_custom_module_is_trained():
    rows = run_example("custom_module", f"{MDP} fitter.steps=20 baselines=[]")
    module = mtrl.load("run", trust=True).knowledge.features[0].module
    assert rows[0]["dim"] == [32, 32, 32]
    assert module.layers[0].out_features == 32
    assert module.gates.abs().min() > 0


def test_the_terms_of_the_custom_loss_are_logged():
    run_example("custom_loss", f"{MDP} fitter.steps=20 baselines=[]")
    points = scalars("run")
    for term in ("huber", "size"):
        assert [(step, value > 0) for step, value in points[f"loss/source/{term}"]] == [
            (1, True),
            (2, True),
        ]
    assert "loss/source/squared_error" not in points


@pytest.mark.slow
def test_the_custom_sampler_spans_a_new_direction_with_each_pair():
    rows = run_example("custom_sampler", f"{GRID} transfer.queries=24 baselines=[scratch]")
    assert (rows[-1]["method"], rows[-1]["sampler"]) == ("scratch", "custom")
    assert rows[-1]["rank"] == [24] * 4


@pytest.mark.slow
def test_the_custom_model_is_rehearsed_scored_beside_scratch_and_stored():
    smaller = (
        "env.observation_dim=20 env.horizon=5 source.tasks=38 source.samples=300 target.tasks=3 "
        "transfer.queries=60 representation=linear rehearsal.tasks=2 rehearsal.episodes=16"
    )
    rows = run_example("custom_model", smaller)
    gaps = {
        method: fmean(row["normalized_gap"] for row in rows if row["method"] == method)
        for method in ("learned", "scratch", "zero_shot")
    }
    assert gaps["learned"] < min(gaps["scratch"], gaps["zero_shot"]) / 2
    assert [row["verdict"] for row in rows if row["method"] == "learned"] == ["unsure"] * 3
    knowledge = mtrl.load("run", trust=True).knowledge
    assert repr(knowledge.prior_for("queries").model) == "PolicyReuse(noise=30.0)"
    assert list(knowledge.rehearsals["policy_reuse"].tried) == ["own"]


@pytest.mark.slow
def test_the_custom_method_learns_from_a_simulator_what_zero_shot_misses():
    rows = run_example("custom_method", "source.samples=500 target.tasks=1 transfer.queries=[200]")
    assert [(row["method"], row["queries"]) for row in rows] == [
        ("learned", 200),
        ("scratch", 200),
        ("zero_shot", 0),
    ]
    assert rows[0]["normalized_gap"] < 0.1 < rows[2]["normalized_gap"]
    assert rows[0]["pairs"][0] == 200


@pytest.mark.slow
def test_the_custom_method_beats_the_collector_of_a_log():
    succeed(f"collect {MDP_ENV} source.tasks=6 --samples 300 --out old.npz")
    succeed(f"collect {MDP_ENV} source.tasks=6 --targets --episodes 300 --out new.npz")
    files = "env=logged env.source=old.npz env.target=new.npz env.horizon=3 baselines=[]"
    rows = run_example("custom_method", files)
    assert [row["queries"] for row in rows] == [900, 900]
    assert all(row["estimated_value_low"] > row["logged_return"] for row in rows)


@pytest.mark.slow
def test_the_custom_simulator_gives_a_profitable_policy():
    smaller = "source.samples=300 evaluation.episodes=100 evaluation.source_tasks=0 baselines=[]"
    rows = run_example("custom_simulator", smaller)
    assert [(row["queries"], row["gap"]) for row in rows] == [(300, None)] * 2
    assert all(row["value"] > 3 * row["value_stderr"] for row in rows)


@pytest.mark.slow
def test_the_minigrid_example_crosses_a_new_river():
    smaller = "env.num_tasks=9 target.tasks=1 source.samples=1200 transfer.episodes=20 baselines=[]"
    (row,) = run_example("minigrid_crossing", f"{smaller} evaluation.episodes=2")
    assert row["value"] > 0.9
