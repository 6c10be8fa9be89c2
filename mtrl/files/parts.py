"""Which of a user's columns hold which parts of an observation whose layout is known."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from mtrl.core.errors import InputError
from mtrl.files.fields import OBS, Field
from mtrl.files.names import column_key, listing, quoted


class Parts:
    """The `fields` of a layout, under the names that a user would give their columns.

    `goal_1`, `Goal[1]` and `obs_goal_1` all name `obs.goal[1]`. A plain array has no names.
    """

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields

    @cached_property
    def _places(self) -> dict[str, int]:
        """Most files need no search by name, and an image has very many."""
        places: dict[str, int] = {}
        for field, start in zip(self._fields, _starts(self._fields), strict=True):
            if field.name != OBS:
                for place, name in [(start, field.name), *enumerate(field.indexed, start)]:
                    places |= {_key(name): place, _key(name.removeprefix(f"{OBS}.")): place}
        return places

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._places

    def fill(self, fields: Sequence[Field]) -> bool:
        """Whether the names of the user's `fields` give each number of an observation once."""
        if not all(field.name in self for field in fields):
            return False
        starts = (self._places[_key(field.name)] for field in fields)
        spans = (range(n, n + field.size) for n, field in zip(starts, fields, strict=True))
        count = sum(field.size for field in self._fields)
        return sorted(place for span in spans for place in span) == [*range(count)]

    def ordered(self, fields: Sequence[Field]) -> list[Field]:
        """The user's `fields` by their names, or else as they are if no name speaks against it."""
        if self.fill(fields):
            return sorted(fields, key=lambda field: self._places[_key(field.name)])
        for field, start in zip(fields, _starts(fields), strict=True):
            if self._places.get(_key(field.name), start) != start:
                columns = [name for each in self._fields for name in each.indexed]
                raise InputError(
                    f"env.columns.obs has {quoted(field.name)} in the place of "
                    f"{quoted(columns[start])}. List the columns in the run's order: "
                    f"{listing(columns, most=50)}."
                )
        return [*fields]


def _starts(fields: Sequence[Field]) -> list[int]:
    return [*accumulate((field.size for field in fields), initial=0)][:-1]


def _key(name: str) -> str:
    return column_key(re.sub(r"[\[\]]", "_", name))
