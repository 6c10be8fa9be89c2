"""How errors scale with each quantity in Theorem 1, with fitted log-log slopes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.table import Table

from mtrl.experiment import terminal
from mtrl.files.csv_writer import write_csv
from mtrl.report import Curve, draw_curves, label_axes, new_figure, save_figure
from mtrl.report.runs import Run
from mtrl.runs.folder import read_json

_RESAMPLES = 2000
_COLUMNS = ("against", "measure", "slope", "low", "high", "theorem")


@dataclass(frozen=True)
class _Axis:
    """A panel: the variants whose names start with `prefix`, and the bound's slope in `symbol`."""

    symbol: str
    prefix: str
    bound: float
    read: Callable[[Any, Any], float]


# The slopes are those of the term that dominates in each panel's setting.
_AXES = (
    _Axis("n", "samples", -0.5, lambda config, row: row["budget"]),
    _Axis("N", "source_samples", -0.5, lambda config, row: config["source"]["samples"]),
    _Axis("T", "source_tasks", -0.5, lambda config, row: config["source"]["tasks"]),
    _Axis("κ", "kappa", 0.5, lambda config, row: config["env"]["imbalance"]),
    _Axis("d", "dim", 1.0, lambda config, row: config["env"]["dim"]),
    _Axis("D", "input_dim", 0.0, lambda config, row: config["env"]["input_dim"]),
)


def theory(runs: Sequence[Run], stem: Path) -> None:
    figure, grid = new_figure(2, 3, panel=(4.3, 3.5))
    slopes: list[tuple[Any, ...]] = []
    for axis, axes in zip(_AXES, grid, strict=True):
        curves = []
        for measure, (x, values) in _measurements(axis, runs).items():
            resamples = np.random.default_rng(0).integers(
                len(values), size=(_RESAMPLES, len(values))
            )
            means = np.vstack([values.mean(0), values[resamples].mean(1)]).clip(min=1e-12)
            fitted = np.polyfit(np.log(x), np.log(means).T, 1)[0]
            low, high = np.quantile(means[1:], [0.025, 0.975], axis=0)
            curves.append(
                Curve(f"{measure}: {fitted[0]:+.2f}", x.tolist(), means[0].tolist(), low, high)
            )
            interval = np.quantile(fitted[1:], [0.025, 0.975])
            slopes.append((axis.symbol, measure, fitted[0], *interval, axis.bound))
        draw_curves(axes, curves, log_y=True)
        label_axes(
            axes, axis.symbol, "", f"Against {axis.symbol}; Theorem 1's slope is {axis.bound:+g}"
        )
    save_figure(figure, stem)
    columns = {name: [row[place] for row in slopes] for place, name in enumerate(_COLUMNS)}
    write_csv(stem.with_name("slopes.csv"), columns)
    table = Table(*_COLUMNS, box=None)
    for symbol, measure, *numbers in slopes:
        table.add_row(symbol, measure, *(f"{number:+.2f}" for number in numbers))
    terminal.console().print(table)


def _measurements(axis: _Axis, runs: Sequence[Run]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each measure, the settings `[X]` and its means over tasks `[seeds, X]`."""
    measured: dict[str, dict[float, dict[int, list[float]]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(list))
    )
    kappas: dict[float, list[float]] = defaultdict(list)
    for run in runs:
        if not run.folder.parent.name.startswith(axis.prefix):
            continue
        results = read_json(run.folder / "results.json")
        distance = max(level["subspace_distance"] for level in results["source"]["levels"])
        for row in results["rows"]:
            measures = {"Q error of scratch": row["max_q_error"]}
            x = axis.read(run.config, row)
            if row["method"] == "learned":
                measures = {"Q error": row["max_q_error"], "value gap": row["gap"]}
                if axis.symbol in ("N", "T"):  # Elsewhere the source data is ample.
                    measures["‖P⊥B*‖"] = distance
                kappas[x].append(max(kappa or np.inf for kappa in row["kappa"]))
            for name, value in measures.items():
                measured[name][x][run.seed].append(value)
    table = {}
    for name, by_x in measured.items():
        settings = sorted(by_x)
        values = [[np.mean(by_x[x][seed]) for x in settings] for seed in sorted(by_x[settings[0]])]
        # The unbalanced basis is set by its imbalance, and drawn at the κ that results.
        shown = [np.mean(kappas[x]) for x in settings] if axis.symbol == "κ" else settings
        table[name] = (np.array(shown, float), np.array(values))
    return table
