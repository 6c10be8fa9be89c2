"""Presets, shrunk to two seeds of a small grid."""

import csv
import re
import signal
from pathlib import Path

import pytest

from tests.fixtures import metered
from tests.fixtures.commands import call, editing, read, refusal, succeed

SMALL = "study.seeds=2 study.workers=1 env.horizon=3 target.tasks=2 hydra.run.dir=study"
PRESET = """# @package _global_
defaults: [{override /env: linear_mdp}, {override /sampler: uniform}]
env: {input_dim: 24, dim: 3, horizon: 2}
source: {tasks: 7, samples: 50}
target: {tasks: 1, journal: true}
baselines: []
study:
  seeds: 1
  workers: 1
  figure: null
  gap: 0.1
  variants:
    plain: {overrides: [transfer.queries=10]}
    borrowing: {features: plain, overrides: [transfer.queries=20]}
    layered: {overrides: [experiment=paper, representation.dim=3, source.samples=40]}
"""


def write_preset(text):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/x.yaml").write_text(text)


@pytest.mark.slow
def test_all_that_a_users_preset_sets_reaches_every_run_of_its_study():
    write_preset(PRESET)
    succeed("-cd mine experiment=x env.horizon=3 hydra.run.dir=study")
    runs = {path.parts[1]: read(path)["config"] for path in Path("study").glob("*/0/run.json")}
    assert set(runs) == {"plain", "borrowing", "layered"}
    for config in runs.values():
        assert config["env"]["_target_"] == "mtrl.envs.LinearMDP"
        assert (config["env"]["input_dim"], config["source"]["tasks"]) == (24, 7)
        assert config["target"]["journal"]
        assert config["env"]["horizon"] == 3
    assert read("study/plain/0/results.json")["source"]["queries"] == 7 * 50
    assert runs["plain"]["sampler"]["_target_"] == "mtrl.samplers.Uniform"
    # A variant's overrides, and its own preset, win over the study's file.
    assert runs["layered"]["source"]["samples"] == 40
    assert runs["layered"]["baselines"] == ["scratch", "oracle"]
    assert runs["layered"]["sampler"] != runs["plain"]["sampler"]


@pytest.mark.parametrize("place", ["-cd mine", "hydra.searchpath=[file://mine]"])
@pytest.mark.slow
def test_a_users_preset_changes_the_built_in_study_that_it_extends(place):
    write_preset(
        "# @package _global_\ndefaults: [figure1, _self_]\nlabel: mine\n"
        "env: {horizon: 1}\nsource: {tasks: 90, repeats: 2}\nstudy: {seeds: 1}"
    )
    shown = succeed(f"{place} experiment=x dry_run=true")
    assert f"source queries: {90 * 2 * (10**5 + 10**6):,}" in shown
    assert "label was set, but it has no effect" in shown


def summary():
    with Path("study/report/summary.csv").open(encoding="utf-8-sig") as file:
        return {(r["group"], r["method"], r["budget"]): r for r in csv.DictReader(file)}


@pytest.mark.slow
def test_a_study_ends_in_its_figure_and_resumes_only_the_runs_that_are_missing():
    succeed(f"experiment=figure2 {SMALL} transfer.samples=[200,2000]")
    first = summary()
    balanced, unbalanced = (first[name, "oracle", "200"] for name in ("balanced", "unbalanced"))
    assert balanced["seeds"] == "2"
    assert float(balanced["mean"]) < float(unbalanced["mean"]) / 2
    assert Path("study/figure2.png").read_bytes().startswith(b"\x89PNG")
    assert "finished results" in call(f"experiment=figure2 {SMALL}").err

    for name in ("study/study.json", "study/unbalanced/1/run.json"):
        with editing(name) as record:
            record["status"] = "running"
    Path("study/unbalanced/1/results.json").unlink()
    kept = Path("study/balanced/1/results.json").stat().st_mtime_ns
    succeed("resume=study")
    assert summary() == first
    assert Path("study/balanced/1/results.json").stat().st_mtime_ns == kept


@pytest.mark.slow
def test_a_study_of_ones_own_simulator_keeps_its_answers_and_prints_a_command_that_works():
    own = f"{metered.SETTINGS} evaluation.episodes=0 sampler=uniform source.sampler=uniform"
    sources = "source.tasks=3 source.samples=16 representation.dim=2"
    small = "study.seeds=1 transfer.samples=8 baselines=[] hydra.run.dir=study"

    def paid():
        return sum(size for task, size, _ in metered.calls() if task == 3)

    # The check and the sources take 51 calls. Each of two runs queries 8 pairs 1 + 4 + 9 times.
    metered.set_alarm(signal.SIGINT, 54)
    stopped = call(f"experiment=figure2 {own} {sources} {small}")
    assert stopped.code == 130
    assert 0 < paid() < 8 * 14
    succeed(re.search("To finish: mtrl (.*)", stopped.err)[1])
    assert paid() == 2 * 8 * 14


@pytest.mark.slow
def test_figure_1_reports_that_the_true_coordinates_stand_out():
    small = "env.observation_dim=30 source.tasks=40 representation.dim=30 transfer.samples=300"
    line = succeed(f"experiment=figure1 {SMALL} {small}").partition("‖B̂₅ᵀeᵢ‖ is ")[2].split()
    assert float(line[0]) > 2 * float(line[5])
    assert Path("study/figure1.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("{label:x}", "study.variants.a.overrides"),
        ("null", "study.variants.a"),
        ("{overrides:none}", "study.variants.a.overrides"),
        ("{overrides:[],features:a}", "must name an earlier variant"),
    ],
)
@pytest.mark.slow
def test_a_malformed_variant_is_named(variant, cause):
    assert cause in refusal(f"experiment=figure2 +study.variants.a={variant}")
