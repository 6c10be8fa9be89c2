"""A run.json of any release, as reports compare it with others. Importing this loads no torch."""

from collections.abc import Mapping
from typing import Any

from mtrl.core.recipes import flatten

# Some releases lack these keys, which means the same as these values.
_NEUTRAL_VALUES = {
    "env.action_bounds": None,
    "env.columns.ignore": None,
    "env.columns.legal": None,
    "env.columns.propensity": None,
    "env.columns.time": None,
    "env.target_tasks": None,
    "env.unconfounded": False,
    "target.limit": None,
    "trainer.tremble": 0.0,
    "transfer.directed": "auto",
    "transfer.tolerance": None,
    "transfer.tremble": 0.0,
}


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
