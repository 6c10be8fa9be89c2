"""Match the columns of a file to their roles, before any row is read."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from mtrl.core.errors import InputError
from mtrl.files.columns import ALIASES, ENV_NAMES, HINTS, ROLES, Columns
from mtrl.files.fields import OBS, Field, fields_from_header, is_default_column
from mtrl.files.layout import Layout
from mtrl.files.limits import MAX_COLUMNS, check_count
from mtrl.files.names import column_key, listing, quoted, suggestion
from mtrl.files.opening import open_table
from mtrl.files.parts import Parts
from mtrl.files.table import Table

# The usual names of a column that holds whole observations.
WHOLE_OBSERVATIONS = (OBS, "observation", "observations")


class Schema:
    """A file, and where in it each part of a transition is.

    Attributes:
        table: The file.
        layout: The layout that the file must follow, if one was given or is saved in it.
        layout_is_saved: Whether `layout` is the file's own.
        holds_layout: Whether the file is read by a layout of its own, and so has default names.
        fields: The parts of an observation as the file has them. Without a `layout`, a
            categorical one has no vocabulary yet.
        sources: For each field, the table's columns that hold it.
        categorical: For each field, whether it is a category.
        flags: Those of the `fields` that say which actions are legal.
        notes: What the user should be told about how the file was understood.
    """

    def __init__(self, source: Any, columns: Columns, layout: Layout | None) -> None:
        self.columns = columns
        self._names = {*columns.names, *(field.name for field in (layout.fields if layout else ()))}
        self.table = table = self._open(source, layout)
        self.notes = list(table.notes)
        saved = table.layout if layout or {*columns.names} <= {*columns.ignore} else None
        self.layout = layout or saved
        self.layout_is_saved = layout is None and saved is not None
        self.holds_layout = saved is not None
        self._roles = {**dict(self.layout.roles if self.layout else ()), **columns.roles}
        self._names.update(self._roles.values())
        self._used = {*filter(None, map(table.find, columns.ignore)), table.part_column}
        if saved:
            # The file has the default names, and its observations are already encoded.
            _check_agreement(table.path, saved, layout or saved)
            self._roles, self._names = {}, {*columns.ignore}
            self.fields: Sequence[Field] = [Field(OBS, saved.observation_shape)]
        else:
            self.fields = self._known_fields(layout) if layout else self._new_fields()
        self.flags = self._flag_fields()
        self.fields = [*self.fields, *(f for f in self.flags if not self._observes(f.columns[0]))]
        self.sources = [self._source(field) for field in self.fields]
        self.categorical = [
            bool(field.categories) or (not layout and columns.is_categorical(field.name))
            for field in self.fields
        ]
        if layout and not columns.obs:
            self._refuse_extra_observations(layout)

    def role(self, role: str, required: bool = False) -> str | None:
        """The table's column for one of `ROLES`, if it has one."""
        name, table = self._roles.get(role, role), self.table
        if role in self._roles:
            column = self._find(name)
        else:
            # An observation called "level" is not the level.
            taken = set(map(column_key, self._names))
            if role in ("task", "episode", "action"):  # To call those categorical says no more.
                taken -= {*map(column_key, {*self.columns.categorical} - {*self.columns.obs})}
            parts = [table.part_column] if role == "task" and table.part_column else []
            usual = (each for each in (role, *ALIASES.get(role, ()), *parts))
            found = (self._find(each) for each in usual if column_key(each) not in taken)
            known = self._used - {table.part_column}
            column = next(filter(None, found), None)
            if column and column_key(column) != role and column not in known:
                self.notes.append(
                    f"{table.path}: the {table.noun} {quoted(column)} counts as env.columns.{role}."
                )
        # A name that comes with the layout says what the source had, which a target may lack.
        inherited = self.layout is not None and self.layout.column(role) == name
        if column is None and (required or (role in self.columns.roles and not inherited)):
            raise self.missing(name, f"Name the {role}'s {self.table.noun} in env.columns.{role}.")
        return column

    def env_column(self, episode: str) -> str | None:
        """That which numbers a vector env's copies, unless it is ignored or has another use."""
        taken = {*map(column_key, [*self._names, episode])}
        found = (self._find(name) for name in ENV_NAMES if column_key(name) not in taken)
        return next(filter(None, found), None)

    def descriptor_columns(self) -> list[str]:
        """Those that `env.columns.descriptor` lists, each with one number for a row."""
        advice = "env.columns.descriptor lists it."
        columns = [self.require(name, advice) for name in self.columns.descriptor]
        for column in columns:
            self.table.check_single(column)
        return columns

    def is_named(self, role: str) -> bool:
        """Whether the user, and not a usual name, said which column has the `role`."""
        return role in self._roles

    def next_sources(self) -> list[list[str]] | None:
        """For each field, the columns that hold its next value. None if the file has none.

        Flags need no next values, and are then their own.
        """
        wanted = [
            self._spelling(field, field.next_name or f"next_{field.name}", following=True)
            for field in self.fields
        ]
        for place, field in enumerate(self.fields):
            if field in self.flags and not self.table.find(wanted[place][0], self._names):
                wanted[place] = self.sources[place]
        found = [self._find(name) for name in chain(*wanted)]
        own = set(chain(*self.sources))
        if set(found) <= {None, *own} and (self.layout or not self.columns.next_obs):
            return None
        advice = "Give every observation a next one, or none; env.columns.next_obs names them."
        return [[self.require(name, advice) for name in names] for names in wanted]

    def unused(self) -> list[str]:
        """The table's columns that nothing has asked for so far."""
        return [name for name in self.table.names if name not in self._used]

    def leftovers(self, filled: Sequence[str]) -> Iterator[str]:
        """Notes on the `unused` columns, and on those that may belong under a key not `filled`."""
        table, names = self.table, self.unused()
        if names:
            yield f"{table.path}: ignored the {table.noun}s {listing(names, most=50)}."
        for key, (pattern, meaning) in HINTS.items():
            alike = [name for name in names if re.search(pattern, column_key(name))]
            if alike and key not in filled:
                yield f"If {listing(alike)} says {meaning}, name it in env.columns.{key}."

    def missing(self, name: str, advice: str) -> InputError:
        """The error for a column that the file lacks."""
        table = self.table
        return InputError(
            f"{table.path} has no {table.noun} {quoted(name)}; it has {listing(table.names)}. "
            f"{advice}{suggestion(name, self.unused()[:1000])}"
        )

    def _open(self, source: Any, layout: Layout | None) -> Table:
        names = [*ROLES, *chain(*ALIASES.values()), *self._names]
        if layout:
            names += [
                *(layout.columns if _num_columns(layout.fields) <= MAX_COLUMNS else ()),
                *(layout.action_names if layout.box else ()),
                *dict(layout.roles).values(),
            ]
        keys = set(map(column_key, names))
        table = open_table(source, lambda name: column_key(name) in keys or is_default_column(name))
        if layout and not table.holds_arrays:
            check_count(table.path, "observation columns", _num_columns(layout.fields), MAX_COLUMNS)
        return table

    def _flag_fields(self) -> list[Field]:
        """A name in `env.columns.legal` is a column, or the beginning of several."""
        names, table = self.columns.legal, self.table
        if self.layout is not None:
            if names and not self.layout.legal:
                raise InputError(
                    "env.columns.legal is set, but the run's features were learned without it."
                )
            return [
                f for f in self.fields if self.layout.legal and f.columns[0] in self.layout.legal
            ]
        if len(names) == 1 and not table.find(names[0]):
            stem = column_key(names[0])
            names = tuple(n for n in table.names if column_key(n).startswith(stem)) or names
        return [self._field(name, "legal") for name in names]

    def _observes(self, column: str) -> bool:
        return any(column in field.columns for field in self.fields)

    def _new_fields(self) -> list[Field]:
        """The fields that `env.columns` lists, or else those with default names."""
        columns, table = self.columns, self.table
        if columns.obs:
            fields = [self._field(name, "obs") for name in columns.obs]
        elif whole := self._whole_observations():
            fields = [Field(whole, self._field(whole, "obs").shape or (1,))]
        else:
            fields = list(fields_from_header(table.names))
            check_count(table.path, "observation columns", _num_columns(fields), MAX_COLUMNS)
        if columns.categorical or len(columns.next_obs) > len(fields):
            fields = self._with_categories(fields)
        if not fields:
            first = OBS if table.noun == "array" else "obs_0"
            raise self.missing(first, f"List the observation {table.noun}s in env.columns.obs.")
        return self._with_next_names(fields)

    def _whole_observations(self) -> str | None:
        """The usual name under which the table has them as one array, if it does."""
        names = WHOLE_OBSERVATIONS if self.table.holds_arrays else ()
        return next(filter(self.table.find, names), None)

    def _with_categories(self, fields: Sequence[Field]) -> list[Field]:
        """`fields` with a field for each column, and with categories that `obs` leaves out."""
        columns = self.columns
        if not columns.obs:
            fields = [
                replace(field, name=name, shape=self.table.shape(name))
                for field in fields
                for name in self._source(field)
            ]
        names = [field.name for field in fields]
        placed = [*names, *(f"next_{name}" for name in names), *columns.next_obs]
        placed += [columns.roles.get(role, role) for role in ("task", "episode", "action")]
        keys = set(map(column_key, placed))
        rest = [name for name in columns.categorical if column_key(name) not in keys]
        rest = [name for name in rest if name.removeprefix("next_") not in set(rest) - {name}]
        fields = [*fields, *(self._field(name, "categorical") for name in rest)]
        return [Field(f.name) if columns.is_categorical(f.name) else f for f in fields]

    def _with_next_names(self, fields: Sequence[Field]) -> list[Field]:
        names = self.columns.next_obs
        if names and len(names) != len(fields):
            raise InputError(
                f"env.columns.next_obs is {listing(names)}; it must name one column for each of "
                f"{listing([field.name for field in fields])}, in that order."
            )
        renamed = [replace(f, next_name=name) for f, name in zip(fields, names, strict=False)]
        return renamed or list(fields)

    def _known_fields(self, layout: Layout) -> list[Field]:
        """The layout's fields, under the names in `env.columns` if those are other ones."""
        columns = self.columns
        first, *others = layout.fields
        whole = None if columns.obs or others else self._whole_observations()
        if whole and first.name in WHOLE_OBSERVATIONS and not self.table.find(first.name):
            return [replace(first, name=whole, next_name=None)]
        known = {column_key(field.name) for field in layout.fields}
        parts = Parts(layout.fields)
        if not (columns.obs or columns.next_obs) and (found := self._named_parts(layout, parts)):
            columns = self.columns = replace(columns, obs=found)
            self._names.update(found)
        if set(map(column_key, columns.obs)) <= known:
            following = dict(zip(map(column_key, columns.obs), columns.next_obs, strict=False))
            return [
                replace(field, next_name=following.get(column_key(field.name), field.next_name))
                for field in layout.fields
            ]
        fields = [self._field(name, "obs") for name in columns.obs]
        if not parts.fill(fields):
            flags = [name for name in layout.legal if name and name not in columns.obs]
            fields += [self._field(name, "obs") for name in flags]
        vocabularies = [f.categories for f in layout.fields for _ in range(f.size)]
        if _num_columns(fields) != len(vocabularies):
            raise InputError(
                f"env.columns.obs is {listing(columns.obs)}; the run's observations have "
                f"{len(vocabularies)} columns: {listing(layout.columns)}."
            )
        fields, rest = parts.ordered(self._with_next_names(fields)), iter(vocabularies)
        if others:
            self.notes.append(
                f"{self.table.path}: {listing([field.name for field in fields], most=50)} are read "
                f"as {listing([field.name for field in layout.fields])}, in that order."
            )
        return [replace(f, categories=max(islice(rest, f.size), default=())) for f in fields]

    def _named_parts(self, layout: Layout, parts: Parts) -> tuple[str, ...]:
        """The columns that spell all `parts` in another way, if the table lacks the layout's."""
        find = self.table.find
        if all(find(field.name) or find(field.spelled(find)[0]) for field in layout.fields):
            return ()
        names = tuple(name for name in self.table.names if name in parts)
        return names if parts.fill([self._field(name, "obs") for name in names]) else ()

    def _refuse_extra_observations(self, layout: Layout) -> None:
        if not all(map(is_default_column, chain(*self.sources))):
            return
        if extra := [name for name in self.unused() if is_default_column(name)]:
            raise InputError(
                f"{self.table.path} has the observation {self.table.noun}s {listing(extra)}, which "
                f"the run's observations lack. Those are {listing(layout.columns)}."
            )

    def _field(self, name: str, key: str) -> Field:
        return Field(name, self.table.shape(self.require(name, f"env.columns.{key} lists it.")))

    def _source(self, field: Field) -> list[str]:
        advice = "Every part of the observation is needed; env.columns.obs names them."
        return [self.require(name, advice) for name in self._spelling(field, field.name)]

    def _spelling(self, field: Field, name: str, following: bool = False) -> list[str]:
        """The names that hold `field`: `name` if the file has it whole, else one for each value."""
        whole = self.table.find(name, self._names)
        if whole is not None and self.table.holds_arrays:
            shape = self.table.shape(whole)
            is_flat = min(len(shape), len(field.shape)) < 2 and math.prod(shape) == field.size
            if shape != field.shape and not is_flat:
                raise InputError(
                    f"{self.table.path}: each row of the array {whole!r} has shape {list(shape)}; "
                    f"it must have shape {list(field.shape)}."
                )
            return [name]
        if whole is not None and field.size == 1:
            return [name]
        columns = field.spelled(self.table.find)
        if following and field.next_name is not None:
            return field.next_columns
        return [f"next_{column}" for column in columns] if following else columns

    def _find(self, name: str) -> str | None:
        column = self.table.find(name, self._names)
        if column is not None:
            self._used.add(column)
        return column

    def require(self, name: str, advice: str) -> str:
        """The table's column of this name, which it must have."""
        column = self._find(name)
        if column is None:
            raise self.missing(name, advice)
        return column


def _num_columns(fields: Sequence[Field]) -> int:
    return sum(field.size for field in fields)


def _check_agreement(path: Path | str, saved: Layout, layout: Layout) -> None:
    def parts(layout: Layout) -> list[tuple[str, tuple[int, ...], tuple[str, ...]]]:
        return [(field.name, field.shape, field.categories) for field in layout.fields]

    if parts(saved) != parts(layout):
        raise InputError(
            f"{path} has the observations {listing(saved.columns)} of shape "
            f"{list(saved.observation_shape)}; the run needs {listing(layout.columns)} of shape "
            f"{list(layout.observation_shape)}, with the same categories."
        )
