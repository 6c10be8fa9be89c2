"""What was read from a table, with errors that point at a cell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.names import label_key, listing, natural_order, quoted, whole_number

if TYPE_CHECKING:
    from mtrl.files.table import Table

# Spreadsheets save Booleans in the language of their menus.
TRUE_WORDS = ("true", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
FALSE_WORDS = ("false", "no", "falsch", "faux", "falso", "onwaar")
NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_FLAGS = dict.fromkeys((*TRUE_WORDS, "1", "t", "y"), True) | dict.fromkeys(
    (*FALSE_WORDS, "0", "f", "n"), False
)


@dataclass(frozen=True)
class Block:
    """Columns of numbers that are read side by side into one array."""

    columns: Sequence[str]
    dtype: type[np.floating]


@dataclass(frozen=True)
class Text:
    """A column as its distinct `values`, and the index `codes [M]` of each row's value."""

    values: Sequence[str]
    codes: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Text":
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Text([self.values[code] for code in used], codes)

    @classmethod
    def join(cls, texts: Sequence["Text"]) -> "Text":
        places: dict[str, int] = {}
        codes = [
            np.array([places.setdefault(value, len(places)) for value in text.values])[text.codes]
            for text in texts
        ]
        return cls(list(places), np.concatenate(codes))


@dataclass(frozen=True)
class Cells:
    """What was read from a table.

    Attributes:
        numbers: Each block, `[M, width]`, with NaN for an empty cell.
        texts: Each column that was read as text.
        row_numbers: `[M]`, what the user's own tools call each row.
    """

    table: "Table"
    numbers: Mapping[str, np.ndarray]
    texts: Mapping[str, Text]
    row_numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, rows: np.ndarray) -> "Cells":
        numbers = {key: block[rows] for key, block in self.numbers.items()}
        texts = {name: text[rows] for name, text in self.texts.items()}
        return Cells(self.table, numbers, texts, self.row_numbers[rows])

    def place(self, row: int | np.integer, column: str) -> str:
        """Where the user finds the cell in `column` of the data row with index `row`."""
        return self.table.place(int(self.row_numbers[row]), column)

    def error(self, row: int | np.integer, column: str, problem: str) -> InputError:
        """An error about that cell."""
        return InputError(f"{self.place(row, column)}: {problem}")

    def convert(
        self, column: str, parse: Callable[[str], float | None], allowed: str
    ) -> np.ndarray:
        """`parse` of each row of a text column, `[M]`. None marks a value that is not `allowed`."""
        text = self.texts[column]
        parsed = [parse(value) for value in text.values]
        wrong = np.array([value is None for value in parsed])
        if wrong.any():
            row = wrong[text.codes].argmax()
            value = text.values[text.codes[row]]
            found = f"the value is {quoted(value)}" if value else "the cell is empty"
            raise self.error(row, column, f"{found}; it must be {allowed}.")
        return np.array(parsed).take(text.codes)

    def require(self, column: str, accepts: Callable[[str], bool], allowed: str) -> None:
        """Refuse the first value of a text column that is not accepted."""
        self.convert(column, lambda value: accepts(value) or None, allowed)

    def empty(self, column: str) -> np.ndarray:
        """`[M]`: which cells of a text column are."""
        return self.convert(column, lambda value: value.lower() in NO_VALUE, "")

    def flags(self, column: str, optional: np.ndarray | None = None) -> np.ndarray:
        """A Boolean column, `[M]`. The `optional [M]` rows may be empty, and are then false."""
        if optional is not None and optional.any():
            given, flags = ~(optional & self.empty(column)), np.zeros(len(self), bool)
            flags[given] = self[given].flags(column)
            return flags
        allowed = "true or false, or 1 or 0"
        return self.convert(column, lambda value: _FLAGS.get(label_key(value).lower()), allowed)

    def integers(self, column: str, minimum: int, maximum: int, advice: str = "") -> np.ndarray:
        """A column of whole numbers within the bounds, `[M]`."""

        def parse(value: str) -> int | None:
            number = whole_number(value)
            return number if number is not None and minimum <= number <= maximum else None

        self.check_thousands(column)
        allowed = f"a whole number from {minimum:,} to {maximum:,}{advice}"
        return self.convert(column, parse, allowed)

    def indices(self, column: str, vocabulary: Sequence[str]) -> np.ndarray:
        """The place of each row's value in `vocabulary`, `[M]`."""
        places = {label_key(name): place for place, name in enumerate(vocabulary)}
        allowed = f"one of the known values: {listing(vocabulary)}" if vocabulary else "a name"
        self.check_thousands(column)
        return self.convert(column, lambda value: places.get(label_key(value)), allowed)

    def vocabulary(self, *columns: str) -> tuple[str, ...]:
        """The distinct labels in `columns`, sorted. Whole numbers get their plain spelling."""
        labels = {label_key(v): v for column in columns for v in self.texts[column].values if v}
        keys_are_plain = all(
            key in ("true", "false") or key.lstrip("-").isdigit() for key in labels
        )
        plain = (key if keys_are_plain or key.isdigit() else own for key, own in labels.items())
        return natural_order(plain)

    def check_thousands(self, column: str) -> None:
        """Refuse 1.000 among plain integers, where it would be taken for 1."""
        values = self.texts[column].values
        doubtful = {
            value
            for value in values
            if value.endswith((".000", ",000")) and len(value) <= 7 and whole_number(value)
        }
        if doubtful and any(value.isdigit() for value in values):
            allowed = "written without a thousands separator, or without decimals"
            self.require(column, lambda value: value not in doubtful, allowed)
