"""The `mtrl` command: chooses the subcommand, and turns a user's mistake into a few lines."""

import atexit
import gc
import importlib
import io
import os
import signal
import sys
from pathlib import Path

from mtrl.core.errors import InputError
from mtrl.core.text import printable

SUBCOMMANDS = ("inspect", "report", "suggest", "collect", "predict", "export", "render")


def main() -> None:
    arguments = sys.argv[1:]
    name = arguments.pop(0) if arguments and arguments[0] in SUBCOMMANDS else "app"
    full_errors = os.environ.get("HYDRA_FULL_ERROR") == "1"
    # Importing torch and matplotlib makes a million objects that last, and collecting among them
    # again and again, or once more at exit, costs seconds.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    prepare_process()
    try:
        importlib.import_module(f"mtrl.cli.{name}").main(arguments)
    except InputError as error:
        if full_errors:
            raise
        sys.exit(printable(f"Error: {error}"))
    except KeyboardInterrupt:
        sys.exit(130)


def prepare_process(home: str = ".") -> None:
    """Set up a process that runs the jobs of a command that was given in `home`."""
    # A console script does not see the working directory, where users' own modules are.
    if (home := str(Path(home).resolve())) not in sys.path:
        sys.path.append(home)
    # A pipe on Windows has no κ, and a finished run must not fail on printing its table.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # Huge pages spare torch most of its page faults on large temporary tensors.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Idle threads spin for long by default, which starves a second run on the same cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
    # A launcher that handles SIGTERM itself, to requeue the job, keeps its handler.
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
