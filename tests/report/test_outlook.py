"""The forecast, the bound and the verdicts of a report, against hand-made runs."""

import csv

import pytest

from mtrl.core.errors import InputError
from mtrl.report import read_runs, write_report
from mtrl.report.outlook import outlooks
from mtrl.report.outlook_figure import outlook_figure
from tests.fixtures.commands import editing

FORECAST = {10: (0.4, 0.2, 0.6), 100: (0.1, 0.0, 0.2)}
KEYS = ("queries", "normalized_gap", "gap_bound", "verdict")


@pytest.fixture
def rehearsed(write_run):
    """Write a run whose `targets` have the values of `KEYS` at a budget of 100."""

    def write(name, targets=(), forecast=FORECAST, **settings):
        folder = write_run(name, **settings)
        with editing(folder / "results.json") as results:
            results["source"] = {"representation": {"pin": "representation=[/bold]"}}
            results["forecast"] = forecast and [
                {"budget": budget, "normalized_gap": gap, "low": low, "high": high}
                for budget, (gap, low, high) in forecast.items()
            ]
            results["rows"] = [
                {"method": method, "task": task, "budget": 100} | dict(zip(KEYS, own, strict=True))
                for task, target in enumerate(targets)
                for method, own in (("learned", target), ("scratch", (100, 9.0, None, None)))
            ]
        return folder

    return write


def printed_lines(capsys):
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def drawn(folder):
    """Each panel, and its curves by their labels."""
    for axes in outlook_figure(outlooks(read_runs(folder)[0])).axes:
        labels = [text.get_text().split(",")[0] for text in axes.get_legend().get_texts()]
        points = [line.get_xydata().tolist() for line in axes.lines]
        yield axes, dict(zip(labels, points, strict=True))


def test_seeds_are_averaged_and_verdicts_counted(rehearsed, tmp_path, capsys):
    rehearsed("a", [(100, 0.0, 0.05, "good"), (100, 0.1, 0.25, "unsure")])
    later = {100: (0.3, 0.1, 0.5)}
    rehearsed("b", [(100, 0.02, 0.1, "good"), (100, 0.6, 1.0, "poor")], later, seed=1)
    write_report(tmp_path, tmp_path / "out")
    lines = printed_lines(capsys)
    assert "10 0.400 [0.200, 0.600] - - -" in lines
    assert "100 0.200 [0.050, 0.350] 0.180 0.350 2 good, 1 unsure, 1 poor" in lines
    assert "The rehearsal chose representation=[/bold] in 2 of 2 runs." in lines
    _, row = csv.DictReader((tmp_path / "out/forecast.csv").read_text().splitlines())
    expected = {"forecast": 0.2, "forecast_high": 0.35, "gap_bound": 0.35, "good": 2, "poor": 1}
    assert {key: float(row[key]) for key in expected} == pytest.approx(expected)
    assert (tmp_path / "out/forecast.png").read_bytes().startswith(b"\x89PNG")


def test_an_early_stop_stands_at_its_queries_and_the_forecast_at_the_cap(
    rehearsed, tmp_path, capsys
):
    rehearsed("a", [(10, 0.0, 0.0625, "good"), (50, 0.5, 0.1875, "unsure")])
    write_report(tmp_path, tmp_path / "out")
    lines = printed_lines(capsys)
    stopped = lines.index("30 of 100 - 0.250 0.125 1 good, 1 unsure")
    assert lines[stopped + 1] == "100 0.100 [0.000, 0.200] - - -"
    ((axes, curves),) = drawn(tmp_path)
    forecast = [[10, 0.4], [100, 0.1]]
    assert curves == {"forecast": forecast, "bound": [[30, 0.125]], "true gap": [[30, 0.25]]}
    band = {tuple(corner) for corner in axes.collections[0].get_paths()[0].vertices}
    assert band == {(10, 0.2), (10, 0.6), (100, 0.0), (100, 0.2)}


def test_each_group_gets_a_panel_with_what_is_known(rehearsed, tmp_path):
    rehearsed("a", [(100, None, 3.0, "poor")], config={"label": "no truth"})
    rehearsed("b", [(100, 0.1, 0.2, "unsure")], forecast=None, config={"label": "other sampler"})
    rehearsed("c", config={"label": "sources", "transfer": {"samples": 100}})
    found = {axes.get_title(): (axes.get_xlabel(), [*own]) for axes, own in drawn(tmp_path)}
    assert found == {
        "no truth": ("queries per target task", ["forecast", "bound"]),
        "other sampler": ("queries per target task", ["bound", "true gap"]),
        "sources": ("samples per target task", ["forecast"]),
    }


def test_a_run_without_targets_reports_its_forecast_once(rehearsed, tmp_path, capsys):
    rehearsed("a")
    rehearsed("again", forecast={10: (0.9, 0.9, 0.9)})
    write_report(tmp_path, tmp_path / "out")
    lines = printed_lines(capsys)
    assert {"queries forecast [90%]", "10 0.400 [0.200, 0.600]"} <= {*lines}
    assert any(line.startswith("repeated:") for line in lines)
    assert {path.name for path in (tmp_path / "out").glob("*.png")} == {"forecast.png"}
    with pytest.raises(InputError, match="solved no target"):
        write_report(tmp_path, tmp_path / "out", metric="value")


def test_a_run_without_a_rehearsal_adds_no_table_and_no_file(write_run, tmp_path, capsys):
    write_report(write_run("a"), tmp_path / "out")
    assert "learned policies" not in capsys.readouterr().out
    assert not list((tmp_path / "out").glob("forecast*"))


@pytest.mark.parametrize("forecast", [{10: (0.1, None, 0.2)}, {0: (0.1, 0, 1)}, {"9": (0, 0, 0)}])
def test_a_malformed_forecast_is_damage(rehearsed, forecast):
    runs, (problem,) = read_runs(rehearsed("a", forecast=forecast))
    assert (runs, problem.status) == ([], "damaged")


def test_a_forecast_without_a_gap_is_no_damage(rehearsed):
    forecast = {10: (None, None, None), 100: (0.1, 0.0, 0.2)}
    (run,), problems = read_runs(rehearsed("a", forecast=forecast))
    assert (list(run.forecast), problems) == ([100], [])


def test_without_any_gap_the_table_and_the_figure_show_returns(rehearsed, tmp_path, capsys):
    folder = rehearsed("a", [(100, None, None, "unsure")], {100: (None, None, None)})
    with editing(folder / "results.json") as results:
        results["forecast"][0] |= {"value": -23.5, "value_low": -40.0, "value_high": -7.0}
        results["rows"][0]["value"] = -20.0
    write_report(folder, tmp_path / "out", metric="value")
    lines = printed_lines(capsys)
    assert {"The return of learned policies", "100 -23.5 [-40, -7] -20 1 unsure"} <= {*lines}
    assert "The normalised gap of learned policies" not in lines
    (row,) = csv.DictReader((tmp_path / "out/forecast.csv").read_text().splitlines())
    assert (row["forecast"], float(row["forecast_value_low"])) == ("", -40)
    ((axes, curves),) = drawn(folder)
    assert axes.get_ylabel() == "return"
    assert curves == {"forecast": [[100, -23.5]], "targets' mean": [[100, -20]]}
