"""What the terminal and TensorBoard show of a rehearsal."""

import shlex
from pathlib import Path
from statistics import fmean

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mtrl.cli.compose import compose
from mtrl.experiment import terminal
from mtrl.experiment.dashboard import log_results
from mtrl.experiment.setup import prepare
from mtrl.runs.board import Board
from tests.fixtures.commands import MDP, MDP_SOURCE, read, succeed, working_directory  # noqa: F401

LEVELS = ("kappa_sample", "leverage", "rank", "design_efficiency", "level_gap")


def results_with(targets, kappa=None):
    """Each target is its queries, gap, bound and verdict at a budget of 10,000."""
    common = {"method": "learned", "budget": 10_000, "sampler": "variance", "kappa": [kappa]}
    common |= {"value": -12345.6, "gap": 1234.5, "terminated": 1.0} | dict.fromkeys(LEVELS, (None,))
    common |= {"reason": "Its bound says so.", "value_stderr": None}
    keys = ("queries", "normalized_gap", "gap_bound", "verdict")
    rows = [common | {"task": i, **dict(zip(keys, t, strict=True))} for i, t in enumerate(targets)]
    choice = {"chosen": "radial", "pin": "representation=radial"}
    choice["tried"] = {"one_hot": 0.25, "radial": 0.0125}
    source = {"tasks": 9, "queries": 900, "dim": 4, "levels": [{"dim": 4}]}
    return {
        "seed": 0,
        "source": source | {"representation": choice, "model": {"description": ""}},
        "forecast": [{"budget": 10_000, "normalized_gap": 0.25, "low": 0.125, "high": 0.5}],
        "warnings": [],
        "theory": {"broken_conditions": {"n ≥ κd": "raise the budget"}},
        "rows": rows,
    }


def shown(results, capsys, *overrides):
    screen = terminal.console()
    screen.width = 80
    setup = prepare(compose([*MDP_SOURCE.split(), *overrides]))
    terminal.show_results(screen, results, setup, Path("run"), foreign=False)
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_the_tables_fit_80_columns_and_name_the_choice(capsys):
    targets = [(10_000, 0.0, 0.05, "good")] * 10 + [(10_000, 0.3, 0.4, "unsure")] * 10
    lines = shown(results_with(targets + [(10_000, 0.9, 1.5, "poor")] * 10), capsys)
    assert "learned 10,000 -1.235e+04 100% 1.23e+03 0.400" in lines
    assert "10,000 0.250 [0.125, 0.500] 0.400 0.650 10 good, 10 unsure, 10 poor" in lines
    assert "The rehearsal chose radial features (mean gap: one_hot 0.250, radial 0.013)." in lines
    assert "To pin them: representation=radial" in lines


@pytest.mark.parametrize(
    ("prior", "kappa", "column"), [(True, None, False), (True, 7.0, True), (False, None, True)]
)
def test_a_prior_hides_the_papers_conditions_and_an_infinite_kappa(capsys, prior, kappa, column):
    results = results_with([(10_000, 0.0, 0.05, "good")], kappa)
    lines = shown(results, capsys, f"transfer.prior={prior}")
    assert any(line.endswith("gap κ") for line in lines) == column
    assert any("paper" in line for line in lines) != prior


def test_tensorboard_has_them_at_the_mean_queries():
    targets = [(10, 0.0, 0.0625, "good")] * 3 + [(90, 0.5, 0.8125, "poor")]
    results, board = results_with(targets), Board(Path("board"))
    log_results(board, results | {"source": {}}, {"seed": 0})
    board.close()
    events = EventAccumulator("board").Reload()
    expected = {
        "forecast/normalized_gap": (10_000, 0.25),
        "forecast/low": (10_000, 0.125),
        "forecast/high": (10_000, 0.5),
        "gap/normalized_by_queries/learned": (30, 0.125),
        "gap/bound_by_queries/learned": (30, 0.25),
        "verdict/good/learned": (30, 0.75),
        "verdict/unsure/learned": (30, 0.0),
        "verdict/poor/learned": (30, 0.25),
    }
    for tag, point in expected.items():
        assert [(each.step, each.value) for each in events.Scalars(tag)] == [point], tag
    assert events.Tags()["images"] == ["forecast/bound_and_gap"]


@pytest.mark.slow
def test_a_run_without_targets_prints_its_forecast_and_a_command_that_solves_them():
    learning = MDP.replace("target.tasks=2", "target.tasks=0 source.sampler=uniform")
    printed = succeed(f"{learning} representation=linear rehearsal.tasks=2 hydra.run.dir=sources")
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    for point in read("sources/results.json")["forecast"]:
        assert "{budget} {normalized_gap:.3f} [{low:.3f}, {high:.3f}]".format(**point) in lines
    command = shlex.split(printed.partition("New tasks:")[2].splitlines()[0])[1:]
    printed = succeed(f"{' '.join(command)} target.tasks=2 baselines=[] hydra.run.dir=solved")
    rows = read("solved/results.json")["rows"]
    assert {row["budget"] for row in rows} == {10, 30}
    assert f"{fmean(row['gap_bound'] for row in rows if row['budget'] == 30):.3f}" in printed
