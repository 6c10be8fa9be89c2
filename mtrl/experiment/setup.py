"""Builds and checks everything that a job needs, before any long work."""

import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from mtrl.access.generative import Tasks
from mtrl.access.logged import REFINED
from mtrl.core import ranks
from mtrl.core.devices import device_of
from mtrl.core.errors import InputError, check_int
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import Sampler
from mtrl.core.recipes import build, code_digests, file_digest, foreign_code, locate, parameters_of
from mtrl.core.seeding import seeded_globally
from mtrl.experiment.allowance import Allowance, Attempts, allow
from mtrl.experiment.config import TRAINING_KEYS, Job
from mtrl.experiment.continuous import UNUSED, check_continuous, recipe_of
from mtrl.experiment.environment import Environment, build_environment
from mtrl.experiment.methods import baselines_of, method_of, scratch_of
from mtrl.knowledge import Knowledge
from mtrl.learning.candidates import CANDIDATES, SAMPLE, candidates_for
from mtrl.learning.script import Script, script_for
from mtrl.methods.baselines import Scratch
from mtrl.methods.method import Method
from mtrl.methods.online import tally_in
from mtrl.models.tabular.trials import practise
from mtrl.rehearsal.record import OWN
from mtrl.representations import Linear, check_representation
from mtrl.representations.building import build_representation
from mtrl.representations.checks import check_restorable
from mtrl.runs.checkpoint import KNOWLEDGE, MANIFEST, SavedRun, load_run
from mtrl.runs.folder import require_trust
from mtrl.runs.imports import import_digests
from mtrl.runs.migrations.settings import without_removed
from mtrl.trainer import Trainer


@dataclass(frozen=True)
class Setup:
    """The objects of a job.

    Attributes:
        trainer: Until a rehearsal has chosen among the `candidates`, that of the linear class.
        candidates: The trainers to rehearse, by name. One that the user chose is called `OWN`.
        script: The rehearsal, if there is one.
        training: The config that trains the features: the job's own, or the pretrained run's.
        attempts: Those of "learned", if there are features, and then the baselines.
        allowance: What those and their evaluation cost each target.
    """

    job: Job
    device: torch.device
    env: Environment
    trainer: Trainer
    method: Method
    sampler: Sampler
    training: dict[str, Any]
    pretrained: SavedRun | None
    attempts: dict[str, Attempts]
    allowance: Allowance
    candidates: dict[str, Trainer]
    script: Script | None

    def having_chosen(self, name: str) -> "Setup":
        """With that candidate's class as the run's, and so as that of its scratch baseline."""
        if name == OWN:
            return self
        config, attempts = self.job.config, dict(self.attempts)
        trainer = CANDIDATES[name].trainer(self.env.spec, config["seed"], **config["trainer"])
        if "scratch" in attempts and not self.job.online:
            attempts["scratch"] = (
                scratch_of(self.method, self.env, trainer),
                attempts["scratch"][1],
            )
        training = self.training | {"representation": CANDIDATES[name].recipe(self.env.spec)}
        return replace(self, trainer=trainer, attempts=attempts, training=training)

    def practised(self, knowledge: Knowledge, advance: Callable[[int, int], None]) -> Knowledge:
        """`knowledge` with the rehearsal of an online agent, if the run has one and needs it."""
        config, own = self.job.config, self.attempts.get("learned", (None, self.job.budgets))[1]
        budgets, tasks, earlier = (
            list(filter(None, own)),
            config["rehearsal"]["tasks"],
            knowledge.practice,
        )
        if (
            not self.job.online
            or knowledge.control
            or tasks == 0
            or (earlier and tasks == "auto" and earlier.rehearsal.budgets[-1] == budgets[-1])
        ):
            return knowledge
        return practise(knowledge, budgets, tasks=tasks, seed=config["seed"], advance=advance)

    @property
    def fits(self) -> int:
        """How many times the fit will report its progress."""
        return self.trainer.sweeps if self.trainer.shared else self.env.spec.horizon

    @property
    def num_attempts(self) -> int:
        """How many times the targets will be solved."""
        return sum(len(budgets) for _, budgets in self.attempts.values())

    @property
    def notes(self) -> list[str]:
        """What the user should be told before the run."""
        sources, job, wanted = self.env.sources, self.job, self.job.config["rehearsal"]
        notes = [*dict.fromkeys(job.notes), *self.env.notes, *self.allowance.notes]
        rehearsable = (job.online or not job.logged) and wanted["tasks"] != 0
        if sources and rehearsable and len(sources.access.indices) == 1:
            chooses = job.chooses_features and not (job.online or self.env.spec.box)
            linear = ", and the features are linear" * chooses
            notes.append(f"One source cannot be held out: there is no forecast or bound{linear}.")
        return notes

    def record(self, imported: Iterable[str] = ()) -> dict[str, Any]:
        """What run.json says about the run, which is known to have `imported` these files."""
        config, origin = self.job.config, None
        if self.pretrained is not None:
            record = self.pretrained.record
            own = {key: record.get(key) for key in ("config", "choices", "code")}
            origin = record.get("pretrained") or {
                "id": file_digest(self.pretrained.folder / KNOWLEDGE),
                **own,
            }
        packages = ("mtrl-linear-mdp", "torch", "numpy", "gymnasium", "hydra-core")
        return {
            "config": config,
            "choices": self.job.choices,
            "versions": {
                "python": platform.python_version(),
                **{name: _version(name) for name in packages},
            },
            "device": str(self.device),
            "threads": torch.get_num_threads(),
            "ranks": ranks.size(),
            "code": code_digests(config),
            "imports": import_digests([config, self.training], imported),
            "edits": [],
            "foreign": sorted({*foreign_code([config, self.training])}),
            "allowance": asdict(self.allowance),
            "inputs": self.env.inputs,
            "pretrained": origin,
        }


