"""What `mtrl export` and `mtrl predict` share: the arguments that choose a run's policy."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtrl.core.errors import InputError
from mtrl.files.names import listing, quoted

if TYPE_CHECKING:
    from mtrl.core.policy import Policy
    from mtrl.runs.checkpoint import SavedRun


def parser_for(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"mtrl {name}", description=description)
    parser.add_argument("run", type=Path, metavar="RUN", help="a finished run's folder")
    parser.add_argument("--task", help="the target's name, or else its position from 0")
    parser.add_argument("--method", default="learned", help="a baseline's name, or source")
    parser.add_argument("--trust", action="store_true", help="import the module that the run names")
    return parser


def policy_of(run: "SavedRun", method: str, task: str | None) -> "Policy[Any]":
    """That of a task's name or position. One of several named tasks is never guessed."""
    names = run.task_names(method)
    if task is None and len(names) > 1:
        raise InputError(f"{run.folder} has the tasks {listing(names)}. Choose one with --task.")
    if task is not None and names and task not in names:
        raise InputError(
            f"{run.folder} has no policy for the task {quoted(task)}, but for {listing(names)}. "
            "Choose one with --task."
        )
    positional = not names and task is not None and task.isdecimal()
    return run.policy(0 if task is None else int(task) if positional else task, method)
