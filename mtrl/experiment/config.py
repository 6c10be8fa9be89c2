"""A job's settings, and the checks on them that need no torch and so answer at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mtrl.core.errors import InputError, check_int
from mtrl.core.recipes import BUDGET_KEYS, EPISODIC, Unit, is_below

TRAINING_KEYS = ("representation", "fitter", "trainer", "source")
SWEEP_KEYS = "trainer.sweeps trainer.next_targets trainer.next_sweeps"

# How a run reaches its tasks: it sets their states, resets and steps them, or reads their log.
AccessKind = Literal["simulator", "live", "log"]

# The methods' keys that need a target. Bayes plans without data too, so its planner's keys do not.
_NEED_A_TARGET = {
    "bayes": "transfer.prior transfer.outcomes transfer.dynamics transfer.fallback",
    "online": "transfer.prior transfer.tolerance transfer.optimism transfer.impatience",
}
_NEED_A_PRIOR = {
    "bayes": "transfer.outcomes transfer.dynamics",
    "online": "transfer.tolerance",
}
_LIVE = (EPISODIC, "mtrl.envs.MetaWorld")
# The baselines that learn nothing, and are only played.
YARDSTICKS = ("random", "controller")
# The baseline that each unit of budgets rules out, and why.
_BARRED = {"episodes": ("oracle", "does not go with"), "queries": ("lsvi_ucb", "needs")}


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
        inherited: The keys that were `chosen` when a resumed or extended run began.
        notes: On settings and files that have no effect.
    """

    config: dict[str, Any]
    choices: dict[str, str] = field(default_factory=dict)
    given: Sequence[str] = ()
    overrides: Sequence[str] = ()
    flags: Sequence[str] = ()
    written: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    inherited: Sequence[str] = ()

    @property
    def chosen(self) -> set[str]:
        """The keys whose values are the user's, and no defaults."""
        return {*self.given, *self.written, *self.inherited}

    @property
    def access(self) -> AccessKind:
        target = self.config.get("env", {}).get("_target_")
        return "log" if target is None else "live" if target in _LIVE else "simulator"

    @property
    def unit(self) -> Unit:
        return "episodes" if self.budget_key == "episodes" else "queries"

    @property
    def untargeted_log(self) -> bool:
        """Whether the data comes from files, and no logged task is a target."""
        env = self.config["env"]
        return self.access == "log" and env["target"] is None and env.get("target_tasks") is None

    @property
    def budgeted(self) -> bool:
        """Whether new tasks are learned within a budget, which a rehearsal can forecast."""
        return (self.access, self.unit) != ("log", "queries")

    @property
    def queried(self) -> bool:
        """Whether new tasks are queried. A rehearsal then queries the sources in the same way."""
        return (self.access, self.unit) == ("simulator", "queries")

    @property
    def chooses_features(self) -> bool:
        """Whether the run chooses their class. Otherwise `representation=auto` is linear."""
        config, auto = self.config, self.choices.get("representation") == "auto"
        able = not self.queried or config["rehearsal"]["tasks"] != 0
        return auto and able and config["trainer"]["shared"] and config["source"]["tasks"] != 0

    @property
    def baselines(self) -> list[str]:
        """By default the user's controller is one, if the targets' policies are played."""
        config, named = self.config, "baselines" in self.chosen
        played = config["evaluation"]["episodes"] != 0 and config["target"]["tasks"] != 0
        adds = self.access == "live" and config["env"].get("controller") and played and not named
        return [*dict.fromkeys([*config["baselines"], *(["controller"] if adds else [])])]

    @property
    def budget_key(self) -> str:
        return next((key for key in BUDGET_KEYS if key in self.config["transfer"]), "samples")

    @property
    def budgets(self) -> list[int]:
        value = self.config["transfer"].get(self.budget_key)
        values = value if isinstance(value, list) and value else [value]
        return sorted({check_int(f"transfer.{self.budget_key}", each) for each in values})

    def refuse(self, keys: Sequence[str], reason: str, but: Sequence[str] = ()) -> None:
        """Refuse any of `keys`, or a key below one, that the user set but the run would not use.

        A file serves many commands, so a key that only it sets gets a note instead. Those
        at or below one of `but` are used.
        """
        for key in _below(self.given, keys, but):
            raise InputError(f"{key} was set, but it has no effect {reason}. Leave it out.")
        for key in _below(self.written, keys, but):
            self.notes.append(f"{key} was set, but it has no effect {reason}.")


