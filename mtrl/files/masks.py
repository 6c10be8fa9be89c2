"""Action masks, and how they stand in for the legal flags that an env's observation lacks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.fields import MASK, Field
from mtrl.files.vectorize import as_array, has_field, is_tuple_of


def checked_masks(masks: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A new Boolean array of `shape`, which is `[A]` or `[B, A]`. `[A]` will do for B = 1."""
    flags = as_array(masks, "An action mask")
    if shape not in (flags.shape, (1, *flags.shape)):
        raise InputError(
            f"The action mask has shape {list(flags.shape)}; it must have shape {list(shape)}, "
            "with one flag for each action."
        )
    allowed: np.ndarray = flags == 1
    if not (allowed | (flags == 0)).all():
        raise InputError(
            f"The action mask is {masks!r:.200}; it must hold 1 or True for each legal action, "
            "and 0 or False for the others."
        )
    return allowed.reshape(shape)


def joined_masks(observations: Any, masks: Any, shape: tuple[int, ...]) -> np.ndarray | None:
    """What both `masks` and the observations' `action_mask` entry allow, if there is either."""
    given = [each for each in (masks, _mask_entry(observations)) if each is not None]
    if not given:
        return None
    allowed: np.ndarray = np.all([checked_masks(each, shape) for each in given], axis=0)
    return allowed


def _mask_entry(observations: Any) -> Any:
    if _is_records(observations):
        return [each.get(MASK) for each in observations] if MASK in observations[0] else None
    return observations.get(MASK) if isinstance(observations, Mapping) else None


def _is_records(observations: Any) -> bool:
    is_filled_list = isinstance(observations, list) and bool(observations)
    return is_filled_list and all(isinstance(each, Mapping) for each in observations)


def lacks_flags(
    states: Sequence[Field], flags: Sequence[Field], observations: Any, masks: Any, single: bool
) -> bool:
    """Whether `observations` hold the fields `states` alone, so that `flags` must be filled in."""
    record = observations[0] if _is_records(observations) else observations
    if hasattr(record, "keys"):
        # A table of states that has lost its flags must not be read as allowing everything.
        is_from_env = single or masks is not None or MASK in record
        return is_from_env and not any(has_field(field, record) for field in flags)
    is_list = isinstance(observations, list) and len(observations) > 0
    if is_tuple_of(states, observations) or (is_list and is_tuple_of(states, observations[0])):
        return True
    shape = as_array(observations).shape
    is_batch = len(shape) > 1 or (masks is not None and as_array(masks).shape[:-1] > (1,))
    count = math.prod(shape[1:] if is_batch and not single else shape)
    fields = [*states, *flags]
    return count not in (sum(f.size for f in fields), sum(f.width for f in fields))


def with_all_legal(
    fields: Sequence[Field], states: Sequence[Field], encoded: np.ndarray
) -> np.ndarray:
    """All `fields` as `[B, n]`, from the `encoded` fields `states`. Every flag is 1."""
    is_state = np.repeat([field in states for field in fields], [field.width for field in fields])
    whole = np.ones((len(encoded), len(is_state)), encoded.dtype)
    whole[:, is_state] = encoded.reshape(len(encoded), is_state.sum())
    return whole


def without_mask_entry(states: Sequence[Field], observations: Any) -> Any:
    """The `x` of `{"observation": x, "action_mask": ...}`, unless `states` name that key."""
    if _is_records(observations):
        return [without_mask_entry(states, record) for record in observations]
    is_pair = isinstance(observations, Mapping) and MASK in observations and len(observations) == 2
    if not is_pair or has_field(states[0], observations):
        return observations
    return next(part for key, part in observations.items() if key != MASK)
