"""A CSV file as a table of text, however it was saved."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mtrl.core.errors import InputError
from mtrl.files.csv_writer import unguard
from mtrl.files.limits import MAX_ROW_BYTES, readable
from mtrl.files.names import clean_text, quoted
from mtrl.files.table import Part, Table

# The header is looked for within so many rows and letters.
HEAD_ROWS, _HEAD_LETTERS = 100, MAX_ROW_BYTES
# Of a row, which is plenty to tell a header from a title or from data.
_HEAD_CELLS = 300
# In order of preference, so that the commas of a one-column file stay in its numbers.
_DELIMITERS = ";\t|, "
# Among all code pages, a few accents would be taken for those of some other language.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]

# Whether a name is that of a wanted column, which tells a header from a title.
Expected = Callable[[str], bool]


def csv_table(path: Path, content: bytes, is_expected: Expected) -> Table:
    """Its header is the first of its top rows with the most expected names."""
    text, notes = _decoded(path, content)
    del content
    records = {mark: list(_records(text[:_HEAD_LETTERS], mark)) for mark in _DELIMITERS}
    choices = [(mark, row) for mark in _DELIMITERS for row in range(len(records[mark]))]
    if not choices or text.isspace():
        raise InputError(f"{path} has no header row with the names of its columns.")

    def score(choice: tuple[str, int]) -> tuple[int, int]:
        expected, words = header_score(records[choice[0]][choice[1]][0], is_expected)
        return expected, 0 if choice[0] == " " else words

    delimiter, row = max(choices, key=score)
    rows = [cells for cells, _ in records[delimiter]]
    if delimiter == " " and rows[row][0] == "#":  # NumPy's mark is no column.
        del rows[row][0]
    if row and text[:5].lower().startswith(("sep=", '"sep=')):  # Excel hides this line.
        rows, records[delimiter], row = rows[1:], records[delimiter][1:], row - 1
    header = _fit_header(rows[row], next(filter(any, rows[row + 1 :]), rows[row]))
    text = text[records[delimiter][row][1] :]
    if delimiter != " " and ' "' in text:  # Arrow takes a quote after a space for a letter.
        text = re.sub(rf'("[^"]*")|(?<={re.escape(delimiter)}) +(?=")', r"\1", text)
    part = _parsed(path, text, header, delimiter, row + 1)
    return Table(path, [part], [*title_notes(path, rows, row), *notes])


def header_score(cells: Sequence[str], is_expected: Expected) -> tuple[int, int]:
    """With no expected name, the row with the most words makes the best error message."""
    cells = [cell for cell in cells[:_HEAD_CELLS] if cell]
    return sum(map(is_expected, cells)), sum(cell[0].isalpha() for cell in cells)


def title_notes(path: Path | str, rows: Sequence[Sequence[str]], header: int) -> list[str]:
    """One if there is text in the `rows` before that of the `header`."""
    note = f"{path}: the header is row {header + 1}; the text above it is ignored."
    return [note] if any(map(any, rows[:header])) else []


def _decoded(path: Path, content: bytes) -> tuple[str, list[str]]:
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    if (encoding := found["encoding"]) is None:
        raise InputError(
            f"{path} holds no text that can be read. Save it as CSV UTF-8 or, if it is of another "
            "format, give it that format's extension, such as .xlsx, .parquet or .csv.gz."
        )
    with readable(path, UnicodeError):
        text = content.decode(encoding)
    guessed = "1252" in encoding and not text.isascii()
    return text, [f"{path} is not UTF-8, so it was read as Windows-1252."] if guessed else []


def _records(text: str, delimiter: str) -> Iterator[tuple[list[str], int]]:
    """The top rows of `text`, each with the position at which it ends."""
    stream = io.StringIO(text, newline="")
    # A wrong delimiter can make a cell longer than the csv module allows.
    with suppress(csv.Error):
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        for cells in islice(reader, HEAD_ROWS):
            yield [clean_text(unguard(cell.strip())) for cell in cells], stream.tell()


def _fit_header(header: list[str], first: list[str]) -> list[str]:
    """Allow for delimiters that trail only the header, or only the data rows."""
    width = len(first)
    if any(header[width:]) or any(first[len(header) :]):
        return header
    return [*header[:width], *[""] * (width - len(header))]


def _parsed(path: Path, body: str, header: list[str], delimiter: str, header_row: int) -> Part:
    """The rows of `body` that are not empty."""
    short: list[int] = []  # Empty rows with too few cells, which the parser leaves out.
    ragged: list[Any] = []

    def on_invalid(row: Any) -> str:
        if row.text.replace(delimiter, "").strip():
            ragged.append(row)
            return "error"
        short.append(row.number - 1 - len(short))
        return "skip"

    try:
        data = pyarrow.csv.read_csv(
            pa.BufferReader((body or "\n").encode()),
            # Only a serial parser numbers the rows.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=MAX_ROW_BYTES, column_names=header
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_invalid,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if ragged:
            raise _ragged(path, ragged[0], header, delimiter, header_row) from None
        raise InputError(
            f"{path} cannot be parsed. Look for a quote that is never closed, or a row longer than "
            f"{MAX_ROW_BYTES >> 20} MiB."
        ) from error
    places = np.arange(len(data))
    rows = places + np.searchsorted(short, places, side="right") + header_row + 1
    if (empty := _empty_rows(data)).any():
        data, rows = data.filter(~empty), rows[~empty]
    part = Part(path, data, rows, delimiter)
    if '"' in body:
        _check_quotes(part)
    return part


def _ragged(path: Path, row: Any, header: list[str], delimiter: str, header_row: int) -> InputError:
    found, expected = row.actual_columns, row.expected_columns
    advice = "Fill it in, or look for an unclosed quote."
    if found > expected:
        advice = f"Put quotes around a value that contains {delimiter!r}."
    column = header[min(found, expected - 1)]
    return InputError(
        f"{path}, row {header_row + row.number}, column {quoted(column)}: "
        f"the row has {found} cells, not {expected}: {quoted(row.text)}. {advice}"
    )


def _empty_rows(data: pa.Table) -> np.ndarray:
    empty = np.ones(len(data), bool)
    for column in data.columns:
        if empty.any():
            empty &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""))
    return empty


def _check_quotes(part: Part) -> None:
    """Refuse a cell that holds whole rows, as one does after a quote that was left open."""
    for name, cells in zip(part.names, part.data.columns, strict=True):
        for row in np.flatnonzero(pc.match_substring_regex(cells, r"[\r\n].")):
            cell = cells[row].as_py()
            if cell.count(part.delimiter) >= max(len(part.names) - 1, 1):
                problem = f"the cell {quoted(cell)} swallows the rows below it. Close its quote."
                raise part.error(name, int(row), problem)
