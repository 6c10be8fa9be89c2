"""One named part of an observation, and how it is spelt in the header of a CSV file."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mtrl.core.errors import check_int
from mtrl.files.limits import MAX_CATEGORIES
from mtrl.files.names import column_key, is_number, label_key, natural_order

OBS = "obs"
MASK = "action_mask"  # The key of the legal actions, in a Dict observation and in `info`.
OTHER = "(other)"  # Is written for a category that a layout does not know, whose one-hot is all 0.
_AS_NUMBER = {"false": "0", "true": "1"}  # A Discrete space contains Python's Booleans.
_PLAIN = re.compile(r"obs([0-9]{1,9})")
_PART = re.compile(
    r"obs(?P<path>\..+?)?(?P<index>(\[[0-9]{1,9}\])*)"
    r"(\{(?P<low>-?[0-9]{1,18})\.\.(?P<high>-?[0-9]{1,18})\})?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Field:
    """Numbers of some shape, or one category that becomes a one-hot vector.

    Attributes:
        name: A user's column, or the path into an observation: `obs`, `obs.arm.angle`, `obs.0`.
        shape: The shape of the numbers; `()` for a single number and for a category.
        categories: The vocabulary, or nothing for numbers.
        next_name: The user's name for the field's next value, unless that is `next_<name>`.
    """

    name: str
    shape: tuple[int, ...] = ()
    categories: tuple[str, ...] = ()
    next_name: str | None = None

    @property
    def size(self) -> int:
        """How many columns of a CSV file the field takes."""
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        """How many numbers the field adds to an observation."""
        return len(self.categories) or self.size

    @cached_property
    def category_places(self) -> dict[str, int]:
        """The place of each category in the one-hot vector, by its `label_key`."""
        return {label_key(category): place for place, category in enumerate(self.categories)}

    def place_of(self, value: object) -> int | None:
        """That of a category, or −1 for a new one.

        It is None for a value outside an env's space, and for what may be a misspelt category.
        """
        places, key = self.category_places, str(value)
        key = key if key in places else label_key(key)
        if (place := places.get(key, places.get(_AS_NUMBER.get(key, key)))) is not None:
            return place
        known = {column_key(category) for category in self.categories if not is_number(category)}
        return None if is_path(self.name) or not key or column_key(key) in known else -1

    @property
    def columns(self) -> list[str]:
        """The field's columns in a CSV file.

        The names say enough to rebuild a space's fields from a header alone.

        Example:
            >>> Field("obs.xy", (2,)).columns, Field("obs.key", (), ("0", "1", "2")).columns
            (['obs.xy[0]', 'obs.xy[1]'], ['obs.key{0..2}'])
        """
        if self.name == OBS and self.shape:
            return [f"obs_{index}" for index in range(self.width)]
        if self.categories and is_path(self.name) and re.fullmatch("-?[0-9]+", self.categories[0]):
            low = int(self.categories[0])
            if self.categories == tuple(map(str, range(low, low + self.width))):
                return [f"{self.name}{{{low}..{self.categories[-1]}}}"]
        return self.indexed

    @property
    def indexed(self) -> list[str]:
        """Columns with an index for each axis, which keep the shape that flat ones lose."""
        return [self.name + "".join(f"[{i}]" for i in index) for index in np.ndindex(self.shape)]

    def spelled(self, has: Callable[[str], object]) -> list[str]:
        """`columns`, or the `indexed` ones of a table that `has` those."""
        indexed = len(self.shape) > 1 and has(self.name + "[0]" * len(self.shape))
        return self.indexed if indexed else self.columns

    @property
    def next_columns(self) -> list[str]:
        """The column that holds the next value of each of `columns`."""
        if self.next_name is None:
            return [f"next_{column}" for column in self.columns]
        return Field(self.next_name, self.shape).columns


def encoded_shape(fields: Sequence[Field]) -> tuple[int, ...]:
    """The shape of an observation: a lone array keeps its own, and several fields are joined."""
    if len(fields) == 1 and fields[0].shape:
        return fields[0].shape
    return (sum(field.width for field in fields),)


def is_path(name: str) -> bool:
    """Whether `name` leads into an observation, rather than being a user's own column."""
    return name == OBS or name.startswith("obs.")


def is_default_column(name: str) -> bool:
    """Whether `name` is an observation column even if the user does not say so."""
    return bool(_PLAIN.fullmatch(column_key(name)) or _PART.fullmatch(name))


def fields_from_header(names: Iterable[str]) -> tuple[Field, ...]:
    """The fields that the default observation columns among `names` stand for."""
    names = list(filter(is_default_column, names))
    parts = [part for name in names if (part := _PART.fullmatch(name))]
    if len(parts) < len(names):
        plain = [match for name in names if (match := _PLAIN.fullmatch(column_key(name)))]
        return (Field(OBS, (max(int(match[1]) for match in plain) + 1,)),)
    indices = defaultdict(list)
    fields = {}
    for part in parts:
        name = OBS + (part["path"] or "")
        if part["low"]:
            fields[name] = discrete_field(name, int(part["low"]), int(part["high"]) + 1)
        else:
            indices[name].append([int(index) for index in re.findall("[0-9]+", part["index"])])
    for name, seen in indices.items():
        fields[name] = Field(name, tuple(max(axis) + 1 for axis in zip(*seen, strict=False)))
    return tuple(fields[name] for name in natural_order(fields))


def discrete_field(name: str, start: int, stop: int) -> Field:
    """The field whose categories are the whole numbers from `start` to `stop` − 1."""
    check_int(f"The number of values of {name}", stop - start, maximum=MAX_CATEGORIES)
    return Field(name, categories=tuple(map(str, range(start, stop))))
