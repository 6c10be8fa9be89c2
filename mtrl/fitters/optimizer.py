"""An optimiser and a schedule from plain settings, with a state made of tensors alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mtrl.core.errors import InputError, check_choice, check_float

# The share of the learning rate at a given share of the steps.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1.0 - done,
    "cosine": lambda done: (1.0 + math.cos(math.pi * done)) / 2,
}


def build_optimizer(
    settings: Mapping[str, Any], parameters: Sequence[nn.Parameter]
) -> torch.optim.Optimizer:
    """The class of `torch.optim` that `settings["name"]` names, with the other settings."""
    options = dict(settings)
    kinds = {
        name: kind
        for name, kind in vars(torch.optim).items()
        if isinstance(kind, type) and name not in ("Optimizer", "LBFGS", "SparseAdam")
    }
    name = check_choice("fitter.optimizer.name", options.pop("name", None), kinds)
    check_float("fitter.optimizer.lr", options.get("lr"), open=True)
    if name in ("Adam", "AdamW", "SGD"):
        options.setdefault("fused", True)
    try:
        optimizer: torch.optim.Optimizer = kinds[name](parameters, **options)
    except (TypeError, ValueError) as error:
        raise InputError(f"fitter.optimizer is {dict(settings)}: {error}.") from None
    return optimizer


def export_state(optimizer: torch.optim.Optimizer, count: int) -> dict[str, Tensor]:
    """The state of the optimiser's first `count` parameters."""
    return {
        f"optimizer/{index}/{name}": value.clone()
        for index, entries in optimizer.state_dict()["state"].items()
        for name, value in entries.items()
        if index < count and isinstance(value, Tensor)
    }


def import_state(optimizer: torch.optim.Optimizer, state: Mapping[str, Tensor]) -> None:
    """Restore what `export_state` returned. Other entries of `state` are passed over."""
    entries: dict[int, dict[str, Tensor]] = {}
    for key, value in state.items():
        if key.startswith("optimizer/"):
            _, index, name = key.split("/")
            entries.setdefault(int(index), {})[name] = value.clone()
    optimizer.load_state_dict({**optimizer.state_dict(), "state": entries})
