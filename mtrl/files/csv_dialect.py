"""Work out how a CSV file was saved: its encoding, its delimiter and where its header is."""

import codecs
import csv
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa
from charset_normalizer import from_bytes

from mtrl.core.errors import InputError
from mtrl.files.csv_writer import unguard
from mtrl.files.limits import MAX_ROW_BYTES, MAX_ROWS, check_count, check_size, readable
from mtrl.files.names import clean_text

_HEAD_ROWS = 100
_HEAD_CELLS = 300  # of a row, which is plenty to tell a header from a title or data
# In order of preference, so that the commas of a one-column file stay in its numbers.
_DELIMITERS = ";\t|, "
# Among all code pages, a few accents would be taken for those of some other language.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]

Opener = Callable[[], pa.NativeFile]


@dataclass(frozen=True)
class Dialect:
    """How to parse one file.

    Attributes:
        header: The name of each column of the data rows; some may be empty.
        header_row: The header's row in a spreadsheet, from 1.
        titles: How many rows above the header are not empty.
        offset: The byte at which the row below the header starts.
        size: The file's bytes.
        max_rows: No fewer than the file's rows.
        spaced: Whether a quote may follow a space, where pyarrow would take it for a letter.
    """

    encoding: str
    delimiter: str
    header: tuple[str, ...]
    header_row: int
    titles: int
    offset: int
    size: int
    max_rows: int
    spaced: bool


def sniff(path: Path | str, opener: Opener, is_expected: Callable[[str], bool]) -> Dialect:
    """Inspect a file. Its header is the first of its top rows with the most expected names."""
    with readable(path, pa.ArrowException), opener() as file:
        head, sample, size, max_rows, spaced = _scan(path, file)
    found = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if found is None or "\0" in str(found)[:4096]:
        raise InputError(
            f"{path} holds no text that can be read. Save it as CSV UTF-8 or, if it is of another "
            "format, give it that format's extension, such as .xlsx, .parquet or .csv.gz."
        )
    # The byte order is spelt out, as the rows are read from the middle of the file.
    order = "_be" if head.startswith((b"\xfe", b"\0")) else "_le"
    encoding = found.encoding + order * (found.encoding in ("utf_16", "utf_32"))
    text = codecs.getincrementaldecoder(encoding)("replace").decode(head)
    start = len("\ufeff".encode(encoding)) if text.startswith("\ufeff") else 0
    text = text.removeprefix("\ufeff")
    records = {mark: list(_records(text, mark)) for mark in _DELIMITERS}

    def score(choice: tuple[str, int]) -> tuple[int, int]:
        cells = [cell for cell in records[choice[0]][choice[1]][0][:_HEAD_CELLS] if cell]
        expected = sum(map(is_expected, cells))
        # With no expected name, the row with the most words makes the best error message.
        return expected, sum(cell[0].isalpha() for cell in cells) * (choice[0] != " ")

    choices = [(mark, row) for mark in _DELIMITERS for row in range(len(records[mark]))]
    if not text.strip() or not choices:
        raise InputError(f"{path} has no header row with the names of its columns.")
    delimiter, row = max(choices, key=score)
    rows = [cells for cells, _ in records[delimiter]]
    if delimiter == " " and rows[row][0] == "#":  # NumPy's mark is no column.
        del rows[row][0]
    # Excel hides the line that tells it the delimiter.
    hidden = int(row > 0 and text.lower().startswith(("sep=", '"sep=')))
    return Dialect(
        encoding,
        delimiter,
        _fit_header(rows[row], next(filter(any, rows[row + 1 :]), rows[row])),
        header_row=row + 1 - hidden,
        titles=sum(map(any, rows[hidden:row])),
        offset=start + len(text[: records[delimiter][row][1]].encode(encoding)),
        size=size,
        max_rows=max_rows,
        spaced=spaced and delimiter != " ",
    )


def tightened(body: bytes, dialect: Dialect) -> bytes:
    """The rows of `body` without the spaces that follow their delimiters."""
    rows, tight = io.StringIO(body.decode(dialect.encoding), newline=""), io.StringIO(newline="")
    try:
        cells = csv.reader(rows, delimiter=dialect.delimiter, skipinitialspace=True)
        csv.writer(tight, delimiter=dialect.delimiter).writerows(cells)
    except csv.Error:  # A quote is never closed, which is reported with its row later on.
        return body
    return tight.getvalue().encode(dialect.encoding)


def encoding_error(path: Path | str, encoding: str) -> InputError:
    """The error for bytes that are no text."""
    return InputError(f"{path} is not valid {encoding} text. Save it again as CSV UTF-8.")


def _scan(path: Path | str, file: pa.NativeFile) -> tuple[bytes, bytes, int, int, bool]:
    """The first bytes, a sample that shows the encoding, and the last three of a `Dialect`."""
    head = sample = chunk = file.read(MAX_ROW_BYTES)
    size, lines, unbroken, plain = 0, 1, 0, head.isascii()
    spaced = False
    while chunk:
        spaced = spaced or (b'"' in chunk and (b' "' in chunk or b' \0"' in chunk))
        breaks = chunk.count(b"\n")
        if b"\r" in chunk:
            breaks += chunk.count(b"\r") - chunk.count(b"\r\n")
        size, lines, unbroken = (
            size + len(chunk),
            lines + breaks,
            (unbroken + len(chunk)) * (not breaks),
        )
        if unbroken > MAX_ROW_BYTES:
            raise InputError(f"{path} has a row longer than {MAX_ROW_BYTES >> 20} MiB, the limit.")
        check_count(path, "rows or more", lines, MAX_ROWS)
        check_size(f"{path}, unpacked,", size)
        if plain and not chunk.isascii():
            sample, plain = head + chunk, False
        chunk = file.read(2**18)
    while size > len(head) and sample and sample[-1] >= 0x80:  # It may end within a character.
        sample = sample[:-4]
    return head, sample, size, lines, spaced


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
