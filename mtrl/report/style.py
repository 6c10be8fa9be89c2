"""The look of every figure. It uses matplotlib's objects alone, so it needs no display."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, NullFormatter

from mtrl.core.atomic import replacing
from mtrl.core.text import printable
from mtrl.report.statistics import Estimate

# From Okabe and Ito's and Paul Tol's colour-blind-safe palettes, less the shades too pale to read.
COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#882255",
    "#888888",
)
# Each curve also has its own marker, so that a figure survives printing in grey.
_MARKERS = "os^DvPX*"
_FONT_SIZE = 9
# Fonts with wide coverage: one that ships with matplotlib, then those of Linux, macOS and Windows.
_FALLBACK_FONTS = ("STIXGeneral", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei")


@dataclass(frozen=True)
class Curve:
    """Values `y` at `x`, in a band from `low` to `high` (NaN where there is none).

    A point at x = 0 costs nothing, so it is drawn as a level line across the panel.
    """

    label: str
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None


def banded_curve(label: str, points: Iterable[tuple[float, Estimate]]) -> Curve:
    """The curve through estimates at some x, with their intervals as its band."""
    table = np.array([(x, y.value, y.low, y.high) for x, y in points], dtype=float)  # None is NaN.
    return Curve(label, *table.reshape(-1, 4).T.tolist())


def new_figure(
    rows: int = 1, columns: int = 1, panel: tuple[float, float] = (4.6, 3.3)
) -> tuple[Figure, list[Axes]]:
    """A figure and its styled panels, row by row. `panel` is the size of each, in inches."""
    figure = Figure(figsize=(columns * panel[0], rows * panel[1]), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(rows * columns)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(which="both", labelsize=_FONT_SIZE - 1)
        axes.grid(color="0.9", linewidth=0.6)
        axes.set_axisbelow(True)
    return figure, panels


def label_axes(axes: Axes, x: str = "", y: str = "", title: str = "") -> None:
    """Name a panel and its axes, in literal text."""
    _literal(axes.set_xlabel(x, fontsize=_FONT_SIZE))
    _literal(axes.set_ylabel(y, fontsize=_FONT_SIZE))
    _literal(axes.set_title(textwrap.fill(title, 60), fontsize=_FONT_SIZE + 1))


def draw_curves(
    axes: Axes,
    curves: Sequence[Curve],
    *,
    log_y: bool = False,
    legend: Literal["inside", "right"] = "inside",
) -> None:
    """Draw up to about nine curves with their bands, over a logarithmic x axis.

    A curve's place in `curves` decides its colour and marker. One without points is left out.
    """
    handles = [_draw(axes, curve, index) for index, curve in enumerate(curves) if len(curve.x)]
    curves = [curve for curve in curves if len(curve.x)]
    _scale_x(axes, [x for curve in curves for x in curve.x if x > 0])
    if log_y:
        use_log_y(axes, [y for curve in curves for y in curve.y if math.isfinite(y)])
    if not curves:
        return
    # A legend skips labels that start with an underscore, so the names are put in afterwards.
    box = axes.legend(
        handles,
        ["curve"] * len(curves),
        fontsize=_FONT_SIZE - 1,
        edgecolor="none",
        loc="upper left" if legend == "right" else "best",
        bbox_to_anchor=(1.01, 1) if legend == "right" else None,
    )
    for text, curve in zip(box.get_texts(), curves, strict=True):
        text.set_text(textwrap.fill(curve.label, 44, max_lines=4, placeholder=" …"))
        _literal(text)


def save_figure(figure: Figure, stem: str | Path) -> None:
    """Write `stem.png` and `stem.pdf`. The same figure always gives the same bytes."""
    with replacing(f"{stem}.png") as file:
        figure.savefig(file, format="png", dpi=200, bbox_inches="tight")
    # Publishers refuse the default Type 3 fonts, and savefig has no argument for this.
    with replacing(f"{stem}.pdf") as file, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(file, format="pdf", bbox_inches="tight", metadata={"CreationDate": None})


def pixels_of(figure: Figure) -> np.ndarray:
    """The figure as RGB pixels, `[height, width, 3]`."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()  # type: ignore[no-untyped-call]
    return np.asarray(canvas.buffer_rgba())[:, :, :3]  # type: ignore[no-untyped-call]


def _literal(text: Text) -> None:
    """Show `text` as it is written: dollar signs and backslashes start no formula."""
    installed = [name for name in _FALLBACK_FONTS if name in get_font_names()]
    text.set(parse_math=False, usetex=False, fontfamily=[*text.get_fontfamily(), *installed])
    text.set_text(printable(text.get_text()))


def _draw(axes: Axes, curve: Curve, index: int) -> Line2D:
    colour = COLOURS[index % len(COLOURS)]
    marker = _MARKERS[index % len(_MARKERS)]
    ends = (curve.y if end is None else end for end in (curve.low, curve.high))
    table = np.array([curve.x, curve.y, *ends], dtype=float)
    table = table[:, table[0].argsort(kind="stable")]
    x, y, low, high = table[:, table[0] > 0]
    (line,) = axes.plot(x, y, color=colour, marker=marker, markersize=4, linewidth=1.4)
    if len(x) > 1:
        axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
    elif len(x) == 1:
        # A band through one point would have no width.
        axes.vlines(x, low, high, color=colour, linewidth=1.4)
    for _, level, bottom, top in table[:, table[0] == 0].T:
        flat = axes.axhline(level, color=colour, linestyle="--", linewidth=1.2)
        if bottom < top:
            axes.axhspan(bottom, top, color=colour, alpha=0.1, linewidth=0)
        line = line if len(x) else flat
    return line


def _scale_x(axes: Axes, values: Sequence[float]) -> None:
    least = min(values, default=1)
    most = max(values, default=1)
    margin = max((most / least) ** 0.04, 1.05) if most > 2 * least else 2
    axes.set_xlim(least / margin, most * margin)
    axes.set_xscale("log")
    if most < 300 * least and most < 1e7:
        # Over so short a span, powers of ten alone would leave one or two ticks.
        steps = LogLocator(subs=(1, 2, 5) if most < 100 * least else (1, 3))
        ends = FixedLocator(sorted({least, most}) if values else [])
        axes.xaxis.set_major_locator(steps if most >= 5 * least else ends)
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda x, _: f"{x:,.0f}" if x >= 1 else f"{x:g}")
        )
        axes.xaxis.set_minor_formatter(NullFormatter())


def use_log_y(axes: Axes, values: Sequence[float]) -> None:
    """Scale y for `values`, but linearly near 0 if need be: a solved task has a gap of 0."""
    most = max(map(abs, values), default=0)
    if most == 0:
        return
    if min(values) > 1e-7 * most:
        axes.set_yscale("log")
    else:
        least = max(min(abs(y) for y in values if abs(y) > 1e-7 * most), 1e-4 * most)
        axes.set_yscale("symlog", linthresh=10 ** math.floor(math.log10(least)), linscale=0.5)
    axes.autoscale(axis="y")
