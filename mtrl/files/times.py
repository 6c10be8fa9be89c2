"""A column of numbers, or of dates and times however they are spelt, as numbers in that order."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from mtrl.files.names import quoted
from mtrl.files.table import Cells

_CLOCK = re.compile(
    r"T?\d{1,2}:\d\d(:\d\d([.,]\d+)?)?(\s*[ap]\.?m\.?)?(\s*(Z|[+-]\d\d(:?\d\d)?))?", re.IGNORECASE
)
_DAY_AND_MONTH = re.compile(r"(?<!\d)(\d{1,2})([./-])(\d{1,2})\2\d{2,4}")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ALLOWED = "a number, or a date and time such as 2024-03-31 14:00"


def moments(cells: Cells, column: str) -> np.ndarray:
    """`[M]`, float64. A time without a zone counts as UTC."""
    text = cells.texts[column]
    values = pa.array(text.values, pa.string())
    cells.check_thousands(column)
    with suppress(pa.ArrowInvalid):
        numbers: np.ndarray = pc.replace_substring(values, ",", ".").cast(pa.float64()).to_numpy()
        if np.isfinite(numbers).all():
            return np.take(numbers, text.codes)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            stamps = values.cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy()
            return np.take(stamps - stamps.min(), text.codes) / 1e9  # type: ignore[no-any-return]
    matches = [match for value in text.values if (match := _DAY_AND_MONTH.search(value))]
    days = [match[0] for match in matches if int(match[1]) > 12 or match[2] == "."]
    months = [match[0] for match in matches if int(match[3]) > 12]
    if days and months:
        allowed = f"written with the day first, as {quoted(days[0])} is"
        cells.require(column, lambda value: months[0] not in value, allowed)
    found = _seconds(cells, column, bool(days))
    if matches and not (days or months):
        order, other = found.argsort(kind="stable"), _seconds(cells, column, True)
        for row in order[1:][np.diff(other[order]) < 0][:1]:
            problem = (
                f"{quoted(text.values[text.codes[row]])} could have the day or the month first, "
                "and the order of the rows depends on it. Write dates as 2024-03-31."
            )
            raise cells.error(row, column, problem)
    return found


def _seconds(cells: Cells, column: str, day_first: bool) -> np.ndarray:
    @cache  # Dates repeat, and so do times of day, where whole cells do not.
    def part(text: str) -> float:
        swapped = day_first and bool(_DAY_AND_MONTH.search(text))
        return parser.parse(text, default=_EPOCH, dayfirst=swapped).timestamp() if text else 0.0

    def whole(value: str) -> float | None:
        clock = _CLOCK.search(value)
        time = clock[0] if clock else ""
        with suppress(ValueError, OverflowError):
            return part(value.replace(time, "").strip(" ,")) + part(time) if value else None
        return None

    with warnings.catch_warnings(action="ignore", category=parser.UnknownTimezoneWarning):
        return cells.convert(column, whole, _ALLOWED)
