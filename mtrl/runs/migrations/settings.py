"""Config keys that only the runs of formats 1 and 2 have. Importing this loads no torch."""

from collections.abc import Mapping
from typing import Any

# Each had no effect at 0.
_REMOVED = (("trainer", "tremble"), ("transfer", "tremble"))


def without_removed(config: Mapping[str, Any]) -> dict[str, Any]:
    """A stored `config`, less those keys."""
    kept = dict(config)
    for section, name in _REMOVED:
        if isinstance(kept.get(section), dict):
            kept[section] = {key: value for key, value in kept[section].items() if key != name}
    return kept


def removed_in_use(config: Mapping[str, Any]) -> list[str]:
    """Those of the keys that had an effect in a stored `config`."""
    return [
        f"{section}.{name}"
        for section, name in _REMOVED
        if isinstance(config.get(section), dict) and config[section].get(name)
    ]
