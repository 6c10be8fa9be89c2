"""How the values in the archives of formats 1 and 2 become today's. Nothing is learned here."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from mtrl.files.layout import Layout
from mtrl.knowledge import Knowledge
from mtrl.models.neural.model import NeuralModel, NeuralPrior
from mtrl.models.neural.rounds import Round
from mtrl.models.prior import Learner, Prior
from mtrl.models.tabular.checks import check_exploration
from mtrl.models.tabular.model import TabularModel, TabularPrior
from mtrl.rehearsal.bound import Calibration
from mtrl.rehearsal.record import BEST_EPISODE, OWN_TABLE, Rehearsal
from mtrl.runs.migrations import linear, neural
from mtrl.runs.migrations.settings import former_hyperparameters

Stored = dict[str, Any]

_NEURAL = NeuralModel(**former_hyperparameters("neural"))
_TABULAR = TabularModel(**former_hyperparameters("tabular"))

# What stands for a field in a file that is older than it.
ADDED: dict[str, Stored] = {
    "Cells": {"interpolation_dims": _TABULAR.config.interpolation_dims, "tails": None},
    "Collected": {"dropped": [], "demonstrated": None},
    "FeatureMap": {"skip": None, "projection": None, "flags": [], "tied": False},
    "Knowledge": {"tally": None, "practice": None, "control": None},
    "Pool": {"legal": None},
    "Prior": {"vectors": None},
    "Scaling": {"tails": None},
    "Spec": {"box": None, "flags": []},
    "Tally": {"legal": None, "next_legal": None},
    "TaskPrior": {"descriptors": None, "jump_error": 0.0, "goals_differ": False},
    "Transitions": {"legal": None, "next_legal": None},
}


def _calibration(old: Stored | None) -> Calibration | None:
    """Whether the queries were `directed` is a setting of the rehearsal."""
    if old is None:
        return None
    return Calibration(**{name: value for name, value in old.items() if name != "directed"})


def _in_episodes(rehearsal: Rehearsal | None) -> Rehearsal | None:
    return rehearsal and replace(rehearsal, unit="episodes", reference=BEST_EPISODE)


def _tabular_prior(old: Stored) -> Prior:
    """Only the visit counts were stored. The prior is learned from them when it is first needed."""
    counts = old["tally"]
    sources = int(counts.tasks.max()) + 1 if counts else 0
    # The counts show what is unexplored. Whether a cell is the whole state, only new steps can.
    doubts = partial(check_exploration, spec=old["spec"], config=_TABULAR.config)
    return TabularPrior(_TABULAR, old["spec"], sources, counts, doubts=doubts)


def _knowledge(old: Stored) -> Knowledge:
    """It had a field for each part of each model, most of them None."""
    knowledge = Knowledge(old["spec"], {})
    if old["control"] is not None:
        prior = NeuralPrior(_NEURAL, old["spec"], old["control"])
        return knowledge.with_prior(prior, _in_episodes(old["rehearsal"]))
    rehearsal = old["rehearsal"] and replace(
        old["rehearsal"],
        settings={"directed": bool(old["calibration"] and old["calibration"]["directed"])},
        calibration=_calibration(old["calibration"]),
    )
    knowledge = knowledge.with_prior(linear.linear_prior(old, old["priors"]), rehearsal)
    if old["tally"] is None:
        return knowledge
    practice = old["practice"]
    rehearsal = practice and replace(
        practice["rehearsal"],
        unit="episodes",
        reference=OWN_TABLE,
        settings={"optimism": practice["optimism"], "impatience": practice["impatience"]},
        calibration=_calibration(practice["calibration"]),
    )
    return knowledge.with_prior(_tabular_prior(old), rehearsal)


def _round(old: Stored) -> Round:
    return replace(Round(**old), rehearsal=_in_episodes(old["rehearsal"]))


# For the last format that stored a kind in some way, and that kind: the live object, from old
# fields whose values are already restored. A `dict` waits for the object that holds it.
MIGRATIONS: dict[tuple[int, str], Callable[[Stored], Any]] = {
    (2, "Calibration"): dict,
    (2, "Knowledge"): _knowledge,
    (2, "Practice"): dict,
    (2, "Rehearsal"): lambda old: Rehearsal(**old),
    (2, "Round"): _round,
    **linear.MIGRATIONS,
    **neural.MIGRATIONS,
}


def upgrade_progress(saved: Stored) -> Stored:
    """A run's checkpoint. That of the neural model was its `round`, and had no summary."""
    if "round" not in saved:
        return saved
    return {"progress": saved["round"], "points": saved["points"], "summary": {}}


def upgrade_agent(saved: Stored) -> Stored:
    """A saved agent. Format 2 kept no posterior, so a belief works that out from the steps."""
    if "learner" in saved:
        return saved
    if "control" in saved:
        prior: Prior = NeuralPrior(_NEURAL, saved["spec"], saved["control"])
        settings = {"optimism": saved["optimism"]}
        config = _NEURAL.config.with_values(**settings)
        belief = {
            "fine_tuning": saved["alone"],
            "misfit": math.inf if saved["alone"] else 0.0,  # Only its outcome was kept.
            "control": saved["own"] and replace(saved["own"], config=config),
            "vector": saved["vector"],
            "reviewed_steps": saved["trained"],
        }
    else:
        prior = _tabular_prior(saved)
        settings = dict(zip(("optimism", "impatience"), saved["temper"], strict=True))
        belief = {"planned": saved["planned"]}
    learner = Learner(
        prior=prior,
        spec=saved["spec"],
        settings=settings,
        calibration=_calibration(saved["calibration"]),
        episodes=saved.get("episodes"),
        tolerance=saved["tolerance"],
    )
    return {
        "learner": learner,
        "layout": Layout.from_json(saved["layout"]),
        "belief": belief,
        **{name: saved[name] for name in ("seed", "steps")},
    }
