"""From Hydra's overrides to a `Job`."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from mtrl.cli.main import SUBCOMMANDS
from mtrl.cli.origin import CONFIG_FOLDER as CONFIG_FOLDER
from mtrl.cli.origin import Origin
from mtrl.cli.paths import with_quoted_path
from mtrl.core.errors import InputError
from mtrl.core.recipes import flatten
from mtrl.experiment.config import Job

_SOURCE_SAMPLER = "sampler@source.sampler"
_BUILT_IN = Origin()


def spelled_for_hydra(overrides: Sequence[str]) -> list[str]:
    """Let `source.sampler=NAME` choose an option, as `sampler=NAME` does, and quote paths."""
    chosen = (re.sub(r"^\+*source\.sampler=(?!\{)", f"{_SOURCE_SAMPLER}=", o) for o in overrides)
    return list(map(with_quoted_path, chosen))


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~").replace(_SOURCE_SAMPLER, "source.sampler")


def job_of(
    config: DictConfig,
    choices: Mapping[str, str | None],
    overrides: Sequence[str],
    origin: Origin = _BUILT_IN,
) -> Job:
    """The job of a composed config."""
    groups = {g: name for g, name in choices.items() if name and not g.startswith("hydra")}
    chosen = {key_of(group): name for group, name in groups.items()}
    files = [origin.name, *(f"{group.split('@')[0]}/{name}" for group, name in groups.items())]
    try:
        settings, given = plain_config(config, complete=True), list(map(key_of, overrides))
    except MissingMandatoryValue as error:
        key = error.full_key
        raise InputError(f"{key} is not set, and has no default. Give it as {key}=VALUE.") from None
    # This is settled here, because a resumed run no longer knows which keys were given.
    if chosen.get("representation") == "auto" and _means_linear(settings, chosen, given):
        chosen["representation"] = "linear"
    written = [key for key in _written(config, groups, origin) if key not in given]
    return Job(
        settings, chosen, given, list(overrides), origin.flags, written, [*origin.hidden(files)]
    )


def _written(config: DictConfig, groups: Mapping[str, str], origin: Origin) -> list[str]:
    """The keys that the user's own primary config or preset has changed."""
    preset = groups.get("experiment")
    own_preset = preset and not (CONFIG_FOLDER / "experiment" / f"{preset}.yaml").exists()
    if origin.name == _BUILT_IN.name and not own_preset:
        return []
    options = [f"{g}={name}" for g, name in groups.items() if g != "experiment" or not own_preset]
    with suppress(HydraException):  # The user may have added groups.
        plain = hydra_config(options, Origin(folder=origin.folder, before=origin.before))
        before, after = (
            dict(flatten(cast(dict[str, Any], OmegaConf.to_container(each))))
            for each in (plain, config)
        )
        changed = (key for key, value in after.items() if before.get(key) != value)
        return [key for key in changed if not key.startswith("hydra.")]
    return []


def _means_linear(config: dict[str, Any], choices: Mapping[str, str], given: Sequence[str]) -> bool:
    """Whether the command, or a file that it names, was written for the linear class."""
    if any(key.startswith(("representation.", "fitter")) for key in given):
        return True
    for group, option in (("representation", "linear"), ("fitter", "alternating")):
        default = OmegaConf.load(CONFIG_FOLDER / group / f"{option}.yaml")
        if config.get(group) != OmegaConf.to_container(default, resolve=True):
            return True
    # A preset, like the comparison with each task alone, is about one class.
    fixed = "experiment" in choices or dict(flatten(config)).get("evaluation.alone") is True
    return fixed and "representation" not in given


def plain_config(config: DictConfig, complete: bool = False) -> dict[str, Any]:
    """The resolved settings of a composed config, without Hydra's own. `complete` bars ???."""
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    plain = cast(
        dict[str, Any], OmegaConf.to_container(own, resolve=True, throw_on_missing=complete)
    )
    if not isinstance(plain.get("env"), dict):
        raise InputError("env cannot be removed.")
    plain["env"].pop("recommended", None)
    return plain


def compose(overrides: Sequence[str], origin: Origin = _BUILT_IN) -> Job:
    """The job that these overrides would give on the command line."""
    with explaining(overrides, origin):
        config = hydra_config(overrides, origin)
        return job_of(config, config.hydra.runtime.choices, overrides, origin)


@contextmanager
def explaining(overrides: Sequence[str], origin: Origin) -> Iterator[None]:
    """Turn Hydra's complaints about a config into an `InputError`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        text = str(error).partition("Config search path")[0].strip() or str(error.__cause__)
        if unknown := re.match(r"Could not override '([^']+)'", text):
            text = _unknown_key(unknown[1], overrides, origin)
        if word := re.match(r"Error parsing override '([\w-]+)'\s+missing EQUAL", text):
            text = f"{word[1]} is neither KEY=VALUE nor one of {', '.join(SUBCOMMANDS)}."
        if text.startswith("LexerNoViableAltException"):
            text = f"{text.partition(': ')[2].splitlines()[0]} has a character that needs quotes."
            text += """ Write it as "KEY='VALUE'"."""
        raise InputError(re.sub(r"\n\t", " ", re.sub(r"\n\n+", "\n", text))) from error


def hydra_config(overrides: Sequence[str], origin: Origin = _BUILT_IN) -> DictConfig:
    """The config that Hydra composes from `overrides`, unresolved."""
    spelled = spelled_for_hydra(overrides)
    return origin.loader().load_configuration(origin.name, spelled, RunMode.RUN, from_shell=False)


def _unknown_key(key: str, overrides: Sequence[str], origin: Origin) -> str:
    names = origin.loader().list_groups("")
    groups = [each for each in overrides if key_of(each) in names and "," not in each]
    section, path = hydra_config(groups, origin), key.split(".")
    while len(path) > 1 and path[0] in section and isinstance(section[path[0]], DictConfig):
        section = section[path.pop(0)]
    prefix = key.removesuffix(".".join(path))
    allowed = [str(name) for name in section if name not in ("hydra", "recommended", "_target_")]
    close = difflib.get_close_matches(path[0], allowed, 1)
    guess = f" Did you mean {prefix}{close[0]}?" if close else ""
    where = f" under {prefix[:-1]}" if prefix else ""
    return (
        f"{key} is not a setting here.{guess}\nThe keys{where} are: "
        f"{', '.join(allowed)}.\nFor an argument of your own class, write +{key}=VALUE."
    )
