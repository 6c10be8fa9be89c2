"""Builds and checks everything that a job needs, before any long work."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import torch

from mtrl.access.generative import Tasks
from mtrl.access.logged import REFINED
from mtrl.access.protocol import use_origin
from mtrl.core import ranks
from mtrl.core.devices import device_of
from mtrl.core.errors import InputError, check_int
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import Sampler
from mtrl.core.recipes import (
    build,
    is_below,
    locate,
    parameters_of,
)
from mtrl.core.seeding import seeded_globally
from mtrl.experiment.allowance import Allowance, Attempts, allow
from mtrl.experiment.config import Job
from mtrl.experiment.environment import Environment, Sources, Targets, build_environment
from mtrl.experiment.extension import Extended, open_extended
from mtrl.experiment.methods import baseline_of, method_of, model_of
from mtrl.experiment.pretrained import lent_model, lent_training, load_pretrained
from mtrl.fitters import Gradient, SquaredError
from mtrl.learning.candidates import CANDIDATES
from mtrl.learning.script import Script, script_for
from mtrl.learning.stage import Trainers
from mtrl.methods.baselines import Scratch
from mtrl.methods.method import Method
from mtrl.models.base import FeatureModel, Model
from mtrl.models.choice import AUTO, choose_model, reason_against_table
from mtrl.models.neural.model import NeuralModel
from mtrl.rehearsal.record import OWN
from mtrl.representations import Linear
from mtrl.representations.building import build_representation
from mtrl.representations.checks import check_restorable
from mtrl.runs.checkpoint import SavedRun
from mtrl.trainer import Trainer

_LOSS = "fitter.loss"
_NETWORKS = ("mlp", "cnn", "custom")
# A user who sets one of these asks for the table.
_TABLE_KEYS = (*NeuralModel.ignored, "transfer.impatience", "transfer.tolerance")


@dataclass(frozen=True)
class Setup:
    """The objects of a job.

    Attributes:
        reason: Why `model=auto` chose the `model`. None if the job names it.
        trainer: Until a class of features has been chosen, that of the linear class.
        chooses: Whether the run chooses that class.
        script: The rehearsal by queries, if there is one.
        training: The config that trains the features: the job's, or the pretrained run's.
        attempts: Those of "learned", if there are features, and then the baselines.
        extended: The run that it goes on from, if any.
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
    extended: Extended | None = None
    chooses: bool = False
    script: Script | None = None

    @property
    def trainers(self) -> Trainers:
        return self._candidate if self.chooses else self.trainer

    @property
    def num_sources(self) -> int:
        """Those that this run learns from, or that the pretrained one did."""
        if self.pretrained is not None:
            return self.pretrained.knowledge.num_sources
        return len(self.env.sources.access.indices) if self.env.sources else 0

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
        return [*dict.fromkeys(self.job.notes), *self.env.notes, *self.allowance.notes]


def prepare(job: Job, folder: Path = Path(), earlier: Mapping[str, Any] | None = None) -> Setup:
    """The job's objects. `earlier` is the run.json of its unfinished run in `folder`, if any."""
    config = job.config
    device = device_of(config["device"], ranks.local_rank())
    if device.index is not None:
        torch.cuda.set_device(device)
    pretrained = load_pretrained(config, folder, device, resumed=bool(earlier))
    training = lent_training(pretrained, config["trust"]) if pretrained else config
    named = model_of(job)
    env = build_environment(job, device, named, pretrained.manifest if pretrained else None)
    if pretrained is not None:
        pretrained.knowledge.check_fits(env.spec)
    extended = None
    if config["extend"] is not None:
        extended, env = _extend(job, env, device)
    against = None if named else _against_table(job, env, pretrained, earlier or {})
    checked = env.checked + ranks.led(env.meter.calls.total)
    env = replace(env, checked=(earlier or {}).get("checked", checked))
    model, reason = choose_model(named, env.spec, job.unit, against)
    if pretrained is not None:
        model = lent_model(pretrained, model, job.unit)
    if isinstance(model, NeuralModel) and env.spec.box is None and job.access == "simulator":
        raise InputError("With discrete actions, model=neural needs live envs or logs.")
    job.refuse(model.ignored, f"with model={model.name}", but=[_LOSS])
    if config["env"].get("describe"):
        model.check_descriptors()
    method = method_of(job, model)
    linear = "representation=linear" in job.overrides
    recipe = model.recipe(training["representation"], linear, env.spec)
    training = training | {"representation": dict(recipe)}
    setup = Setup(
        job=job,
        device=device,
        env=env,
        model=model,
        reason=reason,
        trainer=_trainer(job, training, env, model, named),
        method=method,
        sampler=build("sampler", config["sampler"]),
        training=training,
        pretrained=pretrained,
        extended=extended,
    )
    if pretrained is not None:
        setup = setup.having_chosen(chosen_in(pretrained.manifest.source or {}))
    ranks.check_sendable("the representation", setup.trainer.representation)
    if env.targets is not None:
        setup = _with_attempts(setup, env.targets, (earlier or {}).get("allowance"))
    _refuse_idle_stages(setup)
    if env.sources is not None:
        model.check_sampling(env.spec, setup.num_sources, env.sources.sampling)
        setup = _with_rehearsal(setup, env.sources)
    method.check(env.spec, setup.sampler, _calibrated(setup))
    return setup


def _extend(job: Job, env: Environment, device: torch.device) -> tuple[Extended, Environment]:
    """The run to go on from, and `env` with its origin and with the cost of the new steps alone."""
    sources = env.sources
    extended = open_extended(job.config, len(sources.access.indices) if sources else 0, device)
    assert sources is not None
    use_origin(sources.access, extended.layout)
    job.notes.append("The networks have seen the sources, so an extension gives no forecast.")
    return extended, replace(env, sources=replace(sources, cost=sources.cost - extended.steps))


