"""Answers in the form in which a journal keeps them."""

import zlib
from collections.abc import Callable, Iterable
from typing import Protocol

from torch import Tensor

from mtrl.core.simulator import Step

Record = dict[str, Tensor]
Key = tuple[int | str, ...]


class Journal(Protocol):
    """Keeps answers, so that a resumed run does not pay for them again."""

    def remember(self, key: str, compute: Callable[[], Record]) -> Record: ...

    def recall(self, key: str) -> Record | None: ...


def step_record(step: Step) -> Record:
    """All that an episode needs in order to go on."""
    return {**vars(step.next_states), "rewards": step.rewards, "terminated": step.terminated}


def checksum(tensors: Iterable[Tensor]) -> int:
    """The CRC-32 of the tensors' bytes."""
    total = 0
    for tensor in tensors:
        total = zlib.crc32(tensor.cpu().numpy().tobytes(), total)
    return total
