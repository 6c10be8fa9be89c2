"""From Hydra's overrides to a `Job`."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, cast

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import (
    ConfigAttributeError,
    ConfigKeyError,
    MissingMandatoryValue,
    OmegaConfBaseException,
)

from mtrl.cli.main import SUBCOMMANDS
from mtrl.cli.origin import CONFIG_FOLDER as CONFIG_FOLDER
from mtrl.cli.origin import Origin
from mtrl.cli.overrides import key_of, without
from mtrl.core.errors import InputError
from mtrl.core.recipes import flatten
from mtrl.experiment.config import Job

# The names that conf/ reads from env.recommended.
_RECOMMENDED = (
    "tasks, samples, targets, queries, episodes, rollouts, baselines, caution, impatience"
)
# A second place in the defaults list, so that a variant's preset goes on top of the study's.
_VARIANT_PRESET = "experiment@_global_"
# A misspelt key among more than so many gets the nearest one, without a list of all.
_LISTED_KEYS = 30
_BUILT_IN = Origin()


def compose(overrides: Sequence[str], origin: Origin = _BUILT_IN) -> Job:
    """The job that these overrides would give on the command line."""
    with explaining():
        config = origin.compose(overrides)
        return job_of(config, config.hydra.runtime.choices, overrides, origin)


def compose_variant(study: Job, overrides: Sequence[str]) -> Job:
    """The job of one run of a study: all that the study's files set, and then `overrides`."""
    origin, _ = Origin.split(study.flags)
    layers = [each for each in study.overrides if key_of(each) == "experiment"]
    for each in overrides:
        preset = key_of(each) == "experiment"
        layers.append(f"+{_VARIANT_PRESET}={each.partition('=')[2]}" if preset else each)
    with explaining():
        config = origin.compose(layers)
        config.study = None
        choices = dict(config.hydra.runtime.choices)
        choices["experiment"] = choices.pop(_VARIANT_PRESET, None)
        job = job_of(config, choices, overrides, origin)
    return replace(job, written=[*study.written, *(job.written if choices["experiment"] else ())])


def job_of(
    config: DictConfig, choices: Mapping[str, str | None], overrides: Sequence[str], origin: Origin
) -> Job:
    """The job of a composed config."""
    groups = {g: name for g, name in choices.items() if name and not g.startswith("hydra")}
    chosen = {key_of(group): name for group, name in groups.items()}
    files = [origin.name, *(f"{group.split('@')[0]}/{name}" for group, name in groups.items())]
    overrides = without(overrides, ["hydra.searchpath"])  # The origin has it.
    given = list(map(key_of, overrides))
    return Job(
        config=_resolve(config),
        choices=chosen,
        given=given,
        overrides=overrides,
        flags=origin.flags,
        written=[key for key in _written_keys(config, groups, origin) if key not in given],
        notes=list(origin.hidden(files)),
    )


def _written_keys(config: DictConfig, groups: Mapping[str, str], origin: Origin) -> list[str]:
    """The keys that the user's own primary config or preset has changed."""
    options = dict(groups)
    preset = groups.get("experiment")
    if preset and not (CONFIG_FOLDER / "experiment" / f"{preset}.yaml").exists():
        del options["experiment"]
    elif origin.name == _BUILT_IN.name:
        return []
    with suppress(HydraException):  # The user may have added groups.
        plain = replace(origin, name=_BUILT_IN.name).compose([*map("=".join, options.items())])
        before, after = (
            dict(flatten(cast(dict[str, Any], OmegaConf.to_container(each))))
            for each in (plain, config)
        )
        changed = (key for key, value in after.items() if before.get(key) != value)
        return [key for key in changed if not key.startswith("hydra.")]
    return []


def _resolve(config: DictConfig) -> dict[str, Any]:
    """The settings of a composed config as plain values, without Hydra's own."""
    task = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    settings = OmegaConf.to_container(task, resolve=True, throw_on_missing=True)
    if not isinstance(settings, dict) or not isinstance(settings.get("env"), dict):
        raise InputError("env cannot be removed.")
    recommended = settings["env"].pop("recommended", None) or {}
    for name in recommended if isinstance(recommended, dict) else [recommended]:
        if name not in _RECOMMENDED.split(", "):
            raise InputError(
                f"env.recommended has {name}; it may have only {_RECOMMENDED}. "
                "Set any other key by its full name, in a preset or on the command line."
            )
    return cast(dict[str, Any], settings)


@contextmanager
def explaining() -> Iterator[None]:
    """Turn Hydra's complaints about a config into an `InputError`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_explain(error)) from error


def _explain(error: Exception) -> str:
    match error, error.__cause__:
        case MissingMandatoryValue(full_key=key), _:
            return f"{key} is not set, and has no default. Give it as {key}=VALUE."
        case MissingConfigException(missing_cfg_file=str(name), options=options), _:
            listed = f" The options are: {', '.join(options)}." if options else ""
            return f"There is no config {name}.{listed}"
        case OverrideParseException(override=text), _ if "=" not in text:
            return f"{text} is neither KEY=VALUE nor one of {', '.join(SUBCOMMANDS)}."
        case OverrideParseException(override=text), _:
            return f"""Hydra cannot parse {text}. If it needs quotes, write "KEY='VALUE'"."""
        case _, ConfigAttributeError() | ConfigKeyError() as cause if cause.parent_node:
            return _unknown_key(str(cause.full_key), cause.parent_node)
    return str(error) or str(error.__cause__)


def _unknown_key(key: str, section: DictConfig) -> str:
    name = key.rpartition(".")[2]
    allowed = [str(each) for each in section if each not in ("hydra", "recommended", "_target_")]
    close = difflib.get_close_matches(name, allowed, 1)
    guess = f" Did you mean {key.removesuffix(name)}{close[0]}?" if close else ""
    if key == f"model.{name}" and allowed == ["name"]:
        return f"Each model has its own keys, so {key} needs model=linear, tabular or neural too."
    if close and len(allowed) > _LISTED_KEYS:
        return f"{key} is not a setting here.{guess}"
    return (
        f"{key} is not a setting here.{guess}\nThe keys beside it are: {', '.join(allowed)}.\n"
        f"For an argument of your own class, write +{key}=VALUE."
    )
