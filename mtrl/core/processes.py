"""A pool of worker processes that never outlives its owner, and never keeps it waiting."""

import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import loky
import psutil
from loky.process_executor import TerminatedWorkerError

from mtrl.core.errors import InputError

# The seconds in which a worker that is told to stop may still put its files in order.
_GRACE = 2.0

_stopped = False  # Set in worker processes only.


class Pool:
    """`count` new processes with one thread each, which first call `prepare`.

    They are loky's, which also start inside joblib's workers, take classes that were defined in a
    notebook, and do not run the user's script again.
    """

    def __init__(self, count: int, prepare: Callable[[], None]) -> None:
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        # loky does not list its workers, and may replace one at any time, so each announces itself.
        self._announcements, sender = multiprocessing.Pipe(duplex=False)
        self._pids: set[int] = set()
        self.closed = False
        self._executor = loky.ProcessPoolExecutor(
            count, initializer=_start, initargs=(os.getpid(), sender, prepare), env=threads
        )

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        self._read_announcements()  # A full pipe would block new workers.
        future: Future[Any] = self._executor.submit(_call, function, *arguments)
        return future

    @contextmanager
    def watching(self, what: str) -> Iterator[None]:
        """Stop the workers if the block fails or is interrupted. `what` they run is for errors."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, TerminatedWorkerError):
                raise InputError(
                    f"A worker process died while it ran {what}. It crashed, or was killed, "
                    "perhaps for lack of memory. Fewer workers need less."
                ) from error
            raise

    def close(self) -> None:
        """Drop all work. A worker that hangs is killed."""
        self.closed = True
        self._read_announcements()
        workers = [each for each in multiprocessing.active_children() if each.pid in self._pids]
        for worker in workers:
            worker.terminate()
        deadline = time.monotonic() + _GRACE
        for worker in workers:
            while worker.is_alive() and time.monotonic() < deadline:
                time.sleep(0.01)
        self._executor.shutdown(kill_workers=True)

    def _read_announcements(self) -> None:
        with suppress(EOFError):
            while self._announcements.poll():
                self._pids.add(self._announcements.recv())


def pack(function: Callable[..., Any], what: str) -> bytes:
    """A user's `function`, in the form in which workers get it."""
    try:
        return bytes(cloudpickle.dumps(function))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"env.workers is above 1, but {what} cannot be copied to other processes: {error}. "
            "Open files and connections where they are used, or use env.workers=1."
        ) from error


def leave_interruptions_to_owner() -> None:
    """Ctrl-C reaches every process, and the main one stops the others."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _start(owner: int, announcements: Connection, prepare: Callable[[], None]) -> None:
    announcements.send(os.getpid())
    threading.Thread(target=_exit_with, args=[owner], daemon=True).start()
    prepare()


def _exit_with(owner: int) -> None:
    """An owner that is killed cannot stop its pool."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(owner)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """The pool hands an interruption to the owner as a result, and would then go on working."""
    global _stopped
    if _stopped:
        os._exit(1)
    try:
        return function(*arguments)
    except (KeyboardInterrupt, SystemExit):
        _stopped = True
        raise
