"""The config of an earlier release's run, as today's. Importing this loads no torch."""

import copy
from collections.abc import Mapping
from typing import Any

from mtrl.core.recipes import flatten

# What a run that is older than a key did in its place.
_ADDED: dict[str, dict[str, Any]] = {
    "model": {"name": "auto"},
    "rehearsal": {"tasks": 0, "episodes": "auto"},
    "target": {"limit": None},
}
_ADDED_TO_LOGS = {"action_bounds": None, "target_tasks": None, "unconfounded": False}
_REMOVED = ("trainer.tremble", "transfer.tremble")


def upgrade_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a stored `config`, with today's keys. What is damaged is left to the schema."""
    upgraded = copy.deepcopy(dict(config))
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
