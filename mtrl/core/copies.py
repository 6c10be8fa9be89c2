"""Copies of values that hold tensors, such as on another device."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

_Value = TypeVar("_Value")


def tensors_in(value: Any, seen: set[int] | None = None) -> Iterator[Tensor]:
    """Each tensor once that `value` holds through modules, dataclasses and containers."""
    seen = set() if seen is None else seen
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Tensor):
        yield value
        return
    if isinstance(value, nn.Module) or is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for part in value:
            yield from tensors_in(part, seen)


@torch.no_grad()
def map_tensors(function: Callable[[Tensor], Tensor], value: _Value) -> _Value:
    """A deep copy of `value` with `function` of each tensor, or `value` if that changes none."""
    pairs = [(tensor, function(tensor)) for tensor in tensors_in(value)]
    if all(after is before for before, after in pairs):
        return value
    memo: dict[int, Any] = {}
    for before, after in pairs:
        is_parameter = isinstance(before, nn.Parameter)
        memo[id(before)] = nn.Parameter(after, before.requires_grad) if is_parameter else after
    return copy.deepcopy(value, memo)