def _against_table(
    job: Job, env: Environment, pretrained: SavedRun | None, earlier: Mapping[str, Any]
) -> str | None:
    """Why `model=auto` is neural, if the actions are discrete. What was learned keeps its model."""
    if pretrained is not None:
        lent = NeuralModel.name in pretrained.knowledge.priors
        return "the pretrained run's is" if lent else None
    if job.config["extend"] is not None:
        return "the extended run's is"
    if "config" in earlier:
        reason: str | None = earlier.get("against_table")
        return reason
    of_table = any(
        is_below(key, _TABLE_KEYS) and not is_below(key, [_LOSS])
        for key in (*job.given, *job.written)
    )
    kind = job.choices.get("representation")
    if of_table or kind not in ("auto", *_NETWORKS) or "lsvi_ucb" in job.baselines:
        return None
    side, network = env.sources or env.targets, kind in _NETWORKS
    return reason_against_table(side.access, network, side is env.sources) if side else None


def chosen_in(summary: Mapping[str, Any]) -> str:
    """The name of the class of features, from the `source` entry of a run's results."""
    return str(summary.get("representation", {}).get("chosen", OWN))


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
    attempts: dict[str, Attempts] = {}
    if pretrained or env.sources:
        attempts["learned"] = (method, targets.budgets)
    for name in job.baselines:
        attempts[name] = baseline_of(name, method, setup.model, env, setup.trainer)
    allowance = Allowance(**stored) if stored else allow(job, env, attempts, setup.sampler)
    targets.scorer.episodes = allowance.episodes
    attempts = {name: (attempts[name][0], budgets) for name, budgets in allowance.budgets.items()}
    return replace(setup, attempts=attempts, allowance=allowance)


def _refuse_idle_stages(setup: Setup) -> None:
    """Refuse the keys of a training or a rehearsal that the run does not make."""
    job, model, sources = setup.job, setup.model, setup.env.sources
    scratch = any(isinstance(each, Scratch) for each, _ in setup.attempts.values())
    if not sources and (not scratch or isinstance(setup.trainer.representation, Linear)):
        job.refuse(["representation", "fitter", "trainer"], "where no features are trained")
    if model.learns_while_acting:
        if not (sources and sources.journalled):
            job.refuse(["rehearsal"], f"with model={model.name}, which only live sources rehearse")
    elif model.unit != job.unit:
        job.refuse(["rehearsal"], f"with model={model.name}, which is rehearsed in {model.unit}")


def _with_rehearsal(setup: Setup, sources: Sources) -> Setup:
    """With the script of a rehearsal by queries, and whether the run chooses its features."""
    job, settings = setup.job, setup.job.config["rehearsal"]
    wanted = job.budgeted and settings["tasks"] != 0
    by_queries = wanted and job.queried and setup.model.unit == job.unit
    chooses = job.chooses_features and isinstance(setup.model, FeatureModel)
    if wanted and setup.num_sources == 1:
        linear = ", and the features are linear" if by_queries and chooses else ""
        job.notes.append(f"One source cannot be held out: there is no forecast or bound{linear}.")
        if by_queries and settings["tasks"] == "auto":
            job.refuse(["rehearsal"], "with one source task, which cannot be held out")
            return setup
    script = None
    if by_queries:
        tasks, queries = cast(Tasks, sources.access), sources.cost // setup.num_sources
        script = script_for(tasks, queries, setup.budgets, setup.method, setup.sampler, **settings)
    if chooses:
        _refuse_keys_of_one_class(job)
    return replace(setup, script=script, chooses=chooses)


def _refuse_keys_of_one_class(job: Job) -> None:
    """Each class that `representation=auto` tries has its own fitter and arguments."""
    if job.choices.get("fitter") != "alternating":  # If it was not typed, a file chose it.
        job = replace(job, written=[*job.written, "fitter"])
    keys = ["fitter", *(f"representation.{key}" for key in job.config["representation"])]
    job.refuse(keys, "unless a class is named, as in representation=linear")


def _calibrated(setup: Setup) -> bool:
    """Whether a rehearsal calibrates a bound. One by queries cannot be made for a borrower."""
    job = setup.job
    if setup.pretrained is not None and job.queried:
        rehearsal = setup.pretrained.knowledge.rehearsals.get(setup.model.name)
        return bool(rehearsal and rehearsal.calibration)
    return job.budgeted and setup.num_sources > 1 and job.config["rehearsal"]["tasks"] != 0


def _trainer(
    job: Job, config: Mapping[str, Any], env: Environment, model: Model, named: Model | None
) -> Trainer:
    """The trainer of `config`, which is the job's or the pretrained run's, with the job's seed."""
    spec, seed = env.spec, job.config["seed"]
    recipe = config["representation"]
    module = build_representation(recipe, spec, seed)
    model.check_features(module, spec)
    check_restorable(module, build_representation(recipe, spec, seed + 1), spec)
    auto = recipe["dim"] == "auto"
    if not auto and "dim" not in parameters_of(locate("representation", recipe["_target_"])):
        job.refuse(
            ["representation.dim"], f"on {recipe['_target_']}, whose constructor does not name dim"
        )
    offered = {"observation_shape": spec.observation_shape, "num_actions": spec.num_actions}
    if "fitter" in model.ignored:
        with seeded_globally(seed, "fitter"):
            recipe = config["fitter"].get("loss")
            loss = build(_LOSS, recipe, **offered) if recipe else SquaredError()
        fitter = None if type(loss) is SquaredError else Gradient(loss=loss)
        return Trainer(module, fitter, model=named or AUTO, seed=seed)
    with seeded_globally(seed, "fitter"):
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
