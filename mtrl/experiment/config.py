"""A job's settings, and the checks on them that need no torch and so answer at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mtrl.core.errors import InputError, check_int
from mtrl.core.recipes import BUDGET_KEYS, EPISODIC, is_below

TRAINING_KEYS = ("representation", "fitter", "trainer", "source")
# What a run that is older than a key did in its place.
EARLIER_SETTINGS = {"target.limit": None, "rehearsal.tasks": 0, "rehearsal.episodes": "auto"}


@dataclass(frozen=True)
class Job:
    """One run to make.

    Attributes:
        config: The resolved config.
        choices: The option that was chosen in each config group.
        given: The keys that the user set.
        overrides: Those as they were typed, unless the job is resumed.
        flags: Those of the command that say where the user's own YAML files are.
        written: The keys that such a file set.
        notes: On settings and files that have no effect.
    """

    config: dict[str, Any]
    choices: dict[str, str] = field(default_factory=dict)
    given: Sequence[str] = ()
    overrides: Sequence[str] = ()
    flags: Sequence[str] = ()
    written: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)

    @property
    def logged(self) -> bool:
        """Whether the data comes from files. Every other env is a class to build."""
        return "_target_" not in self.config.get("env", ())

    @property
    def untargeted_log(self) -> bool:
        """Whether it is `logged`, and no logged task is a target."""
        env = self.config["env"]
        return self.logged and env["target"] is None and env.get("target_tasks") is None

    @property
    def episodic(self) -> bool:
        """Whether the tasks offer only `reset` and `step`."""
        return bool(self.config["env"].get("_target_") == EPISODIC)

    @property
    def online(self) -> bool:
        """Whether the targets are learned while acting."""
        return self.budget_key == "episodes"

    @property
    def chooses_features(self) -> bool:
        """Whether the run chooses their class. Otherwise `representation=auto` is linear."""
        config, auto = self.config, self.choices.get("representation") == "auto"
        # Where none can be rehearsed by queries, the transitions that are there decide.
        rehearses = self.online or self.logged or config["rehearsal"]["tasks"] != 0
        return auto and config["trainer"]["shared"] and rehearses and config["source"]["tasks"] != 0

    @property
    def chooses_unplayed(self) -> bool:
        """Whether it `chooses_features` from transitions, without playing any policy."""
        return self.chooses_features and (self.online or self.logged)

    @property
    def budget_key(self) -> str:
        return next((key for key in BUDGET_KEYS if key in self.config["transfer"]), "samples")

    @property
    def budgets(self) -> list[int]:
        value = self.config["transfer"].get(self.budget_key)
        values = value if isinstance(value, list) and value else [value]
        return sorted({check_int(f"transfer.{self.budget_key}", each) for each in values})

    def refuse(self, keys: Sequence[str], reason: str) -> None:
        """Refuse any of `keys`, or a key below one, that the user set but the run would not use.

        A file serves many commands, so a key that only it sets gets a note instead.
        """
        for key in _below(self.given, keys):
            raise InputError(f"{key} was set, but it has no effect {reason}. Leave it out.")
        self.note(keys, reason)

    def note(self, keys: Sequence[str], reason: str) -> None:
        """`refuse`, for settings that an earlier release accepted, and that must go on working."""
        unused = _below([*self.given, *self.written], keys)
        self.notes.extend(f"{key} was set, but it has no effect {reason}." for key in unused)


def _below(keys: Sequence[str], sections: Sequence[str]) -> list[str]:
    return [key for key in keys if is_below(key, sections)]


def check_job(job: Job) -> None:
    """Refuse what the schema does not allow, and settings that conflict or would be ignored."""
    # Imported late, so that help needs no pydantic.
    from mtrl.experiment.schema import check_config

    config, study = job.config, job.config.get("study")
    if study is not None and not (isinstance(study, dict) and "variants" in study):
        raise InputError(f"study is {study!r}; it must come from a preset, as experiment=NAME.")
    check_config(config, job.logged)
    job.budgets  # noqa: B018
    source, baselines = config["source"], config["baselines"]
    if source["tasks"] == 0 and (not baselines or {"zero_shot", "lsvi_ucb"} & {*baselines}):
        raise InputError(
            "source.tasks is 0; it must be at least 1, unless baselines has only scratch or oracle."
        )
    if config["target"]["tasks"] == 0 and (
        source["tasks"] == 0 or config["pretrained"] is not None or study
    ):
        raise InputError(
            "target.tasks is 0, which learns from the sources and stops; with source.tasks=0, "
            "pretrained= or a study, it must be at least 1."
        )
    if study and config["target"]["limit"] is not None:
        raise InputError(
            "target.limit holds for one run, and a study makes many on the same targets. "
            "Leave it out, or make the runs one by one."
        )
    _check_access(job)
    for section, flag in (("trainer", "shared"), ("evaluation", "alone")):
        if config[section][flag] and not source["reuse"]:
            raise InputError(f"{section}.{flag} is true, which needs source.reuse=true.")
    if job.choices.get("representation") == "auto" and not job.chooses_features:
        if "representation" in job.given and config["rehearsal"]["tasks"] == 0:
            raise InputError("representation=auto needs a rehearsal, but rehearsal.tasks is 0.")
        if "representation" in job.given and not config["trainer"]["shared"]:
            raise InputError(
                "representation=auto chooses one class for all levels, which needs "
                "trainer.shared=true and source.reuse=true."
            )
        # From here on, and in its folder, the run is one of the linear class.
        job.choices["representation"] = "linear"
    for reason, (applies, keys) in _without_effect(job).items():
        if applies:
            job.refuse(keys.split(), reason)
    if config["transfer"].get("prior") is False:
        unused = ["transfer.outcomes", "transfer.dynamics", *["transfer.tolerance"] * job.online]
        job.note(unused, "with transfer.prior=false")
    if config["evaluation"]["source_tasks"] == 0:
        job.note(["evaluation.alone"], "with evaluation.source_tasks=0")
    if job.choices.get("fitter") == "frozen":
        sweeping = ["trainer.sweeps", "trainer.next_targets", "trainer.next_sweeps"]
        job.note(sweeping, "with fitter=frozen, which trains nothing")
    for key, sampler in (("sampler", config["sampler"]), ("source.sampler", source["sampler"])):
        if sampler.get("basis") is not None:
            job.note([f"{key}.candidates"], "with a basis")


def _check_access(job: Job) -> None:
    """Refuse a method or a baseline that the tasks' kind of access cannot serve."""
    config = job.config
    if job.episodic and not job.online:
        raise InputError(
            "These tasks offer only reset and step, so they need transfer=online. The other "
            "methods choose the states that they query."
        )
    if job.online and job.logged and not job.untargeted_log:
        raise InputError(
            "transfer=online acts, which a log cannot. Leave env.target out, and give the run's "
            "folder to a live task, with pretrained= or with mtrl.load(DIR).agent()."
        )
    if (barred := "oracle" if job.online else "lsvi_ucb") in config["baselines"]:
        needs = "does not go with" if job.online else "needs"
        raise InputError(f"baselines has {barred}, which {needs} transfer=online.")
    if job.online and not (config["source"]["reuse"] and config["trainer"]["shared"]):
        raise InputError("transfer=online needs source.reuse=true and trainer.shared=true.")


