"""When two spellings mean the same column or the same label, and how to list them in a message."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal

_BETWEEN_DIGITS = re.compile(r"(?<=\d)[\s_.\-]+(?=\d)")
_SEPARATORS = re.compile(r'[\s_.\-"\ufeff\u200b]+')
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,30})([.,][0-9]*)?([eE][+-]?0?[0-9])?")
# An exponent as programs print it. 1E2 is more likely the name of a room or a batch.
_OTHER_EXPONENT = re.compile(r"[eE](?![+-][0-9]{2}$)")


def column_key(name: str) -> str:
    """What is left of a column's name without letter case, spaces and separators.

    Example:
        >>> column_key(" Next Obs 0") == column_key("next_obs_0")
        True
    """
    folded = unicodedata.normalize("NFKC", name).casefold().removeprefix("#")  # As NumPy writes it.
    return _SEPARATORS.sub("", _BETWEEN_DIGITS.sub("/", folded)) or name.strip()


def is_number(text: str) -> bool:
    """Whether `text` spells a number, with a decimal point or a decimal comma."""
    return bool(_NUMBER.fullmatch(text))


def whole_number(text: str) -> int | None:
    """The integer that `text` spells as 1, 1.0, 1,0 or 1e+00, if it does. 007 is a name."""
    if not is_number(text):
        return None
    number = Decimal(text.replace(",", "."))
    return int(number) if number == int(number) else None


def clean_text(value: object) -> str:
    """`value` as text, trimmed, and with accents composed as on most systems."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.strip())


def label_key(value: object) -> str:
    """The one spelling of a category: 1.0 is "1", 0,5 is "0.5", and TRUE is "true"."""
    text = clean_text(value)
    if text.lower() in ("true", "false"):
        return text.lower()
    if text.isdigit() or _OTHER_EXPONENT.search(text):
        return text
    if (number := whole_number(text)) is not None:
        return str(number)
    return text.replace(",", ".") if is_number(text) else text


def lookalikes(names: Iterable[str]) -> list[str]:
    """Those of `names` that differ from another only in letter case, spacing or punctuation."""
    groups = defaultdict(list)
    for name in names:
        if not is_number(name):
            groups[column_key(name)].append(name)
    return [name for group in groups.values() if len(group) > 1 for name in group]


def natural_order(names: Iterable[str]) -> tuple[str, ...]:
    """The distinct `names`, sorted with "task 2" before "task 10"."""

    def key(name: str) -> tuple[str, str]:
        if name.isdigit():  # A log may have a million numbered episodes.
            return name.zfill(24), name
        return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(24), name), name

    return tuple(sorted(set(names), key=key))


def quoted(text: str) -> str:
    """`text` in quotes, shortened to fit a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(names: Sequence[str], most: int = 12) -> str:
    """The first `most` of `names`, for a message."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + rest


def suggestion(name: str, names: Iterable[str]) -> str:
    """A sentence that offers the nearest of `names`, or nothing."""
    nearest = difflib.get_close_matches(name, list(names), n=1, cutoff=0.75)
    return f" Did you mean {quoted(nearest[0])}?" if nearest else ""
