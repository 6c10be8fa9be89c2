"""Columns of Arrow, made from users' arrays and read as numbers or as text."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mtrl.core.errors import InputError
from mtrl.files.cells import Text
from mtrl.files.names import clean_text


def column_of(cells: Any) -> pa.Array:
    """One cell for each entry along the first axis. Those of no one type become text."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind != "O":
        flat = cells.ravel().astype(cells.dtype.newbyteorder("="), copy=False)
        column = pa.array(flat.astype(np.float32) if flat.dtype == np.float16 else flat)
        for size in reversed(cells.shape[1:]):
            column = pa.FixedSizeListArray.from_arrays(column, size)
        return column
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        return pa.array([None if cell is None or cell != cell else str(cell) for cell in cells])


def flattened(
    cells: pa.Array, error: Callable[[int, str], InputError]
) -> tuple[pa.Array, tuple[int, ...]]:
    """All values of `cells`, which has no null list, and the shape of one cell's.

    `error` makes that about a cell, by its place.
    """
    if isinstance(cells, pa.FixedShapeTensorArray):
        cells = column_of(np.ascontiguousarray(cells.to_numpy_ndarray()))
    shape: list[int] = []
    while hasattr(cells.type, "value_field") and len(cells):
        lengths = np.asarray(pc.list_value_length(cells).fill_null(0))
        for place in np.flatnonzero((lengths != lengths[0]) | (lengths == 0))[:1]:
            problem = f"the list has {lengths[place]} values; all must be equally long."
            raise error(place // math.prod(shape), problem)
        cells, shape = cells.flatten(), [*shape, int(lengths[0])]
    if pa.types.is_dictionary(cells.type):
        cells = _plain(cells.dictionary).take(cells.indices)
    return _plain(cells), tuple(shape)


def text_of(cells: pa.Array, tidy: Callable[[str], str]) -> Text:
    """Flat `cells`, of which a null is empty."""
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    encoded = cells.dictionary_encode(null_encoding="encode")
    values = encoded.dictionary
    if pa.types.is_temporal(values.type) or pa.types.is_boolean(values.type):
        values = values.cast(pa.string())
    elif values.type == pa.float32():  # Widened directly, its 0.1 would be 0.10000000149.
        values = values.cast(pa.string()).cast(pa.float64())
    return Text([tidy(_spelt(each)) for each in values.to_pylist()], encoded.indices.to_numpy())


def _plain(cells: pa.Array) -> pa.Array:
    if isinstance(cells, pa.ExtensionArray):
        return _plain(cells.storage)
    if pa.types.is_decimal(cells.type):
        return cells.cast(pa.string()).cast(pa.float64())
    return cells.cast(pa.string()) if "string" in str(cells.type) else cells


def _spelt(value: object) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        return clean_text(text) if text.isprintable() and "\ufffd" not in text else value.hex()
    return "" if value is None else clean_text(value)
