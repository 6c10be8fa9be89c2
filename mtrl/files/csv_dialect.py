"""Work out how a CSV file was saved: its encoding, its delimiter and where its header is."""

import codecs
import csv
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.csv_writer import unguard
from mtrl.files.limits import MAX_ROW_BYTES, MAX_ROWS, check_count
from mtrl.files.names import clean_text

_HEAD_ROWS = 100
_HEAD_CELLS = 300  # of a row, which is plenty to tell a header from a title or data
# In order of preference, so that the commas of a one-column file stay in its numbers.
_DELIMITERS = ";\t|,"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1": "a Parquet file",
    b"\x93NUMPY": "a single NumPy array",
}
LEGACY_ENCODING = "cp1252"


@dataclass(frozen=True)
class Dialect:
    """How to parse one file.

    Attributes:
        header: The name of each column of the data rows; some may be empty.
        header_row: The header's row in a spreadsheet, from 1.
        titles: How many rows above the header are not empty.
        offset: The byte at which the row below the header starts.
        max_rows: No fewer than the file's rows.
    """

    encoding: str
    delimiter: str
    header: tuple[str, ...]
    header_row: int
    titles: int
    offset: int
    max_rows: int


def sniff(path: Path, is_expected: Callable[[str], bool]) -> Dialect:
    """Inspect `path`. Its header is the first of its top rows with the most expected names."""
    with path.open("rb") as file:
        head = file.read(MAX_ROW_BYTES)
    encoding, start = _declared_encoding(path, head)
    max_rows, is_utf8 = _scan(path)
    encoding = encoding or ("utf-8" if is_utf8 else LEGACY_ENCODING)
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head[start:])
    except UnicodeError:
        raise encoding_error(path, encoding) from None
    if encoding == "utf-8" and not is_utf8:
        raise encoding_error(path, encoding)

    records = {mark: list(_records(text, mark)) for mark in _DELIMITERS}

    def score(choice: tuple[str, int]) -> tuple[int, int]:
        cells = [cell for cell in records[choice[0]][choice[1]][0][:_HEAD_CELLS] if cell]
        expected = sum(map(is_expected, cells))
        # With no expected name, the row with the most words makes the best error message.
        return expected, sum(cell[0].isalpha() for cell in cells)

    choices = [(mark, row) for mark in _DELIMITERS for row in range(len(records[mark]))]
    if not text.strip() or not choices:
        raise InputError(f"{path} has no header row with the names of its columns.")
    delimiter, row = max(choices, key=score)
    rows = [cells for cells, _ in records[delimiter]]
    # Excel hides the line that tells it the delimiter.
    hidden = int(row > 0 and text.lower().startswith(("sep=", '"sep=')))
    return Dialect(
        encoding,
        delimiter,
        _fit_header(rows[row], next(filter(any, rows[row + 1 :]), rows[row])),
        header_row=row + 1 - hidden,
        titles=sum(map(any, rows[hidden:row])),
        offset=start + len(text[: records[delimiter][row][1]].encode(encoding)),
        max_rows=max_rows,
    )


def encoding_error(path: Path, encoding: str) -> InputError:
    """The error for bytes that are no text."""
    return InputError(f"{path} is not valid {encoding} text. Save it again as CSV UTF-8.")


def _declared_encoding(path: Path, head: bytes) -> tuple[str | None, int]:
    """The encoding that the first bytes prove, if any, and the length of its byte-order mark."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding, len(mark)
    for magic, kind in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise InputError(f"{path} is {kind}; it must be a plain CSV file or an .npz file.")
    even, odd = head[0:256:2].count(0), head[1:256:2].count(0)
    if abs(even - odd) > len(head[:256]) // 4:
        return "utf-16-be" if even > odd else "utf-16-le", 0
    if 0 in head[:4096]:
        raise InputError(f"{path} holds binary data; it must be a plain CSV file or an .npz file.")
    return None, 0


def _scan(path: Path) -> tuple[int, bool]:
    """A bound on the number of rows, and whether the file is UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    lines, unbroken, is_utf8 = 0, 0, True
    with path.open("rb") as file:
        while chunk := file.read(2**18):
            data = np.frombuffer(chunk, np.uint8)
            feeds = data == ord("\n")
            lines += int(np.count_nonzero(feeds))
            if b"\r" in chunk:
                lone = (data[:-1] == ord("\r")) & ~feeds[1:]
                lines += int(np.count_nonzero(lone)) + chunk.endswith(b"\r")
            unbroken = 0 if b"\n" in chunk or b"\r" in chunk else unbroken + len(chunk)
            if unbroken > MAX_ROW_BYTES:
                raise InputError(
                    f"{path} has a row longer than {MAX_ROW_BYTES >> 20} MiB, the limit."
                )
            check_count(path, "rows or more", lines, MAX_ROWS)
            if is_utf8 and (not chunk.isascii() or decoder.getstate()[0]):
                try:
                    decoder.decode(chunk)
                except UnicodeError:
                    is_utf8 = False
    return lines + 1, is_utf8 and not decoder.getstate()[0]


def _records(text: str, delimiter: str) -> Iterator[tuple[list[str], int]]:
    """The top rows of `text`, each with the position at which it ends."""
    stream = io.StringIO(text, newline="")
    # A wrong delimiter can make a cell longer than the csv module allows.
    with suppress(csv.Error):
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        for cells in islice(reader, _HEAD_ROWS):
            yield [clean_text(unguard(cell.strip())) for cell in cells], stream.tell()


def _fit_header(header: list[str], first: list[str]) -> tuple[str, ...]:
    """Allow for delimiters that trail only the header, or only the data rows."""
    width = len(first)
    if any(header[width:]) or any(first[len(header) :]):
        return tuple(header)
    return (*header[:width], *[""] * (width - len(header)))
