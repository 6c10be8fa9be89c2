"""The return of each episode, for methods that learn while acting."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from mtrl.report.runs import Run
from mtrl.report.statistics import Estimate, Trial, estimate_mean
from mtrl.report.style import banded_curve, draw_curves, label_axes, new_figure
from mtrl.report.summary import grouped, trial_of

# A long curve has about so many points, each the mean of the episodes since the last.
_POINTS = 25
# Up to so many episodes, the axis is linear.
_FEW = 12


@dataclass(frozen=True)
class Return:
    """One group's method at its largest budget. Episode 0 is the value of one that never learns."""

    group: str
    method: str
    episode: int
    mean: Estimate


def returns_of(runs: Sequence[Run]) -> list[Return]:
    """For each group that has any. Once a target has stopped, its last return stands."""
    points = []
    for group, members in grouped(runs):
        rows = [(trial_of(run, row), row) for run in members for row in run.rows]
        longest = max((row.budget for _, row in rows if row.returns), default=0)
        if not longest:
            continue
        ends = np.unique(np.geomspace(1, longest, _POINTS).round().astype(int)).tolist()
        scores: dict[tuple[str, int], dict[Trial, float]] = defaultdict(dict)
        for trial, row in rows:
            if row.returns and row.budget == longest:
                padded = np.pad(row.returns, (0, longest - len(row.returns)), "edge")
                for end, part in zip(ends, np.split(padded, ends), strict=False):
                    scores[row.method, end][trial] = float(part.mean())
            elif not row.budget and "value" in row.metrics:
                scores[row.method, 0][trial] = row.metrics["value"]
        for (method, episode), values in scores.items():
            points.append(Return(group, method, episode, estimate_mean(values)))
    return points


def returns_figure(points: Sequence[Return], title: str | None = None) -> Figure:
    """A panel for each group."""
    groups = list(dict.fromkeys(point.group for point in points))
    figure, grid = new_figure(len(groups), panel=(7.2, 3.6))
    for axes, group in zip(grid, groups, strict=True):
        lines = defaultdict(list)
        for point in (each for each in points if each.group == group):
            lines[point.method].append((point.episode, point.mean))
        curves = [banded_curve(method, line) for method, line in lines.items()]
        draw_curves(axes, curves, legend="right")
        if (last := max(max(curve.x) for curve in curves)) <= _FEW:
            axes.set(xscale="linear", xlim=(0.7, last + 0.3), xticks=range(1, int(last) + 1))
        heading = ": ".join(filter(None, [title, group if len(groups) > 1 else None]))
        label_axes(axes, "episode on the target task", "return", heading)
    return figure
