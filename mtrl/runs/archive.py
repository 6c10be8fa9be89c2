"""Stores this package's values in one safetensors file.

The header of such a file is limited to 100 MB. So all numbers of one dtype are in one tensor,
and the structure is JSON in a further one. Formats 1 and 2 have it in the header.

Reading runs no code that the file names: it can only build the kinds that `codecs` lists.
"""

import json
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from mtrl.core.atomic import replacing
from mtrl.core.codec import Codec
from mtrl.core.errors import InputError
from mtrl.runs.codecs import all_codecs, restore
from mtrl.runs.folder import FORMAT, check_format

_STRUCTURE = "structure"


def save(path: Path, value: object) -> None:
    """Write `value` atomically. Objects that it holds twice are stored once."""
    parts: dict[str, list[Tensor]] = defaultdict(list)
    sizes = Counter[str]()
    objects: list[Any] = []
    seen: dict[int, tuple[object, int]] = {}
    codecs = {codec.live: (kind, codec) for kind, codec in all_codecs().items()}

    def encode(item: Any) -> Any:
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, list | tuple):
            return [encode(each) for each in item]
        if isinstance(item, Mapping) and type(item) not in codecs:
            return {"items": [[key, encode(each)] for key, each in item.items()]}
        if isinstance(item, np.ndarray):
            # The order in memory decides how BLAS rounds, so it is kept.
            order = "F" if np.isfortran(item) else "C"
            return encode(torch.from_numpy(item.copy())) | {"order": order}
        if isinstance(item, Tensor):
            name = str(item.dtype)
            parts[name].append(item.detach().cpu().reshape(-1))
            sizes[name] += item.numel()
            return {"tensor": name, "start": sizes[name] - item.numel(), "shape": [*item.shape]}
        if id(item) not in seen:
            kind, content = _describe(item, codecs)
            objects.append({"kind": kind, "content": encode(content)})
            seen[id(item)] = (item, len(objects) - 1)
        return {"object": seen[id(item)][1]}

    structure = json.dumps({"root": encode(value), "objects": objects})
    tensors = {name: torch.cat(each) for name, each in parts.items()}
    tensors[_STRUCTURE] = torch.frombuffer(bytearray(structure, "ascii"), dtype=torch.uint8)
    header = {"format": FORMAT, "checksum": _checksum(tensors)}
    with replacing(path) as file:
        file.write(safetensors.torch.save(tensors, {"mtrl": json.dumps(header)}))


def load(
    path: Path,
    representation: Callable[[], nn.Module],
    device: torch.device | str = "cpu",
    only: str | None = None,
) -> Any:
    """Read what `save` wrote onto `device`. `representation` makes a blank of the run's module.

    With `only`, it reads just that entry of a stored mapping, which must hold no object.
    """
    objects: list[Any] = []
    codecs = all_codecs()

    def decode(item: Any) -> Any:
        if isinstance(item, list):
            return [decode(each) for each in item]
        if not isinstance(item, dict):
            return item
        if "items" in item:
            return {key: decode(each) for key, each in item["items"]}
        if "object" in item:
            return objects[item["object"]]
        tensor = tensors[item["array" if "array" in item else "tensor"]]
        if "start" in item:
            tensor = tensor[item["start"] :][: math.prod(item["shape"])].view(item["shape"])
        if "order" in item:
            return tensor.numpy().copy(order=item["order"])
        return tensor.to(device, copy=True)

    with _reporting_damage(path):
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["mtrl"])
            check_format(path, header["format"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _checksum(tensors) != header["checksum"]:
            raise InputError(f"{path} is damaged: its checksum does not match.")
        if _STRUCTURE in tensors:
            header = json.loads(tensors[_STRUCTURE].numpy().tobytes()) | header
        if only is not None:
            return decode(dict(header["root"]["items"])[only])
        kinds = [entry["kind"] for entry in header["objects"]]
    # An error in a user's constructor says nothing about the file, so it passes through.
    blanks = [representation() for kind in kinds if kind == "representation"]
    with _reporting_damage(path):
        for entry in header["objects"]:
            kind = entry["kind"]
            content = decode(entry["content"])
            if kind == "representation":
                made = _with_weights(blanks.pop(), content, path)
            else:
                made = restore(header["format"], kind, content, codecs)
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


def _describe(
    item: object, codecs: Mapping[type, tuple[str, Codec]]
) -> tuple[str, Mapping[str, Any]]:
    if type(item) in codecs:
        kind, codec = codecs[type(item)]
        return kind, codec.store(item)
    if isinstance(item, nn.Module):
        return "representation", item.state_dict()
    raise InputError(
        f"A {type(item).__name__} cannot be stored in a checkpoint; use tensors and numbers."
    )


def _with_weights(module: nn.Module, weights: Mapping[str, Any], path: Path) -> nn.Module:
    try:
        module.load_state_dict(weights)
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
