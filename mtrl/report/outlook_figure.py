"""The picture of the forecast, the bound and the true gap, for reports and for TensorBoard."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, SymmetricalLogLocator

from mtrl.report.outlook import Outlook
from mtrl.report.style import Curve, banded_curve, draw_curves, label_axes, new_figure

# Above this the axis turns logarithmic, if a curve goes ten times as high.
_LINEAR_UP_TO = 0.1


def drawable(outlooks: Sequence[Outlook]) -> list[Outlook]:
    """Those that have more to show than verdicts."""
    return [each for each in outlooks if each.has_gap or each.forecast_value]


def outlook_figure(outlooks: Sequence[Outlook], title: str | None = None) -> Figure:
    """A panel for each group: of its gaps or, where it has none, of its returns."""
    groups = list(dict.fromkeys(each.group for each in drawable(outlooks)))
    columns = math.ceil(len(groups) ** 0.5)
    figure, grid = new_figure(math.ceil(len(groups) / columns), columns, panel=(5.4, 3.6))
    for axes, group in zip(grid, groups, strict=False):
        members = [each for each in outlooks if each.group == group]
        heading = ": ".join(filter(None, [title, group if len(groups) > 1 else None]))
        gaps = any(each.has_gap for each in members)
        (_draw_gaps if gaps else _draw_returns)(axes, members)
        quantity = "normalised gap" if gaps else "return"
        label_axes(axes, f"{members[0].unit} per target task", quantity, heading)
    for axes in grid[len(groups) :]:
        axes.remove()
    return figure


def _draw_returns(axes: Axes, outlooks: Sequence[Outlook]) -> None:
    forecasts = [(each.budget, each.forecast_value) for each in outlooks if each.forecast_value]
    scored = [(each.spent, each.value) for each in outlooks if each.value is not None]
    curves = [
        banded_curve("forecast, with its 90% interval", forecasts),
        Curve("targets' mean", [x for x, _ in scored], [y for _, y in scored]),
    ]
    draw_curves(axes, curves)


def _draw_gaps(axes: Axes, outlooks: Sequence[Outlook]) -> None:
    forecasts = [(each.budget, each.forecast) for each in outlooks if each.forecast]
    curves = [banded_curve("forecast, with its 90% interval", forecasts)]
    for label, key in (("bound", "gap_bound"), ("true gap", "normalized_gap")):
        known = [each for each in outlooks if getattr(each, key) is not None]
        curves.append(Curve(label, [e.spent for e in known], [getattr(e, key) for e in known]))
    draw_curves(axes, curves)
    values = [y for curve in curves for y in (*curve.y, *(curve.high or ()))]
    least = min(0, *values)
    most = max(_LINEAR_UP_TO / 2, *values)
    if most > 10 * _LINEAR_UP_TO:
        axes.set_yscale("symlog", linthresh=_LINEAR_UP_TO)
        axes.yaxis.set_major_locator(
            SymmetricalLogLocator(linthresh=_LINEAR_UP_TO, base=10, subs=(1, 3))
        )
        axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"{y:g}"))
    axes.set_ylim(least - 0.03 * min(most, 4 * _LINEAR_UP_TO), 1.15 * most)
