"""Worker processes that each hold a copy of one function, and of the object it is bound to."""

import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from mtrl.core.processes import Pool, leave_interruptions_to_owner, pack

Result = TypeVar("Result")

_function: Callable[..., Any]  # Set in worker processes only.


class Workers:
    """A pool of `count` processes, which start at the first `starmap` that has work to share."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._pool: Pool | None = None

    def __reduce__(self) -> tuple[type["Workers"], tuple[int]]:
        # The simulator that owns this pool is itself pickled, and processes cannot be.
        return Workers, (self._count,)

    def starmap(self, function: Callable[..., Result], items: Sequence[Any]) -> list[Result]:
        """`function(*item)` for each item. The workers keep the function they started with."""
        if self._count == 1 or len(items) <= 1:
            return [function(*item) for item in items]
        pool = self._pool or Pool(self._count, partial(_set_up, pack(function, "the simulator")))
        self._pool = None  # A failure closes the pool, and the next call must start another.
        # A few chunks for each worker even out slow items without a round trip for each.
        size = max(1, len(items) // (4 * self._count))
        with pool.watching("the simulator's transition"):
            chunks = [pool.submit(_call, items[i : i + size]) for i in range(0, len(items), size)]
            answers = [answer for chunk in chunks for answer in chunk.result()]
        self._pool = pool
        return answers

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None


def _set_up(packed: bytes) -> None:
    global _function
    leave_interruptions_to_owner()
    _function = pickle.loads(packed)


def _call(items: Sequence[Any]) -> list[Any]:
    return [_function(*item) for item in items]
