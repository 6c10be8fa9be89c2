"""What `mtrl export`, `predict` and `render` share: the arguments that choose a policy."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtrl.core.errors import InputError, check_int
from mtrl.files.names import listing, quoted

if TYPE_CHECKING:
    from mtrl.core.policy import Policy
    from mtrl.files.layout import Layout
    from mtrl.runs.checkpoint import SavedRun

_LEARNED = "learned"


@dataclass(frozen=True)
class Policies:
    """Those of a run's method, or the one of a saved agent.

    Attributes:
        task_names: Empty unless the tasks have names.
        policy_for: Gives that of a task's name or position.
    """

    layout: "Layout"
    task_names: list[str]
    policy_for: Callable[[str | None], "Policy[Any]"]


def parser_for(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"mtrl {name}", description=description)
    parser.add_argument(
        "run", type=Path, metavar="RUN", help="the folder of a finished run or of a saved agent"
    )
    parser.add_argument("--task", help="the target's name, or else its position from 0")
    parser.add_argument("--method", default=_LEARNED, help="a baseline's name, or source")
    parser.add_argument("--trust", action="store_true", help="import the module that the run names")
    return parser


def open_policies(args: argparse.Namespace) -> Policies:
    """Those that the arguments of `parser_for` name."""
    # Imported late, so that help and usage errors are instant.
    from mtrl.runs.checkpoint import SavedRun, load

    saved = load(args.run, trust=args.trust)
    if isinstance(saved, SavedRun):
        names = saved.task_names(args.method)
        return Policies(saved.layout, names, partial(_policy_of, saved, args.method))
    if args.task is not None or args.method != _LEARNED:
        raise InputError(
            f"{saved.folder} holds a saved agent, which has one policy. Leave out --task and "
            "--method."
        )
    policy = saved.policy()
    return Policies(policy.layout, [], lambda task: policy)


def _policy_of(run: "SavedRun", method: str, task: str | None) -> "Policy[Any]":
    return run.policy(position_of(run, method, task), method)


def position_of(run: "SavedRun", method: str, task: str | None) -> int:
    """That of the task that `--task` gives. One of several named tasks is never guessed."""
    names = run.task_names(method)
    if task is None:
        if len(names) > 1:
            raise InputError(
                f"{run.folder} has the tasks {listing(names)}. Choose one with --task."
            )
        return 0
    if not names:
        return check_int("--task", int(task) if task.isdecimal() else task, 0)
    if task not in names:
        raise InputError(
            f"{run.folder} has no policy for the task {quoted(task)}, but for {listing(names)}. "
            "Choose one with --task."
        )
    return names.index(task)
