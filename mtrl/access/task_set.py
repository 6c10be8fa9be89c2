"""What queried and played tasks have in common: their numbers, their counts and their journal."""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import torch

from mtrl.access.descriptors import descriptors_of
from mtrl.access.journal import Journal, Key, Record, Replay
from mtrl.access.meter import Meter
from mtrl.core.errors import InputError, check_int
from mtrl.core.recipes import Unit


class TaskSet:
    """Some tasks of a family, numbered from 0. A view of them counts toward their `queries` too.

    Attributes:
        unit: What a budget counts.
        indices: The numbers by which the family knows them.
        queries: How many calls each task has answered.
        places: The number of each task in the keys of random draws and of the journal.
    """

    unit: ClassVar[Unit]
    device: torch.device

    def __init__(
        self,
        indices: Iterable[int],
        last: int | None,
        seed: int,
        purpose: str,
        journal: Journal | None,
        meter: Meter | None,
        describe: Callable[[int], Any] | None,
    ) -> None:
        self.indices = [check_int("A task", index, 0, last) for index in indices]
        if not self.indices:
            raise InputError("There are no tasks; at least one is needed.")
        self.num_tasks = len(self.indices)
        self.seed = seed
        self.queries = [0] * self.num_tasks
        self.places = list(range(self.num_tasks))
        self._descriptors = descriptors_of(describe, self.indices) if describe else {}
        self._purpose = purpose
        self._journal = journal
        self._meter = meter or Meter()
        self._limit: float = math.inf
        self._parent: tuple[TaskSet, Sequence[int]] | None = None
        self._interrupted: tuple[Hashable, Replay] | None = None

    def __len__(self) -> int:
        return self.num_tasks

    @property
    def descriptors(self) -> torch.Tensor | None:
        """`[T, p]`, if the tasks are described."""
        known = self._descriptors
        return torch.stack([known[index] for index in self.indices]) if known else None

    def descriptor(self, task: int) -> torch.Tensor | None:
        """One row of those."""
        return self._descriptors.get(self.indices[task])

    def open(self, journal: Journal | None = None) -> Self:
        """The same tasks with a count of their own, and `journal` if one is given."""
        view = self.part(range(len(self)))
        view._journal = journal or self._journal
        return view

    def part(self, places: Sequence[int]) -> Self:
        """Some of the tasks, each with the random draws and the journal's keys that it has here."""
        view = copy.copy(self)
        view.indices = [self.indices[task] for task in places]
        view.places = [self.places[task] for task in places]
        view.num_tasks = len(places)
        view.queries = [0] * len(places)
        view._parent = (self, places)
        return view

    def remember(self, key: Key, compute: Callable[[], Record]) -> Record:
        """What the journal has under `key`, or else what `compute` gives, which it then keeps."""
        if self._journal is None:
            return compute()
        name = "/".join(map(str, (self.seed, self._purpose, *key)))
        record = self._journal.remember(name, compute)
        return {column: values.to(self.device) for column, values in record.items()}

    @contextmanager
    def resumable(self, work: Hashable) -> Iterator[Self]:
        """The tasks with a journal in memory, which is kept for as long as the `work` fails.

        Trying the same work again then pays for none of the answers that it already had.
        """
        if self._journal is not None:
            yield self
            return
        if self._interrupted is None or self._interrupted[0] != work:
            self._interrupted = (work, Replay(None))
        view = self.open(self._interrupted[1])
        view._parent = None
        before = self._meter.calls.copy()
        try:
            yield view
        finally:
            # Only calls count here, and no answer that the journal gave again.
            paid = self._meter.calls - before
            for task, index in enumerate(self.indices):
                self._count(task, min(view.queries[task], paid[index]))
        self._interrupted = None

    def _count(self, task: int, queries: int) -> None:
        """Count queries before they are answered, or refuse them."""
        total = self.queries[task] + queries
        if total > self._limit:
            raise InputError(
                f"The method asked for {total:,} queries of a target, but its cost at this budget "
                f"is {self._limit:,}. Ask for fewer, or have its cost(spec, budget) count them all."
            )
        if self._parent is not None:
            parent, tasks = self._parent
            parent._count(tasks[task], queries)
        self.queries[task] = total


def checked_names(names: Sequence[object] | None, indices: Sequence[int]) -> list[str]:
    """A user's `names` of the tasks with these `indices` as text, or else their numbers."""
    if names is None:
        return list(map(str, indices))
    texts = [] if isinstance(names, str) else [str(name).strip() for name in names]
    if len({*texts} - {""}) != len(indices) or len(texts) != len(indices):
        raise InputError(
            f"The names are {names!r:.200}; each of the {len(indices)} tasks needs one of its own."
        )
    return texts
