"""What a job's settings mean where its tasks turn out to have continuous actions."""

from collections.abc import Mapping
from typing import Any

from mtrl.core.errors import InputError
from mtrl.core.recipes import foreign_code
from mtrl.experiment.config import Job
from mtrl.experiment.environment import Environment
from mtrl.models.neural.trials import held_out
from mtrl.representations.building import ACTION_MLP

_OF_TRANSFER = ("directed", "rounds", "caution", "impatience", "outcomes", "dynamics")
UNUSED = (
    *("fitter", "trainer", "sampler", "representation.blocks", "rehearsal.episodes"),
    *(f"source.{key}" for key in ("sampler", "repeats", "reuse", "aggregate", "memory")),
    *(f"evaluation.{key}" for key in ("source_tasks", "alone")),
    *(f"transfer.{key}" for key in (*_OF_TRANSFER, "fallback")),
)


def check_continuous(job: Job, env: Environment) -> None:
    """Refuse what only discrete actions have."""
    config = job.config
    job.refuse(UNUSED, "with continuous actions")
    if config["pretrained"] is not None or job.logged:
        job.refuse(["rehearsal"], "with continuous actions, which only live sources can rehearse")
    if job.choices.get("transfer") in ("ridge", "paper") or config["study"]:
        raise InputError(
            "The paper's method and the presets list every action, which continuous ones do not "
            "allow. Use transfer=bayes or transfer=online."
        )
    if barred := {"oracle", "lsvi_ucb"} & {*config["baselines"]}:
        raise InputError(f"baselines has {min(barred)}, which needs discrete actions.")
    if env.sources and env.sources.samples:
        count, wanted = len(env.sources.access.indices), config["rehearsal"]["tasks"]
        held_out(count, env.sources.samples, env.spec.horizon, wanted)


def recipe_of(job: Job, recipe: Mapping[str, Any]) -> dict[str, Any]:
    """The user's own module, or the network of observations and actions for a built-in class."""
    target = recipe["_target_"]
    if target == ACTION_MLP or any(foreign_code(recipe)):
        return dict(recipe)
    if target == "mtrl.representations.MLP":
        return {key: value for key, value in recipe.items() if key != "blocks"} | {
            "_target_": ACTION_MLP
        }
    if target != "mtrl.representations.Linear" or "representation=linear" in job.overrides:
        raise InputError(
            "With continuous actions, representation is auto, mlp or custom. For linear features, "
            "use representation=mlp 'representation.hidden=[]'."
        )
    return {"_target_": ACTION_MLP, "dim": recipe["dim"]}
