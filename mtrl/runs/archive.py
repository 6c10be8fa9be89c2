"""Stores this package's values in one safetensors file, with their structure as JSON in its header.

Reading runs no code that the file names: it can only fill in the classes listed here. Their names
and fields are part of the format, so a change to one needs a default or a migration.
"""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from mtrl.bayes.outcomes import OutcomePrior
from mtrl.bayes.prior import Prior
from mtrl.core.atomic import replacing
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError
from mtrl.core.features import FeatureMap, Scaling
from mtrl.core.protocols import Fit
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.knowledge import Knowledge
from mtrl.representations.linear import Linear, RawInput
from mtrl.runs.folder import FORMAT, check_format
from mtrl.trainer import Progress

_CLASSES: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        FeatureMap,
        Fit,
        Knowledge,
        OutcomePrior,
        Prior,
        Progress,
        QFunction,
        Scaling,
        Spec,
        Transitions,
    )
}


def save(path: Path, value: object) -> None:
    """Write `value` atomically. Objects that it holds twice are stored once."""
    tensors: dict[str, Tensor] = {}
    objects: list[Any] = []
    seen: dict[int, tuple[object, int]] = {}

    def encode(item: Any) -> Any:
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, list | tuple):
            return [encode(each) for each in item]
        if isinstance(item, Mapping):
            return {"items": [[key, encode(each)] for key, each in item.items()]}
        if isinstance(item, Tensor):
            tensors[str(len(tensors))] = item.detach().to("cpu", copy=True).contiguous()
            return {"tensor": str(len(tensors) - 1)}
        if id(item) not in seen:
            kind, content = _describe(item)
            objects.append({"kind": kind, "content": encode(content)})
            seen[id(item)] = (item, len(objects) - 1)
        return {"object": seen[id(item)][1]}

    root = encode(value)
    header = {"format": FORMAT, "root": root, "objects": objects, "checksum": _checksum(tensors)}
    with replacing(path) as file:
        file.write(safetensors.torch.save(tensors, {"mtrl": json.dumps(header)}))


def load(
    path: Path, representation: Callable[[], nn.Module], device: torch.device | str = "cpu"
) -> Any:
    """Read what `save` wrote onto `device`. `representation` makes a blank of the run's module."""
    objects: list[Any] = []

    def decode(item: Any) -> Any:
        if isinstance(item, list):
            return [decode(each) for each in item]
        if not isinstance(item, dict):
            return item
        if "items" in item:
            return {key: decode(each) for key, each in item["items"]}
        if "tensor" in item:
            return tensors[item["tensor"]].to(device, copy=True)
        return objects[item["object"]]

    with _reporting_damage(path):
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["mtrl"])
            check_format(path, header["format"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(tensors) != header["checksum"]:
            raise InputError(f"{path} is damaged: its checksum does not match.")
        kinds = [entry["kind"] for entry in header["objects"]]
    # An error in a user's constructor says nothing about the file, so it passes through.
    blanks = [representation() for kind in kinds if kind == "representation"]
    with _reporting_damage(path):
        for entry in header["objects"]:
            made = _rebuild(entry["kind"], decode(entry["content"]), blanks.pop, path)
            objects.append(made.to(device) if isinstance(made, nn.Module) else made)
        return decode(header["root"])


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    """Turn whatever a missing or malformed archive raises into an error that names it."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(
            f"{path} is missing. If the run was interrupted, finish it with resume=."
        ) from None
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged or truncated: {error}") from None


def _describe(item: Any) -> tuple[str, Mapping[str, Any]]:
    if type(item) is Linear:
        return "Linear", {"basis": item.basis, "intercept": item.inputs.intercept}
    if type(item) is RawInput:
        return "RawInput", {"intercept": item.intercept}
    if isinstance(item, nn.Module):
        return "representation", item.state_dict()
    if not is_dataclass(item) or _CLASSES.get(type(item).__name__) is not type(item):
        raise InputError(
            f"A {type(item).__name__} cannot be stored in a checkpoint; use tensors and numbers."
        )
    return type(item).__name__, {field.name: getattr(item, field.name) for field in fields(item)}


def _rebuild(
    kind: str, content: dict[str, Any], representation: Callable[[], nn.Module], path: Path
) -> Any:
    if kind == "Linear":
        linear = Linear.from_basis(**content)
        # Orthonormalising again would change the last bits.
        linear.basis.data = content["basis"]
        return linear
    if kind == "RawInput":
        return RawInput(**content)
    if kind != "representation":
        return _CLASSES[kind](**content)
    module = representation()
    try:
        module.load_state_dict(content)
    except RuntimeError as error:
        raise InputError(
            f"The weights in {path} do not fit {type(module).__name__}: {error}"
        ) from None
    return module.eval()


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
