"""The data that travels from simulators and files to fitters, as flat rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from mtrl.core import ranks
from mtrl.core.features import FeatureMap
from mtrl.core.reprs import brief
from mtrl.core.seeding import stream
from mtrl.core.values import QFunction
from mtrl.linalg.distinct import fingerprints


@dataclass(frozen=True, eq=False)
class Pairs:
    """M state-action pairs, each of which belongs to one of `num_tasks` tasks.

    Attributes:
        tasks: `[M]`.
        observations: `[M, ...]`.
        actions: `[M]`.
        weights: `[M]`, float64: how often each pair was drawn.
    """

    tasks: Tensor
    observations: Tensor
    actions: Tensor
    weights: Tensor
    num_tasks: int

    __repr__ = brief

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, index: Tensor | slice) -> "Pairs":
        columns = (self.tasks, self.observations, self.actions, self.weights)
        tasks, observations, actions, weights = (column[index] for column in columns)
        return Pairs(tasks, observations, actions, weights, self.num_tasks)

    def by_task(self) -> list["Pairs"]:
        """Each task's pairs. If the rows are in the order of their tasks, nothing is copied."""
        ordered = self[self.tasks.argsort(stable=True)] if (self.tasks.diff() < 0).any() else self
        ends = torch.bincount(self.tasks, minlength=self.num_tasks).cumsum(0).tolist()
        return [ordered[start:end] for start, end in pairwise([0, *ends])]


@dataclass(frozen=True, eq=False)
class Transitions:
    """M answered queries, or logged steps, of `num_tasks` tasks.

    Attributes:
        tasks: `[M]`.
        observations: `[M, ...]`, float32, or uint8 for the images of live sources.
        actions: `[M]`.
        rewards: `[M]`, float64.
        next_observations: Like `observations`.
        terminated: `[M]`, Boolean. False where only a time limit ended the episode.
        legal: `[M, A]`, Boolean: the action masks that came beside the observations, as
            Gymnasium's `info["action_mask"]` does. None where none came.
        next_legal: Likewise, for `next_observations`. It is None only if `legal` is.
    """

    tasks: Tensor
    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    terminated: Tensor
    num_tasks: int
    legal: Tensor | None = None
    next_legal: Tensor | None = None

    __repr__ = brief

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, index: Tensor | slice) -> "Transitions":
        return self._with_columns(lambda column: column[index])

    @property
    def columns(self) -> dict[str, Tensor]:
        """The fields that have an entry for each row."""
        names = _COLUMNS if self.legal is None else _COLUMNS + _MASKS
        return {name: getattr(self, name) for name in names}

    def _with_columns(self, change: Callable[[Tensor], Tensor]) -> "Transitions":
        columns: dict[str, Any] = {name: change(each) for name, each in self.columns.items()}
        return replace(self, **columns)

    @classmethod
    def none(cls, like: Tensor) -> "Transitions":
        """No rows of one task, whose observations would be `like [B, ...]`."""
        empty = like.new_zeros(0)
        return cls(empty.long(), like[:0], empty.long(), empty.double(), like[:0], empty.bool(), 1)

    @classmethod
    def join(cls, parts: Sequence["Transitions"]) -> "Transitions":
        """All the rows of `parts`, which number their tasks alike."""
        if len(parts) == 1:
            return parts[0]
        columns = {name: torch.cat([getattr(part, name) for part in parts]) for name in _COLUMNS}
        known = next((part.legal for part in parts if part.legal is not None), None)
        if known is not None:
            for name in _MASKS:
                masks = [
                    known.new_ones(len(part), known.shape[1])
                    if part.legal is None
                    else getattr(part, name)
                    for part in parts
                ]
                columns[name] = torch.cat(masks)
        return cls(**columns, num_tasks=max(part.num_tasks for part in parts))

    @cached_property
    def pairs(self) -> Pairs:
        weights = torch.ones_like(self.rewards)
        return Pairs(self.tasks, self.observations, self.actions, weights, self.num_tasks)

    def of_tasks(self, first: int, count: int = 1) -> "Transitions":
        """The rows of `count` tasks from `first`, as the only tasks. They may be a view."""
        index = ((self.tasks >= first) & (self.tasks < first + count)).nonzero()[:, 0]
        adjacent = len(index) and int(index[-1] - index[0]) == len(index) - 1
        rows = self[slice(int(index[0]), int(index[-1]) + 1) if adjacent else index]
        return replace(rows, tasks=rows.tasks - first, num_tasks=count)

    @cached_property
    def continued(self) -> Tensor:
        """`[M]`: whether the next row is of the same task, and begins where this one went on."""
        same = fingerprints(self.next_observations) == fingerprints(self.observations).roll(-1)
        same &= (self.tasks == self.tasks.roll(-1)) & ~self.terminated
        same[-1:] = False
        return same

    def episodes(self, horizon: int) -> tuple[Tensor, Tensor]:
        """Each row's episode `[M]` and its step in that `[M]`, both from 0.

        An episode goes on, for at most `horizon` steps, while rows begin where the last one ended.
        """
        rows = torch.arange(len(self), device=self.tasks.device)
        times = (rows - (rows * ~self.continued.roll(1)).cummax(0).values) % horizon
        return (times == 0).cumsum(0) - 1, times

    def lowest_return(self, horizon: int, discount: float) -> float:
        """That of the worst episode or, of single queries, H times the worst reward. At most 0."""
        episodes, times = self.episodes(horizon)
        if 2 * int(episodes[-1]) < len(self):
            returns = episodes.bincount(self.rewards * discount ** times.double())
        else:
            returns = self.rewards * math.fsum(discount**time for time in range(horizon))
        return min(float(returns.min()), 0.0)

    def to(self, device: torch.device) -> "Transitions":
        return self._with_columns(lambda column: column.to(device))

    def as_bytes(self) -> "Transitions":
        """The same rows with observations of uint8, if that loses nothing."""
        here, ahead = as_bytes(self.observations), as_bytes(self.next_observations)
        if here.dtype != ahead.dtype:
            return self
        return replace(self, observations=here, next_observations=ahead)

    def encoded(self, features: FeatureMap) -> "Transitions":
        """The same rows with features in place of observations, whose flags become masks."""
        here = features(self.observations)
        ahead = features(self.next_observations)
        rows = replace(self, observations=here.values, next_observations=ahead.values)
        if self.legal is not None:
            return rows
        return replace(rows, legal=here.legal, next_legal=ahead.legal)


