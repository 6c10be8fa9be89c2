"""Write CSV files that read back exactly, and in which a spreadsheet runs no formula."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mtrl.core.atomic import replacing

# Text that already has apostrophes gets one more, so that `unguard` is an exact inverse.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def write_csv(path: str | Path, columns: Mapping[str, Sequence[Any] | np.ndarray]) -> None:
    """Write equally long columns to `path`, atomically, as comma-separated UTF-8.

    None and NaN become empty cells, and floats keep every digit. Text that starts like a formula
    gets a leading apostrophe, which this package's readers take off again.
    """
    with replacing(path) as file:
        write_rows(file, columns)


def write_rows(file: BinaryIO, columns: Mapping[str, Sequence[Any] | np.ndarray]) -> None:
    """`write_csv` to an open `file`."""
    table = pa.table([_cells(values) for values in columns.values()], names=list(columns))
    header = io.StringIO()
    csv.writer(header).writerow(map(guard, columns))
    file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
    pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def guard(text: str) -> str:
    """`text` in a form that a spreadsheet does not evaluate."""
    return "'" + text if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def unguard(text: str) -> str:
    """Undo `guard`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _cells(values: Sequence[Any] | np.ndarray) -> pa.Array:
    try:
        cells = pa.array(values, from_pandas=True)  # The flag only turns NaN into null.
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # No one type holds all values.
        cells = pa.array([None if _is_missing(value) else str(value) for value in values])
    if not pa.types.is_string(cells.type):
        return cells
    distinct = cells.dictionary_encode()
    guarded = pa.array(map(guard, distinct.dictionary.to_pylist()), pa.string())
    return guarded.take(distinct.indices)


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float | np.floating) and math.isnan(value))
