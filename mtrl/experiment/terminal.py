"""What a run shows in the terminal."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Table
from rich.text import Text

from mtrl.core.experience import INFO
from mtrl.core.recipes import is_below
from mtrl.core.text import command_line, printable
from mtrl.experiment.config import SWEEP_KEYS, TRAINING_KEYS, Job
from mtrl.experiment.results import Group, groups_of, logged_task
from mtrl.experiment.setup import Setup
from mtrl.files.names import quoted
from mtrl.fitters import Frozen
from mtrl.report.outlook import outlooks_in
from mtrl.report.runs import VERDICTS
from mtrl.report.terminal import print_outlooks

# What a run with pretrained= takes from the run that learned, or must not share with it.
_LEARNING_KEYS = (
    *TRAINING_KEYS,
    "rehearsal",
    "env.demonstrations",
    "evaluation.source_tasks",
    "evaluation.alone",
    "target.tasks",
    "trust",
    "hydra",
)
# The columns of the sources' table, and the most unnamed sources that get a line of their own.
_SOURCE_COLUMNS = {
    "value": ("value", ".4g"),
    "random_value": ("random", ".4g"),
    "controller_value": ("controller", ".4g"),
    "success": ("success", ".0%"),
    "controller_success": ("controller's", ".0%"),
}
_SOURCE_LINES = 10
_SECONDS_PER_LINE = 30


class _Literal(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


def console(quiet: bool = False, stderr: bool = False) -> Console:
    """A console that prints users' text as it is."""
    return _Literal(markup=False, highlight=False, emoji=False, quiet=quiet, stderr=stderr)


class _Bars(Progress):
    """A file shows bars only at the end, so it gets a line about the latest one now and then."""

    _told = 0.0

    def update(self, task_id: TaskID, **changes: Any) -> None:
        super().update(task_id, **changes)
        self._tell(task_id)

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        self._tell(task_id)

    def _tell(self, task_id: TaskID) -> None:
        elapsed = self.get_time() - (self.tasks[0].start_time or 0)
        if not self.console.is_terminal and elapsed >= self._told + _SECONDS_PER_LINE:
            self._told, task = elapsed, self.tasks[self.task_ids.index(task_id)]
            done = f"{task.completed:,.0f} of {task.total or 0:,.0f}"
            self.console.print(f"{task.description}: {done}, after {elapsed:,.0f} s.")


def progress_bars(screen: Console) -> Progress:
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    return _Bars(*columns, console=screen)


def next_bar(bars: Progress, name: str, total: int | None = None) -> TaskID:
    """Add a bar, and stop the clock of the one before it, whose work may have been dropped."""
    for earlier in bars.task_ids[-1:]:
        bars.stop_task(earlier)
    return bars.add_task(name, total=total)


def advancing(bars: Progress) -> Callable[[str, int, int], None]:
    """Shows how much of some named work is done, out of how much. Each name has its own bar."""
    bar = cache(partial(next_bar, bars))
    return lambda name, done, total: bars.update(bar(name), completed=done, total=total)


def show_notes(screen: Console, kind: str, notes: Iterable[str]) -> None:
    for note in notes:
        screen.print(f"{kind}: {note}", style="yellow" if kind == "Warning" else "", soft_wrap=True)


def show_results(
    screen: Console, results: Mapping[str, Any], setup: Setup, folder: Path, foreign: bool
) -> None:
    """Tables of means over the target tasks, the warnings, and where to look next."""
    job, source = setup.job, results["source"]
    prior = job.config["transfer"].get("prior", False)
    if setup.env.targets is not None:
        screen.print(_table(groups_of(results["rows"]), prior))
    for row in results["rows"]:
        if "improvement" in row and row["method"] == results["rows"][0]["method"]:
            screen.print(_judged(row), soft_wrap=True)
    print_outlooks(screen, outlooks_in(results, job.config))
    scored = [each for each in source.get("per_task", ()) if each["value"] is not None]
    if scored and job.config["pretrained"] is None:
        screen.print("The sources' own policies", style="italic")
        screen.print(_source_table(scored, named="task_names" in source), "")
    for line in [
        *_handovers(results["rows"]),
        *_reasons(results["rows"]),
        *_about_sources(source, setup),
    ]:
        screen.print(line, soft_wrap=True)
    show_notes(screen, "Warning", results["warnings"])
    # A prior is meant to work far outside the paper's conditions.
    if not prior and (broken := (results["theory"] or {}).get("broken_conditions")):
        lines = ["The paper's guarantee does not cover this run, which breaks:"]
        lines += [f"  {condition}: {advice}" for condition, advice in broken.items()]
        screen.print("\n".join(lines), style="dim", soft_wrap=True)
    for line in _next_steps(results, setup, folder, foreign):
        screen.print(line, soft_wrap=True)


