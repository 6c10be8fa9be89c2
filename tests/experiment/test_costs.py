"""What a run announces, spends and reports, against the simulator's own count."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import mtrl
from tests.fixtures import counted
from tests.fixtures.commands import MDP, MDP_ENV, call, read, refusal, succeed, train
from tests.fixtures.counted import ENV, LINE, TRAINING, no_calls_yet  # noqa: F401

FRESH = f"{ENV} target.tasks=2 source.samples=40 source.reuse=false source.repeats=paper"


def announced(text):
    """The most calls to the sources, and to each target."""
    found = re.findall(r"(?:The sources get|Each target gets) at most ([\d,]+) calls", text)
    return [int(each.replace(",", "")) for each in found]


def budgets(results):
    return [(row["method"], row["queries"]) for row in results["rows"] if row["task"] == 0]


@pytest.mark.parametrize(
    "command",
    [
        f"{LINE} transfer.queries=[7,20]",
        f"{LINE} transfer.queries=[7,20] sampler=g_optimal evaluation.alone=true",
        f"{LINE.replace('Line', 'Bounded')} transfer.queries=20 target.journal=false",
        f"{LINE} transfer=ridge transfer.samples=[5,9] source.memory=1e-6",
        f"{FRESH} transfer=paper transfer.samples=4",
    ],
    ids=["nested", "designs", "reference", "ridge", "paper"],
)
@pytest.mark.slow
def test_the_announcement_and_the_cost_are_the_simulators_own_count(command):
    said = succeed(f"{command} evaluation.episodes=20 hydra.run.dir=run")
    cost = counted.cost()
    assert read("run/results.json")["cost"] == cost
    assert announced(said) == [cost["source"], max(cost["target"])]


def test_the_announcement_precedes_the_first_call_and_says_what_the_calls_are_for(monkeypatch):
    def transition(*arguments):
        raise KeyboardInterrupt(seen.append(sys.stdout.getvalue()))

    seen = []
    monkeypatch.setattr(counted.Line, "transition", transition)
    call(f"{LINE} transfer.queries=20")
    assert seen[0].splitlines() == [
        "The model is linear, as the actions are discrete, and the targets are queried or logged.",
        "The sources get at most 1,956 calls: 36 for checks, 120 for learning, "
        "1,800 for evaluation.",
        "Each target gets at most 940 calls: 20 for learned, 20 for scratch, 900 for evaluation.",
    ]


@pytest.mark.slow
def test_without_rollouts_a_target_gets_only_its_queries_and_values_are_null():
    results = train(f"{LINE} transfer.queries=20 evaluation.episodes=0 baselines=[]", "run")
    assert results["cost"] == counted.cost() == {"target": [20, 20], "source": 156}
    keys = ("value", "value_stderr", "gap", "normalized_gap", "steps", "terminated")
    assert {row[key] for row in results["rows"] for key in keys} == {None}
    assert results["source"]["value"] is None
    assert "learned" in succeed("report run")
    train(f"{LINE} transfer.queries=20 baselines=[]", "scored")
    first, second = (mtrl.load(each).policy().q_values(np.eye(5)) for each in ("run", "scored"))
    assert first.equal(second)


@pytest.mark.parametrize(
    ("settings", "limit", "spent", "rows", "notes"),
    [
        ("transfer.queries=20", 940, 940, "learned 20 scratch 20 zero_shot 0", []),
        ("transfer.queries=20", 100, 94, "learned 20 scratch 20 zero_shot 0", ["episodes is 6"]),
        ("transfer.queries=20", 57, 40, "learned 20 scratch 20 zero_shot 0", ["episodes is 0"]),
        ("transfer.queries=20", 20, 20, "learned 20 zero_shot 0", ["episodes is 0", "scratch"]),
        ("", 30, 30, "learned 30 zero_shot 0", ["is 0", "scratch", "queries is [30]"]),
        ("baselines=[scratch]", 15, 14, "learned 7 scratch 7", ["is 0", "queries is [7]"]),
        ("evaluation.episodes=2", 16, 16, "learned 10", ["scratch", "zero_shot", "[10]"]),
    ],
)
@pytest.mark.slow
def test_defaults_give_way_to_the_limit_with_a_note(settings, limit, spent, rows, notes):
    said = succeed(f"{LINE} {settings} target.limit={limit} hydra.run.dir=run")
    results = read("run/results.json")
    assert results["cost"]["target"] == counted.cost()["target"] == [spent, spent]
    assert " ".join(f"{name} {queries}" for name, queries in budgets(results)) == rows
    for part, note in zip(notes, results["notes"], strict=True):
        assert part in note
        assert f"Note: {note}" in said


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ("transfer.queries=31", "31 for learned. Raise the limit, or lower or leave out transfer."),
        ("transfer.queries=20 baselines=[scratch]", "40 calls: 20 for learned, 20 for scratch"),
        ("evaluation.episodes=10", "lower or leave out evaluation.episodes"),
        ("transfer.queries=[11,20] sampler=g_optimal", "31 calls"),
        ("transfer=paper env.horizon=5", "55 calls: 55 for learned. Raise the limit."),
    ],
)
def test_settings_that_cannot_fit_are_refused_before_any_call(settings, advice):
    message = refusal(f"{LINE} {settings} target.limit=30 hydra.run.dir=run")
    assert "target.limit is 30" in message
    assert advice in message
    assert not counted.calls
    assert not Path("run").exists()


def test_a_dry_run_keeps_its_totals_apart_from_the_announcement_and_calls_no_target():
    done = call(f"{LINE} transfer.queries=20 target.limit=940 dry_run=true")
    assert done.out == "source queries: 120\ntarget queries: 80\nevaluation queries: 3,636\n"
    assert announced(done.err) == [1956, 940]
    assert counted.cost() == {"target": [0, 0], "source": 36}


@pytest.mark.slow
def test_a_report_does_not_take_a_limited_run_for_a_repeat_of_one_without_a_limit():
    train(f"{LINE} transfer.queries=20 evaluation.source_tasks=0 target.limit=20", "all/limited")
    train(f"{LINE} transfer.queries=20 evaluation.source_tasks=0", "all/whole")
    said = succeed("report all")
    assert "target.limit=20" in said
    assert "repeated" not in said


def test_the_check_of_a_simulator_never_falls_on_a_target():
    command = f"{ENV} source.tasks=0 target.tasks=5 baselines=[scratch] target.limit=10"
    assert train(command, "run")["cost"] == {"target": [10] * 5, "source": 0}
    assert counted.calls == dict.fromkeys(range(5), 10)


def test_tables_are_free_and_aggregated_queries_are_not():
    results = train(f"{MDP} target.limit=60", "run")
    assert results["cost"] == {"target": [60, 60], "source": 6 * 150}
    assert None not in [row["gap"] for row in results["rows"]]
    command = f"{MDP_ENV} pretrained=run transfer=paper baselines=[] target.limit=100"
    # Each pair is queried 1 + 4 + 9 times, so 7 pairs fit.
    assert train(command, "paper")["cost"] == {"target": [98, 98], "source": 0}


@pytest.mark.slow
def test_a_run_without_targets_leaves_features_for_a_later_one():
    said = succeed(f"{ENV} {TRAINING} source.tasks=3 target.tasks=0 hydra.run.dir=run")
    results, source = read("run/results.json"), counted.cost()["source"]
    assert (results["rows"], results["cost"]) == ([], {"target": [], "source": source})
    assert (sorted(counted.calls), announced(said)) == ([0, 1, 2], [source])
    later = train(f"{ENV} target.tasks=2 pretrained=run transfer.queries=20", "later")
    assert later["cost"] == counted.cost() | {"source": 0}
    assert later["rows"] == train(f"{LINE} transfer.queries=20", "whole")["rows"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{LINE} target.limit=0", "target.limit is 0; it must be a whole number, at least 1"),
        (f"{LINE} evaluation.episodes=1", "at least 2, or 0 for none"),
        (f"{LINE} evaluation.episodes=0 evaluation.alone=true", "no effect"),
        (f"{ENV} target.tasks=0 target.limit=5", "no effect with target.tasks=0"),
        (f"{ENV} target.tasks=0 pretrained=run", "target.tasks is 0"),
        ("experiment=figure1 target.limit=5", "target.limit holds for one run"),
    ],
)
def test_a_budget_that_makes_no_sense_is_refused(command, cause):
    assert cause in refusal(command)
    assert not counted.calls
