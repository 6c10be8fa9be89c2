"""The states at which a user could run a trial, and the form on which they record the outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mtrl.core.reprs import brief
from mtrl.files import values
from mtrl.files.cells import Block
from mtrl.files.columns import Columns
from mtrl.files.csv_writer import write_csv
from mtrl.files.fields import OTHER
from mtrl.files.layout import Layout
from mtrl.files.legality import check_flags
from mtrl.files.names import column_key
from mtrl.files.schema import Schema

_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")


@dataclass(frozen=True)
class Candidates:
    """C states, in the order of their file.

    Attributes:
        observations: `[C, *layout.observation_shape]`, as `Layout.prepared` gives them.
        levels: `[C]`, int64 from 1, if the file has them.
        cells: The columns `[C]` that a file of trials repeats: the observation with all its
            digits, the task, the level, and the user's other columns as text.
        notes: What the user should be told about how the file was read.
        episode: The one of the `cells` that names episodes, to which no trial belongs.
    """

    observations: np.ndarray
    levels: np.ndarray | None
    cells: Mapping[str, np.ndarray]
    notes: list[str]
    episode: str | None = None

    __repr__ = brief

    def __len__(self) -> int:
        return len(self.observations)


def read_states(path: Any, layout: Layout) -> Candidates:
    """Read the observations in `path`, and its levels and tasks. A log of transitions will do."""
    schema = Schema(path, Columns({}), layout)
    table = schema.table
    roles = {role: column for role in ("task", "level") if (column := schema.role(role))}
    # A trial has an outcome of its own.
    for role in ("action", "reward", "terminated", "truncated", "propensity"):
        schema.role(role)
    outcomes = {column_key(name) for name in [*layout.next_columns, "next_obs"]}
    numeric, categorical = values.split_sources(schema, schema.sources)
    extras = [
        name
        for name in schema.unused()
        if column_key(name) not in outcomes and table.is_plain(name)
    ]
    cells = table.read(
        {"obs": Block(numeric, np.float64)}, [*categorical, *roles.values(), *extras]
    )
    exact = values.observations(cells, "obs", schema.fields, schema.sources, None)
    tasks, task_names = values.tasks(cells, roles.get("task"))
    levels = values.levels(cells, roles["level"]) if "level" in roles else None
    check_flags(cells, layout, exact)

    kept = {
        name: np.array(cells.texts[name].values, object)[cells.texts[name].codes] for name in extras
    }
    episode = schema.role("episode")
    for name, texts in kept.items():
        # Unlike a transition, a state has nothing that a row of totals would fail to have.
        if texts[-1].casefold().rstrip(":") in _TOTALS and texts[-1] not in texts[:-1]:
            raise cells.error(len(cells) - 1, name, "the row looks like a total. Delete it.")
    if "task" in roles:
        kept[layout.column("task")] = np.array(task_names, object)[tasks]
    if levels is not None:
        kept[layout.column("level")] = levels
    kept |= zip(layout.columns, layout.decode(exact), strict=True)
    # A category that the run does not know has no place in an encoded observation.
    for field, (column, *_) in zip(schema.fields, schema.sources, strict=True):
        if field.categories and field.columns[0] in kept:
            text, own = cells.texts[column], kept[field.columns[0]]
            kept[field.columns[0]] = np.where(own == OTHER, np.take(text.values, text.codes), own)
    return Candidates(
        observations=layout.prepared(exact).reshape(-1, *layout.observation_shape),
        levels=levels,
        cells=kept,
        notes=[*table.notes, *values.unknown_categories(cells, schema.fields, schema.sources)[0]],
        episode=episode,
    )


def write_trials(
    path: str | Path,
    candidates: Candidates,
    rows: Sequence[int] | np.ndarray,
    actions: Sequence[int] | np.ndarray,
    layout: Layout,
) -> None:
    """Write the candidates `rows [K]` with their `actions [K]`, in that order, as a CSV file.

    The reward, next observation and termination flag are left empty. Once they are filled in,
    `read_log(path, layout=layout)` reads the file.
    """
    chosen = np.asarray(rows, np.int64)
    columns: dict[str, Any] = {name: cells[chosen] for name, cells in candidates.cells.items()}
    columns.pop(candidates.episode or "", None)
    columns[layout.column("action")] = np.array(layout.labels)[np.asarray(actions, np.int64)]
    for name in [layout.column("reward"), *layout.next_columns, layout.column("terminated")]:
        # What never changes may be its own next observation.
        columns.setdefault(name, [None] * len(chosen))
    write_csv(Path(path).expanduser(), columns)
