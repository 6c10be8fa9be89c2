"""The report's tables, for a terminal."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mtrl.core.text import printable
from mtrl.report.outlook import Outlook
from mtrl.report.runs import Problem, Run
from mtrl.report.sources import SourceScore
from mtrl.report.statistics import Estimate
from mtrl.report.summary import Cost, Difference, Point, grouped

_SOURCE_FORMATS = {"value": "{:z.4g}", "success": "{:.0%}"}


def print_results(
    console: Console,
    runs: Sequence[Run],
    points: Sequence[Point],
    differences: Sequence[Difference],
    costs: Sequence[Cost],
    outlooks: Sequence[Outlook],
    sources: Sequence[SourceScore],
) -> None:
    """Print each group's tables, with notes on what they lack."""
    for group, members in grouped(runs):
        print_line(console, group, "bold underline")
        if scored := [point for point in points if point.group == group]:
            _print_points(console, scored)
            _print_comparisons(console, scored, differences, costs)
        print_outlooks(console, [each for each in outlooks if each.group == group])
        _print_sources(console, [each for each in sources if each.group == group])
        if pins := Counter(run.pin for run in members if run.pin):
            counts = (f"{pin} in {n} of {len(members)} runs" for pin, n in pins.most_common())
            print_line(console, f"The rehearsal chose {'; '.join(counts)}.")
            console.print()


def print_outlooks(console: Console, outlooks: Sequence[Outlook]) -> None:
    """Print one group's table of the forecast, the bound and the verdicts, if it has any.

    Its figures are gaps or, where it has none, returns.
    """
    if not outlooks:
        return
    gaps = any(each.has_gap for each in outlooks)
    show = ("{:z.3f}" if gaps else "{:z.4g}").format
    lines: list[tuple[float, list[str | None]]] = []
    for each in outlooks:
        expected = each.forecast if gaps else each.forecast_value
        forecast = _interval(expected, show) if expected else None
        if forecast and expected and not gaps and expected.low is None:
            forecast += " (no interval)"
        outcome = each.normalized_gap if gaps else each.value
        means = [x if x is None else show(x) for x in (outcome, each.gap_bound)]
        verdicts = ", ".join(f"{n:,} {verdict}" for verdict, n in each.verdicts.items() if n)
        size = _queries(each.budget)
        if each.spent < each.budget:
            # The forecast is for the whole budget, so an early stop gets its own line.
            if forecast:
                lines.append((each.budget, [size, forecast, None, None, None]))
            size = f"{_queries(each.spent)} of {size}"
            forecast = None
        lines.append((each.spent, [size, forecast, *means, verdicts]))
    rows = [cells for _, cells in sorted(lines, key=lambda line: line[0])]
    last = outlooks[-1]
    headers = [last.unit, "forecast [90%]", "true gap" if gaps else "value", "bound", "verdicts"]
    shown = [index for index in range(len(headers)) if any(row[index] for row in rows)]
    _print_table(
        console,
        f"The {'normalised gap' if gaps else 'return'} of learned policies",
        [headers[index] for index in shown],
        ([row[index] or "-" for index in shown] for row in rows),
    )
    if not gaps and last.forecast_value and last.forecast_value.low is None:
        print_line(console, "An interval takes two held-out sources, which rehearsal.tasks sets.")
    if gaps and last.forecast_value:
        value = _interval(last.forecast_value, "{:z.4g}".format)
        print_line(console, f"A new task should return {value} after {last.budget:,} {last.unit}.")


def print_problems(console: Console, problems: Sequence[Problem]) -> None:
    """List the folders that are left out. Lines, unlike table cells, keep a path in one piece."""
    if problems:
        print_line(console, f"Left out ({len(problems)})", "bold yellow")
    for problem in problems:
        print_line(console, f"  {problem.status}: {problem.folder}: {problem.detail}")


def print_line(console: Console, text: str, style: str = "") -> None:
    """Print `text` as it is written."""
    console.print(_literal(text), style=style, soft_wrap=True)


