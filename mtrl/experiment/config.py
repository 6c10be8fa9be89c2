"""A job's settings, and the checks on them that need no torch and so answer at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mtrl.core.errors import InputError, check_choice, check_flag, check_int

BASELINES = ("scratch", "oracle", "zero_shot")
TRAINING_KEYS = ("representation", "fitter", "trainer", "source")

_SECTIONS = {
    "": (
        *TRAINING_KEYS,
        "env",
        "sampler",
        "transfer",
        "target",
        "evaluation",
        "seed",
        "device",
        "baselines",
        "label",
        "dry_run",
        "pretrained",
        "resume",
        "trust",
        "study",
    ),
    "source.": ("tasks", "samples", "sampler", "repeats", "reuse", "aggregate", "memory"),
    "target.": ("tasks", "journal"),
    "trainer.": (
        "shared",
        "sweeps",
        "next_targets",
        "next_sweeps",
        "ridge",
        "clip",
        "caution",
        "tremble",
    ),
    "evaluation.": ("episodes", "source_tasks", "alone"),
}
_SOURCE_EVALUATION = ("evaluation.source_tasks", "evaluation.alone")
_MAX_TASKS = 100_000


@dataclass(frozen=True)
class Job:
    """One run to make.

    Attributes:
        config: The resolved config.
        choices: The option that was chosen in each config group.
        given: The keys that the user set.
    """

    config: dict[str, Any]
    choices: dict[str, str] = field(default_factory=dict)
    given: Sequence[str] = ()

    @property
    def logged(self) -> bool:
        """Whether the data comes from files. Every other env is a class to build."""
        return "_target_" not in self.config["env"]

    @property
    def budget_key(self) -> str:
        return "queries" if "queries" in self.config["transfer"] else "samples"

    @property
    def budgets(self) -> list[int]:
        value, name = self.config["transfer"].get(self.budget_key), f"transfer.{self.budget_key}"
        return sorted(
            {
                check_int(name, each)
                for each in (value if isinstance(value, list) and value else [value])
            }
        )

    def refuse(self, keys: Sequence[str], reason: str) -> None:
        """Refuse any of `keys`, or a key below one, that the user set but the run would not use."""
        for key in self.given:
            if any(f"{key}.".startswith(f"{unused}.") for unused in keys):
                raise InputError(f"{key} was set, but it has no effect {reason}. Leave it out.")


def check_job(job: Job) -> None:
    """Refuse unknown keys, values of the wrong kind, and settings that would be ignored."""
    config = job.config
    for prefix, allowed in _SECTIONS.items():
        section = config[prefix[:-1]] if prefix else config
        if not isinstance(section, Mapping):
            raise InputError(
                f"{prefix[:-1]} is {section!r}; set one of its keys, "
                f"as in {prefix}{allowed[0]}=VALUE."
            )
        for key in section.keys() ^ set(allowed):
            problem = "is not a setting" if key in section else "cannot be removed"
            raise InputError(f"{prefix}{key} {problem}; the keys here are {', '.join(allowed)}.")
    _check_mappings(job)
    source, trainer = config["source"], config["trainer"]
    check_int("seed", config["seed"], 0, 2**63 - 1)
    check_int("source.samples", source["samples"])
    check_int("target.tasks", config["target"]["tasks"], 1, _MAX_TASKS)
    check_int("evaluation.source_tasks", config["evaluation"]["source_tasks"], 0)
    check_int("evaluation.episodes", config["evaluation"]["episodes"], 2)
    for name, value in (
        ("dry_run", config["dry_run"]),
        ("trust", config["trust"]),
        ("target.journal", config["target"]["journal"]),
        ("source.reuse", source["reuse"]),
    ):
        check_flag(name, value)
    if source["tasks"] is not None:
        check_int("source.tasks", source["tasks"], 0, _MAX_TASKS)
    if config["env"].get("horizon") is not None:
        check_int("env.horizon", config["env"]["horizon"])
    if config["representation"].get("dim") != "auto":
        check_int("representation.dim (a number, or auto)", config["representation"].get("dim"))
    if not isinstance(config["baselines"], list):
        raise InputError(
            f"baselines is {config['baselines']!r}; it must be a list, "
            "such as [scratch,oracle] or []."
        )
    for name in config["baselines"]:
        check_choice("A name in baselines", name, BASELINES)
    job.budgets  # noqa: B018
    if source["tasks"] == 0 and not (
        config["baselines"] and "zero_shot" not in config["baselines"]
    ):
        raise InputError(
            "source.tasks is 0; it must be at least 1, unless baselines has only scratch or oracle."
        )
    if trainer["shared"] and not source["reuse"]:
        raise InputError("trainer.shared is true, which needs source.reuse=true.")
    if check_flag("evaluation.alone", config["evaluation"]["alone"]) and not source["reuse"]:
        raise InputError("evaluation.alone is true, which needs source.reuse=true.")
    _refuse_unused(job)


def _check_mappings(job: Job) -> None:
    """Refuse a single value in the place of a section."""
    config = job.config
    sections = {"env.columns": config["env"].get("columns")} if job.logged else {}
    if "optimizer" in config["fitter"]:
        sections["fitter.optimizer"] = config["fitter"]["optimizer"]
    for key, value in sections.items():
        if not isinstance(value, Mapping):
            raise InputError(f"{key} is {value!r}; set one of its keys, as in {key}.KEY=VALUE.")
    study = config["study"]
    if study is not None and not (isinstance(study, Mapping) and "variants" in study):
        raise InputError(f"study is {study!r}; it must come from a preset, as experiment=NAME.")


def _refuse_unused(job: Job) -> None:
    config = job.config
    if config["source"]["tasks"] == 0:
        unused = [f"source.{key}" for key in _SECTIONS["source."] if key not in ("tasks", "reuse")]
        job.refuse([*unused, *_SOURCE_EVALUATION], "with source.tasks=0")
    if config["pretrained"] is not None:
        job.refuse([*TRAINING_KEYS, *_SOURCE_EVALUATION], "with pretrained=, which brings its own")
    if job.logged:
        unused = [
            "source",
            "target",
            "sampler",
            "evaluation",
            "transfer.queries",
            "transfer.samples",
        ]
        unused += ["transfer.rounds", "transfer.repeats", "transfer.reuse", "transfer.aggregate"]
        job.refuse(unused, "with env=logged, where the files decide the data")
        if config["env"].get("target") is None:
            solved = set(config["baselines"]) - {"zero_shot"}
            job.refuse(["transfer", *(["baselines"] if solved else [])], "without env.target")
    if not config["trainer"]["shared"]:
        unused = [
            "trainer.sweeps",
            "trainer.next_targets",
            "trainer.next_sweeps",
            "trainer.ridge",
            "trainer.caution",
            "source.memory",
        ]
        job.refuse(unused, "with trainer.shared=false")
    for section in ("source", "transfer"):
        if config[section].get("reuse"):
            job.refuse([f"{section}.aggregate"], f"with {section}.reuse=true")
