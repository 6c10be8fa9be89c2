"""Turn the cells of a file into checked observations, tasks, levels and propensities."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mtrl.core.errors import check_memory
from mtrl.files.cells import Cells
from mtrl.files.fields import Field
from mtrl.files.limits import MAX_CATEGORIES, MAX_LEVEL, check_count
from mtrl.files.names import listing, quoted
from mtrl.files.schema import Schema
from mtrl.files.vectorize import one_hot

Sources = Sequence[Sequence[str]]
READ_TOGETHER = "read the sources and the target as one log, and set env.target_tasks"
# So many rows with a new category are never taken for a column that is labelled otherwise.
_FEW = 20
# New categories that cannot be told apart matter if more than this share of the rows lose theirs.
_MERGED = 0.01


def split_sources(schema: Schema, sources: Sources) -> tuple[list[str], list[str]]:
    """The columns of `sources` that hold numbers, and those that hold categories."""
    numeric: list[str] = []
    categorical: list[str] = []
    for columns, is_category in zip(sources, schema.categorical, strict=True):
        (categorical if is_category else numeric).extend(columns)
    return numeric, categorical


def with_vocabularies(schema: Schema, cells: Cells, following: Sources | None) -> list[Field]:
    """The schema's fields, each new category with the values that the file has for it."""
    fields = list(schema.fields)
    for place, field in enumerate(fields):
        if schema.categorical[place] and not field.categories:
            columns = [*schema.sources[place], *(following[place] if following else ())]
            categories = cells.vocabulary(*columns)
            what = f"categories in {quoted(field.name)}"
            check_count(cells.table.path, what, len(categories), MAX_CATEGORIES)
            if not categories:
                cells.require(columns[0], bool, "a name")
            fields[place] = replace(field, categories=categories)
    return fields


def observations(
    cells: Cells, block: str, fields: Sequence[Field], sources: Sources, optional: np.ndarray | None
) -> np.ndarray:
    """Encoded observations `[M, n]`. The rows in the mask `optional` may have NaN for a gap."""
    numbers = cells.numbers[block]
    width = sum(field.width for field in fields)
    encoded = numbers
    if any(field.categories for field in fields):
        what = f"The observations of {cells.table.path}"
        check_memory(what, 3 * 4 * len(cells) * width, "Use fewer rows or categories.")
        parts, start = [], 0
        for field, columns in zip(fields, sources, strict=True):
            if field.categories:
                indices = _places(cells, columns[0], field)
                parts.append(one_hot(indices, field.width))
                parts[-1][cells.convert(columns[0], lambda value: not value, "")] = np.nan
            else:
                parts.append(numbers[:, start : start + field.width])
                start += field.width
        encoded = np.concatenate(parts, axis=1)
    check_finite(cells, encoded, owners(fields, sources), optional)
    return encoded


def _places(cells: Cells, column: str, field: Field) -> np.ndarray:
    """That of each row's category `[M]`, or −1 for an empty cell or a new category."""
    cells.check_thousands(column)
    allowed = f"one of the known values: {listing(field.categories)}"
    return cells.convert(column, lambda value: field.place_of(value) if value else -1, allowed)


def unknown_categories(
    cells: Cells, fields: Sequence[Field], sources: Sources
) -> tuple[list[str], bool]:
    """A note on each column with categories that its field lacks, and whether some have merged.

    Several new categories become one, which hides what the actions may have followed.
    """
    notes, merged = [], False
    for field, (column, *_) in zip(fields, sources, strict=True):
        if field.categories and (rows := np.flatnonzero(_places(cells, column, field) < 0)).size:
            names = listing(cells.texts[column][rows].values)
            if len(rows) > max(len(cells) / 2, _FEW):
                problem = (
                    f"most rows have categories that the sources lacked: {names}. Theirs were "
                    f"{listing(field.categories)}. If these are new ones, {READ_TOGETHER}."
                )
                raise cells.error(rows[0], column, problem)
            notes.append(
                f"{cells.place(rows[0], column)}: the sources lacked {names}. In {len(rows):,} of "
                f"{len(cells):,} rows, the column counts as none of their categories."
            )
            commonest = np.bincount(cells.texts[column].codes[rows]).max()
            merged |= bool(len(rows) - commonest > _MERGED * len(cells))
    return notes, merged


def owners(fields: Sequence[Field], sources: Sources) -> list[str]:
    """The column that each number of an encoded observation comes from."""
    return [
        column
        for field, columns in zip(fields, sources, strict=True)
        for column in columns
        for _ in range(field.width // len(columns))
    ]


def check_finite(
    cells: Cells, numbers: np.ndarray, columns: Sequence[str], optional: np.ndarray | None = None
) -> None:
    """Refuse gaps and infinities in `numbers [M, n]`, which come from the n `columns`."""
    with np.errstate(over="ignore"):  # Networks run in float32.
        fine = np.isfinite(numbers.astype(np.float32, copy=False))
    if optional is not None:
        fine[optional] |= np.isnan(numbers[optional])
    if not fine.all():
        row, place = np.unravel_index(fine.argmin(), fine.shape)
        problem = (
            "the value is missing (empty or NaN). Fill it in, or delete the row."
            if np.isnan(numbers[row, place])
            else "the value is infinite or too large; it must be within ±3.4e38."
        )
        raise cells.error(row, columns[int(place)], problem)


def tasks(cells: Cells, column: str | None) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's task `[M]`, and the tasks' names. A file without the column has one task."""
    if column is None:
        return np.zeros(len(cells), np.int64), ("0",)
    cells.require(column, bool, "the name or number of a task")
    names = cells.vocabulary(column)
    return cells.indices(column, names), names


def levels(cells: Cells, column: str) -> np.ndarray:
    """Each row's level `[M]`."""
    return cells.integers(column, 1, MAX_LEVEL, " (levels count from 1)")


def propensities(cells: Cells, column: str) -> np.ndarray:
    """The probability `[M]` with which each row's action was taken."""
    found = cells.numbers["propensity"][:, 0]
    check_finite(cells, found[:, None], [column])
    for row in np.flatnonzero((found <= 0) | (found > 1 + 1e-6))[:1]:
        problem = (
            f"the value is {found[row]:g}; it must be the logged action's probability, above 0 and "
            "at most 1."
        )
        raise cells.error(row, column, problem)
    return found


def descriptors(cells: Cells, columns: Sequence[str], tasks: np.ndarray) -> np.ndarray:
    """The numbers `[M, p]` in these `columns`, which must be the same throughout each task."""
    numbers = cells.numbers["descriptor"]
    check_finite(cells, numbers, columns)
    _, first, index = np.unique(tasks, return_index=True, return_inverse=True)
    if len(changes := np.argwhere(numbers != numbers[first][index])):
        row, place = changes[0]
        raise cells.error(
            row,
            columns[place],
            f"it is {numbers[row, place]:g}, but {numbers[first[index[row]], place]:g} earlier in "
            "this task. A descriptor is constant within a task; list what changes in "
            "env.columns.obs.",
        )
    return numbers
