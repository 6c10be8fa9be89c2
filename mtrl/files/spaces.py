"""What a Gymnasium env's spaces say about its observations and its actions.

Gymnasium is imported late, since readers of files do without it.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtrl.core.box import LARGEST_BOUND, Box
from mtrl.core.errors import InputError
from mtrl.files.fields import MASK, OBS, Field, discrete_field
from mtrl.files.limits import MAX_SPACE_CATEGORIES
from mtrl.files.names import natural_order
from mtrl.files.vectorize import as_array

# A number that passes its bound by less than this share was merely rounded.
_ROUNDING = 1e-5
# An action of several parts that has more combinations is taken for a Box of whole numbers.
_MOST_COMBINATIONS = 256


@dataclass(frozen=True)
class _Part:
    """A `space` that has no parts itself, and the `keys` that lead to it in an observation."""

    keys: tuple[Any, ...]
    space: Any

    @property
    def name(self) -> str:
        return ".".join(map(str, (OBS, *self.keys)))

    @property
    def is_text(self) -> bool:
        # MiniGrid's MissionSpace is no Text, but has the same dtype.
        return self.space.dtype is not None and np.dtype(self.space.dtype).kind == "U"


def _parts(space: Any, keys: tuple[Any, ...] = ()) -> Iterator[_Part]:
    from gymnasium import spaces

    if not isinstance(space, spaces.Space):
        raise InputError(f"The observation space is {space!r:.200}; it must be a Gymnasium space.")
    if keys == (MASK,) and isinstance(space, spaces.MultiDiscrete):
        yield _Part(keys, spaces.MultiBinary(space.shape))  # Flags, though declared as categories.
    elif isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from _parts(part, (*keys, key))
    elif isinstance(space, spaces.Tuple) or (
        isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1
    ):
        for index in range(len(space)):
            yield from _parts(space[index], (*keys, index))
    else:
        yield _Part(keys, space)


def fields_from_space(space: Any, flattened: bool = False) -> tuple[Field, ...]:
    """Those of an observation space, in the order of `fields_from_header` or Gymnasium's own."""
    parts = [part for part in _parts(space) if not part.is_text]
    if not parts:
        raise InputError(f"The observation space is {space}; it needs a part that is not text.")
    _check_categories(parts)
    fields = {part.name: _field(part) for part in parts}
    if len(fields) < len(parts):
        raise InputError(f"The observation space is {space}; it needs parts with distinct paths.")
    return tuple(fields[name] for name in (fields if flattened else natural_order(fields)))


def _field(part: _Part) -> Field:
    from gymnasium import spaces

    space = part.space
    if isinstance(space, spaces.Discrete):
        start = int(space.start)  # In the space's own dtype, start + n may overflow.
        return discrete_field(part.name, start, start + int(space.n))
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return Field(part.name, tuple(map(int, space.shape)))
    raise InputError(
        f"The space of {part.name} is {space}; it must be a Box, Discrete, MultiBinary or "
        "one-dimensional MultiDiscrete, or a Dict or Tuple of those. "
        "gymnasium.wrappers.FilterObservation can leave a part out."
    )


def _check_categories(parts: list[_Part]) -> None:
    from gymnasium import spaces

    parts = [part for part in parts if isinstance(part.space, spaces.Discrete)]
    total = sum(int(part.space.n) for part in parts)
    if total > MAX_SPACE_CATEGORIES:
        largest = max(parts, key=lambda part: int(part.space.n))
        raise InputError(
            f"The observation has {total:,} categories, {int(largest.space.n):,} of them in "
            f"{largest.name}. Each takes a number of its own in every stored step, so the limit "
            f"is {MAX_SPACE_CATEGORIES:,}. Use gymnasium.wrappers.TransformObservation to give "
            "what the category stands for, such as a row and a column, as a MultiDiscrete or a Box."
        )


def text_parts(space: Any) -> list[str]:
    """See `Layout.left_out`."""
    return [part.name for part in _parts(space) if part.is_text]


def is_exact(space: Any) -> bool:
    """Whether `space` has numbers that float32 cannot hold."""
    from gymnasium import spaces

    boxes = (part.space for part in _parts(space) if isinstance(part.space, spaces.Box))
    return any(not np.can_cast(box.dtype, np.float32) for box in boxes)


