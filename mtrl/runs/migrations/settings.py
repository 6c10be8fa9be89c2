"""An earlier release's JSON files and settings, as today's. Importing this loads no torch."""

import copy
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mtrl.core.recipes import flatten

# What a run that is older than a key did in its place.
_ADDED: dict[str, dict[str, Any]] = {
    "evaluation": {"info": ["success"]},
    "model": {"name": "auto"},
    "rehearsal": {"tasks": 0, "episodes": "auto"},
    "source": {"logs": None, "columns": {}, "episode_end": None},
    "target": {"limit": None, "logs": None},
}
_ADDED_TO_LOGS = {
    "action_bounds": None,
    "missing": None,
    "target_tasks": None,
    "unconfounded": False,
}
_REMOVED = ("trainer.tremble", "transfer.tremble")
# Some releases lack these keys, which means the same as these values.
_NEUTRAL_VALUES: dict[str, Any] = {
    "env.action_bounds": None,
    "env.columns.descriptor": None,
    "env.columns.ignore": None,
    "env.columns.legal": None,
    "env.columns.propensity": None,
    "env.columns.time": None,
    "env.controller": None,
    "env.demonstrations": None,
    "env.describe": None,
    "env.missing": None,
    "env.names": None,
    "env.target_tasks": None,
    "env.unconfounded": False,
    "env.workers": 1,
    "evaluation.info": ["success"],
    "extend": None,
    "source.columns": {},
    "source.episode_end": None,
    "source.logs": None,
    "target.limit": None,
    "target.logs": None,
    "trainer.tremble": 0.0,
    "transfer.directed": "auto",
    "transfer.handover": "auto",
    "transfer.tolerance": None,
    "transfer.tremble": 0.0,
}


def former_hyperparameters(model: str) -> dict[str, Any]:
    """Those of a `model` in formats 1 and 2, which stored none."""
    text = Path(__file__).with_name("format_2.toml").read_text("utf-8")
    return dict(tomllib.loads(text)[model])


def upgrade_json(name: str, content: dict[str, Any]) -> dict[str, Any]:
    """The `content` of the file of this `name`, with the keys that it is older than."""
    if name == "manifest.json":
        return {"model": {}} | content
    if name == "run.json":
        # Format 1 has only its digests to show that it names code outside mtrl.
        origin = content.get("pretrained")
        code = content.get("code") or (isinstance(origin, dict) and origin.get("code"))
        return {"foreign": code, "imports": {}, "edits": [], "ranks": 1} | content
    return content


def upgrade_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a stored `config`, with today's keys. What is damaged is left to the schema."""
    upgraded = {"extend": None} | copy.deepcopy(dict(config))
    for name, added in _ADDED.items():
        if isinstance(section := upgraded.setdefault(name, {}), dict):
            upgraded[name] = added | section
    if isinstance(env := upgraded.get("env"), dict) and "_target_" not in env:
        upgraded["env"] = _ADDED_TO_LOGS | env
    for name, key in (each.split(".") for each in _REMOVED):
        section = upgraded.get(name)
        # A user's own method may have an argument of the same name.
        if isinstance(section, dict) and str(section.get("_target_", "mtrl.")).startswith("mtrl."):
            section.pop(key, None)
    return upgraded


def lost_settings(config: Mapping[str, Any]) -> list[str]:
    """A note on each setting that a stored `config` relied on, and that `upgrade_config` drops."""
    before, after = dict(flatten(config)), dict(flatten(upgrade_config(config)))
    return [
        f"{key} was {before[key]}. It no longer exists, and the run goes on without it."
        for key in _REMOVED
        if before.get(key) and key not in after
    ]


def comparable_choices(record: Mapping[str, Any]) -> dict[str, Any]:
    """The option of each config group. A run from before the group `model` has `auto`."""
    return {"model": "auto", **(record.get("choices") or {})}


def comparable_config(record: Mapping[str, Any]) -> dict[str, Any]:
    """The config by dotted key, less what differs only because the release does."""
    config = {"model.name": "auto", **dict(flatten(record["config"]))}
    # Only a shared fit makes sweeps, and their default differs between releases.
    if config.get("trainer.shared") is False:
        config.pop("trainer.sweeps", None)
    return {
        key: value for key, value in config.items() if (key, value) not in _NEUTRAL_VALUES.items()
    }
