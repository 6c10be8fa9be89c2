"""The figures that end the presets. Each takes the preset's runs and the stem of its files."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import mtrl
from mtrl.experiment.theory_figure import theory
from mtrl.report import curves_of, draw_curves, label_axes, new_figure, save_figure, summarize
from mtrl.report.runs import Run
from mtrl.report.style import COLOURS
from mtrl.representations import Linear
from mtrl.runs.folder import read_json

_GAP = "normalised gap"
_SHOWN_LEVEL = 5


def figure1(runs: Sequence[Run], stem: Path) -> None:
    figure, (left, right) = new_figure(1, 2)
    points = [
        replace(p, group="scratch" if p.method == "scratch" else f"learned, {p.group}", method="")
        for p in summarize(runs)
    ]
    draw_curves(left, curves_of(points, "budget"), log_y=True)
    label_axes(left, "n, target pairs at each level", _GAP)

    most = max(run.config["source"]["samples"] for run in runs)
    largest = [run for run in runs if run.config["source"]["samples"] == most]
    norms = np.stack([_projected_norms(run.folder) for run in largest])
    cells = "".join(largest[0].config["env"]["maze"]).count(".")
    coordinates = np.arange(1, norms.shape[1] + 1)
    right.bar(coordinates, norms.mean(0), 0.8, color=COLOURS[0], label=f"learned, N = {most:,}")
    right.step(
        coordinates, coordinates <= cells, where="mid", color="black", linewidth=1, label="true B"
    )
    right.legend(frameon=False, fontsize=9)
    label_axes(right, "coordinate i of the observation", "‖B̂₅ᵀeᵢ‖, mean over actions and seeds")
    save_figure(figure, stem)
    print(
        f"‖B̂₅ᵀeᵢ‖ is {norms[:, :cells].mean():.3f} on true coordinates and "
        f"{norms[:, cells:].mean():.3f} on the others."
    )


def figure2(runs: Sequence[Run], stem: Path) -> None:
    kappas = {
        run.config["label"]: read_json(run.folder / "results.json")["rows"][0]["kappa"][0]
        for run in runs
    }
    points = [
        replace(p, group=f"{p.group}, κ = {kappas.get(p.group) or np.inf:.0f}")
        for p in summarize(runs)
    ]
    figure, (axes,) = new_figure()
    draw_curves(axes, curves_of(points, "budget"))
    label_axes(axes, "n, target pairs at each level", _GAP, "True B on two bases")
    save_figure(figure, stem)


def few_queries(runs: Sequence[Run], stem: Path) -> None:
    points = [
        replace(p, group=p.group if p.method == "learned" else p.method, method="")
        for p in summarize(runs)
    ]
    points.sort(key=lambda point: point.group != "bayes")
    figure, (left, right) = new_figure(1, 2, panel=(6.2, 3.7))
    panels = (
        (left, "Against the paper and the baselines", lambda name: not name.startswith("no ")),
        (right, "Without one ingredient", lambda name: name.startswith("no ") or name == "bayes"),
    )
    right.sharey(left)
    for axes, title, shown in panels:
        draw_curves(
            axes,
            curves_of([point for point in points if shown(point.group)]),
            log_y=True,
            legend="right",
        )
        label_axes(axes, "simulator queries for each target task", _GAP, title)
    save_figure(figure, stem)


def _projected_norms(folder: Path) -> np.ndarray:
    """‖B̂ᵀeᵢ‖ for each coordinate of the observation, as a mean over the actions' blocks."""
    knowledge = mtrl.load(folder).knowledge
    module, actions = knowledge.features[:_SHOWN_LEVEL][-1].module, knowledge.spec.num_actions
    assert isinstance(module, Linear)
    norms: np.ndarray = module.matrix(actions).norm(dim=1).view(actions, -1).mean(0).numpy()
    return norms


FIGURES: dict[str, Callable[[Sequence[Run], Path], None]] = {
    figure.__name__: figure for figure in (figure1, figure2, few_queries, theory)
}
