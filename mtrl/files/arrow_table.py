"""Typed columns as a table: a Parquet file, a data frame or a Minari dataset."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtrl.core.errors import InputError, check_memory
from mtrl.files.csv_numbers import NumberColumn, check_marks
from mtrl.files.limits import MAX_COLUMNS, MAX_ROWS, check_count, readable
from mtrl.files.names import clean_text, quoted
from mtrl.files.table import Block, Cells, Table, Text


class ArrowTable(Table):
    """Columns whose cells are numbers, text, times, or equally long lists of numbers.

    Args:
        head: The first row.
        column: Reads a whole column, by its place.
    """

    holds_arrays = True
    row_noun = "index"

    def __init__(
        self, path: Path | str, head: pa.Table, rows: int, column: Callable[[int], Any]
    ) -> None:
        check_count(path, "columns", head.num_columns, MAX_COLUMNS)
        check_count(path, "rows", rows, MAX_ROWS)
        if not rows:
            raise InputError(f"{path} has no rows.")
        super().__init__(path, [clean_text(name) for name in head.column_names])
        self._head, self._rows, self._column = head, rows, column
        self._places = {name: place for place, name in enumerate(self.names)}

    @classmethod
    def of(cls, path: Path | str, table: pa.Table) -> "ArrowTable":
        return cls(path, table.slice(0, 1), table.num_rows, table.column)

    def shape(self, column: str) -> tuple[int, ...]:
        return self._flat(column, self._head.column(self._places[column]))[1]

    def is_alongside(self, column: str, other: str) -> bool:
        return not pa.types.is_nested(self._head.column(self._places[column]).type)

    def read(self, blocks: Mapping[str, Block], texts: Sequence[str]) -> Cells:
        sizes = {key: [math.prod(self.shape(c)) for c in b.columns] for key, b in blocks.items()}
        needed = 8 * self._rows * (sum(map(sum, sizes.values())) + len(texts) + 10)
        check_memory(f"Reading {self.path}", needed, "Use fewer rows or columns.")
        numbers, parsers = {}, list[NumberColumn]()
        for key, block in blocks.items():
            numbers[key], start = np.empty((self._rows, sum(sizes[key])), block.dtype), 0
            for name, size in zip(block.columns, sizes[key], strict=True):
                with np.errstate(over="ignore"):  # The caller reports infinities.
                    numbers[key][:, start : start + size] = self._numbers(name, parsers)
                start += size
        check_marks(parsers, ",")
        columns = {name: self._text(name) for name in texts}
        return Cells(self, numbers, columns, np.arange(self._rows))

    def _flat(self, name: str, column: pa.ChunkedArray) -> tuple[pa.Array, tuple[int, ...]]:
        """All values of a column in a row, and the shape of one cell's."""
        cells, shape = column.combine_chunks(), list[int]()
        if isinstance(cells, pa.FixedShapeTensorArray):
            return cells.storage.flatten(), tuple(cells.type.shape)
        while hasattr(cells.type, "value_field"):
            lengths = np.asarray(pc.list_value_length(cells).fill_null(0))
            for place in np.flatnonzero((lengths != lengths[0]) | (lengths == 0))[:1]:
                problem = f"the list has {lengths[place]} values; all must be equally long."
                raise self.error(place // math.prod(shape), name, problem)
            cells, shape = cells.flatten(), [*shape, int(lengths[0])]
        return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells, (*shape,)

    def _numbers(self, name: str, parsers: list[NumberColumn]) -> np.ndarray:
        with readable(f"The column {quoted(name)} of {self.path}", pa.ArrowException):
            cells = self._flat(name, self._column(self._places[name]))[0]
            if "string" in str(cells.type):
                parsers.append(NumberColumn(self, name))
                rows = np.arange(len(cells)) * self._rows // len(cells)
                values = parsers[-1].convert(cells.cast(pa.string()).fill_null(""), rows)
            else:
                values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return values.reshape(self._rows, -1)

    def _text(self, name: str) -> Text:
        self.check_single(name)
        with readable(f"The column {quoted(name)} of {self.path}", pa.ArrowException):
            cells = self._flat(name, self._column(self._places[name]))[0]
            if pa.types.is_floating(cells.type):
                cells = pc.if_else(pc.is_nan(cells), None, cells)
            cells = cells.cast(pa.string()).fill_null("").dictionary_encode()
        return Text([*map(clean_text, cells.dictionary.to_pylist())], cells.indices.to_numpy())


def parquet_table(path: Path) -> ArrowTable:
    """A file, or a folder that is partitioned as `task=north/part-0.parquet`."""
    import pyarrow.dataset  # It takes a tenth of a second.

    with readable(path, pa.ArrowException):
        data = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
        head, rows = data.head(1), data.count_rows()
    return ArrowTable(path, head, rows, lambda i: data.to_table([head.column_names[i]]).column(0))


def frame_table(frame: Any, name: Path | str = "The data frame") -> ArrowTable:
    """A data frame of pandas, Polars or Arrow, or a dict of columns."""
    with readable(name, pa.ArrowException, TypeError, ValueError):
        if hasattr(frame, "items"):
            frame = {str(key): _column(cells) for key, cells in frame.items()}
        return ArrowTable.of(name, pa.table(frame))


def _column(cells: Any) -> pa.Array:
    if isinstance(cells, np.ndarray) and cells.ndim > 1:
        return pa.FixedShapeTensorArray.from_numpy_ndarray(np.ascontiguousarray(cells))
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # No one type holds all its values.
        return pa.array(["" if cell is None else str(cell) for cell in cells])
