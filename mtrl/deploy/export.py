"""A policy as an ONNX model, which needs neither this package nor torch."""

import io
import json
import logging
import warnings
from contextlib import redirect_stdout
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mtrl.core.atomic import replacing
from mtrl.core.errors import InputError
from mtrl.core.features import FeatureMap, Features
from mtrl.core.policy import Policy
from mtrl.core.values import QFunction
from mtrl.files.layout import CODES, Layout

# Wider observations are known by their shape alone.
_NAMED = 1000


def export(policy: Policy[Any], layout: Layout, path: Path) -> None:
    """Write `policy` to `path`, with the names from its run's `layout` as metadata."""
    if not find_spec("onnxscript"):
        raise InputError("Exporting needs ONNX: pip install 'mtrl-linear-mdp[export]'")
    example = (torch.zeros(3, *layout.observation_shape), torch.tensor(1))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            program = torch.onnx.export(
                _Graph(policy, layout).eval(),
                example,
                input_names=["observations", "level"],
                output_names=["actions"],
                dynamic_shapes=({0: torch.export.Dim("B")}, None),
                dynamo=True,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"torch.onnx cannot export {type(policy.levels[0].module).__name__}: {cause} A module "
            "must not branch on its input's values or on the size of the batch."
        ) from error
    assert program is not None
    metadata = {"inputs": input_names(layout), "horizon": policy.spec.horizon}
    metadata["actions"] = list(layout.action_names if layout.box else layout.labels)
    program.model.metadata_props.update({key: json.dumps(each) for key, each in metadata.items()})
    with replacing(path) as file:
        file.write(program.model_proto.SerializeToString())


def input_names(layout: Layout) -> list[str]:
    """What each number of an observation is. A category has a 0 or a 1 for each of its values."""
    if len(layout.observation_shape) > 1 or layout.observation_shape[0] > _NAMED:
        return []
    return [
        name
        for field in layout.fields
        for name in [f"{field.name}={each}" for each in field.categories] or field.columns
    ]


class _Graph(nn.Module):
    """`Policy.act` without Python's branches. A level outside 1 to H counts as the nearest."""

    def __init__(self, policy: Policy[Any], layout: Layout) -> None:
        super().__init__()
        self._policy = policy
        self._limits = torch.from_numpy(layout.limits()) if layout.ranges else None
        self.networks = nn.ModuleList(dict.fromkeys(each.module for each in policy.levels))
        levels = policy.levels
        self.controller: Any = levels[0].controller if policy.spec.box else None
        self._groups = [] if policy.spec.box else _grouped(levels)

    def forward(self, observations: Tensor, level: Tensor) -> Tensor:
        if self._limits is not None:
            (low, high, origin, usual), exact = self._limits, observations.double()
            inside = exact.maximum(low).minimum(high)
            coded = (observations[:, :, None] == torch.tensor(CODES).float()).any(2)
            observations = (usual.where(coded & (inside != exact), inside) - origin).float()
        index = level.clamp(1, self._policy.spec.horizon).view(1) - 1
        if self._groups:
            chosen = torch.stack([group.act(observations, index) for group in self._groups])
            owners = torch.stack([group.serves for group in self._groups]).long().argmax(0)
            actions = chosen.index_select(0, owners.index_select(0, index))[0]
        else:
            actions = self.controller(observations, self._policy.spec.horizon - index)
        return self._policy.for_user(actions)


class _Levels:
    """Those of a policy's `levels` that have these `features`, which are computed once."""

    def __init__(self, features: FeatureMap, levels: list[QFunction]) -> None:
        self.serves = torch.tensor([q.features is features for q in levels])
        own = [q for q in levels if q.features is features]
        self._places, self._first = (self.serves.cumsum(0) - 1).clamp(min=0), own[0]
        self._heads = torch.stack([q.heads for q in own])
        known = next((q.caution for q in own if q.caution is not None), None)
        self._cautions = None
        if known is not None:
            cautions = [0 * known if q.caution is None else q.caution for q in own]
            self._cautions = torch.stack(cautions).float()

    def act(self, observations: Tensor, index: Tensor) -> Tensor:
        place, features = self._places.index_select(0, index), self._first.features
        heads, caution = (
            each if each is None else each.index_select(0, place)[0]
            for each in (self._heads, self._cautions)
        )
        space = features.actions
        states = Features(features.encode(observations), space, space.legal(observations))
        q = replace(self._first, heads=heads, caution=caution)  # type: ignore[arg-type]
        return space.greedy(q.q_values(states)[0])


def _grouped(levels: Any) -> list[_Levels]:
    return [_Levels(features, levels) for features in dict.fromkeys(q.features for q in levels)]
