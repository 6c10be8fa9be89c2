"""A file seen as named columns, whatever its format, with errors that point at a cell."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.layout import Layout
from mtrl.files.names import column_key, label_key, listing, natural_order, quoted, whole_number

# Spreadsheets save Booleans in the language of their menus.
TRUE_WORDS = ("true", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
FALSE_WORDS = ("false", "no", "falsch", "faux", "falso", "onwaar")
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
        texts = {name: Text(text.values, text.codes[rows]) for name, text in self.texts.items()}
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

    def flags(self, column: str) -> np.ndarray:
        """A Boolean column, `[M]`."""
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

    def indices(self, column: str, vocabulary: Sequence[str], optional: bool = False) -> np.ndarray:
        """The place of each row's value in `vocabulary`, `[M]`; −1 if empty and `optional`."""
        places = {label_key(name): place for place, name in enumerate(vocabulary)}
        if optional:
            places[""] = -1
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


class Table(ABC):
    """The columns of a file. No cell is converted before `read`.

    Attributes:
        names: A distinct name for each column, in the file's order.
        notes: What the user should know about how the file was understood.
        holds_arrays: Whether one cell may hold many numbers.
        layout: The layout that the file says its encoded observations have, if it does.
        part_column: In a table of several files or sheets, the column with their names.
    """

    noun = "column"
    row_noun = "row"
    holds_arrays = False
    layout: Layout | None = None
    part_column: str | None = None

    def __init__(self, path: Path | str, header: Sequence[str]) -> None:
        self.path = path
        self.notes: list[str] = []
        self._spellings: dict[str, str] = {}
        self._by_key: dict[str, list[str]] = defaultdict(list)
        for place, spelling in enumerate(header, 1):
            name = spelling
            while not name or name in self._spellings:
                name = f"{name} (column {place})".lstrip()
            self._spellings[name] = spelling
            self._by_key[column_key(spelling)].append(name)
        self.names = tuple(self._spellings)

    def find(self, name: str, others: Collection[str] = ()) -> str | None:
        """The column that `name` means, whatever its letter case and spacing, if there is one.

        A column that is spelt exactly like one of the `others` is left for that one.
        """
        matches = [
            match
            for match in self._by_key.get(column_key(name), ())
            if self._spellings[match] == name or self._spellings[match] not in others
        ]
        if len(matches) > 1:
            raise InputError(
                f"{self.path} has several {self.noun}s that could be {quoted(name)}: "
                f"{listing(matches)}. Remove or rename all but one."
            )
        return matches[0] if matches else None

    def place(self, row_number: int, column: str) -> str:
        """Where one cell is."""
        return f"{self.path}, {self.row_noun} {row_number}, {self.noun} {quoted(column)}"

    def error(self, row_number: int, column: str, problem: str) -> InputError:
        """An error about one cell."""
        return InputError(f"{self.place(row_number, column)}: {problem}")

    def shape(self, column: str) -> tuple[int, ...]:
        """The shape of one row's value."""
        return ()

    def check_single(self, column: str) -> None:
        """Refuse a column with several values in a row."""
        if math.prod(shape := self.shape(column)) != 1:
            raise InputError(
                f"{self.path}: each row of the {self.noun} {quoted(column)} has shape "
                f"{list(shape)}; it must be a single value."
            )

    def is_alongside(self, column: str, other: str) -> bool:
        """Whether `column` has one readable value for each row of `other`."""
        return True

    @abstractmethod
    def read(self, blocks: Mapping[str, Block], texts: Sequence[str]) -> Cells:
        """Read `blocks` as numbers and `texts` as text."""
