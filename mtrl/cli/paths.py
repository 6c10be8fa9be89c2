"""The config keys that hold paths, which have characters that Hydra's overrides do not allow."""

import os
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_INPUTS = ("pretrained", "resume", "env.source", "env.target", "env.path")
_OUTPUTS = ("hydra.run.dir", "hydra.sweep.dir")


def with_quoted_path(override: str) -> str:
    """`override` with a ~ expanded, and with quotes around a path that needs them."""
    key, _, value = override.partition("=")
    if key.lstrip("+") not in _INPUTS + _OUTPUTS:
        return override
    if value[:2] in ("'~", '"~') and value[-1] == value[0]:
        return f"{key}={_quoted(value[1:-1])}"
    whole = key.lstrip("+") in _OUTPUTS or os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111
    try:
        swept = OverridesParser.create().parse_override(override).is_sweep_override()
        if not (swept and whole):
            return override
    except HydraException:
        if value[:1] in "'\"[":  # The user meant Hydra's own syntax.
            return override
    return f"{key}={','.join(map(_quoted, [value] if whole else value.split(',')))}"


def anchor_paths(config: dict[str, Any], folder: Path) -> None:
    """Have the relative paths of `config` start from `folder`, wherever the job runs."""
    for key in _INPUTS:
        section, _, name = key.rpartition(".")
        settings = config[section] if section else config
        built_in = str(settings.get("_target_", "mtrl.")).startswith("mtrl.")
        if built_in and settings.get(name) is not None:
            settings[name] = _anchored(settings[name], folder)


def _anchored(path: object, folder: Path) -> object:
    if isinstance(path, list):
        return [_anchored(each, folder) for each in path]
    return str(folder / Path(str(path)).expanduser())


def _quoted(path: str) -> str:
    return QuotedString(os.path.expanduser(path), Quote.single).with_quotes()  # noqa: PTH111
