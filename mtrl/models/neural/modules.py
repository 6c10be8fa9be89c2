"""Which module the neural model trains, for the one that a user names or leaves out."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from mtrl.core.errors import InputError
from mtrl.core.recipes import foreign_code
from mtrl.core.simulator import Spec
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.encoder import is_wide
from mtrl.representations.building import ACTION_MLP, build_representation
from mtrl.representations.checks import check_representation, takes_actions

_MLP, _CNN = "mtrl.representations.MLP", "mtrl.representations.CNN"
# The numbers in the output of a built-in encoder, if `dim` is auto.
_ENCODED = 64


def recipe_for(
    recipe: Mapping[str, Any], named: bool, spec: Spec, config: NeuralConfig
) -> Mapping[str, Any]:
    """See `Model.recipe`. Built-in networks of narrow observations take the actions too."""
    target, wide = recipe["_target_"], is_wide(spec, config)
    if target == ACTION_MLP or any(foreign_code(recipe)):
        return recipe
    if target not in (_MLP, _CNN):
        if target != "mtrl.representations.Linear" or named:
            raise InputError(
                "With model=neural, representation is auto, mlp, cnn or custom. For linear "
                "features, use representation=mlp 'representation.hidden=[]'."
            )
        is_image = wide and len(spec.observation_shape) in (2, 3)
        default = {"_target_": _CNN, "find_channels": True} if is_image else {"_target_": _MLP}
        recipe = default | {"dim": recipe["dim"]}
    settings = {key: value for key, value in recipe.items() if key != "blocks"}
    if settings["_target_"] == _MLP and not wide:
        return settings | {"_target_": ACTION_MLP}
    dim = _ENCODED if recipe["dim"] == "auto" else recipe["dim"]
    return settings | {"num_actions": 1, "dim": dim}


def default_module(spec: Spec, config: NeuralConfig, seed: int) -> nn.Module:
    """φ where the user gives none."""
    auto = {"_target_": "mtrl.representations.Linear", "dim": "auto"}
    return build_representation(recipe_for(auto, False, spec, config), spec, seed)


def check_module(module: nn.Module, spec: Spec, config: NeuralConfig) -> None:
    """Refuse what is neither an encoder, nor features of narrow observations and actions."""
    paired = isinstance(module, nn.Module) and takes_actions(module, spec)
    if paired and is_wide(spec, config):
        raise InputError(
            f"An observation has more than model.max_predicted = {config.max_predicted} numbers, "
            f"so {type(module).__name__}.forward must take the observations alone, and encode them."
        )
    check_representation(module, spec.observation_shape, spec.num_actions, paired)
