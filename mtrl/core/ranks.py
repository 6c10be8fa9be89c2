"""One run over several processes, which all go through the same code and meet here.

Work on tasks is `spread`, and every rank gets all results. What must happen once is `led` by rank
0. A fit is `sharded`: each rank keeps its own tasks' rows and heads, and sums over tasks become a
`total` over ranks. In one process, and within work that was spread or led, none of this sends
anything.
"""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import torch
from torch import Tensor, distributed

from mtrl.core.errors import InputError, RankStoppedError

Item = TypeVar("Item")
Result = TypeVar("Result")

# A rank may wait long for a slow simulator. One that dies is noticed at once, by its sockets.
_PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class _World:
    rank: int = 0
    size: int = 1
    shard: range | None = None


_world = _World()


def rank() -> int:
    return _world.rank


def size() -> int:
    return _world.size


def local_rank() -> int | None:
    """This rank's number on its node, if there are several ranks."""
    return int(os.environ.get("LOCAL_RANK", rank())) if size() > 1 else None


@contextmanager
def joined() -> Iterator[None]:
    """Join the other ranks that torchrun has started."""
    distributed.init_process_group("gloo", timeout=_PATIENCE)
    try:
        with _as(_World(distributed.get_rank(), distributed.get_world_size())):
            yield
    finally:
        distributed.destroy_process_group()


def share(count: int) -> range:
    """This rank's part of so many things. Rank 0 has the first, and no fewer than any other."""
    return range(*(-(-count * each // size()) for each in (rank(), rank() + 1)))


def gathered(work: Callable[[], Result]) -> list[Result]:
    """What `work` gives on each rank, in their order.

    A caller may go on after an `InputError`, so one rank's is raised on all of them.
    """
    if size() == 1:
        return [work()]
    own: Any
    try:
        with _as(_World()):
            own = work()
    except InputError as error:
        own = error
    sent, found = _packed(own), [b""] * size()
    with _talking():
        distributed.all_gather_object(found, sent)
    results = [own if place == rank() else _unpacked(each) for place, each in enumerate(found)]
    for each in results:
        if isinstance(each, InputError):
            raise each
    return results


def handed_in(value: Item) -> list[Item]:
    """Every rank's `value` on rank 0, and on the others their own alone."""
    if size() == 1:
        return [value]
    found: Any = None if rank() else [b""] * size()
    with _talking():
        distributed.gather_object(_packed(value) if rank() else b"", found)
    return [value, *map(_unpacked, (found or [])[1:])]


def check_sendable(what: str, value: object) -> None:
    """Refuse a `value` that the ranks could not send each other."""
    try:
        _packed(value if size() > 1 else None)
    except Exception as error:
        raise InputError(f"Ranks must pickle {what}, which fails. {error}") from error


def spread(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, with the ranks taking turns. A caller that stops reading stops them all."""

    def of(own: Sequence[Item]) -> list[Result]:
        return [work(item) for item in own]

    for start in range(0, len(items), size()):
        for found in gathered(partial(of, items[start + rank() : start + rank() + 1])):
            yield from found


def led(work: Callable[[], Result]) -> Result:
    """What `work` gives on rank 0, which begins it once all ranks have come this far."""
    meet()
    return next(spread(lambda _: work(), [None]))


def meet() -> None:
    """Wait for all ranks."""
    if size() > 1:
        with _talking():
            distributed.barrier()


@contextmanager
def sharded(tasks: int) -> Iterator[range]:
    """Yield this rank's share of so many `tasks`, or all of them if some rank would have none."""
    shard = share(tasks) if 1 < size() <= tasks else None
    with _as(replace(_world, shard=shard)):
        yield shard or range(tasks)


def shard() -> range | None:
    """This rank's tasks, while a fit is `sharded`."""
    return _world.shard


def total(values: Tensor) -> Tensor:
    """The sum of all shards' `values`."""
    return _reduced(values, distributed.ReduceOp.SUM) if _world.shard else values


def reduce(tensors: Sequence[Tensor], weight: float) -> None:
    """Replace the `tensors`, in one message, by the sum of all shards' times their `weight`."""
    if not tensors:
        return
    sums = total(torch.cat([each.flatten() for each in tensors]).mul_(weight))
    for each, part in zip(tensors, sums.split([each.numel() for each in tensors]), strict=True):
        each.copy_(part.view_as(each))


def greatest(values: Tensor) -> Tensor:
    return _reduced(values, distributed.ReduceOp.MAX) if _world.shard else values


def count(number: int) -> int:
    return int(total(torch.tensor(number))) if _world.shard else number


def average(means: Tensor, rows: int) -> Tensor:
    """The mean over all shards, from each one's `means` over so many `rows`."""
    if not _world.shard:
        return means
    return total(means * (rows / count(rows)) if rows else torch.zeros_like(means) * count(0))


def lots(rows: int, generator: torch.Generator) -> tuple[Tensor, int]:
    """This shard's part `[rows]` of a permutation of all shards' rows, and their number."""
    counts = gathered(lambda: rows) if _world.shard else [rows]
    order = torch.randperm(sum(counts), generator=generator)
    return order.split(counts)[rank() if _world.shard else 0], sum(counts)


def _reduced(values: Tensor, operation: Any) -> Tensor:
    sent = values.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
    with _talking():
        distributed.all_reduce(sent, operation)
    return sent.to(values.device)


def _packed(value: object) -> bytes:
    torch.save(value, file := io.BytesIO(), pickle_module=cloudpickle)
    return file.getvalue()


def _unpacked(data: bytes) -> Any:
    def here(storage: Any, device: str) -> Any:
        return storage if device == "cpu" else storage.cuda()

    return torch.load(io.BytesIO(data), here, weights_only=False)


@contextmanager
def _as(world: _World) -> Iterator[None]:
    global _world
    outer, _world = _world, world
    try:
        yield
    finally:
        _world = outer


@contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankStoppedError(f"Rank {rank()} stops, as another rank has stopped.") from error