def prepare(job: Job, folder: Path = Path(), earlier: Mapping[str, Any] | None = None) -> Setup:
    """The job's objects. `earlier` is the run.json of its unfinished run in `folder`, if any."""
    config = training = job.config
    device, pretrained = device_of(config["device"], ranks.local_rank()), None
    if device.index is not None:
        torch.cuda.set_device(device)
    if config["pretrained"] is not None:
        lender = _lender(Path(str(config["pretrained"])), folder, resumed=bool(earlier))
        pretrained = load_run(lender, trust=config["trust"], device=device)
        origin = without_removed(
            (pretrained.record.get("pretrained") or pretrained.record)["config"]
        )
        training = {
            **{key: origin[key] for key in TRAINING_KEYS},
            "representation": pretrained.manifest.representation,
        }
        require_trust(foreign_code(training["fitter"]), pretrained.folder, config["trust"])
    manifest = None if pretrained is None else pretrained.manifest
    sampler = build("sampler", config["sampler"])
    env = build_environment(job, device, sampler, manifest)
    continuous = env.spec.box is not None
    method, attempts = method_of(job, UNUSED if continuous else ()), {}
    if pretrained is not None:
        pretrained.knowledge.check_fits(env.spec)
        if job.online and not continuous:
            tally_in(pretrained.knowledge)
    if continuous:
        check_continuous(job, env)
        method = method.continuous()
        training = training | {"representation": recipe_of(job, training["representation"])}
    if manifest and (chosen := chosen_in(manifest.source or {})) != OWN:
        trainer = CANDIDATES[chosen].trainer(env.spec, config["seed"], **training["trainer"])
    else:
        trainer = _trainer(replace(job, config=training | {"seed": config["seed"]}), env)
    ranks.check_sendable("the representation", trainer.representation)
    if env.targets is not None:
        known = manifest.source_ids if manifest else []
        trained_on = set(env.sources.access.fingerprints() if env.sources else known) - {None}
        for task, fingerprint in enumerate(env.targets.access.fingerprints()):
            if fingerprint and trained_on & {fingerprint, fingerprint.partition(REFINED)[0]}:
                raise InputError(
                    f"Target task {task} equals a task that the features are trained on, "
                    "so it is not held out."
                )
        for budget in filter(None, env.targets.budgets):
            check_int(f"{type(method).__name__}.cost", method.cost(env.spec, budget), 0)
        if pretrained or env.sources:
            attempts["learned"] = (method, env.targets.budgets)
        attempts |= baselines_of(config["baselines"], method, env, trainer)
    trains = any(isinstance(each, Scratch) for each, _ in attempts.values())
    trains = trains and not isinstance(trainer.representation, Linear)
    if not (env.sources or trains):
        job.refuse(["representation", "fitter", "trainer"], "where no features are trained")
    allowance = Allowance()
    if env.targets is not None:
        stored = (earlier or {}).get("allowance")
        allowance = Allowance(**stored) if stored else allow(job, env, attempts, sampler)
        attempts = {name: (attempts[name][0], own) for name, own in allowance.budgets.items()}
        env.targets.scorer.episodes = allowance.episodes
    budgets = attempts["learned"][1] if "learned" in attempts else job.budgets
    script, candidates = _script(job, env, method, sampler, budgets), {OWN: trainer}
    method.check(
        env.spec, sampler, bool(pretrained.knowledge.calibration if pretrained else script)
    )
    borrowed = pretrained.knowledge.num_sources if pretrained else 0
    alone = (len(env.sources.access.indices) if env.sources else borrowed) == 1
    if (
        job.online
        and config["transfer"].get("tolerance")
        and (alone or config["rehearsal"]["tasks"] == 0)
    ):
        raise InputError(
            "transfer.tolerance needs a bound, and so a rehearsal on at least 2 sources."
        )
    if script and env.sources and job.chooses_features:
        names = candidates_for(env.spec, env.sources.access.observations(env.spec.stages, SAMPLE))
        settings = config["trainer"] | {"seed": config["seed"]}
        candidates = {name: CANDIDATES[name].trainer(env.spec, **settings) for name in names}
    parts = (trainer, method, sampler, training, pretrained, attempts, allowance)
    return Setup(job, device, env, *parts, candidates, script)


