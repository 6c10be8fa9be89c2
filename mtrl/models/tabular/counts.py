"""One task's transitions between cells, in arrays that grow."""

import numpy as np

from mtrl.models.tabular.cells import MAX_CELLS


class Outcomes:
    """O distinct outcomes, each of a pair, numbered in the order in which they were first met.

    Attributes:
        table: `[3, O]`: each one's pair, its next cell, and whether it ends the episode.
    """

    def __init__(self, table: np.ndarray | None = None) -> None:
        self._table = np.zeros((3, 0), np.int64) if table is None else table
        self._numbers = {key: n for n, key in enumerate(zip(*self._table.tolist(), strict=True))}

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def table(self) -> np.ndarray:
        return self._table[:, : len(self)]

    def number(self, pair: int, entered: int, terminated: bool) -> int:
        """That of this outcome, which is added if it is new."""
        key = (pair, entered, terminated)
        if key not in self._numbers:
            self._table = grow(self._table, len(self) + 1)
            self._table[:, len(self)] = key
            self._numbers[key] = len(self)
        return self._numbers[key]


def grow(array: np.ndarray, size: int) -> np.ndarray:
    """`array` if its last axis has room for `size`, and otherwise a copy with zeros at the end."""
    if size <= array.shape[-1]:
        return array
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 2 * size - array.shape[-1])])


def for_pairs(num_actions: int, values: np.ndarray | None = None) -> np.ndarray:
    """An array for the pairs of all cells that there may be. It begins with `values`."""
    array = np.zeros(MAX_CELLS * num_actions)
    if values is not None:
        array[: len(values)] = values
    return array
