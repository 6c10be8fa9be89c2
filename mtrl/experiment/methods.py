"""Builds a job's transfer method and its baselines."""

import copy
import inspect
from functools import partial

from mtrl.core.errors import InputError
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource
from mtrl.core.recipes import build, locate
from mtrl.data import Reused
from mtrl.experiment.allowance import Attempts
from mtrl.experiment.config import YARDSTICKS, Job
from mtrl.experiment.environment import Environment
from mtrl.learning.candidates import SAMPLE
from mtrl.methods.baselines import Oracle, Scratch, ZeroShot
from mtrl.methods.bayes import Bayes
from mtrl.methods.lsvi_ucb import LSVIUCB
from mtrl.methods.method import Method
from mtrl.methods.online import Online
from mtrl.models.base import Model
from mtrl.models.choice import AUTO, sharing_a_fit
from mtrl.representations import Linear, Radial
from mtrl.trainer import Trainer


def model_of(job: Job) -> Model | None:
    """The model that the job names, or None for `model=auto`."""
    recipe = dict(job.config["model"])
    name = recipe.pop("name")
    if "_target_" not in recipe:
        if name != AUTO or recipe:
            raise InputError("Choose a model, as in model=neural, before you set any of its keys.")
        return None
    model = build("model", recipe)
    if not isinstance(model, Model):
        raise InputError(
            f"model._target_ is {recipe['_target_']}; it must be an mtrl.models.Model."
        )
    return model


def method_of(job: Job, model: Model) -> Method:
    """The job's method. A setting that `model` ignores keeps its default, and not the family's."""
    recipe = job.config["transfer"]
    kind = locate("transfer", recipe.get("_target_"))
    offered = getattr(kind, "defaults", ()) if hasattr(kind, "check_model") else ()
    unused = [name for name in offered if name not in model.settings[job.unit]]
    job.refuse([f"transfer.{name}" for name in unused], f"with model={model.name}")
    recipe = {key: value for key, value in recipe.items() if key not in (job.budget_key, *unused)}
    method = None if inspect.isabstract(kind) else build("transfer", recipe)
    if not isinstance(method, Method):
        raise InputError(
            f"transfer._target_ is {recipe['_target_']}; it must subclass mtrl.methods.Method "
            "and define solve."
        )
    method.check_model(model)
    return method


def baseline_of(
    name: str, method: Method, model: Model, env: Environment, trainer: Trainer
) -> Attempts:
    assert env.targets is not None
    if name in YARDSTICKS:
        return None, [0]
    if name == "zero_shot":
        return ZeroShot(method), [0]
    baseline: Method
    if name == "scratch":
        baseline = _scratch(method, model, env, trainer)
    elif name == "lsvi_ucb":
        baseline = LSVIUCB()
    elif env.true_features is None:
        raise InputError(
            "baselines has oracle, but this env's true features are unknown. "
            "It offers scratch and zero_shot."
        )
    else:  # Of the models that share a fit, the first plans on given features.
        baseline = Oracle(method, sharing_a_fit(model)[0], env.spec, env.true_features)
    baseline.check_model(model)
    return baseline, env.targets.budgets


def _scratch(method: Method, model: Model, env: Environment, trainer: Trainer) -> Method:
    """The run's kind of method, with nothing from the sources."""
    assert env.targets is not None
    if method.live:
        return Online(prior=False)
    if model.unit == "episodes":  # Such a model needs no features.
        return Bayes(prior=False, caution=getattr(method, "caution", 0.0))
    module, spec, model = trainer.representation, env.spec, sharing_a_fit(model)[0]
    observations = env.targets.access.observations(spec.stages, SAMPLE)
    # The linear class can learn nothing from one task that the raw input lacks.
    if isinstance(module, Linear):
        return Scratch(method, model, spec, observations)
    train = None if isinstance(module, Radial) else partial(fit_alone, trainer)
    return Scratch(method, model, spec, observations, module, train)


def fit_alone(trainer: Trainer, data: DataSource, shared: bool = True) -> Policy:
    """The policy that the run's module learns from one task's data. Only kept data is `shared`."""
    alone = copy.copy(trainer)
    alone.shared = shared and isinstance(data, Reused)
    return alone.fit(data, prior=False).source_policy(0)
