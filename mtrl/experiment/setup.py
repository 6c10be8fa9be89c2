"""Builds and checks everything that a job needs, before any long work."""

import platform
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any, cast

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
from mtrl.experiment.environment import Environment, Targets, build_environment
from mtrl.experiment.methods import baseline_of, method_of, model_of, unused_settings
from mtrl.learning.candidates import CANDIDATES
from mtrl.learning.script import Script, script_for
from mtrl.learning.stage import Trainers
from mtrl.methods.baselines import Scratch
from mtrl.methods.method import Method
from mtrl.models.base import FeatureModel, Model
from mtrl.models.choice import AUTO, choose_model
from mtrl.rehearsal.record import OWN
from mtrl.representations import Linear
from mtrl.representations.building import build_representation
from mtrl.representations.checks import check_representation, check_restorable
from mtrl.runs.checkpoint import KNOWLEDGE, MANIFEST, SavedRun, load_run
from mtrl.runs.folder import require_trust
from mtrl.runs.imports import import_digests
from mtrl.runs.migrations.settings import upgrade_config
from mtrl.trainer import Trainer


@dataclass(frozen=True)
class Setup:
    """The objects of a job.

    Attributes:
        reason: Why `model=auto` chose the `model`. None if the job names it.
        trainer: Until a class of features has been chosen, that of the linear class.
        chooses: Whether the run chooses that class.
        script: The rehearsal by queries, if there is one.
        training: The config that trains the features: the job's own, or the pretrained run's.
        attempts: Those of "learned", if there are features, and then the baselines.
        allowance: What those and their evaluation cost each target.
    """

    job: Job
    device: torch.device
    env: Environment
    model: Model
    reason: str | None
    trainer: Trainer
    method: Method
    sampler: Sampler
    training: dict[str, Any]
    pretrained: SavedRun | None
    attempts: dict[str, Attempts] = field(default_factory=dict)
    allowance: Allowance = field(default_factory=Allowance)
    chooses: bool = False
    script: Script | None = None

    @property
    def trainers(self) -> Trainers:
        return self._candidate if self.chooses else self.trainer

    @property
    def budgets(self) -> list[int]:
        """Those at which the learned method meets new tasks."""
        wanted = self.attempts["learned"][1] if "learned" in self.attempts else self.job.budgets
        return list(filter(None, wanted))

    def having_chosen(self, name: str) -> "Setup":
        """With that candidate's class as the run's, and so as that of its scratch baseline."""
        if name == OWN:
            return self
        trainer, attempts = self._candidate(name), dict(self.attempts)
        if "scratch" in attempts:
            scratch, _ = baseline_of("scratch", self.method, self.model, self.env, trainer)
            attempts["scratch"] = (scratch, attempts["scratch"][1])
        training = self.training | {"representation": CANDIDATES[name].recipe(self.env.spec)}
        return replace(self, trainer=trainer, attempts=attempts, training=training)

    def _candidate(self, name: str) -> Trainer:
        settings = self.training["trainer"] | {"model": self.trainer.model or AUTO}
        return CANDIDATES[name].trainer(self.env.spec, self.job.config["seed"], **settings)

    @property
    def num_attempts(self) -> int:
        """How many times the targets will be solved."""
        return sum(len(budgets) for _, budgets in self.attempts.values())

    @property
    def notes(self) -> list[str]:
        """What the user should be told before the run."""
        sources, job = self.env.sources, self.job
        notes = [*dict.fromkeys(job.notes), *self.env.notes, *self.allowance.notes]
        wanted = job.budgeted and job.config["rehearsal"]["tasks"] != 0
        if sources and wanted and len(sources.access.indices) == 1:
            unchosen = job.chooses_features and not self.chooses and self.model.unit == job.unit
            linear = ", and the features are linear" if unchosen and job.races_features else ""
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
            "foreign": sorted(
                {
                    *foreign_code([config, self.training]),
                    *foreign_code(self.pretrained and self.pretrained.manifest.model),
                }
            ),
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
        origin = upgrade_config(
            (pretrained.record.get("pretrained") or pretrained.record)["config"]
        )
        training = {
            **{key: origin[key] for key in TRAINING_KEYS},
            "representation": pretrained.manifest.representation,
        }
        require_trust(foreign_code(training["fitter"]), pretrained.folder, config["trust"])
    named = model_of(job)
    env = build_environment(job, device, named, pretrained.manifest if pretrained else None)
    if pretrained is not None:
        pretrained.knowledge.check_fits(env.spec)
    model, reason = choose_model(named, env.spec, job.unit)
    if pretrained is not None:
        model = _lent_model(pretrained, model, job)
    unused = unused_settings(job, model)
    job.refuse([*model.ignored, *unused], f"with model={model.name}")
    method = method_of(job, unused)
    method.check_model(model)
    recipe = model.recipe(training["representation"], "representation=linear" in job.overrides)
    training = training | {"representation": dict(recipe)}
    trainer = _trainer(replace(job, config=training | {"seed": config["seed"]}), env, model, named)
    sampler = build("sampler", config["sampler"])
    setup = Setup(job, device, env, model, reason, trainer, method, sampler, training, pretrained)
    if pretrained is not None:
        setup = setup.having_chosen(chosen_in(pretrained.manifest.source or {}))
    ranks.check_sendable("the representation", setup.trainer.representation)
    if env.targets is not None:
        setup = _with_attempts(setup, env.targets, (earlier or {}).get("allowance"))
    trains = any(isinstance(each, Scratch) for each, _ in setup.attempts.values())
    if not (env.sources or (trains and not isinstance(setup.trainer.representation, Linear))):
        job.refuse(["representation", "fitter", "trainer"], "where no features are trained")
    return _with_rehearsal(setup)


