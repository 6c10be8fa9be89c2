"""The kinds and fields that are stored. They are the format: see docs/runs.md to change one."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from torch import Tensor, nn

from mtrl.belief.pool import Pool
from mtrl.belief.prior import Prior, ViewPrior
from mtrl.control.belief import TaskPrior
from mtrl.control.collection import Collected
from mtrl.control.model import Model, Units
from mtrl.control.network import Network
from mtrl.control.pilot import Pilot
from mtrl.control.planner import Control, Controller
from mtrl.control.rounds import Round
from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.box import Box
from mtrl.core.features import FeatureMap, Scaling
from mtrl.core.protocols import Fit
from mtrl.core.seeding import seeded_globally
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.knowledge import Knowledge
from mtrl.online.cells import Cells
from mtrl.online.tally import Tally
from mtrl.planning.bound import Calibration
from mtrl.rehearsal.record import Practice, Rehearsal
from mtrl.representations.linear import Linear, RawInput
from mtrl.representations.networks import ActionMLP
from mtrl.representations.radial import Radial
from mtrl.runs.format_1 import knowledge_from_format_1
from mtrl.trainer import Progress


class Codec:
    """Takes a `live` object to its stored `fields`, each `name` or `name:attribute.path`, and back.

    The constructor, or `build` in its place, is given each attribute's last name as a keyword.
    """

    def __init__(self, live: type, fields: str, build: Callable[..., Any] | None = None) -> None:
        self.live, self.build = live, build or live
        self.attributes = {each.split(":")[0]: each.split(":")[-1] for each in fields.split()}

    def store(self, item: object) -> dict[str, Any]:
        return {name: attrgetter(path)(item) for name, path in self.attributes.items()}

    def restore(self, stored: Mapping[str, Any]) -> Any:
        arguments = {path.split(".")[-1]: stored[name] for name, path in self.attributes.items()}
        return self.build(**arguments)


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
    "ActionMLP": Codec(ActionMLP, "settings weights", _action_mlp),
    "Box": Codec(Box, "low high shape dtype", _box),
    "Collected": Codec(Collected, "rows blind"),
    "Control": Codec(Control, "model prior pilot depth"),
    "Controller": Codec(Controller, "control vector left"),
    "Model": Codec(Model, "units features arrivals move_heads payoff_heads"),
    "Network": Codec(Network, "weights biases normalised"),
    "Pilot": Codec(Pilot, "actor critic discount temperature"),
    "Round": Codec(Round, "step steps control collected figures rehearsal"),
    "TaskPrior": Codec(TaskPrior, "vectors nearby noise varies worst coding"),
    "Transitions": Codec(
        Transitions, "tasks observations actions rewards next_observations terminated num_tasks"
    ),
    "Units": Codec(Units, "box observations changes rewards limits"),
    "Calibration": Codec(Calibration, "starts directed floor budgets low high gaps"),
    "Cells": Codec(Cells, "features metric centres radius exact"),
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
    "Pool": Codec(Pool, "states origins actions destinations counts misfit tilt legal"),
    "Practice": Codec(Practice, "optimism impatience rehearsal calibration"),
    "Prior": Codec(Prior, "features basis shared_basis units rewards probes views pool"),
    "Progress": Codec(Progress, "step fit levels"),
    "QFunction": Codec(QFunction, "features heads bounds caution tremble"),
    "Radial": Codec(Radial, "centres bandwidth", Radial.at),
    "RawInput": Codec(RawInput, "intercept"),
    "Rehearsal": Codec(Rehearsal, "budgets gaps chosen tried warnings"),
    "Scaling": Codec(Scaling, "mean deviation"),
    "Spec": _SpecCodec(
        Spec, "observation_shape num_actions horizon discount level_dependent standardize box flags"
    ),
    "Tally": Codec(
        Tally, "cells num_actions tasks pairs entered terminated counts starts rewards squares"
    ),
    "ViewPrior": Codec(ViewPrior, "mean loadings mixing noise scatter own shared power"),
}

# What stands for a field in a file that is older than it.
_ADDED: dict[str, dict[str, Any]] = {
    "FeatureMap": {"skip": None, "projection": None, "flags": [], "tied": False},
    "Knowledge": {"tally": None, "practice": None, "control": None},
    "Pool": {"legal": None},
    "QFunction": {"tremble": 0.0},
    "Spec": {"box": None, "flags": []},
}

# For a format and a kind: the live object, from old fields whose values are already restored.
MIGRATIONS: dict[tuple[int, str], Callable[[dict[str, Any]], Any]] = {
    (1, "Knowledge"): knowledge_from_format_1,
    (1, "OutcomePrior"): dict,
    (1, "Prior"): dict,
}


def restore(version: int, kind: str, stored: dict[str, Any]) -> Any:
    """The live object for a `kind` and its fields, as a file of format `version` has them."""
    if migrate := MIGRATIONS.get((version, kind)):
        return migrate(stored)
    return CODECS[kind].restore(_ADDED.get(kind, {}) | stored)
