"""The forecast of a run, as far as its rehearsal applies to it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from mtrl.experiment.setup import Setup
from mtrl.knowledge import Knowledge
from mtrl.runs.migrations.settings import upgrade_config


def forecast_of(
    setup: Setup, knowledge: Knowledge
) -> tuple[list[dict[str, Any]] | None, list[str], list[str]]:
    """The forecast at the run's budgets and the rehearsed ones, notes on it, and warnings."""
    job, model = setup.job, setup.model
    rehearsal = knowledge.rehearsals.get(model.name)
    informed = job.config["transfer"].get("prior", True) or job.races_features
    if rehearsal is None or not (job.budgeted and informed):
        return None, [], []
    if rehearsal.unit != job.unit:
        return (
            None,
            [f"model={model.name} is rehearsed in episodes: transfer=online has a forecast."],
            [],
        )
    if not job.races_features and getattr(setup.method, "settings", None):
        return None, ["There is no forecast, as other settings were rehearsed."], []
    if job.races_features and setup.pretrained is not None:
        origin = setup.pretrained.record.get("pretrained") or setup.pretrained.record
        if _loop_of(upgrade_config(origin["config"])) != _loop_of(job.config):
            return None, ["There is no forecast, as another method or sampler was rehearsed."], []
    budgets, notes = sorted({*rehearsal.budgets, *setup.budgets}), []
    if budgets[-1] > rehearsal.budgets[-1]:
        notes.append(
            f"The rehearsal went up to a budget of {rehearsal.budgets[-1]:,}, "
            "and the forecast stays level from there."
        )
    points = [asdict(rehearsal.forecast(n)) | {"reference": rehearsal.reference} for n in budgets]
    return points, notes, list(rehearsal.warnings)


def _loop_of(config: Mapping[str, Any]) -> tuple[Any, ...]:
    """The settings that decide a target's queries and its policy, apart from when they stop."""
    stops = dict.fromkeys(["queries", "samples", "tolerance"])
    return config["transfer"] | stops, config["sampler"]