def _lent_model(pretrained: SavedRun, wanted: Model, job: Job) -> Model:
    """The `wanted` kind of model, with the hyperparameters that the pretrained run gave it."""
    prior = replace(pretrained.knowledge, model=wanted.name).prior_for(job.unit)
    if prior.model.name != wanted.name:
        raise InputError(f"{pretrained.folder} has no prior of model={wanted.name}.")
    if job.unit == "episodes":  # Such a prior may turn out not to exist.
        prior.complete()
    return prior.model


def _with_attempts(setup: Setup, targets: Targets, stored: Mapping[str, Any] | None) -> Setup:
    """With each method's budgets, as far as `target.limit` or the `stored` allowance has them."""
    job, env, method, pretrained = setup.job, setup.env, setup.method, setup.pretrained
    known = pretrained.manifest.source_ids if pretrained else []
    trained_on = set(env.sources.access.fingerprints() if env.sources else known) - {None}
    for task, fingerprint in enumerate(targets.access.fingerprints()):
        if fingerprint and trained_on & {fingerprint, fingerprint.partition(REFINED)[0]}:
            raise InputError(
                f"Target task {task} equals a task that the features are trained on, "
                "so it is not held out."
            )
    for budget in filter(None, targets.budgets):
        check_int(f"{type(method).__name__}.cost", method.cost(env.spec, budget), 0)
    attempts = {"learned": (method, targets.budgets)} if pretrained or env.sources else {}
    for name in job.config["baselines"]:
        attempts[name] = baseline_of(name, method, setup.model, env, setup.trainer)
    allowance = Allowance(**stored) if stored else allow(job, env, attempts, setup.sampler)
    targets.scorer.episodes = allowance.episodes
    attempts = {name: (attempts[name][0], budgets) for name, budgets in allowance.budgets.items()}
    return replace(setup, attempts=attempts, allowance=allowance)


def _with_rehearsal(setup: Setup) -> Setup:
    """With the script of the rehearsal and the choice of features, if the method allows them."""
    job, model, sources, spec = setup.job, setup.model, setup.env.sources, setup.env.spec
    settings = job.config["rehearsal"]
    lent = setup.pretrained and replace(setup.pretrained.knowledge, model=model.name)
    count = len(sources.access.indices) if sources else lent.num_sources if lent else 0
    racing = job.races_features and model.unit == job.unit
    script = None
    if sources:
        model.check_sampling(spec, count, sources.sampling)
    if model.learns_while_acting and not (sources and sources.journalled):
        job.refuse(["rehearsal"], f"with model={model.name}, which only live sources can rehearse")
    if model.unit != job.unit and not model.learns_while_acting:
        job.refuse(["rehearsal"], f"with model={model.name}, which is rehearsed in {model.unit}")
    if sources and racing and count == 1 and settings["tasks"] == "auto":
        job.refuse(["rehearsal"], "with one source task, which cannot be held out")
    elif sources and racing and settings["tasks"] != 0:
        tasks, queries = cast(Tasks, sources.access), sources.cost // count
        script = script_for(tasks, queries, setup.budgets, setup.method, setup.sampler, **settings)
    if racing and lent:
        rehearsal = lent.rehearsal_for(job.unit)
        calibrated = bool(rehearsal and rehearsal.calibration)
    else:
        calibrated = job.budgeted and count > 1 and settings["tasks"] != 0
    setup.method.check(spec, setup.sampler, calibrated)
    chooses = bool(sources) and job.chooses_features and isinstance(model, FeatureModel)
    chooses = chooses and (script is not None or not racing)
    if chooses:
        keys = ["fitter", *(f"representation.{key}" for key in job.config["representation"])]
        if job.choices.get("fitter") != "alternating":  # A file of the user's may have chosen it.
            job = replace(job, given=[*job.given, "fitter"])
        job.refuse(keys, "unless a class is named, as in representation=linear")
    return replace(setup, script=script, chooses=chooses)


def chosen_in(summary: Mapping[str, Any]) -> str:
    """The name of the class of features, from the `source` entry of a run's results."""
    return str(summary.get("representation", {}).get("chosen", OWN))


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


def _trainer(job: Job, env: Environment, model: Model, named: Model | None) -> Trainer:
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
    if "fitter" in model.ignored:
        return Trainer(module, model=named or AUTO, seed=seed)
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
    return Trainer(module, fitter, model=named or AUTO, **config["trainer"], seed=seed)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
