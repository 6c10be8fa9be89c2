"""Worker processes that each hold a copy of one function, and of the object it is bound to."""

import pickle
import signal
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import cloudpickle

from mtrl.core.errors import InputError
from mtrl.core.processes import Pool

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
        pool = self._pool or Pool(self._count, partial(_set_up, _pack(function)))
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


def _pack(function: Callable[..., Any]) -> bytes:
    try:
        return bytes(cloudpickle.dumps(function))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"env.workers is above 1, but the simulator cannot be copied to other processes: "
            f"{error}. Open files and connections inside transition, or use env.workers=1."
        ) from error


def _set_up(packed: bytes) -> None:
    global _function
    # Ctrl-C reaches every process, and the main one stops the others.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _function = pickle.loads(packed)


def _call(items: Sequence[Any]) -> list[Any]:
    return [_function(*item) for item in items]
