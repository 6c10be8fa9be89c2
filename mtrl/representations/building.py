"""A module from its recipe."""

import math
from collections.abc import Mapping
from typing import Any

from torch import nn

from mtrl.core.recipes import build, locate, parameters_of
from mtrl.core.seeding import seeded_globally
from mtrl.core.simulator import Spec

# With dim=auto a module starts with this many features for each action, and a fitter trims them.
_AUTO_WIDTH = 32
# For features of observations and actions, dim=auto is this many.
_BOX_WIDTH = 48
ACTION_MLP = "mtrl.representations.ActionMLP"


def build_representation(recipe: Mapping[str, Any], spec: Spec, seed: int = 0) -> nn.Module:
    """The recipe's module, given those of the contract's arguments that its constructor names."""
    settings = dict(recipe)
    dim = settings.pop("dim", None)
    if dim == "auto" and (spec.box is not None or settings.get("_target_") == ACTION_MLP):
        dim = _BOX_WIDTH
    elif dim == "auto":
        width = _AUTO_WIDTH
        # Only the linear class, which takes an intercept, is limited by the size of its input.
        if "intercept" in parameters_of(locate("representation", settings.get("_target_"))):
            width = min(width, math.prod(spec.observation_shape) + spec.standardize)
        dim = spec.num_actions * width
    offered = {
        "observation_shape": spec.observation_shape,
        "num_actions": spec.num_actions,
        "dim": dim,
    }
    with seeded_globally(seed, "representation"):
        module: nn.Module = build("representation", settings, **offered, intercept=spec.standardize)
    return module
