"""Builds and checks everything that a job needs, before any long work."""

import platform
from dataclasses import dataclass, replace
from importlib import metadata
from typing import Any

import torch

import mtrl
from mtrl.core.errors import InputError
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import Sampler
from mtrl.core.recipes import build, code_digests, file_digest, foreign_code, locate, parameters_of
from mtrl.core.seeding import seeded_globally
from mtrl.experiment.config import TRAINING_KEYS, Job
from mtrl.experiment.logged import Logged
from mtrl.experiment.simulated import Simulated
from mtrl.experiment.world import World
from mtrl.methods.method import Method
from mtrl.representations import Linear, check_representation
from mtrl.representations.checks import check_restorable
from mtrl.runs.checkpoint import KNOWLEDGE, SavedRun, build_representation
from mtrl.runs.folder import require_trust
from mtrl.trainer import Trainer


@dataclass(frozen=True)
class Setup:
    """The objects of a job.

    Attributes:
        training: The config that trains the features: the job's own, or the pretrained run's.
        methods: "learned", if there are features, and then the baselines.
    """

    job: Job
    device: torch.device
    world: World
    trainer: Trainer
    method: Method
    sampler: Sampler
    training: dict[str, Any]
    pretrained: SavedRun | None
    methods: list[str]

    @property
    def fits(self) -> int:
        """How many times the fit will report its progress."""
        if not self.world.num_sources:
            return 0
        return self.trainer.sweeps if self.trainer.shared else self.world.spec.horizon

    def budgets(self, method: str) -> list[int | None]:
        return [0] if method == "zero_shot" else list(self.world.budgets)

    def record(self) -> dict[str, Any]:
        """What run.json says about the run."""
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
            "code": code_digests(config),
            "inputs": self.world.inputs,
            "pretrained": origin,
        }


def prepare(job: Job) -> Setup:
    config = training = job.config
    device, pretrained = _device(config["device"]), None
    if config["pretrained"] is not None:
        pretrained = mtrl.load(str(config["pretrained"]), trust=config["trust"], device=device)
        origin = (pretrained.record.get("pretrained") or pretrained.record)["config"]
        training = {
            **{key: origin[key] for key in TRAINING_KEYS},
            "representation": pretrained.manifest.representation,
        }
        require_trust(foreign_code(training["fitter"]), pretrained.folder, config["trust"])
    manifest = None if pretrained is None else pretrained.manifest
    world: World = (
        Logged(job, device, manifest)
        if job.logged
        else Simulated(job, device, learning=pretrained is None)
    )
    if pretrained is not None:
        pretrained.knowledge.check_fits(world.spec)
    trained_on = set(world.source_ids if manifest is None else manifest.source_ids) - {None}
    for task, fingerprint in enumerate(world.target_ids):
        if fingerprint in trained_on:
            raise InputError(
                f"Target task {task} equals a task that the features are trained on, "
                "so it is not held out."
            )

    methods = ["learned"] if pretrained is not None or world.num_sources else []
    methods += dict.fromkeys(config["baselines"])
    if not world.target_ids:
        methods = ["zero_shot"]
    if "oracle" in methods and world.true_features() is None:
        raise InputError(
            "baselines has oracle, but this env's true features are unknown. "
            "It offers scratch and zero_shot."
        )
    method = build(
        "transfer",
        {key: value for key, value in config["transfer"].items() if key != job.budget_key},
    )
    sampler = build("sampler", config["sampler"])
    world.check_sampler(sampler)
    for budget in world.budgets:
        if budget is not None:
            method.cost(world.spec, budget)
    trainer = _trainer(replace(job, config=training | {"seed": config["seed"]}), world)
    # Without sources only scratch trains, and for the linear class it takes the raw input.
    trains = "scratch" in methods and not isinstance(trainer.representation, Linear)
    if not (world.num_sources or trains):
        job.refuse(["representation", "fitter", "trainer"], "where no features are trained")
    return Setup(job, device, world, trainer, method, sampler, training, pretrained, methods)


def _trainer(job: Job, world: World) -> Trainer:
    config, spec, seed = job.config, world.spec, job.config["seed"]
    recipe = config["representation"]
    module = build_representation(recipe, spec, seed)
    check_representation(module, spec.observation_shape, spec.num_actions)
    check_restorable(module, build_representation(recipe, spec, seed + 1), spec.observation_shape)
    auto = recipe["dim"] == "auto"
    if not auto and "dim" not in parameters_of(locate("representation", recipe["_target_"])):
        job.refuse(
            ["representation.dim"], f"on {recipe['_target_']}, whose constructor does not name dim"
        )
    with seeded_globally(seed, "fitter"):
        offered = {"observation_shape": spec.observation_shape, "num_actions": spec.num_actions}
        fitter = build("fitter", config["fitter"], auto_dim=auto, **offered)
    if not callable(fitter):
        raise InputError(f"fitter._target_ gave a {type(fitter).__name__}; it must be callable.")
    if auto and not hasattr(fitter, "auto_dim"):
        job.refuse(["representation.dim"], "as auto with a fitter that cannot choose d")
    if hasattr(fitter, "check") and world.num_sources:
        # A shared fit has a column of labels for every level.
        columns = world.num_sources * (spec.horizon if config["trainer"]["shared"] else 1)
        fitter.check(FeatureMap(module, spec.num_actions), columns)
    return Trainer(module, fitter, **config["trainer"], seed=seed)


def _device(name: object) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    allowed = ["auto", "cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    allowed += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in allowed:
        raise InputError(
            f"device is {name!r}, which this machine lacks; it must be one of {', '.join(allowed)}."
        )
    return torch.device(str(name))


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
