"""The whole report: terminal tables, CSV files and the figure."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from rich.console import Console

from mtrl.core.errors import InputError, check_choice, check_float
from mtrl.files.csv_writer import write_csv
from mtrl.report.curves import X_LABELS, curves_figure
from mtrl.report.runs import read_runs
from mtrl.report.statistics import Estimate
from mtrl.report.style import save_figure
from mtrl.report.summary import (
    GAPS,
    Difference,
    Point,
    choose_metric,
    differences,
    queries_to_gap,
    summarize,
)
from mtrl.report.terminal import print_line, print_problems, print_results

_ESTIMATES = ("mean", "iqm")


def write_report(
    folders: Iterable[str | Path] | str | Path,
    out: str | Path,
    *,
    metric: str | None = None,
    gap: float = 0.05,
    x: str = "queries",
    title: str | None = None,
) -> None:
    """Print the tables for the runs in and below `folders`, and write the files into `out`.

    Args:
        metric: A numeric key of the rows of `results.json`. By default `normalized_gap` or,
            where that is unknown, `value` and then `estimated_value`.
        gap: The threshold for the queries needed. It applies to `metric` if that is a gap, and
            otherwise to `normalized_gap`.
        x: The figure's horizontal axis, `queries` or `budget`.
        title: The figure's title.
    """
    check_float("gap", gap)
    check_choice("x", x, X_LABELS)
    out, console = Path(out).expanduser(), Console()
    runs, problems = read_runs(folders)
    if not runs:
        print_problems(console, problems)
        raise InputError("These folders hold no finished run with results to report.")

    metric = choose_metric(runs, metric)
    points, paired = summarize(runs, metric), differences(runs, metric)
    costs = queries_to_gap(runs, gap, metric if metric in GAPS else GAPS[0])

    write_csv(out / "summary.csv", _columns(points, [f.name for f in fields(Point)]))
    write_csv(out / "differences.csv", _columns(paired, [f.name for f in fields(Difference)]))
    write_csv(
        out / "queries_to_gap.csv",
        _columns(costs, ["group", "method", "metric", "gap", "status", "most_queries"])
        | _estimate_columns("queries", [cost.queries for cost in costs]),
    )
    write_csv(
        out / "problems.csv",
        {"folder": [str(p.folder) for p in problems]} | _columns(problems, ["status", "detail"]),
    )
    save_figure(curves_figure(points, x, title), out / "curves")

    # Printed last, so that a reader who closes the pipe early still gets the files.
    print_results(console, points, paired, costs)
    print_problems(console, problems)
    print_line(console, f"Wrote the report to {out}")


def _columns(records: Sequence[object], names: Iterable[str]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for name in names:
        values = [getattr(record, name) for record in records]
        columns |= _estimate_columns(name, values) if name in _ESTIMATES else {name: values}
    return columns


def _estimate_columns(name: str, estimates: Sequence[Estimate | None]) -> dict[str, list[Any]]:
    """Three numeric columns, empty where a number is unknown or infinite."""
    columns = {}
    for column, part in ((name, "value"), (f"{name}_low", "low"), (f"{name}_high", "high")):
        values = [estimate and getattr(estimate, part) for estimate in estimates]
        columns[column] = [None if value == math.inf else value for value in values]
    return columns
