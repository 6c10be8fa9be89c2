"""`mtrl inspect FILE`: show how a log will be read, and the command that learns from it."""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mtrl.core.errors import InputError, check_choice
from mtrl.core.text import command_line, printable

if TYPE_CHECKING:
    from mtrl.files.inspection import Inspection
    from mtrl.files.log import Log

_OPTIONS = ("num_actions", "episode_end", "action_bounds", "missing", "unconfounded")
_PASSED_ON = ("horizon", "discount", "target_tasks", "level_dependent")
_COLUMNS = "env.columns."
# So many tasks and actions are listed.
_LISTED = 12


def main(argv: list[str]) -> None:
    """Run the subcommand on the arguments that follow its name."""
    parser = argparse.ArgumentParser(
        prog="mtrl inspect",
        description="Show how a log will be read, what is wrong with it, and what to run next.",
    )
    parser.add_argument("file", metavar="FILE", help="a file, a folder or a pattern")
    parser.add_argument(
        "settings", nargs="*", metavar="env.KEY=VALUE", help="keys of env=logged, as in a run"
    )
    args = parser.parse_args(argv)
    settings = _parsed(args.settings)

    # Imported late, so that help and usage errors are instant.
    from mtrl.files.inspection import inspect_log

    columns = {k.removeprefix(_COLUMNS): v for k, v in settings.items() if k.startswith(_COLUMNS)}
    options = {name: settings[f"env.{name}"] for name in _OPTIONS if f"env.{name}" in settings}
    found = inspect_log(args.file, columns, **options)
    words = [*args.settings, *(f"{_COLUMNS}{k}={_typed(v)}" for k, v in found.guessed.items())]
    lines = [*_about_columns(found), ""]
    if found.log is None:
        lines += ["Problems:", *(f"- {problem}" for problem in found.problems), ""]
        lines += ["Mend them, or add the keys that they name, and then run:"]
        lines += [command_line(["mtrl", "inspect", args.file, *words])]
    else:
        lines += [*_about_log(found.log), *(f"Note: {note}" for note in found.log.notes), ""]
        run = ["mtrl", "env=logged", f"env.source={_typed(args.file)}", *words]
        if len(found.log.task_names) == 1:
            lines += ["It has one task. For a verdict, add a new task's log as env.target=FILE."]
        lines += ["Next, with your own new tasks and steps to plan for:"]
        lines += [command_line([*run, *_still_needed(found.log, settings)])]
    print(printable("\n".join(lines)))
    if found.log is None:
        sys.exit(1)


def _parsed(words: list[str]) -> dict[str, Any]:
    try:
        overrides = OverridesParser.create().parse_overrides(words)
        given = OmegaConf.create({each.key_or_group: each.value() for each in overrides})
        settings: Any = OmegaConf.to_container(given, resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(
            "A setting must look like env.columns.reward=profit, or like "
            f"\"env.columns.reward='Profit (£)'\" if it needs quotes: {error}"
        ) from None
    for key in settings:
        if not key.startswith(_COLUMNS):
            check_choice("A key", key, [f"env.{name}" for name in (*_OPTIONS, *_PASSED_ON)])
    return {key: value for key, value in settings.items() if value is not None}


def _typed(value: str | list[str]) -> str:
    """`value` as Hydra reads it back, with nothing in it evaluated."""
    if isinstance(value, list):
        return f"[{','.join(map(_typed, value))}]"
    plain = re.fullmatch(r"[A-Za-z_/][A-Za-z0-9_./-]*", value)
    if plain and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    escaped = re.sub(r'(\\*)("|$)', lambda m: 2 * m[1] + ("\\" + m[2] if m[2] else ""), value)
    return '"' + escaped.replace("${", r"\${") + '"'


def _about_columns(found: "Inspection") -> Iterator[str]:
    from mtrl.files.names import listing

    yield f"{found.table.path}: {len(found.table):,} rows"
    by_use = defaultdict(list)
    for name in found.table.names:
        by_use[found.uses.get(name, "not used")].append(name)
    for use, names in by_use.items():
        yield f"  {use:<12} {listing(names)}{'  (a guess)' if use in found.guessed else ''}"
    if found.guessed:
        yield "Check the guesses. An observation must have been known before its row's action."


def _about_log(log: "Log") -> Iterator[str]:
    import numpy as np

    layout, (owners, returns) = log.layout, log.episode_returns()
    yield f"{len(log):,} transitions, with observations of shape {list(layout.observation_shape)}."
    if box := layout.box:
        yield f"Actions: {box.size} continuous numbers."
    else:
        taken, counts = np.unique(layout.name_actions(log.actions), return_counts=True)
        usual = (-counts).argsort(kind="stable")[:_LISTED]
        shares = ", ".join(f"{taken[place]} {counts[place] / len(log):.0%}" for place in usual)
        yield f"Actions: {layout.num_actions}. The most frequent are {shares}."
    yield f"  {'task':<20} {'rows':>10} {'episodes':>9} {'terminated':>10} {'mean return':>12}"
    for task, name in enumerate(log.task_names[:_LISTED]):
        own, earned = log.tasks == task, returns[owners == task]
        mean = f"{earned.mean():.4g}" if len(earned) else "unknown"
        ended = log.terminated[own].sum()
        yield f"  {name:<20.20} {own.sum():>10,} {len(earned):>9,} {ended:>10,} {mean:>12}"
    if (more := len(log.task_names) - _LISTED) > 0:
        yield f"  and {more:,} more tasks"


def _still_needed(log: "Log", settings: dict[str, Any]) -> Iterator[str]:
    """H is that of the longest episode, and the new task the one with the fewest rows."""
    import numpy as np

    if "env.horizon" not in settings:
        longest = np.bincount(log.all_rewards()[1]).max() if log.episodes is not None else 10
        yield f"env.horizon={1 if log.terminated.all() else min(longest, 100)}"
    if "env.target_tasks" not in settings and len(log.task_names) > 1:
        newest = log.task_names[::-1][np.bincount(log.tasks)[::-1].argmin()]
        yield f"env.target_tasks={_typed([newest])}"
