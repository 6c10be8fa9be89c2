"""A policy as an ONNX model, which needs neither this package nor torch."""

import io
import json
import logging
import warnings
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mtrl.access.protocol import plain_layout
from mtrl.core.atomic import replacing
from mtrl.core.copies import tensors_in
from mtrl.core.errors import InputError
from mtrl.core.multitask import MultitaskPolicy
from mtrl.core.policy import Policy
from mtrl.files.layout import Layout

# Wider observations are known by their shape alone.
_NAMED = 1000
# A tracer takes a size of 0 or 1 for a constant.
_EXAMPLES = 3
_ADVICE = (
    "A module must not branch on its input's values or on the size of the batch, and must read "
    "that size as x.shape[0], not as len(x)."
)


def export(module: Policy[Any] | MultitaskPolicy, path: Path, masked: bool = False) -> None:
    """Write `module.forward` to `path`, with the names from its layout as metadata.

    If it is `masked`, the model has a further input: the Boolean `mask [B, A]`. That of a
    policy with `history` has the `previous` observations as its last.
    """
    if not find_spec("onnxscript"):
        raise InputError("Exporting needs ONNX: pip install 'mtrl-linear-mdp[export]'")
    names = module.names if isinstance(module, MultitaskPolicy) else []
    policy = module[0] if isinstance(module, MultitaskPolicy) else module
    layout = policy.layout or plain_layout(policy.spec)
    program = _trace(module.eval(), _example(policy, layout, masked, by_task=bool(names)))
    if not _takes_any_batch(program):
        raise InputError(
            f"The export of {_networks(policy)} would not take batches of every size. {_ADVICE}"
        )
    metadata = {
        "inputs": input_names(layout),
        "horizon": policy.spec.horizon,
        "actions": list(layout.labels),
        **({"tasks": names} if names else {}),
    }
    program.model.metadata_props.update({key: json.dumps(each) for key, each in metadata.items()})
    with replacing(path) as file:
        file.write(program.model_proto.SerializeToString())


def input_type(layout: Layout) -> str:
    """That of the observations. Numbers far from 0 beside their spread would merge in float32."""
    return "float64" if layout.has_origin else "float32"


def input_names(layout: Layout) -> list[str]:
    """What each number of an observation is. A category has a 0 or a 1 for each of its values."""
    if len(layout.observation_shape) > 1 or layout.observation_shape[0] > _NAMED:
        return []
    return [
        name
        for field in layout.fields
        for name in [f"{field.name}={each}" for each in field.categories] or field.columns
    ]


def _example(policy: Policy[Any], layout: Layout, masked: bool, by_task: bool) -> dict[str, Tensor]:
    """Inputs of the right types and shapes, by their names."""
    dtype = getattr(torch, input_type(layout))
    example = {
        "observations": torch.zeros(_EXAMPLES, *layout.observation_shape, dtype=dtype),
        "level": torch.tensor(1),
    }
    if by_task:
        example["task"] = torch.zeros(_EXAMPLES, dtype=torch.int64)
    if masked:
        example["mask"] = torch.ones(_EXAMPLES, layout.num_actions, dtype=torch.bool)
    if policy.history:
        example["previous"] = example["observations"].clone()
    device = next(tensors_in(policy.levels), example["level"]).device
    return {name: each.to(device) for name, each in example.items()}


def _trace(policy: nn.Module, example: dict[str, Tensor]) -> "torch.onnx.ONNXProgram":
    # Outside the tracer, a refusal keeps its wording, and what is made on demand is made once.
    policy(**example)
    batch = {0: torch.export.Dim("B")}
    shapes = {name: batch if each.ndim else None for name, each in example.items()}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            # Left to trace by itself, torch.onnx accepts a graph that holds only for some sizes.
            traced = torch.export.export(policy, (), example, dynamic_shapes=shapes, strict=False)
            program = torch.onnx.export(
                traced, input_names=list(example), output_names=["actions"], dynamic_shapes=shapes
            )
    except Exception as error:  # The tracer's errors share no base, and the policy itself ran.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"torch.onnx cannot export {_networks(policy)}: {cause} {_ADVICE}"
        ) from error
    assert program is not None
    return program


def _takes_any_batch(program: "torch.onnx.ONNXProgram") -> bool:
    """Whether the first axis of the graph's input and of its output is dynamic."""
    shapes = (program.model.graph.inputs[0].shape, program.model.graph.outputs[0].shape)
    return not any(shape is None or isinstance(shape[0], int) for shape in shapes)


def _networks(policy: nn.Module) -> str:
    """What to call the policy in a refusal: by the classes of its modules that are the user's."""
    kinds = dict.fromkeys(type(module) for module in policy.modules())
    names = [k.__name__ for k in kinds if not k.__module__.startswith(("torch.", "mtrl."))]
    return ", ".join(names) or "this policy"
