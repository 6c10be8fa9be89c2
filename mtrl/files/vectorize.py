"""Turn observations as Python holds them (dicts, tuples, records, arrays) into vectors."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.fields import OBS, Field, encoded_shape, is_path
from mtrl.files.names import column_key, listing, quoted


def as_array(value: Any, what: str = "An observation") -> np.ndarray:
    """`value` as an array, which may share its memory. Tensors may be on any device."""
    if isinstance(value, np.ndarray):
        return value
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        is_narrow = tensor.is_floating_point() and tensor.element_size() < 4  # Such as bfloat16.
        return np.asarray((tensor.float() if is_narrow else tensor).numpy())
    try:
        try:
            return np.asarray(value)
        except (TypeError, RuntimeError):  # It holds tensors that NumPy cannot reach.
            return np.asarray([as_array(each, what) for each in value])
    except ValueError as error:
        raise InputError(f"{what} must be a regular array: {error}") from error


def encode_one(fields: Sequence[Field], observation: Any, dtype: type[np.floating]) -> np.ndarray:
    """One observation as a new batch `[1, ...]`."""
    shape = encoded_shape(fields)
    values = _values_by_path(fields, observation)
    if values is None:
        is_lone_number = np.isscalar(observation) and fields[0].shape == (1,)
        batch = _encode_by_name(fields, [observation] if is_lone_number else observation, dtype)
        if len(batch) != 1:
            raise InputError(
                f"The observation is a batch of {len(batch)}; it must be a single one, with the "
                f"shape {list(shape)}."
            )
        return batch
    parts = []
    for field, value in zip(fields, values, strict=True):
        if field.categories:
            parts.append(np.zeros((1, field.width), dtype))
            place = _category_place(field, value[()])
            parts[-1][0, place] = place >= 0
        else:
            parts.append(_numbers(field, value, dtype))
    return (np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]).reshape(1, *shape)


def encode(fields: Sequence[Field], observations: Any, dtype: type[np.floating]) -> np.ndarray:
    """Observations as a new batch `[B, ...]`. See `Layout.encode`."""
    is_encoded = isinstance(observations, np.ndarray) and _is_encoded(fields, observations)
    if not is_encoded and _values_by_path(fields, observations) is not None:
        return encode_one(fields, observations, dtype)
    if isinstance(observations, list) and observations:
        first = observations[0]
        if isinstance(first, Mapping) or is_tuple_of(fields, first):
            return np.concatenate([encode(fields, record, dtype) for record in observations])
    return _encode_by_name(fields, observations, dtype)


def has_field(field: Field, record: Any) -> bool:
    """Whether the mapping or data frame `record` holds `field`, or its first column."""
    leaves = dict(_leaves(dict(record), OBS))
    return any(_find(name, leaves) for name in (field.name, field.columns[0]))


def is_tuple_of(fields: Sequence[Field], value: Any) -> bool:
    """Whether `fields` are those of a Tuple space, and `value` holds its parts."""
    if not _is_tuple_space(fields):
        return False
    return isinstance(value, tuple) or _values_by_path(fields, value) is not None


def _is_tuple_space(fields: Sequence[Field]) -> bool:
    steps = fields[0].name.split(".")
    return len(steps) > 1 and steps[0] == OBS and steps[1].isdigit()


def _values_by_path(fields: Sequence[Field], observation: Any) -> list[np.ndarray] | None:
    """Each field's value, if `observation` is a single one with just the structure of a space.

    The fields' paths tell a list that is a Tuple from one that is a Box, which its type cannot.
    """
    names, parents = _paths(tuple(field.name for field in fields))
    values = {}
    pending = [(OBS, observation)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, Mapping):
            children = ((f"{path}.{key}", part) for key, part in value.items())
            pending += [child for child in children if child[0] in names or child[0] in parents]
        elif path in names and not hasattr(value, "keys"):
            try:
                values[path] = as_array(value)
            except InputError:
                return None
        elif path in parents and _is_sequence(value):
            pending += [(f"{path}.{index}", part) for index, part in enumerate(value)]
        elif not _is_text(value):
            return None
    for field in fields:
        array = values.get(field.name)
        if array is None or array.shape != field.shape or array.dtype.kind == "O":
            return None
    return [values[field.name] for field in fields]


@lru_cache(maxsize=256)  # An online agent encodes one observation at every step.
def _paths(names: tuple[str, ...]) -> tuple[frozenset[str], frozenset[str]]:
    """The `names`, and the paths that lead to them."""
    parents = (name[:end] for name in names for end, letter in enumerate(name) if letter == ".")
    return frozenset(names), frozenset(parents)


def _is_sequence(value: Any) -> bool:
    if hasattr(value, "keys"):  # A data frame or a row of one is read by name.
        return False
    return isinstance(value, tuple | list) or (hasattr(value, "ndim") and value.ndim > 0)


def _is_text(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_text, value.values()))
    if isinstance(value, tuple | list):
        return all(map(_is_text, value))
    return isinstance(value, str)


def _encode_by_name(
    fields: Sequence[Field], observations: Any, dtype: type[np.floating]
) -> np.ndarray:
    """A batch from columns that are found by name, or from an array of them in their order."""
    shape = encoded_shape(fields)
    is_parts = isinstance(observations, tuple) and _is_tuple_space(fields)
    if is_parts or hasattr(observations, "keys"):  # A data frame is no Mapping.
        leaves = dict(_leaves(observations if is_parts else dict(observations), OBS))
        _check_lengths(fields, leaves)
        values = [_look_up(field, leaves) for field in fields]
    else:
        array = as_array(observations)
        # A flat list of Discrete observations is a batch, even if it is as long as a one-hot.
        is_column = len(fields) == 1 and not fields[0].shape and array.ndim < 2
        if not is_column and _is_encoded(fields, array):
            return _numbers(Field(OBS, shape), array, dtype).reshape(-1, *shape)
        values = [array] if is_column else _split(fields, shape, array)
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


def _is_encoded(fields: Sequence[Field], array: np.ndarray) -> bool:
    """Whether `array` has the encoded shape, and a one-hot vector for each category."""
    shape = encoded_shape(fields)
    if array.dtype.kind not in "biuf" or array.shape[-len(shape) :] != shape:
        return False
    start = 0
    for field in fields:
        # Only a lone category is as wide as its column, and so could be mistaken for it.
        if len(field.categories) == 1 and (array[..., start] != 1).any():
            return False
        start += field.width
    return True


def _check_lengths(fields: Sequence[Field], leaves: Mapping[str, Any]) -> None:
    """Refuse numbers beyond the parts of a Tuple or a MultiDiscrete."""
    names, parents = _paths(tuple(field.name for field in fields))
    for path in parents & leaves.keys():
        value = leaves[path]
        if isinstance(value, tuple):
            indices = [index for index, part in enumerate(value) if not _is_text(part)]
        else:
            shape = as_array(value, quoted(path)).shape
            indices = list(range(shape[-1])) if shape else []
        for child in (f"{path}.{index}" for index in indices):
            if child not in names and child not in parents:
                raise InputError(f"The observation has a part {child}, which its space lacks.")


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
        return as_array(leaves[path], name)
    paths = [_find(column, leaves) for column in field.spelled(lambda c: _find(c, leaves))]
    if None not in paths:
        columns = as_array([leaves[path] for path in paths if path], name)
        return np.moveaxis(columns, 0, -1).reshape(*columns.shape[1:], *field.shape)
    parent, _, index = field.name.rpartition(".")
    if index.isdigit() and parent in leaves:
        array = as_array(leaves[parent], name)
        if array.ndim and int(index) < array.shape[-1]:
            return array[..., int(index)]
    missing = field.columns[paths.index(None)] if field.name == OBS else field.name
    given = [path.removeprefix("obs.") for path in leaves]
    raise InputError(
        f"The observation lacks {quoted(missing.removeprefix('obs.'))}; it has {listing(given)}."
    )


def _find(name: str, leaves: Mapping[str, Any]) -> str | None:
    paths = (name, f"{OBS}.{name}") if is_path(name) else (f"{OBS}.{name}", name)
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
    places = np.array([_category_place(field, value) for value in distinct], np.int64)
    return one_hot(places[codes], field.width)


def _category_place(field: Field, value: object) -> int:
    place = field.place_of(value)
    if place is None:
        raise InputError(
            f"{quoted(field.name)} is {quoted(str(value))}; it must be one of the known values: "
            f"{listing(field.categories)}."
        )
    if place < 0:
        new = f"{quoted(field.name)} is {quoted(str(value))}, which the sources lacked."
        warnings.warn(f"{new} It counts as none of their categories.", stacklevel=2)
    return place


def one_hot(indices: np.ndarray, width: int) -> np.ndarray:
    """`indices [B]` as `[B, width]`, float32. That of −1 is all 0."""
    vectors = np.zeros((len(indices), width), np.float32)
    vectors[np.arange(len(indices)), indices] = indices >= 0
    return vectors
