"""What makes two runs repeats of one experiment, and short names for those that differ."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from mtrl.core.recipes import is_below
from mtrl.runs.migrations.settings import comparable_choices, comparable_config

# These say which repeat a run is, where it ran or which rows it has, but not what it measures.
_NOT_SETTINGS = frozenset(
    {
        "allow_edits",
        "baselines",
        "device",
        "dry_run",
        "label",
        "pretrained",
        "rehearsal",
        "resume",
        "seed",
        "target.journal",
        "transfer.episodes",
        "transfer.queries",
        "transfer.samples",
        "trust",
    }
)


@dataclass(frozen=True)
class Setting:
    """One fact about a run.

    Attributes:
        kind: `choice` for a config group's option, `value` for a key, `code` for a user's class.
        key: Dotted, as on the command line.
        value: What is compared.
        text: How the value is shown.
    """

    kind: str
    key: str
    value: str
    text: str = field(compare=False)


@dataclass(frozen=True)
class Experiment:
    """Everything that the runs of one group share."""

    label: str | None
    settings: frozenset[Setting]


def experiment_of(record: Mapping[str, Any]) -> Experiment:
    """The experiment that a parsed `run.json` describes."""
    settings = set(_settings(record, ""))
    pretrained = record.get("pretrained")
    answer = "yes" if pretrained else "no"
    settings.add(Setting("choice", "pretrained", answer, answer))
    if pretrained:
        settings.update(_settings(pretrained, "pretrained."))
    label = record["config"].get("label")
    return Experiment(None if label in (None, "") else str(label), frozenset(settings))


def name_experiments(experiments: Sequence[Experiment]) -> dict[Experiment, str]:
    """A distinct name for each: its label, and the settings that set it apart under that label."""
    names = {}
    seen = Counter[str]()
    for experiment in experiments:
        peers = [other for other in experiments if other.label == experiment.label]
        parts = [experiment.label] if experiment.label else []
        parts += [f"{setting.key}={setting.text}" for setting in _distinguishing(experiment, peers)]
        name = ", ".join(parts) or ("all runs" if len(experiments) == 1 else "other runs")
        seen[name] += 1
        names[experiment] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return names


def _settings(record: Mapping[str, Any], prefix: str) -> Iterator[Setting]:
    for key, option in comparable_choices(record).items():
        # A preset counts through the settings that it makes.
        if key != "experiment" and not key.startswith("hydra/"):
            yield Setting("choice", prefix + key, str(option), str(option))
    for name, digest in (record.get("code") or {}).items():
        yield Setting("code", prefix + name, digest, f"#{digest[:6]}")
    inputs = record.get("inputs") or {}
    online = "episodes" in (record["config"].get("transfer") or ())
    for key, given in comparable_config(record).items():
        # An online agent takes its settings from the rehearsal, so it is another without one.
        if is_below(key, _NOT_SETTINGS) and (key, given, online) != ("rehearsal.tasks", 0, True):
            continue
        value = _plain(given)
        if key in inputs:
            # A file counts by its content, wherever it lies.
            text = f"{PurePath(str(value)).name}#{inputs[key][:6]}"
            yield Setting("value", prefix + key, inputs[key], text)
        else:
            written = json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
            text = value if isinstance(value, str) else written
            yield Setting("value", prefix + key, written, text)


def _plain(value: Any) -> Any:
    """`value` with whole floats as integers, so that `1e5` and `100000` are one setting."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if whole else value


def _distinguishing(experiment: Experiment, peers: Sequence[Experiment]) -> list[Setting]:
    """The settings in which a peer differs, less those that follow from another that is shown."""
    choices = [setting for setting in experiment.settings if setting.kind == "choice"]
    digests = defaultdict(set)
    for setting in (s for peer in peers for s in peer.settings if s.kind == "code"):
        digests[setting.key].add(setting.value)

    def distinguishes(setting: Setting) -> bool:
        if setting.kind == "code":
            return len(digests[setting.key]) > 1
        above = {choice for choice in choices if setting.key.startswith(f"{choice.key}.")}
        return any(above <= peer.settings and setting not in peer.settings for peer in peers)

    shown = set(filter(distinguishes, experiment.settings))
    shown -= {Setting(s.kind, f"pretrained.{s.key}", s.value, s.text) for s in shown}
    return sorted(shown, key=lambda setting: (setting.kind != "choice", setting.key))