def has_fractions(space: Any) -> bool:
    """Whether `space` has a Box of floating-point numbers."""
    from gymnasium import spaces

    boxes = (part.space for part in _parts(space) if isinstance(part.space, spaces.Box))
    return any(np.dtype(box.dtype).kind == "f" for box in boxes)


def bounds_check(space: Any) -> Callable[[Any], str | None]:
    """See `Layout.bounds_check`."""
    from gymnasium import spaces

    boxes = [part for part in _parts(space) if isinstance(part.space, spaces.Box)]
    checks = [_box_check(part) for part in boxes]

    def check(observation: Any) -> str | None:
        return next(filter(None, (each(observation) for each in checks)), None)

    return check


def _box_check(part: _Part) -> Callable[[Any], str | None]:
    low = part.space.low.astype(np.float64)
    high = part.space.high.astype(np.float64)
    with np.errstate(over="ignore"):
        lowest = low - _ROUNDING * (1 + np.abs(low))
        highest = high + _ROUNDING * (1 + np.abs(high))

    def check(observation: Any) -> str | None:
        try:
            for key in part.keys:
                observation = observation[key]
            numbers = as_array(observation).reshape(low.shape)
            outside = (numbers < lowest) | (numbers > highest)
        except (LookupError, TypeError, ValueError):
            return None  # Encoding says what is wrong with it.
        if not outside.any():
            return None
        index = tuple(np.argwhere(outside)[0])
        name = part.name + "".join(f"[{place}]" for place in index)
        if numbers[index] < low[index]:
            bound = f"below its declared lower bound of {low[index]:g}"
        else:
            bound = f"above its declared upper bound of {high[index]:g}"
        return f"The observation's number {name} is {numbers[index]:g}, {bound}."

    return check


def action_grid(space: Any) -> tuple[tuple[int, int], ...]:
    """The first value and the count of each part of an action, if all combinations are listed."""
    from gymnasium import spaces

    if isinstance(space, spaces.MultiBinary) and len(space.shape) == 1:
        grid = ((0, 2),) * space.shape[0]
    elif isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        grid = tuple(zip(space.start.tolist(), space.nvec.tolist(), strict=True))
    else:
        return ()
    return grid if math.prod(count for _, count in grid) <= _MOST_COMBINATIONS else ()


def action_box(space: Any, bounds: Any) -> Box | None:
    """The actions of `space` within `bounds = (low, high)`, or None if they are listed."""
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete) or action_grid(space):
        if bounds is not None:
            raise InputError(f"env.action_bounds is set, but the actions are {space}.")
        return None
    if isinstance(space, spaces.MultiBinary):
        space = spaces.Box(0, 1, space.shape, np.int8)
    elif isinstance(space, spaces.MultiDiscrete):
        space = spaces.Box(space.start, space.start + space.nvec - 1, dtype=space.dtype)
    if not isinstance(space, spaces.Box):
        raise InputError(
            f"The action space is {space}; it must be one Discrete, MultiDiscrete, MultiBinary or "
            "bounded Box."
        )
    low, high = (space.low, space.high) if bounds is None else _narrowed(space, bounds)
    if not (np.abs(np.array([low, high], np.float64)) < LARGEST_BOUND).all():
        raise InputError(
            f"The actions are unbounded: they run from {low} to {high}. Set env.action_bounds to "
            "the finite [low, high] within which good actions lie."
        )
    return Box.between(low, high, space.dtype)


def _narrowed(space: Any, bounds: Any) -> tuple[np.ndarray, np.ndarray]:
    try:
        low, high = (np.broadcast_to(np.array(end, np.float64), space.shape) for end in bounds)
    except (TypeError, ValueError):
        raise InputError(
            f"env.action_bounds is {bounds!r:.200}; it must be [low, high], each of them one "
            f"number or an array of the actions' shape {list(space.shape)}."
        ) from None
    low = np.maximum(low, space.low)
    high = np.minimum(high, space.high)
    if np.dtype(space.dtype).kind != "f":
        low = np.ceil(low)
        high = np.floor(high)
    if not (low <= high).all():
        raise InputError(f"env.action_bounds is {bounds!r:.200}; no action of {space} lies there.")
    return low, high
