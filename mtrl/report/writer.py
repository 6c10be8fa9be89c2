"""The whole report: terminal tables, CSV files and figures."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from rich.console import Console

from mtrl.core.errors import InputError, check_choice
from mtrl.files.csv_writer import write_csv
from mtrl.report.curves import X_LABELS, curves_figure
from mtrl.report.outlook import Outlook, outlooks
from mtrl.report.outlook_figure import drawable, outlook_figure
from mtrl.report.returns import Return, returns_figure, returns_of
from mtrl.report.runs import Problem, read_runs
from mtrl.report.sources import SourceScore, source_scores
from mtrl.report.statistics import Estimate
from mtrl.report.style import save_figure
from mtrl.report.summary import (
    GAPS,
    Cost,
    Difference,
    Point,
    choose_metric,
    differences,
    queries_to_gap,
    summarize,
)
from mtrl.report.terminal import print_line, print_problems, print_results

_ENDS = {"": "value", "_low": "low", "_high": "high"}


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
            where that is unknown, `value`, `total_return`, `estimated_value` and then `queries`.
        gap: The threshold for the queries needed. It applies to `metric` if that is a gap, and
            otherwise to `normalized_gap`.
        x: The learning curves' horizontal axis, `queries` or `budget`.
        title: The figures' title.
    """
    check_choice("x", x, X_LABELS)
    out = Path(out).expanduser()
    console = Console()
    runs, problems = read_runs(folders)
    if not runs:
        print_problems(console, problems)
        raise InputError("These folders hold no finished run with results to report.")

    metric = choose_metric(runs, metric)
    points = summarize(runs, metric)
    paired = differences(runs, metric)
    costs = queries_to_gap(runs, gap, metric if metric in GAPS else GAPS[0])

    write_csv(out / "summary.csv", _columns(Point, points))
    write_csv(out / "differences.csv", _columns(Difference, paired))
    write_csv(out / "queries_to_gap.csv", _columns(Cost, costs))
    write_csv(out / "problems.csv", _columns(Problem, problems))
    if points:
        save_figure(curves_figure(points, x, title), out / "curves")
    if forecasts := outlooks(runs):
        write_csv(out / "forecast.csv", _columns(Outlook, forecasts))
    if drawable(forecasts):
        save_figure(outlook_figure(forecasts, title), out / "forecast")

    if returns := returns_of(runs):
        write_csv(out / "returns.csv", _columns(Return, returns))
        save_figure(returns_figure(returns, title), out / "returns")

    if sources := source_scores(runs):
        write_csv(out / "sources.csv", _columns(SourceScore, sources))

    # Printed last, so that a reader who closes the pipe early still gets the files.
    print_results(console, runs, points, paired, costs, forecasts, sources)
    print_problems(console, problems)
    print_line(console, f"Wrote the report to {out}")


def _columns(kind: type, records: Sequence[object]) -> dict[str, Any]:
    """A column for each field. An estimate takes three, empty where it is unknown or infinite."""
    columns = {}
    for field in fields(kind):
        values = [getattr(record, field.name) for record in records]
        if field.type not in (Estimate, Estimate | None):
            columns[field.name] = values
            continue
        for suffix, part in _ENDS.items():
            numbers = [estimate and getattr(estimate, part) for estimate in values]
            columns[field.name + suffix] = [None if x == math.inf else x for x in numbers]
    return columns