def _print_points(console: Console, points: Sequence[Point]) -> None:
    metric = points[0].metric
    show = _format_for(points)
    _print_table(
        console,
        metric,
        ["method", "budget", "queries", "seeds", "mean [95%]", "IQM [95%]"],
        (
            [
                point.method,
                f"{point.budget:,}",
                _queries(point.queries),
                str(point.seeds),
                _interval(point.mean, show),
                _interval(point.iqm, show),
            ]
            for point in points
        ),
    )
    notes = []
    if any(point.seeds == 1 for point in points):
        notes.append("There is no interval from one seed.")
    if any(point.clusters == 1 < point.seeds for point in points):
        notes.append("There is no interval where all seeds share one pretrained run.")
    if any(1 < point.clusters < 5 and point.seeds > 1 for point in points):
        notes.append("Intervals from fewer than 5 independent repeats are too narrow.")
    if missing := sum(point.missing for point in points):
        notes.append(f"{missing} rows have no {metric} and are left out.")
    for note in notes:
        print_line(console, note, "yellow")
    if notes:
        console.print()


def _print_sources(console: Console, scores: Sequence[SourceScore]) -> None:
    """The yardsticks and the other keys of `info` are left to the CSV file."""
    means = {(each.task, each.metric): each.mean for each in scores}
    metrics = [metric for metric in _SOURCE_FORMATS if (None, metric) in means]
    _print_table(
        console,
        "The sources' own policies",
        ["source", *(f"{metric} [95%]" for metric in metrics)],
        (
            [
                "mean" if task is None else task,
                *(
                    _interval(means.get((task, key)), _SOURCE_FORMATS[key].format)
                    for key in metrics
                ),
            ]
            for task in dict.fromkeys(each.task for each in scores)
        ),
    )


def _print_comparisons(
    console: Console,
    points: Sequence[Point],
    differences: Sequence[Difference],
    costs: Sequence[Cost],
) -> None:
    """For the group of `points`. Differences between baselines are left to the CSV file."""
    group = points[0].group
    show = _format_for(points)
    _print_table(
        console,
        "Paired differences",
        ["methods", "budget", "seeds", "mean [95%]"],
        (
            [f"{d.method} - {d.versus}", f"{d.budget:,}", str(d.seeds), _interval(d.mean, show)]
            for d in differences
            if (d.group, d.method) == (group, points[0].method)
        ),
    )
    _print_table(
        console,
        f"Queries to reach a {costs[0].metric} of {costs[0].gap:g}",
        ["method", "queries [95%]", "most tried"],
        (
            [cost.method, _interval(cost.queries, _queries), _queries(cost.most_queries)]
            for cost in costs
            if cost.group == group and cost.queries is not None
        ),
    )


def _print_table(
    console: Console, title: str, headers: Sequence[str], rows: Iterable[Sequence[str]]
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        table.add_column(_literal(header), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_literal, row))
    if table.row_count:
        print_line(console, title, "italic")
        console.print(table, "")


def _literal(text: str) -> Text:
    """Text that is neither markup nor, through control characters, a command to the terminal."""
    return Text(printable(text).replace("\n", "\\n"))


def _format_for(points: Sequence[Point]) -> Callable[[float], str]:
    """One number of decimals for a group's tables, so that its columns line up."""
    largest = max((abs(point.mean.value) for point in points if point.mean), default=0) or 1
    decimals = 3 - math.floor(math.log10(2 * largest))
    return (f"{{:z,.{max(decimals, 0)}f}}" if -6 < decimals < 8 else "{:.3g}").format


def _queries(value: float) -> str:
    return f"{value:,.0f}" if math.isfinite(value) else "not reached"


def _interval(estimate: Estimate | None, show: Callable[[float], str]) -> str:
    if estimate is None:
        return "unknown"
    if estimate.low is None or estimate.high is None or estimate.low == math.inf:
        return show(estimate.value)
    return f"{show(estimate.value)} [{show(estimate.low)}, {show(estimate.high)}]"
