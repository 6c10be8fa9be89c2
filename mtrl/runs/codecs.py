"""The kinds and fields that are stored. They are the format: see docs/runs.md to change one."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.box import Box
from mtrl.core.codec import Codec
from mtrl.core.features import FeatureMap, Scaling
from mtrl.core.handover import Handover
from mtrl.core.protocols import Fit
from mtrl.core.seeding import seeded_globally
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.files.layout import Layout
from mtrl.induction import Progress
from mtrl.knowledge import Knowledge
from mtrl.models import Learner, Model
from mtrl.rehearsal.bound import Calibration
from mtrl.rehearsal.record import Rehearsal
from mtrl.representations.linear import Linear, RawInput
from mtrl.representations.networks import ActionMLP
from mtrl.representations.radial import Radial
from mtrl.runs.folder import FORMAT
from mtrl.runs.migrations.values import ADDED, MIGRATIONS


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


class _LayoutCodec(Codec):
    """As the JSON text that manifests and collected logs hold."""

    def store(self, item: Any) -> dict[str, Any]:
        return {"json": item.to_json()}

    def restore(self, stored: Mapping[str, Any]) -> Any:
        return Layout.from_json(stored["json"])


# Those that no one model owns.
CODECS: dict[str, Codec] = {
    "ActionMLP": Codec(ActionMLP, "settings weights", _action_mlp),
    "Box": Codec(Box, "low high shape dtype", _box),
    "Calibration": Codec(Calibration, "starts floor budgets low high gaps evidence doubts"),
    "Discrete": Codec(Discrete, "count flags", lambda count, flags: Discrete(count, tuple(flags))),
    "FeatureMap": Codec(
        FeatureMap,
        "module num_actions scaling mix skip projection flags:actions.flags tied",
        _feature_map,
    ),
    "Fit": Codec(Fit, "features heads losses state bounds caution"),
    "Knowledge": Codec(Knowledge, "spec priors rehearsals model layout floor"),
    "Layout": _LayoutCodec(Layout, ""),
    "Learner": Codec(
        Learner, "prior spec settings calibration episodes goal floor tolerance descriptor handover"
    ),
    "Handover": Codec(Handover, "episodes worst"),
    "Linear": Codec(Linear, "basis intercept:inputs.intercept", _linear),
    "Progress": Codec(Progress, "step fit levels"),
    "QFunction": Codec(QFunction, "features heads bounds caution"),
    "Radial": Codec(Radial, "centres bandwidth", Radial.at),
    "RawInput": Codec(RawInput, "intercept"),
    "Rehearsal": Codec(
        Rehearsal,
        "budgets gaps chosen tried warnings unit reference settings calibration returns "
        "controller_returns",
    ),
    "Scaling": Codec(Scaling, "mean deviation tails"),
    "Spec": _SpecCodec(
        Spec, "observation_shape num_actions horizon discount level_dependent standardize box flags"
    ),
    "Transitions": Codec(
        Transitions,
        "tasks observations actions rewards next_observations terminated num_tasks legal "
        "next_legal",
    ),
}


def all_codecs() -> dict[str, Codec]:
    """`CODECS`, and those of every model that has been imported."""
    return {kind: each for model in _below(Model) for kind, each in model.codecs().items()} | CODECS


def _below(model: Any) -> Iterator[type[Model]]:
    for subclass in model.__subclasses__():
        yield subclass
        yield from _below(subclass)


def restore(
    version: int, kind: str, stored: dict[str, Any], codecs: Mapping[str, Codec] = CODECS
) -> Any:
    """The live object for a `kind` and its fields, as a file of format `version` has them."""
    if version < FORMAT:
        stored = ADDED.get(kind, {}) | stored
    for last in range(version, FORMAT):
        if migrate := MIGRATIONS.get((last, kind)):
            return migrate(stored)
    if kind not in codecs:
        raise LookupError(f"it holds a {kind}. If your own model stores that, import it first.")
    return codecs[kind].restore(stored)
