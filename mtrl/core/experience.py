"""The steps of episodes, and those who take them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.seeding import stream
from mtrl.core.simulator import Spec

_COLUMNS = ("observation", "action", "reward", "entered", "terminated", "last")
_MASKS = ("mask", "next_mask")
INFO = "info/"
# Where `info` has no "success", this key says at an episode's last step whether it succeeded.
FINAL_SUCCESS = "is_success"


@dataclass(frozen=True, slots=True)
class Experience:
    """One step, with encoded observations.

    Attributes:
        action: A number from 0, or a continuous action `[m]` of float64.
        entered: The next observation.
        last: Whether the episode ended, for whatever reason.
        mask: `[A]`, Boolean: the actions that were legal, if the env said. `next_mask` likewise.
        success: The env's `info["success"]`, if it gave one. It is scored, and never learned from.
        info: Likewise, other numbers of its `info` that the user wants scored.
    """

    observation: np.ndarray
    action: Any
    reward: float
    entered: np.ndarray
    terminated: bool
    last: bool
    mask: np.ndarray | None = None
    next_mask: np.ndarray | None = None
    success: bool | None = None
    info: Mapping[str, float] | None = None


class Actor(Protocol):
    """Plays episodes. It is shown every step, also those that come from a journal."""

    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> Any: ...

    def observe(self, step: Experience) -> None: ...


class RandomActor:
    """Takes uniformly random actions among the legal ones."""

    def __init__(self, spec: Spec, seed: int) -> None:
        self._spec = spec
        self._generator = stream(seed)

    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> Any:
        return random_action(self._spec, mask, self._generator)

    def observe(self, step: Experience) -> None:
        pass


def random_action(spec: Spec, mask: np.ndarray | None, generator: torch.Generator) -> Any:
    """A uniform one among those that a `mask [A]` allows."""
    if mask is None:
        return spec.space.sample(1, generator)[0].tolist()
    return int(torch.multinomial(torch.tensor(mask).double(), 1, generator=generator))


def return_of(steps: Sequence[Experience], discount: float) -> float:
    return math.fsum(discount**time * step.reward for time, step in enumerate(steps))


def begins_with(steps: Sequence[Experience], earlier: Sequence[Experience]) -> bool:
    """Whether the first of `steps` are the very same as all of the `earlier` ones."""
    return len(earlier) <= len(steps) and all(
        np.array_equal(getattr(new, name), getattr(old, name))
        for new, old in zip(steps, earlier, strict=False)
        for name in ("observation", "action", "reward", "entered")
    )


def record_of(steps: Sequence[Experience]) -> dict[str, Tensor]:
    """The steps as one tensor for each field. Among masks, a missing one is all false."""
    columns = {name: [getattr(step, name) for step in steps] for name in _COLUMNS}
    masks = {name: [getattr(step, name) for step in steps] for name in _MASKS}
    given = next((mask for mask in itertools.chain(*masks.values()) if mask is not None), None)
    if given is not None:
        missing = np.zeros_like(given)
        for name, column in masks.items():
            columns[name] = [missing if mask is None else mask for mask in column]
    if any(step.success is not None for step in steps):
        columns["success"] = [bool(step.success) for step in steps]
    for key in dict.fromkeys(key for step in steps for key in step.info or ()):
        columns[INFO + key] = [(step.info or {}).get(key, math.nan) for step in steps]
    return {name: torch.from_numpy(np.array(values)) for name, values in columns.items()}


def steps_of(record: dict[str, Tensor]) -> list[Experience]:
    """Undo `record_of`."""
    tensors = (record[name].cpu() for name in _COLUMNS)
    values = (each.numpy() if each.ndim > 1 else each.tolist() for each in tensors)
    columns: dict[str, Any] = dict(zip(_COLUMNS, values, strict=True))
    for name in _MASKS:
        if name in record:
            columns[name] = [mask if mask.any() else None for mask in record[name].cpu().numpy()]
    if "success" in record:
        columns["success"] = record["success"].tolist()
    if keys := [name for name in record if name.startswith(INFO)]:
        columns["info"] = [
            {k.removeprefix(INFO): x for k, x in zip(keys, row, strict=True) if not math.isnan(x)}
            for row in zip(*(record[key].tolist() for key in keys), strict=True)
        ]
    rows = zip(*columns.values(), strict=True)
    return [Experience(**dict(zip(columns, row, strict=True))) for row in rows]


def steps_in(rows: Transitions, last: Tensor | None = None) -> list[Experience]:
    """Episodes that end at the `last [M]` rows. By default each row is one."""
    record = {
        "observation": rows.observations.float(),
        "action": rows.actions,
        "reward": rows.rewards,
        "entered": rows.next_observations.float(),
        "terminated": rows.terminated,
        "last": torch.ones_like(rows.terminated) if last is None else last,
    }
    if rows.legal is not None and rows.next_legal is not None:
        record |= {"mask": rows.legal, "next_mask": rows.next_legal}
    return steps_of(record)


def transitions_of(tasks: Sequence[Sequence[Experience]]) -> Transitions:
    """The steps of each task, in their order. Where a mask is missing, all actions are legal."""
    record = record_of([*itertools.chain(*tasks)])
    masks = {name: record[name] | ~record[name].any(1, True) for name in _MASKS if name in record}
    return Transitions(
        tasks=torch.repeat_interleave(torch.tensor([*map(len, tasks)])),
        observations=record["observation"],
        actions=record["action"],
        rewards=record["reward"],
        next_observations=record["entered"],
        terminated=record["terminated"],
        num_tasks=len(tasks),
        legal=masks.get("mask"),
        next_legal=masks.get("next_mask"),
    )
