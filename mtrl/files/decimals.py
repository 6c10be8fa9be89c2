"""Numbers as people write them, with decimal points or decimal commas, and no guessing."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtrl.core.errors import InputError
from mtrl.files.cells import FALSE_WORDS, NO_VALUE, TRUE_WORDS
from mtrl.files.names import quoted

_WORDS = (
    dict.fromkeys(TRUE_WORDS, "1")
    | dict.fromkeys(FALSE_WORDS, "0")
    | dict.fromkeys(NO_VALUE, "nan")
)
_PLAIN = re.compile(r"[+-]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?|inf|infinity)")
_GROUPED = re.compile(
    r"[+-]?[1-9][0-9]{0,2}(?P<group>[.,\s'’])[0-9]{3}((?P=group)[0-9]{3})*"
    r"((?!(?P=group))[.,][0-9]+)?"
)
_COMMA_TO_POINT = bytes.maketrans(b",", b".")
# One mark and three digits: 1,234 is a little over one, or over a thousand.
_DOUBTFUL = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


class NumberColumn:
    """Converts one column batch by batch, and keeps what shows which decimal mark it uses.

    Args:
        error: Makes that about a row's cell.

    Attributes:
        certain: For each mark, the first (row, cell) where it can only be a decimal mark.
        doubtful: For each mark, the first (row, cell) where it might separate thousands.
    """

    def __init__(self, error: Callable[[int, str], InputError]) -> None:
        self.error = error
        self.certain: dict[str, tuple[int, str]] = {}
        self.doubtful: dict[str, tuple[int, str]] = {}

    def convert(self, cells: pa.Array, rows: np.ndarray) -> np.ndarray:
        """The text `cells [B]` of these `rows [B]` as float64; NaN where empty."""
        with suppress(pa.ArrowInvalid):
            return self._cast(cells, rows)
        cells = pc.utf8_trim_whitespace(cells)
        with suppress(pa.ArrowInvalid):
            return self._cast(pc.if_else(pc.equal(cells, ""), "nan", cells), rows)
        plain = [self._plain(*cell) for cell in zip(cells.to_pylist(), rows, strict=True)]
        return self._cast(pa.array(plain, pa.string()), rows)

    def _cast(self, cells: pa.Array, rows: np.ndarray) -> np.ndarray:
        validity, offsets, data = cells.buffers()
        raw = data.to_pybytes()
        marks = [mark for mark in ".," if mark.encode() in raw]
        pointed = cells
        if "," in marks:  # Several times faster than replacing cell by cell.
            buffers = [validity, offsets, pa.py_buffer(raw.translate(_COMMA_TO_POINT))]
            pointed = pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)
        numbers: np.ndarray = pc.cast(pointed, pa.float64()).to_numpy()
        for mark in marks:
            if mark not in self.certain:
                marked = np.asarray(pc.match_substring(cells, mark))
                doubtful = np.asarray(pc.match_substring_regex(cells, _DOUBTFUL))
                for evidence, found in ((self.certain, ~doubtful), (self.doubtful, doubtful)):
                    for place in np.flatnonzero(marked & found)[:1]:
                        evidence.setdefault(mark, (int(rows[place]), cells[place].as_py()))
        return numbers

    def _plain(self, cell: str, row: int) -> str:
        """`cell` with a plain minus sign and no thousands separators."""
        text = cell.lower().replace("−", "-").removeprefix("'")
        if text in _WORDS:
            return _WORDS[text]
        if _PLAIN.fullmatch(text):
            return text
        if grouped := _GROUPED.fullmatch(text):
            # The exponent keeps the decimals of 1 234,567 from looking doubtful.
            return text.replace(grouped["group"], "") + "e0"
        problem = f"the value is {quoted(cell)}; it must be a number."
        if cell[0].isalpha():
            problem += " An observation that holds categories belongs in env.columns.categorical."
        raise self.error(int(row), problem)


def check_marks(columns: Iterable[NumberColumn], delimiter: str) -> None:
    """Refuse a number that has two readings, unless its column or else its file settles it."""
    columns = list(columns)
    in_file = {mark for column in columns for mark in column.certain}
    if not in_file and delimiter != ";":  # Semicolons are the sign of a decimal-comma locale.
        in_file = {"."}
    for column in columns:
        if len(column.certain) == 2:
            (_, first), (row, cell) = sorted(column.certain.values())
            problem = (
                f"the value is {quoted(cell)}, but an earlier row has {quoted(first)}; a column "
                "must use either decimal points or decimal commas."
            )
            raise column.error(row, problem)
        for mark, (row, cell) in column.doubtful.items():
            if (set(column.certain) or in_file) != {mark}:
                small, large = cell.replace(",", "."), cell.replace(mark, "")
                problem = (
                    f"{quoted(cell)} could mean {small} or {large}. Write {large}, or "
                    f"{cell}0 with a fourth decimal."
                )
                raise column.error(row, problem)
