"""Several files or sheets as one table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.names import listing, quoted
from mtrl.files.table import Block, Cells, Table, Text

# A row's number holds its part's place above these bits.
_ROW_BITS = 40


class JoinedTable(Table):
    """The rows of `parts` in turn, with a further column that has the `labels` of their parts.

    A column that any part has is offered, and then every part must have it.
    """

    def __init__(
        self, path: Path | str, parts: Sequence[Table], labels: Sequence[str], kind: str
    ) -> None:
        self._parts, self._labels, header = parts, labels, list(parts[0].names)
        others = (name for part in parts[1:] for name in part.names if not parts[0].find(name))
        super().__init__(path, [*header, *dict.fromkeys(others), kind])
        self.part_column, self.layout = self.names[-1], parts[0].layout
        self.noun, self.holds_arrays = parts[0].noun, parts[0].holds_arrays
        self.notes = [note for part in parts for note in part.notes]
        for part in parts:
            if part.layout != self.layout:
                raise InputError(f"{part.path} has other spaces than {parts[0].path}.")

    def place(self, row_number: int, column: str) -> str:
        part, row = divmod(row_number, 1 << _ROW_BITS)
        return self._parts[part].place(row, column)

    def shape(self, column: str) -> tuple[int, ...]:
        if column == self.part_column:
            return ()
        first, *rest = (part.shape(self._own(part, column)) for part in self._parts)
        if any(np.prod(shape) != np.prod(first) for shape in rest):
            raise InputError(f"{self.path}: {quoted(column)} does not have one shape throughout.")
        return first

    def is_alongside(self, column: str, other: str) -> bool:
        return all(part.find(column) for part in self._parts)

    def read(self, blocks: Mapping[str, Block], texts: Sequence[str]) -> Cells:
        texts, found = [name for name in texts if name != self.part_column], []
        for part in self._parts:
            own = {
                key: replace(block, columns=[self._own(part, name) for name in block.columns])
                for key, block in blocks.items()
            }
            found.append(part.read(own, [self._own(part, name) for name in texts]))
        places = np.repeat(np.arange(len(found)), [len(cells) for cells in found])
        columns = {
            name: _joined([cells.texts[self._own(cells.table, name)] for cells in found])
            for name in texts
        }
        return Cells(
            self,
            {key: np.concatenate([cells.numbers[key] for cells in found]) for key in blocks},
            columns | {self.names[-1]: Text(self._labels, places)},
            np.concatenate([cells.row_numbers for cells in found]) + (places << _ROW_BITS),
        )

    def _own(self, part: Table, name: str) -> str:
        if (column := name if name in part.names else part.find(name)) is None:
            raise InputError(
                f"{part.path} has no {part.noun} {quoted(name)}, as the rest of {self.path} does; "
                f"it has {listing(part.names)}."
            )
        return column


def _joined(texts: Sequence[Text]) -> Text:
    places: dict[str, int] = {}
    codes = [
        np.array([places.setdefault(value, len(places)) for value in text.values])[text.codes]
        for text in texts
    ]
    return Text(list(places), np.concatenate(codes))