def _below(keys: Sequence[str], sections: Sequence[str], but: Sequence[str] = ()) -> list[str]:
    return [key for key in keys if is_below(key, sections) and not is_below(key, but)]


def check_job(job: Job) -> None:
    """Refuse what the schema does not allow, and settings that conflict or would be ignored."""
    # Imported late, so that help needs no pydantic.
    from mtrl.experiment.schema import check_config

    config, study = job.config, job.config.get("study")
    if study is not None and not (isinstance(study, dict) and "variants" in study):
        raise InputError(f"study is {study!r}; it must come from a preset, as experiment=NAME.")
    check_config(config, job.access)
    job.budgets  # noqa: B018
    _check_tasks(config)
    _check_access(job)
    for section, flag in (("trainer", "shared"), ("evaluation", "alone")):
        if config[section][flag] and not config["source"]["reuse"]:
            raise InputError(f"{section}.{flag} is true, which needs source.reuse=true.")
    if job.choices.get("representation") == "auto" and not job.chooses_features:
        _fall_back_to_linear(job)
    for reason, (applies, keys) in _without_effect(job).items():
        if applies:
            job.refuse(keys.split(), reason)


def _check_tasks(config: Mapping[str, Any]) -> None:
    """Refuse a run that lacks the sources or the targets that it needs."""
    sourceless = config["source"]["tasks"] == 0
    baselines = {*config["baselines"]} - {*YARDSTICKS}
    if sourceless and (not baselines or {"zero_shot", "lsvi_ucb"} & baselines):
        raise InputError(
            "source.tasks is 0; it must be at least 1, unless baselines has only scratch or oracle."
        )
    needs_targets = sourceless or config["pretrained"] is not None or config["study"]
    if needs_targets and config["target"]["tasks"] == 0:
        raise InputError(
            "target.tasks is 0, which learns from the sources and stops; with source.tasks=0, "
            "pretrained= or a study, it must be at least 1."
        )
    if config["study"] and config["target"]["limit"] is not None:
        raise InputError(
            "target.limit holds for one run, and a study makes many on the same targets. "
            "Leave it out, or make the runs one by one."
        )


def _fall_back_to_linear(job: Job) -> None:
    """Make the job, also in its folder, one of the linear class, unless the user typed auto."""
    if "representation" in job.given and job.config["rehearsal"]["tasks"] == 0:
        raise InputError("representation=auto needs a rehearsal, but rehearsal.tasks is 0.")
    if "representation" in job.given and not job.config["trainer"]["shared"]:
        raise InputError(
            "representation=auto chooses one class for all levels, which needs "
            "trainer.shared=true and source.reuse=true."
        )
    job.choices["representation"] = "linear"


def _check_access(job: Job) -> None:
    """Refuse a method or a baseline that the tasks' kind of access cannot serve."""
    config = job.config
    barred, relation = _BARRED[job.unit]
    if barred in config["baselines"]:
        raise InputError(f"baselines has {barred}, which {relation} transfer=online.")
    for name in (each for each in config["baselines"] if each in YARDSTICKS):
        if job.access != "live" or config["evaluation"]["episodes"] == 0:
            raise InputError(
                f"baselines has {name}, which is scored by playing it. That needs a live env, "
                "such as env=episodic, and evaluation.episodes above 0."
            )
        if name == "controller" and not config["env"].get("controller"):
            raise InputError("baselines has controller, but env.controller is not set.")
    match job.access, job.unit:
        case "live", "queries":
            raise InputError(
                "These tasks offer only reset and step, so they need transfer=online. The other "
                "methods choose the states that they query."
            )
        case "log", "episodes" if not job.untargeted_log:
            raise InputError(
                "transfer=online acts, which a log cannot. Leave env.target out, and give the "
                "run's folder to a live task, with pretrained= or with mtrl.load(DIR).agent()."
            )
        case _, "episodes" if not (config["source"]["reuse"] and config["trainer"]["shared"]):
            raise InputError("transfer=online needs source.reuse=true and trainer.shared=true.")


def resumable_keys(record: Mapping[str, Any]) -> list[str]:
    """The keys that may change when the run of `record` resumes. Digests vouch for moved files."""
    moved = [*(record.get("inputs") or ()), *(["pretrained"] if record.get("pretrained") else [])]
    return [
        "trust",
        "allow_edits",
        "device",
        "target.limit",
        "target.journal",
        "env.workers",
        *moved,
    ]


