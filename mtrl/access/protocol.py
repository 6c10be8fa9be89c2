"""What a run and a method ask of their tasks, whatever their kind."""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from statistics import fmean
from typing import Any, Protocol

import torch
from torch import Tensor

from mtrl.access.episodic import LiveTasks
from mtrl.access.generative import Tasks
from mtrl.access.interaction import Learns, Paths
from mtrl.access.journal import Journal
from mtrl.access.live_targets import play_target
from mtrl.access.task_set import TaskSet
from mtrl.core.errors import InputError
from mtrl.core.protocols import DataSource
from mtrl.core.recipes import Unit
from mtrl.core.simulator import Spec
from mtrl.data.reused import Reused
from mtrl.files.layout import Layout

# Tasks to query, tasks to play, or data that is already there.
AnyTasks = Tasks | LiveTasks | DataSource
_MOST_KEPT = 1_000_000


class Access(Protocol):
    """Some tasks of one family, as a run holds them.

    Attributes:
        indices: The numbers by which the family's scorer knows them.
    """

    device: torch.device
    indices: list[int]

    def fingerprints(self) -> Sequence[str | None]:
        """One for each task that has one. Equal tasks have equal fingerprints."""
        ...

    def observations(self, levels: Sequence[int], count: int) -> Tensor:
        """About `count` observations `[S, ...]` at these levels, which cost no query."""
        ...

    def part(self, places: range) -> "Access":
        """Some of the tasks, each with the random draws and the journal's keys that it has here."""
        ...

    def open(self, journal: Journal | None = None) -> Tasks | LiveTasks | Reused:
        """The tasks as a trainer or a method takes them. Its `queries` are those of this use."""
        ...


def unit_of(tasks: object) -> Unit | None:
    """What a budget for `tasks` counts. Data that is already there has none."""
    return tasks.unit if isinstance(tasks, TaskSet) else None


def described_by(tasks: object) -> Tensor | None:
    """What the user knows about each of the `tasks`, `[T, p]`, if anything."""
    return tasks.descriptors if isinstance(tasks, TaskSet | Reused) else None


def controller_returns(tasks: object) -> Tensor | None:
    """The mean `[T]` of the controller's whole episodes on each of the `tasks`, if all had any."""
    if not isinstance(tasks, LiveTasks):
        return None
    shown = [tasks.demonstrated_returns.get(index, []) for index in tasks.indices]
    return torch.tensor([*map(fmean, shown)], dtype=torch.float64) if all(shown) else None


def interact(targets: AnyTasks, learner: Learns, stops: Sequence[int]) -> Paths:
    """Have `learner` learn each target, with a snapshot after each of `stops`."""
    if not isinstance(targets, Tasks | LiveTasks | Reused):
        raise InputError("This method needs transitions that are kept: pass a `Reused`.")
    if isinstance(targets, LiveTasks):
        return (play_target(targets, task, learner, stops) for task in range(len(targets)))
    return targets.interact(learner, stops)


def layout_of(tasks: object) -> Layout | None:
    """How users of `tasks` give observations and take actions, unless as the learner does."""
    if isinstance(tasks, Tasks):
        return tasks.layout if tasks.layout.ranges else None
    return tasks.layout if isinstance(tasks, LiveTasks) else None


def use_origin(tasks: object, layout: Layout | None) -> None:
    """Have `tasks` centre observations as `layout` does. Data that is already there has been."""
    if isinstance(tasks, Tasks | LiveTasks):
        tasks.use_origin(layout)


def plain_layout(spec: Spec) -> Layout:
    """That of a simulator: arrays of numbers, and actions that count from 0."""
    return Layout.plain(spec.observation_shape, spec.num_actions, spec.box)


def limited(tasks: AnyTasks, queries: Callable[[], int]) -> AnyTasks:
    """See `Tasks.limited`. Only tasks that are queried can be asked for too much."""
    return tasks.limited(queries()) if isinstance(tasks, Tasks) else tasks


def resumable(
    tasks: AnyTasks, work: Hashable, queries: Callable[[], float] = lambda: math.inf
) -> AbstractContextManager[Any]:
    """See `TaskSet.resumable`. Steps are always kept, and `queries` of each task if they fit."""
    if isinstance(tasks, LiveTasks):
        return tasks.resumable(work)
    if isinstance(tasks, Tasks) and len(tasks) * queries() <= _MOST_KEPT:
        return tasks.resumable(work)
    return nullcontext(tasks)
