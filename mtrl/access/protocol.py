"""What a run asks of its source tasks and of its target tasks, whatever their kind."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from mtrl.access.episodic import LiveTasks
from mtrl.access.generative import Tasks
from mtrl.access.journal import Journal
from mtrl.data.reused import Reused


class Access(Protocol):
    """Some tasks of one family.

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
