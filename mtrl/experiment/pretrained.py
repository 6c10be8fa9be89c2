"""`pretrained=`: the run that lends a job its features and its model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from mtrl.core.errors import InputError
from mtrl.core.recipes import (
    Unit,
    foreign_code,
)
from mtrl.experiment.config import TRAINING_KEYS
from mtrl.models.base import Model
from mtrl.runs.checkpoint import MANIFEST, SavedRun, load_run
from mtrl.runs.folder import require_trust
from mtrl.runs.migrations.settings import upgrade_config


def learning_config(run: SavedRun) -> dict[str, Any]:
    """The config of the run that learned the features of `run`, which may have borrowed them."""
    return upgrade_config((run.record.get("pretrained") or run.record)["config"])


def load_pretrained(
    config: Mapping[str, Any], folder: Path, device: torch.device, resumed: bool
) -> SavedRun | None:
    """The run that has the features. A run's first step is to copy them to its `folder`."""
    if config["pretrained"] is None:
        return None
    lender = Path(str(config["pretrained"]))
    if resumed and (folder / MANIFEST).exists():
        lender = folder
    elif resumed and not lender.expanduser().exists():
        raise InputError(
            f"{folder} takes its features from {lender}, which is no longer there. "
            "If it has moved, add pretrained=NEW_PLACE."
        )
    return load_run(lender, trust=config["trust"], device=device)


def lent_training(pretrained: SavedRun, trust: bool) -> dict[str, Any]:
    config = learning_config(pretrained)
    require_trust(foreign_code(config["fitter"]), pretrained.folder, trust)
    training = {key: config[key] for key in TRAINING_KEYS}
    return training | {"representation": pretrained.manifest.representation}


def lent_model(pretrained: SavedRun, wanted: Model, unit: Unit) -> Model:
    """The `wanted` kind of model, with the hyperparameters that the pretrained run gave it."""
    prior = replace(pretrained.knowledge, model=wanted.name).prior_for(unit)
    if prior.model.name != wanted.name:
        raise InputError(f"{pretrained.folder} has no prior of model={wanted.name}.")
    prior.complete()  # It may turn out not to exist.
    return prior.model
