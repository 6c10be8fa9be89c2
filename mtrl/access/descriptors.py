"""The numbers that a user knows about a task."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mtrl.access.envs import blaming
from mtrl.core.errors import InputError
from mtrl.core.recipes import locate, parameters_of


def checked_descriptor(given: Any) -> Tensor:
    """A user's number, or list or array of numbers, as `[p]` of float64."""
    try:
        numbers = np.array(given, np.float64).reshape(-1)
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if not len(numbers) or not np.isfinite(numbers).all():
        raise InputError(f"The descriptor is {given!r:.200}; it must be a list of finite numbers.")
    return torch.from_numpy(numbers)


def located_describer(path: str | None, seed: int) -> Callable[[int], Any] | None:
    """The function at the `path` that `env.describe` gives. If it names `seed`, it gets that."""
    if path is None:
        return None
    describe = locate("env", path, "describe")
    return partial(describe, seed=seed) if "seed" in parameters_of(describe) else describe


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
