"""Turn observations as Python holds them (dicts, tuples, records, arrays) into vectors."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.fields import OBS, Field, encoded_shape
from mtrl.files.names import column_key, label_key, listing, quoted


def encode(fields: Sequence[Field], observations: Any, dtype: type[np.floating]) -> np.ndarray:
    """See `Layout.encode`."""
    shape = encoded_shape(fields)
    is_tuple_space = fields[0].name.split(".")[:2] == [OBS, "0"]
    records = (Mapping, tuple) if is_tuple_space else Mapping
    if hasattr(observations, "keys"):  # A data frame is no Mapping, but must be read by name.
        observations = dict(observations)
    if isinstance(observations, list) and observations and isinstance(observations[0], records):
        return np.concatenate([encode(fields, record, dtype) for record in observations])
    if isinstance(observations, records):
        leaves = dict(_leaves(observations, OBS))
        values = [_look_up(field, leaves) for field in fields]
    else:
        array = _array("An observation", observations)
        # A flat list of Discrete observations is a batch, even if it is as long as a one-hot.
        is_discrete = len(fields) == 1 and not fields[0].shape and array.ndim < 2
        is_numeric = array.dtype.kind in "biuf"
        if is_numeric and not is_discrete and array.shape[-len(shape) :] == shape:
            return _numbers(Field(OBS, shape), array, dtype).reshape(-1, *shape)
        values = [array] if is_discrete else _split(fields, shape, array)
    parts = [
        _one_hot(field, value) if field.categories else _numbers(field, value, dtype)
        for field, value in zip(fields, values, strict=True)
    ]
    for field, part in zip(fields, parts, strict=True):
        if len(part) != len(parts[0]):
            raise InputError(
                f"The observations have {len(part)} values of {quoted(field.name)} but "
                f"{len(parts[0])} of {quoted(fields[0].name)}; they must be equally many."
            )
    return np.concatenate(parts, axis=1).reshape(-1, *shape)


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Every value below `value` with its path. A tuple may be numbers or parts, so it is both."""
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _leaves(part, f"{path}.{key}")
        return
    yield path, value
    if isinstance(value, tuple):
        for index, part in enumerate(value):
            yield from _leaves(part, f"{path}.{index}")


def _look_up(field: Field, leaves: Mapping[str, Any]) -> np.ndarray:
    """A field's values: under its own name, under its columns' names, or in a MultiDiscrete."""
    name = quoted(field.name)
    if (path := _find(field.name, leaves)) is not None:
        return _array(name, leaves[path])
    paths = [_find(column, leaves) for column in field.spelled(lambda c: _find(c, leaves))]
    if None not in paths:
        columns = _array(name, [leaves[path] for path in paths if path])
        return np.moveaxis(columns, 0, -1).reshape(*columns.shape[1:], *field.shape)
    parent, _, index = field.name.rpartition(".")
    if index.isdigit() and parent in leaves:
        array = _array(name, leaves[parent])
        if array.ndim and int(index) < array.shape[-1]:
            return array[..., int(index)]
    missing = field.columns[paths.index(None)] if field.name == OBS else field.name
    given = [path.removeprefix("obs.") for path in leaves]
    raise InputError(
        f"The observation lacks {quoted(missing.removeprefix('obs.'))}; it has {listing(given)}."
    )


def _find(name: str, leaves: Mapping[str, Any]) -> str | None:
    paths = (f"{OBS}.{name}", name)
    for path in paths:
        if path in leaves:
            return path
    keys = {column_key(path) for path in paths}
    matches = [path for path in leaves if column_key(path) in keys]
    return matches[0] if len(matches) == 1 else None


def _split(fields: Sequence[Field], shape: tuple[int, ...], array: np.ndarray) -> list[np.ndarray]:
    """Each field's values, from an array with one entry for each column."""
    sizes = [field.size for field in fields]
    if array.ndim not in (1, 2) or array.shape[-1] != sum(sizes):
        raise InputError(
            f"The observations have shape {list(array.shape)}; they must have shape "
            f"{['B', *shape]}, or be a mapping with {listing([field.name for field in fields])}."
        )
    parts = np.split(array, np.cumsum(sizes)[:-1], axis=-1)
    return [part.reshape(-1, *field.shape) for field, part in zip(fields, parts, strict=True)]


def _array(what: str, value: Any) -> np.ndarray:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(f"{what} must be a regular array: {error}") from error


def _batch(field: Field, values: np.ndarray) -> np.ndarray:
    """One value or a batch of them as `[B, size]`."""
    if field.shape not in (values.shape, values.shape[1:]):
        raise InputError(
            f"{quoted(field.name)} has shape {list(values.shape)}; it must have shape "
            f"{list(field.shape)}, or one more axis in front for a batch."
        )
    return values.reshape(-1, field.size)


def _numbers(field: Field, values: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
    batch = _batch(field, values)
    try:
        with np.errstate(over="ignore"):
            numbers = batch.astype(dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{quoted(field.name)} must be numbers: {error}.") from error
    if not (finite := np.isfinite(numbers)).all():
        raise InputError(f"{quoted(field.name)} holds {batch[~finite][0]}; it must be finite.")
    return numbers


def _one_hot(field: Field, values: np.ndarray) -> np.ndarray:
    distinct, codes = np.unique(_batch(field, values)[:, 0].astype(str), return_inverse=True)
    places, keys = _places(field.categories), [label_key(value) for value in distinct]
    for key in keys:
        if key not in places:
            raise InputError(
                f"{quoted(field.name)} is {quoted(key)}; it must be one of the known values: "
                f"{listing(field.categories)}."
            )
    return one_hot(np.array([places[key] for key in keys], np.int64)[codes], field.width)


@lru_cache(maxsize=256)  # An online agent encodes one observation at every step.
def _places(categories: tuple[str, ...]) -> dict[str, int]:
    return {label_key(category): place for place, category in enumerate(categories)}


def one_hot(indices: np.ndarray, width: int) -> np.ndarray:
    """`indices [B]` as `[B, width]`, float32."""
    vectors = np.zeros((len(indices), width), np.float32)
    vectors[np.arange(len(indices)), indices] = 1.0
    return vectors
