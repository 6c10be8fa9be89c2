"""A column of numbers, or of dates and times in one format, as numbers in that order."""

import re
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtrl.files.cells import Cells
from mtrl.files.names import quoted

_CLOCK = re.compile(
    r"((?<=\d{4}):|T|(?<![\d:]))(?P<hours>\d{1,3}):(?P<minutes>\d\d)(:(?P<seconds>\d\d([.,]\d+)?))?"
    r"(\s*(?P<half>[ap])\.?m\.?)?(\s*(?P<zone>[a-z]{1,4})\b)?(\s*(?P<offset>[+-]\d\d?(:?\d\d)?)$)?",
    re.IGNORECASE,
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b", re.IGNORECASE)
_PARTS = re.compile(r"[0-9]+(?=st|nd|rd|th)|[0-9]+|(?<![0-9])[a-z]+|[a-z]{3,}", re.IGNORECASE)
# With only the numbers and words of a date left. None lacks the year, or the month's own number.
_FORMATS = [
    order.format(m=month, y=year)
    for month, year in product(("%m", "%b", "%B"), ("%Y", "%y"))
    for order in ("%d {m} {y}", "{m} %d {y}", "{y} {m} %d")
] + ["%Y%m%d", "%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b"]
# Hours ahead of UTC. A column needs them only if its zone changes, as it does in summer.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1}
_ZONES |= {"MESZ": 2, "EET": 2, "EEST": 3, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_ZONES |= {f"{c}{kind}T": -5 - n + (kind == "D") for n, c in enumerate("ECMP") for kind in "SD"}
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
    first, *others = _readings(cells, column)
    order = first.argsort(kind="stable")
    for other in others:
        for row in order[1:][np.diff(other[order]) < 0][:1]:
            problem = (
                f"{quoted(text.values[text.codes[row]])} could have the day or the month first, or "
                "the year, and the order of the rows depends on it. Write dates as 2024-03-31."
            )
            raise cells.error(row, column, problem)
    return first


def lacks_dates(cells: Cells, column: str) -> bool:
    """Whether a column has times of day alone."""
    return bool(_CLOCK.fullmatch(cells.texts[column].values[0]))


def _readings(cells: Cells, column: str) -> list[np.ndarray]:
    """The seconds `[M]` under each format that fits every row."""
    text = cells.texts[column]
    clocks = [_CLOCK.search(value) for value in text.values]
    pairs = zip(text.values, clocks, strict=True)
    dates = [
        _date_words(value.replace(clock[0], " ") if clock else value) for value, clock in pairs
    ]
    formats = [""] if not any(dates) else _FORMATS
    if re.match(r"\d\d?\.\d\d?\.", text.values[0]):  # Only the day comes first before a point.
        formats = [each for each in formats if each.startswith("%d")]
    # The row that is blamed is the first that no format of the rows before it fits.
    for code, (value, date) in enumerate(zip(text.values, dates, strict=True)):
        if not (formats := _fitting(date, (*formats,))) or not (date or clocks[code]):
            like = f", as {quoted(text.values[0])} is" if code else ""
            problem = (
                f"the value is {quoted(value)}; it must be {_ALLOWED}, all written alike{like}."
            )
            raise cells.error((text.codes == code).argmax(), column, problem)
    zones = {clock["zone"].upper() for clock in clocks if clock and clock["zone"]}
    if len(zones) > 1 and (unknown := sorted(zones - _ZONES.keys())):
        problem = f"the zone {quoted(unknown[0])} is unknown. Write offsets, such as +02:00."
        raise cells.error(0, column, problem)
    seconds = np.array([_seconds(clock) if clock else 0.0 for clock in clocks])
    days = ([_day(date, each) for date in dates] for each in formats)
    return [(86_400 * np.array(each) + seconds)[text.codes] for each in days]


@cache  # Dates repeat, where whole cells do not.
def _date_words(text: str) -> str:
    words = _PARTS.findall(_WEEKDAY.sub("", text.strip()))
    return " ".join(words) if words or not text.strip(" ,") else text


@cache
def _fitting(date: str, formats: tuple[str, ...]) -> list[str]:
    return [each for each in formats if _day(date, each) is not None]


@cache
def _day(date: str, spelling: str) -> int | None:
    with suppress(ValueError):
        return datetime.strptime(date, spelling).toordinal() - 720_000
    return None


def _seconds(clock: re.Match[str]) -> float:
    hours: float = int(clock["hours"])
    if clock["half"]:
        hours = hours % 12 + 12 * (clock["half"].lower() == "p")
    if offset := clock["offset"]:
        digits = offset[1:].replace(":", "")
        whole, minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits), 0)
        hours -= (whole + minutes / 60) * (-1 if offset[0] == "-" else 1)
    else:
        hours -= _ZONES.get((clock["zone"] or "").upper(), 0)
    seconds = float((clock["seconds"] or "0").replace(",", "."))
    return 3600 * hours + 60 * int(clock["minutes"]) + seconds
