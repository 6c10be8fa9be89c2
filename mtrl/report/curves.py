"""Learning curves from a summary, and the report's figure of them."""

from collections import defaultdict
from collections.abc import Sequence

from matplotlib.figure import Figure

from mtrl.core.errors import check_choice
from mtrl.report.statistics import Estimate
from mtrl.report.style import (
    COLOURS,
    Curve,
    banded_curve,
    draw_curves,
    label_axes,
    new_figure,
    use_log_y,
)
from mtrl.report.summary import GAPS, Point

X_LABELS = {"queries": "simulator queries per target task", "budget": "budget"}


def curves_of(points: Sequence[Point], x: str = "queries") -> list[Curve]:
    """The mean of each group's methods against `queries` or `budget`.

    A label names the group and the method, or only the one of them that varies among `points`.
    """
    check_choice("x", x, X_LABELS)
    lines: dict[tuple[str, str], list[tuple[float, Estimate]]] = defaultdict(list)
    for point in points:
        if point.mean is not None:
            lines[point.group, point.method].append((getattr(point, x), point.mean))
    groups = {group for group, _ in lines}
    methods = {method for _, method in lines}

    def label(group: str, method: str) -> str:
        if len(groups) == 1:
            return method
        return group if len(methods) == 1 else f"{group}: {method}"

    return [banded_curve(label(*key), line) for key, line in lines.items()]


def curves_figure(points: Sequence[Point], x: str, title: str | None) -> Figure:
    """Every curve in one panel or, if there are more than colours, in panels by method."""
    metric = points[0].metric
    curves = curves_of(points, x)
    panels = [(title or "", curves)]
    if len(curves) > len(COLOURS):
        panels = []
        for method in dict.fromkeys(point.method for point in points):
            scored = [point for point in points if point.method == method and point.mean]
            named = curves_of(scored, x)
            heading = method if len(named) != 1 else f"{scored[0].group}: {method}"
            heading = f"{title}: {heading}" if title else heading
            for start in range(0, len(named), len(COLOURS)):
                panels.append((heading, named[start : start + len(COLOURS)]))

    values = [y for curve in curves for y in curve.y]
    figure, grid = new_figure(len(panels), panel=(7.2, 3.6))
    for axes in grid[1:]:
        axes.sharey(grid[0])
    for axes, (heading, drawn) in zip(grid, panels, strict=True):
        draw_curves(axes, drawn, legend="right")
        label_axes(axes, X_LABELS[x], metric.replace("_", " "), heading)
    if metric in GAPS and max(values) > max(20 * min(values), 1e-9):
        use_log_y(grid[0], values)
    return figure
