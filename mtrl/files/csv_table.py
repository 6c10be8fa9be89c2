"""A CSV file as a table, streamed through pyarrow so that its text is never all in memory."""

from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mtrl.core.errors import InputError, check_memory
from mtrl.files.csv_dialect import Opener, encoding_error, sniff, tightened
from mtrl.files.csv_numbers import NumberColumn, check_marks
from mtrl.files.csv_writer import unguard
from mtrl.files.limits import MAX_COLUMNS, MAX_ROW_BYTES, check_count
from mtrl.files.names import clean_text, quoted
from mtrl.files.table import Block, Cells, Table, Text

_BOOKKEEPING_BYTES = 100  # for each row, beside its numbers


class CsvTable(Table):
    """The columns of a CSV file.

    Args:
        path: What messages call it.
        opener: Gives its bytes, from the start.
        is_expected: Whether a name is that of a wanted column. It tells the header from a title.
    """

    def __init__(
        self, path: Path | str, opener: Opener, is_expected: Callable[[str], bool]
    ) -> None:
        self._opener = opener
        self._dialect = dialect = sniff(path, opener, is_expected)
        check_count(path, "columns", len(dialect.header), MAX_COLUMNS)
        super().__init__(path, dialect.header)
        if dialect.titles:
            self.notes.append(
                f"{path}: the header is row {dialect.header_row}; the text above it is ignored."
            )
        if dialect.encoding == "cp1252":
            self.notes.append(f"{path} is not UTF-8, so it was read as Windows-1252.")

    def read(self, blocks: Mapping[str, Block], texts: Sequence[str]) -> Cells:
        capacity = self._dialect.max_rows
        row_bytes = sum(len(b.columns) * np.dtype(b.dtype).itemsize for b in blocks.values())
        needed = capacity * (row_bytes + _BOOKKEEPING_BYTES)
        check_memory(f"Reading {self.path}", needed, "Use fewer rows or columns.")
        numbers = {key: np.empty((capacity, len(b.columns)), b.dtype) for key, b in blocks.items()}
        parsers = {name: NumberColumn(self, name) for b in blocks.values() for name in b.columns}
        chunks: dict[str, list[pa.Array]] = {name: [] for name in texts}
        row_numbers, count = np.empty(capacity, np.int64), 0
        with closing(self._data_rows()) as batches:
            for columns, rows in batches:
                for name in self.names:
                    if name not in parsers:
                        self._check_quotes(name, columns[name], rows)
                span = slice(count, count + len(rows))
                for key, block in blocks.items():
                    values = [parsers[name].convert(columns[name], rows) for name in block.columns]
                    with np.errstate(over="ignore"):  # The caller reports infinities.
                        numbers[key][span] = np.array(values, block.dtype).reshape(-1, len(rows)).T
                for name, chunk in chunks.items():
                    chunk.append(columns[name].dictionary_encode())
                row_numbers[span], count = rows, span.stop
        if not count:
            raise InputError(f"{self.path} has no rows below its header.")
        check_marks(parsers.values(), self._dialect.delimiter)
        return Cells(
            self,
            {key: array[:count] for key, array in numbers.items()},
            {name: _text(chunk) for name, chunk in chunks.items()},
            row_numbers[:count],
        )

    def _data_rows(self) -> Generator[tuple[dict[str, pa.Array], np.ndarray], None, None]:
        """Batches of rows that are not empty, by column, with their rows in a spreadsheet."""
        short: list[int] = []  # Empty rows with too few cells, which the parser leaves out.
        broken: list[Any] = []

        def on_invalid(row: Any) -> str:
            if row.text.replace(self._dialect.delimiter, "").strip():
                broken.append(row)
                return "error"
            short.append(row.number - 1 - len(short))
            return "skip"

        parsed = 0
        try:
            with closing(self._batches(on_invalid)) as batches:
                for batch in batches:
                    places = np.arange(parsed, parsed + len(batch))
                    parsed += len(batch)
                    rows = places + np.searchsorted(short[:], places, side="right")
                    rows += self._dialect.header_row + 1
                    if (empty := _empty_rows(batch)).any():
                        batch, rows = batch.filter(~empty), rows[~empty]
                    if len(rows):
                        yield dict(zip(self.names, batch.columns, strict=True)), rows
        except UnicodeError:
            raise encoding_error(self.path, self._dialect.encoding) from None
        except pa.ArrowInvalid as error:
            if broken:
                raise self._ragged(broken[0]) from None
            raise InputError(
                f"{self.path} cannot be parsed below row {self._dialect.header_row + parsed}. Look "
                f"for a quote that is never closed, or a row longer than {MAX_ROW_BYTES >> 20} MiB."
            ) from error

    def _batches(self, on_invalid: Callable[[Any], str]) -> Generator[pa.RecordBatch, None, None]:
        """The cells below the header, as text."""
        dialect = self._dialect
        names = [str(place) for place in range(len(self.names))]
        # Rows are numbered only by a serial parser; it runs one batch ahead of the conversion.
        with self._opener() as file, ThreadPoolExecutor(1) as worker:
            if dialect.offset >= dialect.size:
                return
            file.read(dialect.offset)
            reader = pyarrow.csv.open_csv(
                pa.BufferReader(tightened(file.read(), dialect)) if dialect.spaced else file,
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=MAX_ROW_BYTES,
                    column_names=names,
                    encoding=dialect.encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_invalid,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.string())
                ),
            )
            with reader:
                ahead = worker.submit(next, reader, None)
                while (batch := ahead.result()) is not None:
                    ahead = worker.submit(next, reader, None)
                    yield batch

    def _ragged(self, row: Any) -> InputError:
        found, expected = row.actual_columns, row.expected_columns
        if found < expected:
            column, advice = self.names[found], "Fill it in, or look for an unclosed quote."
        else:
            column = self.names[-1]
            advice = f"Put quotes around a value that contains {self._dialect.delimiter!r}."
        problem = f"the row has {found} cells, not {expected}: {quoted(row.text)}. {advice}"
        return self.error(self._dialect.header_row + row.number, column, problem)

    def _check_quotes(self, name: str, cells: pa.Array, rows: np.ndarray) -> None:
        """Refuse a cell that holds whole rows, as one does after a quote that was left open."""
        raw = cells.buffers()[2].to_pybytes()
        if b"\n" not in raw and b"\r" not in raw:
            return
        delimiters = max(len(self.names) - 1, 1)
        for row, cell in zip(rows, cells.to_pylist(), strict=True):
            lines = cell.splitlines()
            if len(lines) > 1 and cell.count(self._dialect.delimiter) >= delimiters:
                problem = f"the cell {quoted(cell)} swallows the rows below it. Close its quote."
                raise self.error(int(row), name, problem)


def _empty_rows(batch: pa.RecordBatch) -> np.ndarray:
    empty = np.ones(len(batch), bool)
    for column in batch.columns:
        empty &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""))
        if not empty.any():
            break
    return empty


def _text(chunks: Sequence[pa.Array]) -> Text:
    column = pa.chunked_array(chunks).unify_dictionaries().combine_chunks()
    values = [clean_text(unguard(value.strip())) for value in column.dictionary.to_pylist()]
    return Text(values, column.indices.to_numpy())
