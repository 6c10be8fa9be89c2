"""Format 1's priors, of which only the source transitions that they kept are of use."""

import math
from dataclasses import replace
from typing import Any

from mtrl.core.features import FeatureMap
from mtrl.knowledge import Knowledge
from mtrl.models.linear.lazy import LazyPriors
from mtrl.models.linear.model import LinearModel, LinearPrior
from mtrl.runs.migrations.linear import format_2_config

_MAX_INPUTS = 2048


def knowledge_from_format_1(old: dict[str, Any]) -> Knowledge:
    """A prior of format 1 has a `pool` of transitions in φ alone, and their tasks as `owners`."""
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
    priors = LazyPriors(features, transitions, format_2_config())
    model = LinearModel(**format_2_config().model_dump())
    prior = LinearPrior(model, spec, old["features"], old["sources"], priors)
    return Knowledge(spec, {model.name: prior})
