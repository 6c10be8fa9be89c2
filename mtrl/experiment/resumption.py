"""A run's run.json, and whether a job may go on with what its folder already holds."""

import platform
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from mtrl.core import ranks
from mtrl.core.errors import InputError
from mtrl.core.recipes import code_digests, file_digest, flatten, foreign_code
from mtrl.core.threads import use_threads
from mtrl.experiment.allowance import itemized
from mtrl.experiment.config import Job, resumable_keys
from mtrl.experiment.setup import Setup
from mtrl.runs.books import Books
from mtrl.runs.checkpoint import KNOWLEDGE, MANIFEST, SavedRun
from mtrl.runs.folder import read_json, resume_command
from mtrl.runs.imports import import_digests
from mtrl.runs.ledger import LEDGER
from mtrl.runs.migrations.settings import upgrade_config

_PACKAGES = ("mtrl-linear-mdp", "torch", "numpy", "gymnasium", "hydra-core")


def record_of(setup: Setup, imported: Iterable[str]) -> dict[str, Any]:
    """What run.json says about the run, which is known to have `imported` these files."""
    config = setup.job.config
    lent_model = setup.pretrained and setup.pretrained.manifest.model
    return {
        "config": config,
        "choices": setup.job.choices,
        "chosen": sorted(setup.job.chosen),
        "versions": {"python": platform.python_version()} | {n: _version(n) for n in _PACKAGES},
        "device": str(setup.device),
        "threads": torch.get_num_threads(),
        "ranks": ranks.size(),
        "code": code_digests(config),
        "imports": import_digests([config, setup.training], imported),
        "against_table": setup.reason if setup.model.learns_while_acting else None,
        "checked": setup.env.checked,
        "edits": [],
        "foreign": sorted({*foreign_code([config, setup.training, lent_model])}),
        "allowance": asdict(setup.allowance),
        "inputs": setup.env.inputs,
        "pretrained": setup.pretrained and _provenance(setup.pretrained),
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _provenance(run: SavedRun) -> Any:
    """What a run that borrows the features of `run` records about the one that learned them."""
    learner = {key: run.record.get(key) for key in ("config", "choices", "code")}
    return run.record.get("pretrained") or {"id": file_digest(run.folder / KNOWLEDGE), **learner}


def earlier_record(job: Job, folder: Path) -> dict[str, Any]:
    """The run.json of the job's own unfinished run in `folder`, or nothing if it is free."""
    if not (folder / "run.json").exists():
        if any((folder / name).exists() for name in ("results.json", "checkpoint", "tensorboard")):
            raise InputError(f"{folder} already holds results. Choose another hydra.run.dir.")
        return {}
    earlier = read_json(folder / "run.json")
    if earlier.get("status") == "finished":
        raise InputError(
            f"{folder} holds a finished run, which is never overwritten. "
            "Choose another hydra.run.dir."
        )
    if "config" not in earlier:
        return {}
    free, now = dict.fromkeys(resumable_keys(earlier)), dict(flatten(job.config))
    # A key that is unset now may be newer than the run.
    unset = {key: None for key, value in now.items() if value is None}
    if unset | dict(flatten(upgrade_config(earlier["config"]))) | free != now | free:
        raise InputError(
            f"{folder} holds another, unfinished run. Finish it with "
            f"{resume_command(folder, earlier)}, or choose another hydra.run.dir."
        )
    return earlier


def take_over(setup: Setup, folder: Path) -> tuple[dict[str, Any], Books]:
    """The run.json and the books of a claimed folder, once it is clear that the run may go on."""
    # Another process may have written to the folder before the claim.
    earlier = earlier_record(setup.job, folder)
    record = record_of(setup, earlier.get("imports", ()))
    if earlier:
        record = _continued(record, earlier, folder)
    if earlier and record["ranks"] == 1:
        # Sums depend on how they are split over threads.
        use_threads(record["threads"])
    books = Books(setup.env.meter, folder, earlier["ranks"] if earlier else 0)
    _check_room(setup, books, resume_command(folder, record))
    return record, books


def _continued(record: dict[str, Any], earlier: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The new `record`, with what must stay as it was in the `earlier` one."""
    then, now = ({**each["inputs"], "pretrained": each["pretrained"]} for each in (earlier, record))
    if changed := [key for key in then | now if then.get(key) != now.get(key)]:
        raise InputError(
            f"The files of {' and '.join(changed)} have changed since {folder} started."
        )
    edit = check_edits(record, earlier, folder, record["config"]["allow_edits"])
    return record | {
        "chosen": earlier.get("chosen", []),
        "code": earlier["code"],
        "imports": record["imports"] | earlier["imports"],
        "threads": earlier["threads"],
        "ranks": max(record["ranks"], earlier["ranks"]),
        "edits": [*earlier["edits"], *([edit] if edit else [])],
    }


def check_edits(
    record: Mapping[str, Any], earlier: Mapping[str, Any], folder: Path, allowed: bool
) -> dict[str, str]:
    """The digests that have changed since the `earlier` run.json. Only `allowed` ones may have."""
    known = record["imports"] | earlier["imports"] | earlier["code"]
    for edit in earlier["edits"]:
        known |= edit
    now = record["imports"] | record["code"]
    changed = {name: digest for name, digest in now.items() if known.get(name) != digest}
    if changed and not allowed:
        features = f", where pretrained={folder} reuses the features"
        raise InputError(
            f"The code of {', '.join(changed)} has changed since {folder} started, so old and "
            "new answers could be mixed. The folder is left as it is.\n"
            f"If the earlier answers still hold: {resume_command(folder, record)} "
            "allow_edits=true\nIf not, undo the edit, or start a run in another folder"
            f"{features if (folder / MANIFEST).exists() else ''}."
        )
    return changed


def _check_room(setup: Setup, books: Books, again: str) -> None:
    """Refuse to resume where it is already clear that the limit cannot be kept."""
    meter, allowance = setup.env.meter, setup.allowance
    if meter.limit is None:
        return
    if not books.complete:
        raise InputError(
            f"{LEDGER} is missing or damaged, so the earlier calls are unknown and target.limit "
            f"cannot be kept. To go on without it: {again} target.limit=null"
        )
    spent = max((meter.calls[task] for task in meter.targets), default=0)
    lost = 0 if setup.job.config["target"]["journal"] else spent
    if (needed := max(lost + allowance.total, spent)) > meter.limit:
        unkept = ", whose answers no journal kept" if lost else ""
        raise InputError(
            f"target.limit is {meter.limit}, but each target needs up to "
            f"{itemized(allowance.calls)}. One has already had {spent:,}{unkept}. "
            f"To allow that: {again} target.limit={needed}"
        )
