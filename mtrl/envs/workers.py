"""Worker processes that each hold a copy of one function, and of the object it is bound to."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import torch
from gymnasium.vector.utils import CloudpickleWrapper

from mtrl.core.errors import InputError

Result = TypeVar("Result")

_function: Callable[..., Any]  # Set in worker processes only.


class Workers:
    """A pool of `count` processes, which start at the first `starmap` that has work to share."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._pool: ProcessPoolExecutor | None = None

    def __reduce__(self) -> tuple[type["Workers"], tuple[int]]:
        # The simulator that owns this pool is itself pickled, and processes cannot be.
        return Workers, (self._count,)

    def starmap(self, function: Callable[..., Result], items: Sequence[Any]) -> list[Result]:
        """`function(*item)` for each item. The workers keep the function they started with."""
        if self._count == 1 or len(items) <= 1:
            return [function(*item) for item in items]
        if self._pool is None:
            # A forked copy of a process that has used torch's threads or a GPU can deadlock.
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(self._count, context, _set_up, (_pack(function),))
        # A few chunks for each worker even out slow items without a round trip for each.
        chunk = max(1, len(items) // (4 * self._count))
        return list(self._pool.map(_call, items, chunksize=chunk))

    def close(self) -> None:
        """Wait for the items in hand, drop the others and stop the processes."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


def _pack(function: Callable[..., Any]) -> bytes:
    """Unlike plain pickle, this also carries a class that was defined in a notebook."""
    try:
        return pickle.dumps(CloudpickleWrapper(lambda: function))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"env.workers is above 1, but the simulator cannot be copied to other processes: "
            f"{error}. Open files and connections inside transition, or use env.workers=1."
        ) from error


def _set_up(packed: bytes) -> None:
    global _function
    _function = pickle.loads(packed)()
    torch.set_num_threads(1)
    # Ctrl-C reaches every process, and only the main one should print anything.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A parent that is killed cannot stop its pool, whose workers would wait for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(item: Any) -> Any:
    return _function(*item)
