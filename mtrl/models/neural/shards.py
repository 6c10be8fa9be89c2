"""The neural model over several ranks, each of which has the steps of its own sources.

The ranks train by local SGD (Stich, 2019): each updates its own copy on its own rows, and the
copies are averaged now and then. At these sizes a reduction takes as long as an update, so one for
every gradient would cost more than a second rank gives. Statistics come from a sample of all ranks'
rows. In one process, nothing here does anything.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from mtrl.core import ranks
from mtrl.core.batches import Transitions

Value = TypeVar("Value")

# The ranks' sample has at most about so many rows and bytes, in runs of consecutive rows.
_ROWS, _BYTES, _RUN = 30_000, 2**27, 20
# The copies are averaged after so many updates.
_LOCAL_UPDATES = 16
# A larger batch stands in for further updates only up to a point. At 4, returns fell.
_MAX_PACE = 2


def count() -> int:
    """The ranks that share the present work."""
    return ranks.size() if ranks.shard() else 1


def owns(task: int) -> bool:
    """Neighbouring tasks play side by side, so the ranks take them in turn."""
    return task % count() == ranks.rank() % count()


def key() -> list[int]:
    """What makes each rank's random draws its own."""
    return [ranks.rank()] if count() > 1 else []


def pace() -> int:
    """How many updates of a lone process are made up for by one update on every rank."""
    return min(count(), _MAX_PACE)


def lr_scale() -> float:
    """Adam's rule for a batch that is `pace` times as large (Malladi et al., 2022)."""
    return math.sqrt(pace())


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


def local_updates(
    updates: int, shared: Sequence[Tensor], by_task: Tensor | None = None
) -> Iterator[int]:
    """Count off the `updates`, and leave the trained tensors the same on all ranks.

    The `shared` ones are averaged, other than counters. Each row of `by_task [T, ·]` comes from the
    rank with that task.
    """
    for update in range(updates):
        yield update
        if count() > 1 and ((update + 1) % _LOCAL_UPDATES == 0 or update + 1 == updates):
            tensors = [x.detach() for x in shared if x.is_floating_point() and x is not by_task]
            if by_task is not None:
                own = by_task.new_tensor([owns(task) for task in range(len(by_task))])
                tensors.append(by_task.detach().mul_(count() * own[:, None]))
            ranks.reduce(tensors, 1 / count())


def pooled(rows: Transitions) -> Transitions:
    """A sample of all ranks' `rows`, which is the same on each."""
    if count() == 1:
        return rows
    most = min(_ROWS, _BYTES // (2 * rows.observations[0].nbytes)) / count()
    return Transitions.join(each(rows[in_runs(len(rows), most).to(rows.tasks.device)]))


def in_runs(rows: int, wanted: float) -> Tensor:
    """`[rows]`, Boolean: about the `wanted` number of them, or all, in runs of consecutive ones."""
    return (torch.rand(-(-rows // _RUN)) * rows < wanted).repeat_interleave(_RUN)[:rows]
