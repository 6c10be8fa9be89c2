"""The numbers that a user knows about a task."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mtrl.access.envs import blaming
from mtrl.core.errors import InputError


def checked_descriptor(given: Any) -> Tensor:
    """A user's number, or list or array of numbers, as `[p]` of float64."""
    try:
        numbers = np.array(given, np.float64).reshape(-1)
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if not len(numbers) or not np.isfinite(numbers).all():
        raise InputError(f"The descriptor is {given!r:.200}; it must be a list of finite numbers.")
    return torch.from_numpy(numbers)


def descriptors_of(describe: Callable[[int], Any], tasks: Iterable[int]) -> dict[int, Tensor]:
    """Each task's descriptor. They must be equally long."""
    found: dict[int, Tensor] = {}
    for task in tasks:
        with blaming(f"env.describe failed on task {task}."):
            found[task] = checked_descriptor(describe(task))
            first, theirs = next(iter(found.items()))
            if len(found[task]) != len(theirs):
                raise InputError(
                    f"It gave {len(found[task])} numbers, but {len(theirs)} for task {first}."
                )
    return found
