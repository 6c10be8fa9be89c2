"""The devices that a run or a policy may compute on."""

import re

import torch

from mtrl.core.errors import InputError


def device_of(name: object, local_rank: int | None = None) -> torch.device:
    """The device of this `name`. Ranks that name no GPU take turns among their node's."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    # To torch a number is a GPU, and the CPU is the same under any index.
    name = f"cuda:{name}" if type(name) is int else re.sub(r"^cpu:\d+$", "cpu", str(name))
    if name == "auto":
        name = "cuda" if count else "cpu"
    gpus = ["cuda", *(f"cuda:{i}" for i in range(count))] if count else []
    allowed = ["auto", "cpu", *gpus]
    if name not in allowed:
        cause = "this machine lacks" if name.startswith("cuda") else "mtrl does not support"
        if name.startswith("mps"):
            cause += ", as it has no float64"
        raise InputError(
            f"device is {name!r}, which {cause}; it must be one of {', '.join(allowed)}."
        )
    if name == "cuda" and local_rank is not None:
        return torch.device("cuda", local_rank % count)
    return torch.device(name)
