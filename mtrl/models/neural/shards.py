"""The neural model over several ranks, each of which has the steps of its own sources.

Every update takes a part of its batch from each rank, and averages their gradients. Statistics come
from a sample of all ranks' rows. In one process, nothing here does anything.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from mtrl.core import ranks
from mtrl.core.batches import Transitions

Value = TypeVar("Value")

# The ranks' sample has at most about so many rows and bytes, in runs of consecutive rows.
_ROWS, _BYTES, _RUN = 30_000, 2**27, 20


def count() -> int:
    """The ranks that share the present work."""
    return ranks.size() if ranks.shard() else 1


def owns(task: int) -> bool:
    """Neighbouring tasks play side by side, so the ranks take them in turn."""
    return task % count() == ranks.rank() % count()


def key() -> list[int]:
    """What makes each rank's random draws its own."""
    return [ranks.rank()] if count() > 1 else []


def part(batch_size: int) -> int:
    """This rank's rows of a batch."""
    return max(-(-batch_size // count()), min(batch_size, 2))


def on_each(work: Callable[[], Value]) -> list[Value]:
    """What it gives on every rank. The error of one is raised on all."""
    return ranks.gathered(work) if count() > 1 else [work()]


def each(value: Value) -> list[Value]:
    return on_each(lambda: value)


def on_leader(work: Callable[[], Value]) -> Value:
    """What it gives on rank 0, which does it as if it were alone."""
    return ranks.led(work) if count() > 1 else work()


def leaders(value: Value) -> Value:
    """That of rank 0, so that random draws and local statistics cannot set the ranks apart."""
    return on_leader(lambda: value)


def mean(values: Tensor) -> Tensor:
    return ranks.total(values) / count() if count() > 1 else values


def average_gradients(parameters: Sequence[Tensor]) -> None:
    if count() > 1:
        ranks.reduce([one.grad for one in parameters if one.grad is not None], 1 / count())


def pooled(rows: Transitions) -> Transitions:
    """A sample of all ranks' `rows`, which is the same on each."""
    if count() == 1:
        return rows
    most = min(_ROWS, _BYTES // (2 * rows.observations[0].nbytes)) / count()
    return Transitions.join(each(rows[in_runs(len(rows), most).to(rows.tasks.device)]))


def in_runs(rows: int, wanted: float) -> Tensor:
    """`[rows]`, Boolean: about the `wanted` number of them, or all, in runs of consecutive ones."""
    return (torch.rand(-(-rows // _RUN)) * rows < wanted).repeat_interleave(_RUN)[:rows]
