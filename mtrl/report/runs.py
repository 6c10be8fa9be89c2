"""Find run folders and read them. Whatever cannot be used is returned as a problem."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from mtrl.core.errors import InputError
from mtrl.core.reprs import brief
from mtrl.report.settings import Experiment, experiment_of
from mtrl.report.statistics import Estimate
from mtrl.runs.folder import NewerFormatError, read_json, resume_command

VERDICTS = ("good", "unsure", "poor")


class _Stored(BaseModel, strict=True, allow_inf_nan=False, defer_build=True):
    """A part of results.json, in any readable format. Unknown keys are ignored."""


def _numbers(entry: Mapping[str, Any]) -> dict[str, float]:
    return {key: x for key, x in entry.items() if type(x) in (int, float) and math.isfinite(x)}


class Row(_Stored):
    """One method's result on one target task at one budget. `metrics` has its finite numbers."""

    method: str
    task: int
    budget: int
    queries: float = Field(ge=0)
    metrics: Mapping[str, float]
    verdict: str | None
    returns: Sequence[float] | None = None

    @model_validator(mode="before")
    @classmethod
    def _add_metrics(cls, row: Any) -> Any:
        if not isinstance(row, dict):
            return row
        metrics = {key: x for key, x in _numbers(row).items() if key not in ("task", "budget")}
        # A log's verdict compares the policy with the logging one, and says nothing of a gap.
        about_gap = row.get("verdict") in VERDICTS and "improvement" not in row
        return row | {"metrics": metrics, "verdict": row["verdict"] if about_gap else None}

    @model_validator(mode="after")
    def _check_returns(self) -> Self:
        if len(self.returns or ()) > self.budget:
            raise ValueError("it has more returns than its budget allows")
        return self


class _Forecast(_Stored):
    budget: int = Field(ge=1)
    normalized_gap: float | None
    low: float | None = None
    high: float | None = None
    value: float | None = None
    value_low: float | None = None
    value_high: float | None = None

    @model_validator(mode="after")
    def _check_interval(self) -> Self:
        if self.normalized_gap is not None and None in (self.low, self.high):
            raise ValueError("its gap has no interval")
        return self


@dataclass(frozen=True)
class Expected:
    """The forecast at one budget, with 90% intervals: the normalised `gap`, and the return."""

    gap: Estimate | None
    value: Estimate | None


class Results(_Stored):
    """What a report reads of results.json."""

    seed: int
    rows: list[Row]
    forecast: Sequence[_Forecast] | None = None
    source: dict[str, Any] | None = None

    @property
    def sources(self) -> dict[str, dict[str, float]]:
        """The known figures of each scored source, by its name."""
        entries = (self.source or {}).get("per_task") or ()
        return {str(each["name"]): _numbers(each) for each in entries if each["value"] is not None}

    @property
    def forecast_by_budget(self) -> dict[int, Expected]:
        """The forecast, wherever any of it is known."""
        return {
            point.budget: Expected(
                gap=_estimate(point.normalized_gap, point.low, point.high),
                value=_estimate(point.value, point.value_low, point.value_high),
            )
            for point in self.forecast or ()
            if (point.normalized_gap, point.value) != (None, None)
        }


def _estimate(value: float | None, low: float | None, high: float | None) -> Estimate | None:
    return None if value is None else Estimate(value, low, high)


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        pretrained: Identifies the features that it took from another run, if any.
        forecast: What to expect at each budget.
        pin: The overrides that name its representation, if a rehearsal chose that.
        sources: The figures of the sources that it scored itself, by their names.
    """

    folder: Path
    seed: int
    pretrained: str | None
    config: Mapping[str, Any]
    experiment: Experiment
    rows: tuple[Row, ...]
    forecast: Mapping[int, Expected]
    pin: str | None
    sources: Mapping[str, Mapping[str, float]]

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
    entries: list[Run | Problem] = []
    visited: dict[Path, bool] = {}
    for root in roots:
        entries += _find(root, visited)
        if not visited[root.resolve()]:
            entries.append(Problem(root, "empty", "It holds no run."))
    runs, repeats = _without_repeats(each for each in entries if isinstance(each, Run))
    return runs, [each for each in entries if isinstance(each, Problem)] + repeats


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
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            yield Problem(folder, "damaged", f"results.json is wrong at {place}: {first['msg']}.")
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
    results = Results.model_validate(read_json(folder / "results.json"))
    sources = {} if record.get("pretrained") else results.sources
    if not (results.rows or results.forecast_by_budget or sources):
        return Problem(folder, "empty", "results.json has no rows.")
    if len({(row.method, row.task, row.budget) for row in results.rows}) < len(results.rows):
        raise InputError("results.json has one method, task and budget twice.")
    choice = (results.source or {}).get("representation")
    return Run(
        folder=folder,
        seed=results.seed,
        pretrained=str(record["pretrained"]["id"]) if record.get("pretrained") else None,
        config=record["config"],
        experiment=experiment_of(record),
        rows=tuple(results.rows),
        forecast=results.forecast_by_budget,
        pin=str(choice["pin"]) if choice and choice.get("tried") != {} else None,
        sources=sources,
    )


def _without_repeats(runs: Iterable[Run]) -> tuple[list[Run], list[Problem]]:
    """A rerun may add budgets or baselines, so repeats are found row by row."""
    kept = []
    problems = []
    owners: dict[object, Path] = {}
    for run in runs:
        rows = []
        earlier = None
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
        if run.sources:
            owner = owners.setdefault((run.experiment, run.seed), run.folder)
        sources = run.sources if run.sources and owner == run.folder else {}
        if not (run.rows or forecast or sources):
            what = "forecast" if run.forecast else "table of sources"
            detail = f"Its {what} repeats seed {run.seed} of {owner}, and is left out."
            problems.append(Problem(run.folder, "repeated", detail))
        if earlier is not None:
            detail = (
                f"{len(run.rows) - len(rows)} of its {len(run.rows)} rows repeat seed {run.seed} "
                f"of {earlier}, and are left out."
            )
            problems.append(Problem(run.folder, "repeated", detail))
        if rows or forecast or sources:
            kept.append(replace(run, rows=tuple(rows), forecast=forecast, sources=sources))
    return kept, problems
