"""`extend=`: the finished run that a job goes on learning from."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from mtrl.core.errors import InputError
from mtrl.core.recipes import flatten, is_below
from mtrl.files.layout import Layout
from mtrl.models.base import Checkpoint
from mtrl.runs import archive
from mtrl.runs.checkpoint import PROGRESS, load_run
from mtrl.runs.migrations.settings import upgrade_config

# What decides the old steps, and the networks that learned from them.
_KEPT = ("env", "model", "representation", "seed")
_FREE = ("env.num_tasks", "env.tasks", "env.controller", "env.describe", "env.names", "env.workers")


@dataclass(frozen=True)
class Extended:
    """The last `checkpoint` of a run that took so many `steps` on its sources."""

    checkpoint: Checkpoint
    steps: int
    layout: Layout


def open_extended(config: Mapping[str, Any], sources: int, device: torch.device) -> Extended:
    """That of `config`'s `extend`, if this job with so many `sources` can go on from it."""
    run = load_run(Path(str(config["extend"])), trust=config["trust"], device=device)
    if run.record.get("status") != "finished":
        raise InputError(f"{run.folder} is unfinished. Finish it first, with resume=.")
    if not (run.folder / PROGRESS).exists() or run.config["pretrained"] is not None:
        raise InputError(
            f"{run.folder} cannot be extended. Only a run of the neural model on live sources "
            "keeps their steps, and none of formats 1 and 2 did."
        )
    theirs, ours = dict(flatten(upgrade_config(run.config))), dict(flatten(config))
    for key in sorted(theirs.keys() | ours.keys()):
        if is_below(key, _KEPT) and key not in _FREE and theirs.get(key) != ours.get(key):
            raise InputError(
                f"{key} is {ours.get(key)!r}, but {run.folder} had {theirs.get(key)!r}. An "
                "extension keeps the env, the model, the representation and the seed."
            )
    summary = run.results["source"]
    tasks, samples, wanted = summary["tasks"], summary["samples"], config["source"]["samples"]
    if (theirs.get("env.tasks") or [])[:tasks] != (ours.get("env.tasks") or [])[:tasks]:
        raise InputError(f"env.tasks must begin with the {tasks} sources of {run.folder}.")
    if sources < tasks or wanted < samples or (sources, wanted) == (tasks, samples):
        raise InputError(
            f"{run.folder} had {tasks} sources of {samples:,} steps, and this run has {sources} of "
            f"{wanted:,}. Raise source.samples or the number of sources, and lower neither."
        )
    saved = archive.load(run.folder / PROGRESS, partial(copy.deepcopy, run.blank_module()), device)
    return Extended(saved["progress"], tasks * samples, run.layout)