def resumable_keys(record: Mapping[str, Any]) -> list[str]:
    """The keys that may change when the run of `record` resumes. Digests vouch for moved files."""
    moved = [*(record.get("inputs") or ()), *(["pretrained"] if record.get("pretrained") else [])]
    return ["trust", "allow_edits", "device", "target.limit", "target.journal", *moved]


def check_files(job: Job, pretrained: bool) -> None:
    """Refuse a run on logs that lacks a file or its horizon, or has a file that it cannot use."""
    env = job.config["env"]
    if job.logged and pretrained and (env["source"] is not None or env["target"] is None):
        raise InputError("With pretrained=, env=logged takes env.target and no env.source.")
    for key, what in (("source", "the old tasks' file"), ("horizon", "how many steps to plan")):
        if job.logged and not pretrained and env[key] is None:
            raise InputError(f"env.{key} is not set; without pretrained=, it must be {what}.")


def _without_effect(job: Job) -> dict[str, tuple[bool, str]]:
    """For each setting, whether the job has it, and the keys that it leaves without effect."""
    config, source, untargeted = job.config, job.config["source"], "transfer"
    if job.choices.get("transfer") == "bayes":  # It plans without data too, so its planner counts.
        untargeted = "transfer.prior transfer.outcomes transfer.dynamics transfer.fallback"
    if job.online:  # It is rehearsed for its number of episodes.
        untargeted = "transfer.prior transfer.tolerance transfer.optimism transfer.impatience"
    baselines = "baselines" if set(config["baselines"]) - {"zero_shot"} else ""
    return {
        "with source.tasks=0": (
            source["tasks"] == 0,
            "source.samples source.sampler source.repeats source.aggregate source.memory "
            "evaluation.source_tasks evaluation.alone rehearsal transfer.tolerance",
        ),
        "with pretrained=, which brings its own": (
            config["pretrained"] is not None,
            f"{' '.join(TRAINING_KEYS)} evaluation.source_tasks evaluation.alone"
            + " rehearsal" * (not job.online),
        ),
        "with env=logged, where the files decide the data": (
            job.logged,
            "source target sampler evaluation transfer.queries transfer.samples transfer.rounds "
            "transfer.repeats transfer.reuse transfer.aggregate transfer.tolerance "
            "transfer.directed" + " rehearsal" * (not job.online),
        ),
        "with transfer=online, which is rehearsed in the sources' own tables": (
            job.online,
            "sampler rehearsal.episodes",
        ),
        "on tasks that offer only reset and step": (
            job.episodic,
            "source.sampler source.repeats source.memory evaluation.source_tasks evaluation.alone",
        ),
        "with rehearsal.tasks=0": (config["rehearsal"]["tasks"] == 0, "rehearsal.episodes"),
        "without env.target": (
            job.untargeted_log,
            f"{untargeted} {baselines}",
        ),
        "with target.tasks=0": (config["target"]["tasks"] == 0, f"target.limit {baselines}"),
        "with trainer.shared=false": (
            not config["trainer"]["shared"],
            "trainer.sweeps trainer.next_targets trainer.next_sweeps trainer.ridge "
            "trainer.caution source.memory",
        ),
        "with source.reuse=true": (source["reuse"], "source.aggregate"),
        "with transfer.reuse=true": (config["transfer"].get("reuse"), "transfer.aggregate"),
        "in a preset, which sets it for each of its runs": (config["study"], "label pretrained"),
    }
