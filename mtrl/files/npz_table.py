"""An .npz file as a table: each array is a column, whose first axis counts rows."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.layout import Layout
from mtrl.files.limits import MAX_ROWS, check_count
from mtrl.files.names import clean_text
from mtrl.files.npz import READABLE_KINDS, Npz
from mtrl.files.table import Block, Cells, Table, Text

LAYOUT_ARRAY = "mtrl_layout"


class NpzTable(Table):
    """The arrays of an .npz file, beside which `write_log` saves its layout."""

    holds_arrays = True
    noun = "array"
    row_noun = "index"

    def __init__(self, path: str | Path) -> None:
        self._archive = archive = Npz(path)
        super().__init__(archive.path, [name for name in archive.headers if name != LAYOUT_ARRAY])
        self._action_shift = 0
        if LAYOUT_ARRAY in archive.headers:
            text = str(archive.read([LAYOUT_ARRAY])[LAYOUT_ARRAY])
            try:
                self.layout = Layout.from_json(text)
            except InputError as error:
                raise InputError(f"{self.path}, array {LAYOUT_ARRAY!r}: {error}") from error
            # A file whose layout does not list its actions counts them from 0.
            stored = json.loads(text)
            if not (stored.get("action_values") or stored.get("action_names")):
                self._action_shift = self.layout.first_action

    def shape(self, column: str) -> tuple[int, ...]:
        return self._archive.headers[column].shape[1:]

    def is_alongside(self, column: str, other: str) -> bool:
        header = self._archive.headers[column]
        return header.shape == (self._num_rows(other),) and header.dtype.kind in READABLE_KINDS

    def _num_rows(self, column: str) -> int:
        """The length of an array."""
        shape = self._archive.headers[column].shape
        if not shape or 0 in shape:
            raise InputError(
                f"{self.path}: the array {column!r} has shape {list(shape)}; it must have one "
                "entry for each row, and at least one row."
            )
        return shape[0]

    def read(self, blocks: Mapping[str, Block], texts: Sequence[str]) -> Cells:
        numeric = [column for block in blocks.values() for column in block.columns]
        names = [*numeric, *texts]
        rows = self._num_rows(names[0])
        check_count(self.path, "rows", rows, MAX_ROWS)
        for name in names:
            if self._num_rows(name) != rows:
                raise InputError(
                    f"{self.path}: the array {name!r} has {self._num_rows(name):,} rows, but "
                    f"{names[0]!r} has {rows:,}; they must be equally long."
                )
        arrays = self._archive.read(names, working_bytes=5)
        if self._action_shift and "action" in arrays and arrays["action"].dtype.kind == "i":
            arrays["action"] = arrays["action"].astype(np.int64) + self._action_shift
        for name in numeric:
            if arrays[name].dtype.kind in "US":
                raise InputError(
                    f"{self.path}: the array {name!r} holds text; it must hold numbers, or be an "
                    "observation that is listed in env.columns.categorical."
                )
        numbers = {}
        for key, block in blocks.items():
            parts = [arrays[name].reshape(rows, -1) for name in block.columns]
            with np.errstate(over="ignore"):  # The caller reports infinities.
                numbers[key] = np.concatenate([np.empty((rows, 0)), *parts], 1, dtype=block.dtype)
        columns = {name: self._text(name, arrays[name]) for name in texts}
        return Cells(self, numbers, columns, np.arange(rows))

    def _text(self, name: str, array: np.ndarray) -> Text:
        self.check_single(name)
        values, codes = np.unique(array.ravel(), return_inverse=True)
        missing = values != values
        return Text(
            ["" if gap else clean_text(value) for value, gap in zip(values, missing, strict=True)],
            codes,
        )
