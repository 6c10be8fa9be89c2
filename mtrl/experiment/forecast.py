"""The forecast of a run, as far as its rehearsal applies to it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from mtrl.experiment.pretrained import learning_config
from mtrl.experiment.setup import Setup
from mtrl.knowledge import Knowledge
from mtrl.methods.online import Online


@dataclass(frozen=True)
class RunForecast:
    """The `points` at the run's budgets and the rehearsed ones, and the rehearsal's `warnings`."""

    points: list[dict[str, Any]] | None = None
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


def forecast_of(setup: Setup, knowledge: Knowledge) -> RunForecast:
    name = setup.model.name
    rehearsal = knowledge.rehearsals.get(name)
    if rehearsal is None or not setup.job.budgeted:
        return RunForecast()
    if rehearsal.unit != setup.job.unit:
        note = f"model={name} is rehearsed in episodes: transfer=online has a forecast."
        return RunForecast(notes=[note])
    if not _solves_as_rehearsed(setup):
        note = "There is no forecast, as another method or sampler was rehearsed."
        return RunForecast(notes=[note])
    budgets = sorted({*rehearsal.budgets, *setup.budgets})
    points = [asdict(rehearsal.forecast(n)) | {"reference": rehearsal.reference} for n in budgets]
    notes = []
    if budgets[-1] > rehearsal.budgets[-1]:
        notes.append(
            f"The rehearsal went up to a budget of {rehearsal.budgets[-1]:,}, "
            "and the forecast stays level from there."
        )
    return RunForecast(points, notes, rehearsal.warnings)


def _solves_as_rehearsed(setup: Setup) -> bool:
    """Episodes are rehearsed with the default agent, and queries as the run that learned asks."""
    method, pretrained = setup.method, setup.pretrained
    if not setup.job.queried:
        return isinstance(method, Online) and method.prior and not method.settings
    return not pretrained or _loop_of(learning_config(pretrained)) == _loop_of(setup.job.config)


def _loop_of(config: Mapping[str, Any]) -> tuple[Any, ...]:
    """The settings that decide a target's queries and its policy, apart from when they stop."""
    stops = dict.fromkeys(["queries", "samples", "tolerance"])
    return config["transfer"] | stops, config["sampler"]
