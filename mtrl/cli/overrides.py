"""Overrides as users type them, whose paths have characters that Hydra's grammar does not allow."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from mtrl.core.recipes import is_below

_INPUTS = ("pretrained", "extend", "resume", "env.source", "env.target", "env.path")
_OUTPUTS = ("hydra.run.dir", "hydra.sweep.dir")
_SOURCE_SAMPLER = "sampler@source.sampler"


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~").replace(_SOURCE_SAMPLER, "source.sampler")


def without(overrides: Sequence[str], sections: Sequence[str]) -> list[str]:
    """The `overrides` whose keys lie in none of the `sections`."""
    return [each for each in overrides if not is_below(key_of(each), sections)]


def spell_for_hydra(overrides: Sequence[str]) -> list[str]:
    """Let `source.sampler=NAME` choose an option, as `sampler=NAME` does, and quote paths."""
    spelled, resumed = [], "resume" in map(key_of, overrides)
    for override in overrides:
        key, _, value = override.lstrip("+").partition("=")
        if key == "source.sampler" and not value.startswith("{"):
            override = f"{_SOURCE_SAMPLER}={value}"
        if resumed and override.startswith("env."):  # The default env need not have the run's keys.
            override = f"++{override}"
        spelled.append(_quote_paths(override) if key in _INPUTS + _OUTPUTS else override)
    return spelled


def anchor_paths(config: dict[str, Any], home: Path | None) -> None:
    """Have the relative paths of `config` start from `home`, if the job has left that folder."""
    if home is None:
        return
    for key in _INPUTS:
        section, _, name = key.rpartition(".")
        settings = config[section] if section else config
        built_in = str(settings.get("_target_", "mtrl.")).startswith("mtrl.")
        if built_in and settings.get(name) is not None:
            settings[name] = _anchored(settings[name], home)


def _anchored(path: object, folder: Path) -> object:
    if isinstance(path, list):
        return [_anchored(each, folder) for each in path]
    return str(folder / Path(str(path)).expanduser())


def _quote_paths(override: str) -> str:
    """`override` with a ~ expanded, and with quotes around a path that needs them."""
    key, _, value = override.partition("=")
    if value[:2] in ("'~", '"~') and value[-1] == value[0]:
        return f"{key}={_quoted(value[1:-1])}"
    # Otherwise commas separate the paths of a sweep.
    one_path = key_of(key) in _OUTPUTS or os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111
    try:
        swept = OverridesParser.create().parse_override(override).is_sweep_override()
        if not (swept and one_path):
            return override
    except HydraException:
        if value[:1] in "'\"[":  # The user meant Hydra's own syntax.
            return override
    return f"{key}={','.join(map(_quoted, [value] if one_path else value.split(',')))}"


def _quoted(path: str) -> str:
    return QuotedString(os.path.expanduser(path), Quote.single).with_quotes()  # noqa: PTH111