def as_bytes(frames: Tensor) -> Tensor:
    """`frames` as uint8 if that loses nothing, and otherwise as they are."""
    small = frames.clamp(0, 255).to(torch.uint8)
    return small if (small == frames).all() else frames


_COLUMNS = ("tasks", "observations", "actions", "rewards", "next_observations", "terminated")
_MASKS = ("legal", "next_legal")


@dataclass(frozen=True, eq=False)
class Labels:
    """K regression targets for each of M pairs. One level's labels have K = 1.

    Attributes:
        pairs: Each of their tasks gets heads of its own.
        values: `[M, K]`, float64.
        levels: Broadcasts to `[M, K]`: each label's level, or 0 for an auxiliary target.
        next_value: The Q-function whose V the labels back up. None at level H.
        transitions: The row behind each label, unless labels average several queries.
        stages: Where dynamics depend on the level, one fit may span several levels' rows. Then
            `pairs.tasks` counts through the tasks once for each of these stages.
    """

    pairs: Pairs
    values: Tensor
    levels: Tensor
    next_value: QFunction | None = None
    transitions: Transitions | None = None
    stages: int = 1

    __repr__ = brief

    def __post_init__(self) -> None:
        if self.values.ndim != 2 or len(self.values) != len(self.pairs):
            raise ValueError(f"Labels are {list(self.values.shape)}, not [{len(self.pairs)}, K].")

    def thinned(self, limit: int) -> "Labels":
        """A fixed random share of the rows, with at most `limit` labels and no transitions."""
        if ranks.count(self.values.numel()) <= limit:
            return self
        order, _ = ranks.lots(len(self.pairs), stream("thinning"))
        kept = (order < limit // self.values.shape[1]).nonzero()[:, 0].to(self.values.device)
        levels = self.levels.to(kept.device).expand_as(self.values)[kept]
        values = self.values[kept]
        return replace(self, pairs=self.pairs[kept], values=values, levels=levels, transitions=None)
