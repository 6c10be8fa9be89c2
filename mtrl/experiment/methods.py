"""Builds a job's transfer method and its baselines."""

import copy
import inspect
from collections.abc import Callable, Sequence
from functools import partial

from mtrl.core.errors import InputError
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource
from mtrl.core.recipes import build, locate
from mtrl.data import Reused
from mtrl.experiment.allowance import Attempts
from mtrl.experiment.config import Job
from mtrl.experiment.environment import Environment
from mtrl.learning.candidates import SAMPLE
from mtrl.methods.adapt import Adapt
from mtrl.methods.baselines import Oracle, Scratch, ZeroShot
from mtrl.methods.lsvi_ucb import LSVIUCB
from mtrl.methods.method import Method
from mtrl.methods.online import Online
from mtrl.representations import Linear, Radial
from mtrl.trainer import Trainer


def method_of(job: Job, unused: Sequence[str]) -> Method:
    """Keys that are `unused` are left at the method's own defaults, and not at the family's."""
    skipped, settings = (
        {job.budget_key, *(k.removeprefix("transfer.") for k in unused)},
        job.config["transfer"],
    )
    recipe = {key: value for key, value in settings.items() if key not in skipped}
    abstract = inspect.isabstract(locate("transfer", recipe.get("_target_")))
    method = None if abstract else build("transfer", recipe)
    if not isinstance(method, Method):
        raise InputError(
            f"transfer._target_ is {recipe['_target_']}; it must subclass mtrl.methods.Method "
            "and define solve."
        )
    return method


def baselines_of(
    names: Sequence[str], method: Method, env: Environment, trainer: Trainer
) -> dict[str, Attempts]:
    assert env.targets is not None
    spec, targets = env.spec, env.targets

    def oracle() -> Attempts:
        if env.true_features is None:
            raise InputError(
                "baselines has oracle, but this env's true features are unknown. "
                "It offers scratch and zero_shot."
            )
        return Oracle(method, spec, env.true_features), targets.budgets

    def scratch() -> Method:
        if method.live:
            return Online(prior=False)
        return Adapt(prior=False) if spec.box else scratch_of(method, env, trainer)

    table: dict[str, Callable[[], Attempts]] = {
        "scratch": lambda: (scratch(), targets.budgets),
        "lsvi_ucb": lambda: (LSVIUCB(), targets.budgets),
        "oracle": oracle,
        "zero_shot": lambda: (ZeroShot(method), [0]),
    }
    return {name: table[name]() for name in names}


def scratch_of(method: Method, env: Environment, trainer: Trainer) -> Scratch:
    assert env.targets is not None
    module, spec = trainer.representation, env.spec
    observations = env.targets.access.observations(spec.stages, SAMPLE)
    # The linear class can learn nothing from one task that the raw input lacks.
    if isinstance(module, Linear):
        return Scratch(method, spec, observations)
    train = None if isinstance(module, Radial) else partial(fit_alone, trainer)
    return Scratch(method, spec, observations, module, train)


def fit_alone(trainer: Trainer, data: DataSource, shared: bool = True) -> Policy:
    """The policy that the run's module learns from one task's data. Only kept data is `shared`."""
    alone = copy.copy(trainer)
    alone.shared = shared and isinstance(data, Reused)
    return alone.fit(data, prior=False).source_policy(0)
