"""Journals, which keep answers so that none is paid for twice, and the form that these take."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from mtrl.core.simulator import Step

Record = dict[str, Tensor]
Key = tuple[int | str, ...]


class Journal(Protocol):
    """Keeps answers, so that a resumed run does not pay for them again."""

    def remember(self, key: str, compute: Callable[[], Record]) -> Record: ...

    def recall(self, key: str) -> Record | None: ...


@dataclass(frozen=True)
class Section:
    """The part of a journal that belongs to one method and budget."""

    journal: Journal
    name: str

    def remember(self, key: str, compute: Callable[[], Record]) -> Record:
        return self.journal.remember(f"{self.name}/{key}", compute)

    def recall(self, key: str) -> Record | None:
        return self.journal.recall(f"{self.name}/{key}")


class Replay:
    """Holds answers in memory and gives them again. New ones pass through `journal`, if any."""

    def __init__(self, journal: Journal | None) -> None:
        self._journal = journal
        self._records: dict[str, Record] = {}

    def remember(self, key: str, compute: Callable[[], Record]) -> Record:
        if key not in self._records:
            journal = self._journal
            self._records[key] = compute() if journal is None else journal.remember(key, compute)
        return self._records[key]

    def recall(self, key: str) -> Record | None:
        return self._records.get(key, self._journal.recall(key) if self._journal else None)


def step_record(step: Step) -> Record:
    """All that an episode needs in order to go on."""
    return {**vars(step.next_states), "rewards": step.rewards, "terminated": step.terminated}


def checksum(tensors: Iterable[Tensor]) -> int:
    """The CRC-32 of the tensors' bytes."""
    total = 0
    for tensor in tensors:
        total = zlib.crc32(tensor.cpu().numpy().tobytes(), total)
    return total
