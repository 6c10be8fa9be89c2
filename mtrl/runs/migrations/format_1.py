"""Format 1's priors, which are learned anew from the source transitions that they kept."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from mtrl.core.features import FeatureMap, Features
from mtrl.knowledge import Knowledge
from mtrl.models.linear.learning import learn_prior

_MAX_INPUTS = 2048


def knowledge_from_format_1(old: dict[str, Any]) -> Knowledge:
    """A prior of format 1 has a `pool` of transitions in φ alone, and their tasks as `owners`."""
    spec, priors = old["spec"], {}
    widened: dict[FeatureMap, FeatureMap] = {}
    for stage, prior in old["priors"].items():
        own, pool, owners = prior["features"], prior["pool"], prior["owners"]
        size = math.prod(spec.observation_shape)
        copies = spec.actions.count if pool.observations.ndim == 3 else 1
        features = widened.setdefault(own, replace(own, skip=size * (size * copies <= _MAX_INPUTS)))
        rows = replace(pool, tasks=owners, num_tasks=int(owners.max()) + 1)
        priors[stage] = learn_prior(
            features, rows, len(spec.stages), partial(_blank_input, features)
        )
    return Knowledge(spec, old["features"], old["sources"], priors)


def _blank_input(features: FeatureMap, values: Tensor) -> Features:
    """φ as `values [B, k]` or `[B, A, d]`, with the skip connection of an input of 0."""
    return Features(
        features.appended(values, values.new_zeros(len(values), features.skip or 0)),
        features.actions,
    )