def _handovers(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Who played the targets' episodes, at the largest budget."""
    acting = {row["task"]: row["acting"][:-1] for row in rows if "acting" in row}
    for players, count in Counter(map(tuple, acting.values())).items():
        turns = [f"the {who} played {len([*turn])}" for who, turn in groupby(players)]
        if turns:
            yield f"Episodes on {count} of {len(acting)} targets: {', then '.join(turns)}."


def _reasons(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """For each verdict at the largest budget, the worst target's reason, and any lower bound."""
    judged = [row for row in rows if row["method"] == "learned" and "improvement" not in row]
    budget = max((row["budget"] for row in judged), default=0)
    for verdict in VERDICTS:
        if some := [row for row in judged if (row["budget"], row["verdict"]) == (budget, verdict)]:
            others = f" (one of {len(some)})" if some[1:] else ""
            worst = max(some, key=lambda row: row["gap_bound"] or 0.0)
            name = quoted(worst["task_name"]) if "task_name" in worst else worst["task"]
            yield f"Target {name} is {verdict}{others}: {worst['reason']}"
    lows: list[Any] = [row.get("value_low") for row in judged if row["budget"] == budget]
    if lows and None not in lows and all(row["gap_bound"] is None for row in judged):
        yield f"Each target's episodes show a mean return of at least {min(lows):.4g}, at 90%."


def _about_sources(source: Mapping[str, Any], setup: Setup) -> Iterator[str]:
    job = setup.job
    if source["tasks"] and job.config["pretrained"] is None:
        data = f"{source['queries']:,} queries"
        if not source["queries"]:
            data = f"about {source['samples']:,} transitions each"
        yield f"Source: {source['tasks']} tasks, {data}, d = {source['dim']}."
        if (choice := source.get("representation")) and choice["tried"]:
            tried = ", ".join(f"{name} {gap:.3f}" for name, gap in choice["tried"].items())
            judge, figure = ("rehearsal", "mean gap") if job.budgeted else ("log", "held-out error")
            yield f"The {judge} chose {choice['chosen']} features ({figure}: {tried})."
            frozen = isinstance(setup.having_chosen(choice["chosen"]).trainer.fitter, Frozen)
            idle = [f"without {key}" for key in SWEEP_KEYS.split() if frozen and key in job.given]
            yield f"To pin them: {', '.join([choice['pin'], *idle])}"
    if source["model"]["description"]:
        yield source["model"]["description"]
    if source.get("alone") and source["value"] is not None:
        yield (
            f"Mean source value: {source['value']:.4g} jointly, "
            f"{source['alone']['value']:.4g} each alone."
        )


def _next_steps(
    results: Mapping[str, Any], setup: Setup, folder: Path, foreign: bool
) -> Iterator[str]:
    job, source, path = setup.job, results["source"], command_line([folder])
    trust = ["--trust"] if foreign else []
    yield f"\nRun folder:  {folder}"
    yield f"TensorBoard: tensorboard --logdir {path}"
    if source["tasks"] and setup.model.unit == "episodes":
        yield f"An agent:    mtrl.load({str(folder)!r}{', trust=True' if foreign else ''}).agent()"
    if source.get("task_names") and source.get("per_task") and job.config["pretrained"] is None:
        words = ["mtrl", "export", str(folder), "--multitask", "--out", "sources.onnx", *trust]
        yield f"All sources: {command_line(words)}"
    if names := [*dict.fromkeys(row["task_name"] for row in results["rows"] if "task_name" in row)]:
        task = [f"--task={names[0]}"] if len(names) > 1 else []
        words = ["mtrl", "export", str(folder), *task, "--out", "policy.onnx", *trust]
        # An export holds the agent's policy alone.
        if not any(row["acting"][-1] == "controller" for row in results["rows"] if "acting" in row):
            yield f"Deploy:      {command_line(words)}"
    elif job.untargeted_log and source["levels"]:
        options = " ".join(["--candidates FILE --count K --out FILE", *trust])
        yield f"Next trials: mtrl suggest {path} {options}"
    elif setup.env.targets is None and not job.untargeted_log:
        yield f"New tasks:   {_solving_command(job, folder, foreign)}"
        if job.config["source"]["tasks"] is None:
            yield "Every task was a source, so first add the new ones after them."


def _judged(row: Mapping[str, Any]) -> str:
    """The verdict on one logged task."""
    verdict = f"Verdict on task {quoted(row['task_name'])}: {row['verdict']}."
    if row["improvement"] is None:
        return f"{verdict} {row['reason']}"
    gain, low, high = (row[f"improvement{end}"] for end in ("", "_low", "_high"))
    return (
        f"{verdict} The policy gains {gain:.3g} [{low:.3g}, {high:.3g}] over the logged rule, "
        f"with a sensitivity of {row['sensitivity']:.3g}.\n  {row['reason']}"
    )


def _solving_command(job: Job, folder: Path, foreign: bool) -> str:
    """The job's own command, with its features taken from `folder`."""
    kept = [
        text
        for key, text in zip(job.given, job.overrides, strict=False)
        if not (is_below(key, _LEARNING_KEYS) or key.startswith("model."))
    ]
    words = [*(kept if job.overrides else ["KEY=VALUE", "..."]), f"pretrained={folder}"]
    return command_line(["mtrl", *job.flags, *words, *(["trust=true"] if foreign else [])])


def _source_table(scored: Sequence[Mapping[str, Any]], named: bool) -> Table:
    """The `scored` entries of `source.per_task`, or the first unless `named`, and their mean."""
    info = {key: (key.removeprefix(INFO), ".4g") for key in scored[0] if key.startswith(INFO)}
    columns = _SOURCE_COLUMNS | info
    known = {key: [each[key] for each in scored if each[key] is not None] for key in columns}
    means = {key: fmean(values) for key, values in known.items() if values}
    table = Table("source", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for key in means:
        table.add_column(columns[key][0], justify="right")
    shown = scored if named else scored[:_SOURCE_LINES]
    for each in [*shown, {"name": f"mean of {len(scored)}", **means}]:
        cells = ("-" if each[key] is None else format(each[key], columns[key][1]) for key in means)
        table.add_row(each["name"], *cells)
    return table


def _table(groups: Sequence[Group], prior: bool) -> Table:
    cells = [_cells(group) for group in groups]
    table = Table(box=box.SIMPLE_HEAD)
    shown = [name for name in cells[0] if any(row[name] is not None for row in cells)]
    if "total" in shown:  # The table would be too wide.
        shown = [name for name in shown if name not in ("terminated", "gap")]
    if prior and all(row["κ"] in (None, "∞") for row in cells):
        shown = [name for name in shown if name != "κ"]
    for name in shown:
        table.add_column(
            name, justify="left" if name in ("method", "task") else "right", overflow="fold"
        )
    for row in cells:
        table.add_row(*(row[name] or "-" for name in shown))
    return table


def _cells(group: Group) -> dict[str, str | None]:
    def number(key: str, style: str = ".4g") -> str | None:
        value = group.mean(key)
        return None if value is None else format(value, style)

    kappa, estimate, returns = group.worst_kappa, number("estimated_value"), group.returns
    error = group.value_stderr
    interval = f"[{number('estimated_value_low')}, {number('estimated_value_high')}]"
    return {
        "method": group.method,
        "task": logged_task(group.rows[0]),
        "queries": number("queries", ",.0f"),
        "returns: first, last": f"{returns[0]:.4g}, {returns[-1]:.4g}" if returns else None,
        "total": number("total_return"),
        "value": number("value"),
        "±": None if error is None else f"{float(f'{error:.2g}'):g}",
        "success": number("success", ".0%"),
        **{key: number(key) for key in group.rows[0] if key.startswith(INFO)},
        "terminated": number("terminated", ".0%"),
        "gap": number("gap", ".3g"),
        "normalised gap": number("normalized_gap", ".3f"),
        "estimated value": estimate and f"{estimate} {interval}",
        "logged return": number("logged_return"),
        "verdict": group.rows[0]["verdict"] if "improvement" in group.rows[0] else None,
        "κ": None if not group.queried else "∞" if kappa is None else f"{kappa:.3g}",
    }
