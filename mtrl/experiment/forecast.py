"""The forecast of a run, as far as its rehearsal applies to it."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from mtrl.experiment.setup import Setup
from mtrl.knowledge import Knowledge
from mtrl.rehearsal.record import Rehearsal
from mtrl.runs.migrations.settings import removed_in_use, without_removed


def rehearsal_of(setup: Setup, knowledge: Knowledge) -> Rehearsal | None:
    """That of the run's kind of method."""
    informed = setup.job.config["transfer"].get("prior", True)
    if knowledge.control is not None:
        return knowledge.rehearsal if informed and setup.job.online else None
    if setup.job.online:
        return knowledge.practice.rehearsal if knowledge.practice and informed else None
    return None if setup.job.logged else knowledge.rehearsal


def forecast_of(
    setup: Setup, knowledge: Knowledge
) -> tuple[list[dict[str, Any]] | None, list[str]]:
    """The forecast at the run's budgets and the rehearsed ones, and notes on its limits."""
    job, rehearsal = setup.job, rehearsal_of(setup, knowledge)
    if rehearsal is None:
        played = knowledge.control and knowledge.rehearsal and not (job.online or job.logged)
        note = (
            "With continuous actions the rehearsal plays episodes: transfer=online has a forecast."
        )
        return None, [note] * bool(played)
    if job.online:
        if {job.config["transfer"].get(key, "auto") for key in ("optimism", "impatience")} != {
            "auto"
        }:
            return None, ["There is no forecast, as other settings were rehearsed."]
    elif setup.pretrained is not None:
        origin = setup.pretrained.record.get("pretrained") or setup.pretrained.record
        same_loop = _loop_of(without_removed(origin["config"])) == _loop_of(job.config)
        if not same_loop or "transfer.tremble" in removed_in_use(origin["config"]):
            return None, ["There is no forecast, as another method or sampler was rehearsed."]
    own = setup.attempts["learned"][1] if setup.attempts else job.budgets
    budgets, notes = sorted({*rehearsal.budgets, *filter(None, own)}), []
    if budgets[-1] > rehearsal.budgets[-1]:
        notes.append(
            f"The rehearsal went up to a budget of {rehearsal.budgets[-1]:,}, "
            "and the forecast stays level from there."
        )
    return [asdict(rehearsal.forecast(budget)) for budget in budgets], notes


def _loop_of(config: Mapping[str, Any]) -> tuple[Any, ...]:
    """The settings that decide a target's queries and its policy, apart from when they stop."""
    stops = dict.fromkeys(["queries", "samples", "tolerance"])
    return config["transfer"] | stops, config["sampler"]
