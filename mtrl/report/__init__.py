"""Aggregate run folders into tables and figures. Importing this loads neither torch nor Hydra."""

from mtrl.report.curves import curves_of
from mtrl.report.runs import read_runs
from mtrl.report.style import Curve, draw_curves, label_axes, new_figure, save_figure
from mtrl.report.summary import differences, queries_to_gap, summarize
from mtrl.report.writer import write_report

__all__ = [
    "Curve",
    "curves_of",
    "differences",
    "draw_curves",
    "label_axes",
    "new_figure",
    "queries_to_gap",
    "read_runs",
    "save_figure",
    "summarize",
    "write_report",
]