def check_files(job: Job, pretrained: bool) -> None:
    """Refuse a run on logs that lacks a file or its horizon, or has a file that it cannot use."""
    env = job.config["env"]
    if job.access != "log":
        return
    if pretrained and (env["source"] is not None or env["target"] is None):
        raise InputError("With pretrained=, env=logged takes env.target and no env.source.")
    for key, what in (("source", "the old tasks' file"), ("horizon", "how many steps to plan")):
        if not pretrained and env[key] is None:
            raise InputError(f"env.{key} is not set; without pretrained=, it must be {what}.")


def _without_effect(job: Job) -> dict[str, tuple[bool, str]]:
    """For each setting, whether the job has it, and the keys that it leaves without effect."""
    config, source = job.config, job.config["source"]
    method = job.choices.get("transfer", "")
    pretrained = config["pretrained"] is not None
    baselines = "baselines" if set(config["baselines"]) - {"zero_shot"} else ""
    hyperparameters = " ".join(f"model.{key}" for key in config["model"] if key != "_target_")
    # The other keys of source also say how target.logs are read.
    sampling = [f"source.{key}" for key in source if key not in ("columns", "episode_end")]
    training = " ".join([*(key for key in TRAINING_KEYS if key != "source"), *sampling])
    sourceless = pretrained or source["tasks"] == 0
    return {
        "with env=logged, where the files decide the data": (
            job.access == "log",
            "source target sampler evaluation transfer.queries transfer.samples transfer.rounds "
            "transfer.repeats transfer.reuse transfer.aggregate transfer.tolerance "
            "transfer.directed",
        ),
        "on tasks that offer only reset and step": (
            job.access == "live",
            "source.sampler source.repeats source.memory evaluation.alone",
        ),
        "with source.tasks=0": (
            source["tasks"] == 0,
            "source.samples source.sampler source.repeats source.aggregate source.memory "
            "evaluation.source_tasks evaluation.alone rehearsal transfer.tolerance",
        ),
        "with pretrained=, which brings its own": (
            pretrained,
            f"{training} {hyperparameters} evaluation.source_tasks evaluation.alone extend",
        ),
        "with pretrained=, which was rehearsed when it learned": (
            pretrained and job.queried,
            "rehearsal",
        ),
        "with env=logged, on which no policy can be played": (not job.budgeted, "rehearsal"),
        "with transfer.prior=false": (
            config["transfer"].get("prior") is False,
            _NEED_A_PRIOR.get(method, ""),
        ),
        "without sources, where baselines lacks controller": (
            job.access == "live" and source["tasks"] == 0 and "controller" not in job.baselines,
            "env.controller",
        ),
        "without sources": (job.access == "live" and sourceless, "env.demonstrations source.logs"),
        "unless the tasks are live envs": (
            job.access != "live",
            "source.logs source.columns source.episode_end evaluation.info target.logs",
        ),
        "without source.logs or target.logs": (
            source["logs"] is None and config["target"]["logs"] is None,
            "source.columns source.episode_end",
        ),
        "without env.controller and sources": (
            not config["env"].get("controller") or source["tasks"] == 0,
            "transfer.handover",
        ),
        "with evaluation.episodes=0": (
            job.access == "live" and config["evaluation"]["episodes"] == 0,
            "evaluation.source_tasks" if config["evaluation"]["source_tasks"] else "",
        ),
        "with evaluation.source_tasks=0": (
            config["evaluation"]["source_tasks"] == 0,
            "evaluation.alone",
        ),
        "with fitter=frozen, which trains nothing": (
            job.choices.get("fitter") == "frozen",
            SWEEP_KEYS,
        ),
        "with a basis": (config["sampler"].get("basis") is not None, "sampler.candidates"),
        "with a basis for the sources": (
            source["sampler"].get("basis") is not None,
            "source.sampler.candidates",
        ),
        "with rehearsal.tasks=0": (config["rehearsal"]["tasks"] == 0, "rehearsal.episodes"),
        "without env.target": (
            job.untargeted_log,
            f"{_NEED_A_TARGET.get(method, 'transfer')} {baselines}",
        ),
        "with target.tasks=0": (
            config["target"]["tasks"] == 0,
            f"target.limit target.logs transfer.handover {baselines}",
        ),
        "with trainer.shared=false": (
            not config["trainer"]["shared"],
            f"{SWEEP_KEYS} trainer.ridge trainer.caution source.memory",
        ),
        "with source.reuse=true": (source["reuse"], "source.aggregate"),
        "with transfer.reuse=true": (config["transfer"].get("reuse"), "transfer.aggregate"),
        "in a preset, which sets it for each of its runs": (
            config["study"],
            "label pretrained extend",
        ),
    }