def chosen_in(summary: Mapping[str, Any]) -> str:
    """The name of the class of features, from the `source` entry of a run's results."""
    return str(summary.get("representation", {}).get("chosen", OWN))


def _script(
    job: Job, env: Environment, method: Method, sampler: Sampler, budgets: Sequence[int | None]
) -> Script | None:
    """None where the sources cannot be queried, or are too few for the default."""
    sources, settings = env.sources, job.config["rehearsal"]
    if (
        job.online
        or sources is None
        or not isinstance(sources.access, Tasks)
        or settings["tasks"] == 0
    ):
        return None
    if len(sources.access) == 1 and settings["tasks"] == "auto":
        job.refuse(["rehearsal"], "with one source task, which cannot be held out")
        return None
    queries, own = sources.cost // len(sources.access), list(filter(None, budgets))
    return script_for(sources.access, queries, own, method, sampler, **settings)


def _lender(origin: Path, folder: Path, resumed: bool) -> Path:
    """Where the features are. A run's first step is to copy them to its own `folder`."""
    if resumed and (folder / MANIFEST).exists():
        return folder
    if resumed and not origin.expanduser().exists():
        raise InputError(
            f"{folder} takes its features from {origin}, which is no longer there. "
            "If it has moved, add pretrained=NEW_PLACE."
        )
    return origin


def _trainer(job: Job, env: Environment) -> Trainer:
    config, spec, seed = job.config, env.spec, job.config["seed"]
    recipe = config["representation"]
    module = build_representation(recipe, spec, seed)
    check_representation(module, spec.observation_shape, spec.num_actions, bool(spec.box))
    check_restorable(module, build_representation(recipe, spec, seed + 1), spec)
    auto = recipe["dim"] == "auto"
    if not auto and "dim" not in parameters_of(locate("representation", recipe["_target_"])):
        job.refuse(
            ["representation.dim"], f"on {recipe['_target_']}, whose constructor does not name dim"
        )
    if spec.box is not None:
        return Trainer(module, seed=seed)
    with seeded_globally(seed, "fitter"):
        offered = {"observation_shape": spec.observation_shape, "num_actions": spec.num_actions}
        fitter = build("fitter", config["fitter"], auto_dim=auto, **offered)
    if not callable(fitter):
        raise InputError(f"fitter._target_ gave a {type(fitter).__name__}; it must be callable.")
    if auto and not hasattr(fitter, "auto_dim"):
        job.refuse(["representation.dim"], "as auto with a fitter that cannot choose d")
    if hasattr(fitter, "check") and env.sources is not None:
        # A shared fit has a column of labels for every level.
        tasks = len(env.sources.access.indices)
        columns = tasks * (spec.horizon if config["trainer"]["shared"] else 1)
        fitter.check(FeatureMap(module, spec.actions), columns)
    return Trainer(module, fitter, **config["trainer"], seed=seed)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
