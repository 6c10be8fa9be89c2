"""The linear model's priors and Q-functions, as formats 1 and 2 stored them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from mtrl.core.features import FeatureMap
from mtrl.core.values import QFunction
from mtrl.knowledge import Knowledge
from mtrl.models.linear.codecs import CODECS
from mtrl.models.linear.lazy import LazyPriors
from mtrl.models.linear.model import LinearModel, LinearPrior
from mtrl.models.linear.prior import StagePrior
from mtrl.runs.migrations.settings import former_hyperparameters

_MODEL = LinearModel(**former_hyperparameters("linear"))
_MAX_INPUTS = 2048


def linear_prior(old: dict[str, Any], stages: Mapping[int, StagePrior]) -> LinearPrior:
    """That of an `old` Knowledge."""
    return LinearPrior(_MODEL, old["spec"], old["features"], old["sources"], stages)


def _knowledge(old: dict[str, Any]) -> Knowledge:
    """Format 1's priors serve only by their `pool` of transitions in φ, with tasks as `owners`."""
    spec = old["spec"]
    size = math.prod(spec.observation_shape)
    widened: dict[FeatureMap, FeatureMap] = {}
    features = {}
    transitions = {}
    for stage, prior in old["priors"].items():
        phi = prior["features"]
        owners = prior["owners"]
        copies = spec.actions.count if prior["pool"].observations.ndim == 3 else 1
        skip = size if size * copies <= _MAX_INPUTS else 0
        features[stage] = widened.setdefault(phi, replace(phi, skip=skip))
        transitions[stage] = replace(prior["pool"], tasks=owners, num_tasks=int(owners.max()) + 1)
    stages = LazyPriors(features, transitions, _MODEL.config)
    return Knowledge(spec, {_MODEL.name: linear_prior(old, stages)})


def _q_function(old: dict[str, Any]) -> QFunction:
    """Its `tremble` is dropped. That shaped V while the heads were fitted, and never Q."""
    return QFunction(old["features"], old["heads"], old["bounds"], old["caution"])


MIGRATIONS: dict[tuple[int, str], Callable[[dict[str, Any]], Any]] = {
    (1, "Knowledge"): _knowledge,
    (1, "OutcomePrior"): dict,
    (1, "Prior"): dict,
    (2, "Prior"): lambda old: CODECS["Prior"].restore(old | {"config": _MODEL.config}),
    (2, "QFunction"): _q_function,
}
