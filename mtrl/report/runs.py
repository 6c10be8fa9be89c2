"""Find run folders and read them. Whatever cannot be used is returned as a problem."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mtrl.core.errors import InputError
from mtrl.core.reprs import brief
from mtrl.report.settings import Experiment, experiment_of
from mtrl.report.statistics import Estimate
from mtrl.runs.folder import NewerFormatError, read_json, resume_command

VERDICTS = ("good", "unsure", "poor")


@dataclass(frozen=True)
class Row:
    """One method's result on one target task at one budget. `metrics` has its finite numbers."""

    method: str
    task: int
    budget: int
    queries: float
    metrics: Mapping[str, float]
    verdict: str | None = None
    returns: tuple[float, ...] = ()


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        pretrained: Identifies the features that it took from another run, if any.
        forecast: The normalised gap at each budget, with its 90% interval.
        pin: The overrides that name its representation, if a rehearsal chose that.
    """

    folder: Path
    seed: int
    pretrained: str | None
    config: Mapping[str, Any]
    experiment: Experiment
    rows: tuple[Row, ...]
    forecast: Mapping[int, Estimate] = field(default_factory=dict)
    pin: str | None = None

    __repr__ = brief


@dataclass(frozen=True)
class Problem:
    """A folder whose results are left out, wholly or in part.

    Attributes:
        status: `failed`, `interrupted`, `unfinished`, `damaged`, `newer format`, `empty` or
            `repeated`.
    """

    folder: Path
    status: str
    detail: str


def read_runs(folders: Iterable[str | Path] | str | Path) -> tuple[list[Run], list[Problem]]:
    """The finished runs in and below `folders`, and the problems with the others.

    A result that an earlier run already gave, for the same settings and seed, is left out.
    """
    named = [folders] if isinstance(folders, str | Path) else folders
    roots = [Path(folder).expanduser() for folder in named]
    for root in roots:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder; give run folders, or folders of runs.")
    found: list[Run | Problem] = []
    visited: dict[Path, bool] = {}
    for root in roots:
        found += _find(root, visited)
        if not visited[root.resolve()]:
            found.append(Problem(root, "empty", "It holds no run."))
    runs, repeats = _without_repeats(each for each in found if isinstance(each, Run))
    return runs, [each for each in found if isinstance(each, Problem)] + repeats


def _find(folder: Path, visited: dict[Path, bool]) -> Iterator[Run | Problem]:
    """The runs at and below `folder`. `visited` says of each folder whether it has any."""
    real = folder.resolve()
    if real in visited:
        return
    visited[real] = False
    try:
        names = {child.name: child.is_dir() for child in sorted(folder.iterdir())}
    except OSError as error:
        visited[real] = True
        yield Problem(folder, "damaged", f"It cannot be listed: {error.strerror}.")
        return
    if "run.json" in names or "results.json" in names:
        visited[real] = True
        try:
            yield _read(folder)
        except NewerFormatError as error:
            yield Problem(folder, "newer format", str(error))
        except InputError as error:
            yield Problem(folder, "damaged", str(error))
        except (AttributeError, KeyError, OverflowError, TypeError) as error:
            yield Problem(folder, "damaged", f"Its files are malformed: {error!r}.")
    for child in (folder / name for name, is_folder in names.items() if is_folder):
        yield from _find(child, visited)
        visited[real] |= visited[child.resolve()]
    if ".hydra" in names and not visited[real]:
        visited[real] = True
        yield Problem(folder, "unfinished", "It stopped before it wrote run.json.")


def _read(folder: Path) -> Run | Problem:
    """The run, or why it has no results. Damage raises an error."""
    record = read_json(folder / "run.json")
    status = record.get("status")
    if status == "running":
        return Problem(folder, "unfinished", "It is still running, or was killed.")
    if status == "interrupted":
        return Problem(folder, status, f"To finish: {resume_command(folder, record)}")
    if status == "failed":
        lines = str(record.get("error") or "").strip().splitlines()
        return Problem(folder, status, " ".join(lines) or "It recorded no error.")
    if status != "finished":
        raise InputError(f"run.json has the unknown status {status!r}.")
    results, pretrained = read_json(folder / "results.json"), record.get("pretrained")
    choice = (results.get("source") or {}).get("representation")
    run = Run(
        folder,
        _field(results, "seed", int),
        _field(pretrained, "id", str) if pretrained else None,
        _field(record, "config", dict),
        experiment_of(record),
        rows_in(results),
        forecast_in(results),
        _field(choice, "pin", str) if choice and choice.get("tried") != {} else None,
    )
    if len({(row.method, row.task, row.budget) for row in run.rows}) < len(run.rows):
        raise InputError("results.json has one method, task and budget twice.")
    return (
        run if run.rows or run.forecast else Problem(folder, "empty", "results.json has no rows.")
    )


def rows_in(results: Mapping[str, Any]) -> tuple[Row, ...]:
    """The rows of a parsed results.json."""
    return tuple(map(_row, _field(results, "rows", list)))


def forecast_in(results: Mapping[str, Any]) -> dict[int, Estimate]:
    """The forecast of a parsed results.json, by budget. It is empty where there is none."""
    found = {}
    for point in results.get("forecast") or ():
        numbers = [point.get(key) for key in ("normalized_gap", "low", "high")]
        if not all(map(_is_number, numbers)) or _field(point, "budget", int) < 1:
            raise InputError(f"A point of the forecast is {point!r:.80}.")
        found[point["budget"]] = Estimate(*map(float, numbers))
    return found


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _field(record: Mapping[str, Any], key: str, kind: type) -> Any:
    value = record.get(key)
    if not isinstance(value, kind):
        raise InputError(f"{key} is {value!r:.40}; it must be a {kind.__name__}.")
    return value


def _row(record: Mapping[str, Any]) -> Row:
    numbers = {
        key: float(value)
        for key, value in record.items()
        if _is_number(value) and key not in ("task", "budget")
    }
    if numbers.get("queries", -1) < 0:
        raise InputError(f"A row's queries is {record.get('queries')!r:.40}.")
    method, task = _field(record, "method", str), _field(record, "task", int)
    # A log's verdict is about the rule that made it, and not about a gap.
    judged = record.get("verdict") in VERDICTS and "improvement" not in record
    verdict = record["verdict"] if judged else None
    budget, returns = _field(record, "budget", int), tuple(record.get("returns") or ())
    if len(returns) > budget or not all(map(_is_number, returns)):
        raise InputError(f"A row's returns are {returns!r:.40}.")
    return Row(method, task, budget, numbers["queries"], numbers, verdict, returns)


def _without_repeats(runs: Iterable[Run]) -> tuple[list[Run], list[Problem]]:
    """A rerun may add budgets or baselines, so repeats are found row by row."""
    kept, problems = [], []
    owners: dict[object, Path] = {}
    for run in runs:
        rows, earlier = [], None
        for row in run.rows:
            key = (run.experiment, run.seed, run.pretrained, row.method, row.task, row.budget)
            if (owner := owners.setdefault(key, run.folder)) == run.folder:
                rows.append(row)
            else:
                earlier = owner
        forecast = {}
        for budget, point in run.forecast.items():
            point_key = (run.experiment, run.seed, run.pretrained, budget)
            if (owner := owners.setdefault(point_key, run.folder)) == run.folder:
                forecast[budget] = point
        if not (run.rows or forecast):
            detail = f"Its forecast repeats seed {run.seed} of {owner}, and is left out."
            problems.append(Problem(run.folder, "repeated", detail))
        if earlier is not None:
            detail = (
                f"{len(run.rows) - len(rows)} of its {len(run.rows)} rows repeat seed {run.seed} "
                f"of {earlier}, and are left out."
            )
            problems.append(Problem(run.folder, "repeated", detail))
        if rows or forecast:
            kept.append(replace(run, rows=tuple(rows), forecast=forecast))
    return kept, problems
