"""The kinds and fields that are stored. They are the format: see docs/runs.md to change one."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.box import Box
from mtrl.core.codec import Codec
from mtrl.core.features import FeatureMap, Scaling
from mtrl.core.protocols import Fit
from mtrl.core.seeding import seeded_globally
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.knowledge import Knowledge
from mtrl.models.linear import codecs as linear
from mtrl.models.neural import codecs as neural
from mtrl.models.tabular import codecs as tabular
from mtrl.rehearsal.bound import Calibration
from mtrl.rehearsal.record import Practice, Rehearsal
from mtrl.representations.linear import Linear, RawInput
from mtrl.representations.networks import ActionMLP
from mtrl.representations.radial import Radial
from mtrl.runs.folder import FORMAT
from mtrl.runs.migrations.format_1 import knowledge_from_format_1
from mtrl.trainer import Progress


def _feature_map(
    module: nn.Module,
    num_actions: int,
    scaling: Scaling | None,
    mix: Tensor | None,
    skip: int | None,
    projection: Tensor | None,
    flags: list[int],
    tied: bool,
) -> FeatureMap:
    actions = Discrete(num_actions, tuple(flags))
    return FeatureMap(module, actions, scaling, mix, skip, projection, tied)


def _linear(basis: Tensor, intercept: bool) -> Linear:
    """The module of exactly this `basis`, `[n, k]` or `[A, n, d]`."""
    linear = Linear.from_basis(basis, intercept)
    linear.basis.data = basis  # Orthonormalising again would change the last bits.
    return linear


class _SpecCodec(Codec):
    """Its box is plain values, as a spec is also written to JSON files."""

    def store(self, item: object) -> dict[str, Any]:
        stored = super().store(item)
        return stored | {"box": stored["box"] and CODECS["Box"].store(stored["box"])}

    def restore(self, stored: Mapping[str, Any]) -> Any:
        box = stored["box"] and CODECS["Box"].restore(stored["box"])
        return super().restore({**stored, "box": box})


def _action_mlp(settings: list[Any], weights: Mapping[str, Tensor]) -> ActionMLP:
    with seeded_globally():  # Loading must not move the user's generator.
        module = ActionMLP(*settings)
    module.load_state_dict(weights)
    return module.eval()


def _box(low: list[float], high: list[float], shape: list[int], dtype: str) -> Box:
    return Box(tuple(low), tuple(high), tuple(shape), dtype)


CODECS: dict[str, Codec] = {
    **linear.CODECS,
    **tabular.CODECS,
    **neural.CODECS,
    "ActionMLP": Codec(ActionMLP, "settings weights", _action_mlp),
    "Box": Codec(Box, "low high shape dtype", _box),
    "Transitions": Codec(
        Transitions,
        "tasks observations actions rewards next_observations terminated num_tasks legal "
        "next_legal",
    ),
    "Calibration": Codec(Calibration, "starts directed floor budgets low high gaps"),
    "FeatureMap": Codec(
        FeatureMap,
        "module num_actions scaling mix skip projection flags:actions.flags tied",
        _feature_map,
    ),
    "Fit": Codec(Fit, "features heads losses state bounds caution"),
    "Knowledge": Codec(
        Knowledge, "spec features sources priors calibration rehearsal tally practice control"
    ),
    "Linear": Codec(Linear, "basis intercept:inputs.intercept", _linear),
    "Practice": Codec(Practice, "optimism impatience rehearsal calibration"),
    "Progress": Codec(Progress, "step fit levels"),
    "QFunction": Codec(QFunction, "features heads bounds caution tremble"),
    "Radial": Codec(Radial, "centres bandwidth", Radial.at),
    "RawInput": Codec(RawInput, "intercept"),
    "Rehearsal": Codec(Rehearsal, "budgets gaps chosen tried warnings"),
    "Scaling": Codec(Scaling, "mean deviation"),
    "Spec": _SpecCodec(
        Spec, "observation_shape num_actions horizon discount level_dependent standardize box flags"
    ),
}

# What stands for a field in a file that is older than it.
_ADDED: dict[str, dict[str, Any]] = {
    "Cells": {"interpolation_dims": 8},
    "FeatureMap": {"skip": None, "projection": None, "flags": [], "tied": False},
    "Knowledge": {"tally": None, "practice": None, "control": None},
    "Pool": {"legal": None},
    "QFunction": {"tremble": 0.0},
    "Tally": {"legal": None, "next_legal": None},
    "Transitions": {"legal": None, "next_legal": None},
    "Spec": {"box": None, "flags": []},
}

# For the last format that stored a kind in some way, and that kind: the live object, from old
# fields whose values are already restored.
MIGRATIONS: dict[tuple[int, str], Callable[[dict[str, Any]], Any]] = {
    (1, "Knowledge"): knowledge_from_format_1,
    (1, "OutcomePrior"): dict,
    (1, "Prior"): dict,
}


def restore(version: int, kind: str, stored: dict[str, Any]) -> Any:
    """The live object for a `kind` and its fields, as a file of format `version` has them."""
    stored = _ADDED.get(kind, {}) | stored
    for last in range(version, FORMAT):
        if migrate := MIGRATIONS.get((last, kind)):
            return migrate(stored)
    return CODECS[kind].restore(stored)
