"""The report's three tables: results, paired differences, and the queries to reach a gap."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np

from mtrl.core.errors import InputError, check_choice, check_float
from mtrl.report.runs import Row, Run
from mtrl.report.settings import name_experiments
from mtrl.report.statistics import Bootstrap, Estimate, Trial, estimate_mean

GAPS = ("normalized_gap", "gap", "max_gap")
_DEFAULT_METRICS = ("normalized_gap", "value", "total_return", "estimated_value")

# One method's rows, by budget.
_Results = dict[int, dict[Trial, Row]]


@dataclass(frozen=True)
class Point:
    """One group's method at one budget.

    Attributes:
        queries: The mean for one target task.
        seeds: How many distinct seeds have a score.
        clusters: How many units the bootstrap resamples: seeds, or pretrained runs.
        scores: How many (run, task) pairs have a score.
        missing: How many have a null instead. If all do, `mean` and `iqm` are None.
    """

    group: str
    method: str
    budget: int
    queries: float
    metric: str
    seeds: int
    clusters: int
    scores: int
    missing: int
    mean: Estimate | None
    iqm: Estimate | None


@dataclass(frozen=True)
class Difference:
    """The mean of `method` minus `versus`, over the `pairs` of a run and a task that both have."""

    group: str
    method: str
    versus: str
    budget: int
    metric: str
    seeds: int
    pairs: int
    mean: Estimate


@dataclass(frozen=True)
class Cost:
    """The queries of the smallest budget at which the mean `metric` is at most `gap`.

    Attributes:
        status: `reached`, `not reached` or `unknown`.
        most_queries: The queries of the largest budget that was tried.
        queries: Infinite where the gap is not reached, which may hold for just one end of the
            interval. None if the metric is unknown.
    """

    group: str
    method: str
    metric: str
    gap: float
    status: str
    most_queries: float
    queries: Estimate | None


def choose_metric(runs: Sequence[Run], metric: str | None = None) -> str:
    """Check `metric`, or take the first default that every run has, or else that any run has.

    Runs that scored no policy still have their queries.
    """
    known = [{name for row in run.rows for name in row.metrics} for run in runs if run.rows]
    anywhere = set[str]().union(*known)
    if not known and metric not in (None, "queries"):
        raise InputError(f"metric is {metric!r}, but these runs solved no target. Leave it out.")
    if known and metric is not None:
        return check_choice("metric", metric, sorted(anywhere))
    for having in (anywhere.intersection(*known), anywhere):
        for name in _DEFAULT_METRICS:
            if name in having:
                return name
    return "queries"


def summarize(runs: Sequence[Run], metric: str | None = None) -> list[Point]:
    """The mean and the interquartile mean of `metric`, by group, method and budget."""
    metric = choose_metric(runs, metric)
    points = []
    for group, methods in _groups(runs):
        for method, results in methods.items():
            for budget, rows in results.items():
                scores = _scores(rows, metric)
                mean = iqm = None
                if scores:
                    bootstrap = Bootstrap(scores)
                    mean = bootstrap.estimate(bootstrap.means(scores))
                    iqm = bootstrap.estimate(bootstrap.interquartile_means(scores))
                point = Point(
                    group=group,
                    method=method,
                    budget=budget,
                    queries=_queries(rows),
                    metric=metric,
                    seeds=len({trial.seed for trial in scores}),
                    clusters=len({trial.cluster for trial in scores}),
                    scores=len(scores),
                    missing=len(rows) - len(scores),
                    mean=mean,
                    iqm=iqm,
                )
                points.append(point)
    return points


def differences(runs: Sequence[Run], metric: str | None = None) -> list[Difference]:
    """Paired differences between each two methods of a group, at each budget that they share.

    A method that makes no query, as `zero_shot`, is set against every budget of the other.
    """
    metric = choose_metric(runs, metric)
    table = []
    for group, methods in _groups(runs):
        for (method, ours), (versus, theirs) in combinations(methods.items(), 2):
            for budget in sorted(ours.keys() | theirs.keys()):
                first, second = (
                    _scores(results.get(0 if set(results) == {0} else budget, {}), metric)
                    for results in (ours, theirs)
                )
                paired = {trial: first[trial] - second[trial] for trial in first if trial in second}
                if paired:
                    seeds = len({trial.seed for trial in paired})
                    mean = estimate_mean(paired)
                    table.append(
                        Difference(group, method, versus, budget, metric, seeds, len(paired), mean)
                    )
    return table


def queries_to_gap(
    runs: Sequence[Run], gap: float = 0.05, metric: str = "normalized_gap"
) -> list[Cost]:
    """What each group's methods spend to reach `gap`. Budgets are never interpolated."""
    check_choice("metric", metric, GAPS)
    gap = check_float("gap", gap)
    costs = []
    for group, methods in _groups(runs):
        for method, results in methods.items():
            most = max(map(_queries, results.values()))
            status = "unknown"
            if queries := _first_at(results, gap, metric):
                status = "reached" if math.isfinite(queries.value) else "not reached"
            costs.append(Cost(group, method, metric, gap, status, most, queries))
    return costs


def _first_at(results: _Results, gap: float, metric: str) -> Estimate | None:
    curve = [(_queries(rows), _scores(rows, metric)) for rows in results.values()]
    curve = [(queries, scores) for queries, scores in curve if scores]
    if not curve:
        return None
    bootstrap = Bootstrap(trial for _, scores in curve for trial in scores)
    # The slack lets a mean that equals the gap reach it, whatever its sum's rounding.
    spent = [
        np.where(bootstrap.means(scores) <= gap + 1e-12, queries, np.inf)
        for queries, scores in curve
    ]
    return bootstrap.estimate(np.min(spent, axis=0))


def grouped(runs: Sequence[Run]) -> list[tuple[str, list[Run]]]:
    """Each group's name and its runs, in the order in which they are shown."""
    names = name_experiments(list(dict.fromkeys(run.experiment for run in runs)))
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[names[run.experiment]].append(run)
    return [(name, groups[name]) for name in sorted(groups, key=_natural)]


def trial_of(run: Run, row: Row) -> Trial:
    cluster = f"seed {run.seed}" if run.pretrained is None else f"features {run.pretrained}"
    return Trial(cluster, run.seed, row.task)


def _groups(runs: Sequence[Run]) -> Iterator[tuple[str, dict[str, _Results]]]:
    """Each group's name and its methods' results, all in the order in which they are shown."""
    for name, members in grouped(runs):
        methods: dict[str, _Results] = defaultdict(dict)
        for run in members:
            for row in run.rows:
                methods[row.method].setdefault(row.budget, {})[trial_of(run, row)] = row
        order = sorted(methods, key=lambda method: (method != "learned", method))
        yield name, {method: dict(sorted(methods[method].items())) for method in order}


def _natural(name: str) -> list[str | float]:
    """A sort key under which `n=20` comes before `n=100`."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]+)?)", name)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def _scores(rows: Mapping[Trial, Row], metric: str) -> dict[Trial, float]:
    return {trial: row.metrics[metric] for trial, row in rows.items() if metric in row.metrics}


def _queries(rows: Mapping[Trial, Row]) -> float:
    return fmean(row.queries for row in rows.values())
