"""Named columns, whatever form they came in. Each file or sheet is one `pyarrow.Table`."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from mtrl.core.errors import InputError, check_memory
from mtrl.files.arrow import flattened, text_of
from mtrl.files.cells import Block, Cells, Text
from mtrl.files.csv_writer import unguard
from mtrl.files.decimals import NumberColumn, check_marks
from mtrl.files.layout import Layout
from mtrl.files.limits import MAX_COLUMNS, MAX_ROWS, check_count, readable
from mtrl.files.names import clean_text, column_key, listing, quoted

# A row's number holds its part's place above these bits.
_ROW_BITS = 40
# The bytes that each row takes beside its numbers, while it is read.
_BOOKKEEPING = 100


class Header:
    """The `names` of the columns, or of whatever the `noun` calls them. All are distinct."""

    def __init__(self, path: Path | str, header: Sequence[str], noun: str) -> None:
        check_count(path, f"{noun}s", len(header), MAX_COLUMNS)
        self.path = path
        self.noun = noun
        self._spellings: dict[str, str] = {}
        self._by_key: dict[str, list[str]] = defaultdict(list)
        for place, spelling in enumerate(map(clean_text, header), 1):
            name = spelling
            while not name or name in self._spellings:
                name = f"{name} (column {place})".lstrip()
            self._spellings[name] = spelling or name
            self._by_key[column_key(spelling or name)].append(name)
        self.names = tuple(self._spellings)

    def find(self, name: str, others: Collection[str] = ()) -> str | None:
        """The column that `name` means, whatever its letter case and spacing, if there is one.

        A column that is spelt exactly like one of the `others` is left for that one.
        """
        matches = [
            match
            for match in self._by_key.get(column_key(name), ())
            if self._spellings[match] == name or self._spellings[match] not in others
        ]
        if len(matches) > 1:
            raise InputError(
                f"{self.path} has several {self.noun}s that could be {quoted(name)}: "
                f"{listing(matches)}. Remove or rename all but one."
            )
        return matches[0] if matches else None


class Part(Header):
    """The `data` of one file or sheet.

    Args:
        rows: `[M]`, their numbers in a spreadsheet. Without them, they are indexed from 0.
        delimiter: That of a CSV file, which hints at its decimal mark.
        faults: Why a column cannot be read, by its name. It is refused only if it is needed.
    """

    def __init__(
        self,
        path: Path | str,
        data: pa.Table,
        rows: np.ndarray | None = None,
        delimiter: str = ",",
        noun: str = "column",
        faults: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(path, data.column_names, noun)
        check_count(path, "rows", len(data), MAX_ROWS)
        self.data = data
        self.rows = rows
        self.delimiter = delimiter
        self.faults = faults or {}
        self._places = {name: place for place, name in enumerate(self.names)}

    def labelled(self, labels: Mapping[str, str]) -> "Part":
        """With further columns, of which each has one of the `labels` throughout."""
        data, zeros = self.data, np.zeros(len(self.data), np.int8)
        for name, label in labels.items():
            data = data.append_column(name, pa.DictionaryArray.from_arrays(zeros, [label]))
        return Part(self.path, data, self.rows, self.delimiter, self.noun, self.faults)

    def place(self, row: int, column: str) -> str:
        """Where the user finds the cell of the `row` with this index."""
        where = f"index {row}" if self.rows is None else f"row {self.rows[row]}"
        return f"{self.path}, {where}, {self.noun} {quoted(column)}"

    def error(self, column: str, row: int, problem: str) -> InputError:
        return InputError(f"{self.place(row, column)}: {problem}")

    def cells(self, name: str) -> pa.ChunkedArray:
        column = name if name in self._places else self.find(name)
        if column is None:
            raise InputError(
                f"{self.path} has no {self.noun} {quoted(name)}, as the other files or sheets do; "
                f"it has {listing(self.names)}."
            )
        if column in self.faults:
            raise InputError(self.faults[column])
        return self.data.column(self._places[column])

    def shape(self, column: str) -> tuple[int, ...]:
        cells = self.cells(column)
        if not (pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType)):
            return ()
        first = (cells.drop_null() if cells.null_count else cells).slice(0, 1).combine_chunks()
        return flattened(first, partial(self.error, column))[1]

    def read_numbers(self, column: str, out: np.ndarray) -> NumberColumn:
        """Fill `out [M, size]`, with NaN for an empty cell."""
        parser, start = NumberColumn(partial(self.error, column)), 0
        for chunk in self.cells(column).chunks:
            rows = start + np.flatnonzero(chunk.is_valid())
            if chunk.null_count:
                out[start : start + len(chunk)] = np.nan
            start += len(chunk)
            if len(rows):
                with np.errstate(over="ignore"):  # The caller reports infinities.
                    out[rows] = self._numbers(column, chunk.drop_null(), rows, parser, out.shape[1])
        return parser

    def _numbers(
        self, column: str, chunk: pa.Array, rows: np.ndarray, parser: NumberColumn, size: int
    ) -> np.ndarray:
        with readable(f"The {self.noun} {quoted(column)} of {self.path}", pa.ArrowException):
            cells, shape = flattened(chunk, lambda at, text: self.error(column, rows[at], text))
            if math.prod(shape) != size:
                raise self.error(column, rows[0], f"it has {math.prod(shape)} values, not {size}.")
            if pa.types.is_string(cells.type):
                return parser.convert(cells.fill_null(""), rows.repeat(size)).reshape(-1, size)
            if not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
                cells = cells.cast(pa.float64())
            return np.reshape(cells.to_numpy(zero_copy_only=False), (-1, size))

    def read_text(self, column: str) -> Text:
        tidy = str if self.rows is None else lambda text: unguard(text).strip()
        with readable(f"The {self.noun} {quoted(column)} of {self.path}", pa.ArrowException):
            chunks = (each for each in self.cells(column).chunks if len(each))
            error = partial(self.error, column)
            return Text.join([text_of(flattened(each, error)[0], tidy) for each in chunks])


class Table(Header):
    """The rows of some `parts` in turn. A column that any has is offered, and all must have it.

    Args:
        notes: What the user should know about how it was understood.
        layout: That which the file says its encoded observations have, if it does.
        part_column: In a table of several files or sheets, the column with their names.
    """

    def __init__(
        self,
        path: Path | str,
        parts: Sequence[Part],
        notes: Sequence[str] = (),
        layout: Layout | None = None,
        part_column: str | None = None,
    ) -> None:
        self.parts = [part for part in parts if len(part.data)]
        if not self.parts:
            raise InputError(f"{path} has no rows.")
        first = self.parts[0]
        others = (name for part in self.parts[1:] for name in part.names if not first.find(name))
        super().__init__(path, [*first.data.column_names, *dict.fromkeys(others)], first.noun)
        self.notes = list(notes)
        self.layout = layout
        self.part_column = part_column
        self.holds_arrays = first.rows is None

    def __len__(self) -> int:
        return sum(len(part.data) for part in self.parts)

    @classmethod
    def join(cls, path: Path | str, tables: Mapping[str, "Table"], kind: str) -> "Table":
        """The `tables`, with a further column that says which file or sheet a row is from."""
        first, *rest = tables.values()
        if not rest:
            return first
        for table in rest:
            if table.layout != first.layout:
                raise InputError(f"{table.path} has other spaces than {first.path}.")
        while any(table.find(kind) for table in tables.values()):
            kind = f"{kind} name"
        parts = [p.labelled({kind: label}) for label, each in tables.items() for p in each.parts]
        notes = [note for table in tables.values() for note in table.notes]
        return cls(path, parts, notes, first.layout, kind)

    def place(self, row_number: int, column: str) -> str:
        """Where one cell is, by its entry in `Cells.row_numbers`."""
        part, row = divmod(row_number, 1 << _ROW_BITS)
        return self.parts[part].place(row, column)

    def shape(self, column: str) -> tuple[int, ...]:
        """The shape of one row's value."""
        return self.parts[0].shape(column)

    def check_single(self, column: str) -> None:
        """Refuse a column with several values in a row."""
        if math.prod(shape := self.shape(column)) != 1:
            raise InputError(
                f"{self.path}: each row of the {self.noun} {quoted(column)} has shape "
                f"{list(shape)}; it must be a single value. If it has one for each of several "
                "envs, join the first two axes of every array: x.reshape(-1, *x.shape[2:])."
            )

    def is_plain(self, column: str) -> bool:
        """Whether every row has one readable value in it."""
        try:
            return not any(pa.types.is_nested(part.cells(column).type) for part in self.parts)
        except InputError:
            return False

    def read(self, blocks: Mapping[str, Block], texts: Sequence[str]) -> Cells:
        """Read `blocks` as numbers and `texts` as text."""
        texts = list(dict.fromkeys([*texts, *filter(None, [self.part_column])]))
        sizes = {c: math.prod(self.shape(c)) for block in blocks.values() for c in block.columns}
        widths = {key: sum(map(sizes.__getitem__, block.columns)) for key, block in blocks.items()}
        row_bytes = sum(widths[key] * np.dtype(b.dtype).itemsize for key, b in blocks.items())
        needed = len(self) * (row_bytes + _BOOKKEEPING)
        check_memory(f"Reading {self.path}", needed, "Use fewer rows or columns.")
        numbers = {key: np.empty((len(self), widths[key]), b.dtype) for key, b in blocks.items()}
        top = 0
        for part in self.parts:
            parsers, rows = [], slice(top, top + len(part.data))
            top = rows.stop
            for key, block in blocks.items():
                left = 0
                for column in block.columns:
                    span = slice(left, left + sizes[column])
                    left = span.stop
                    parsers.append(part.read_numbers(column, numbers[key][rows, span]))
            check_marks(parsers, part.delimiter)
        for column in texts:
            self.check_single(column)
        words = {name: Text.join([part.read_text(name) for part in self.parts]) for name in texts}
        places = [(n << _ROW_BITS) + np.arange(len(p.data)) for n, p in enumerate(self.parts)]
        return Cells(self, numbers, words, np.concatenate(places))
