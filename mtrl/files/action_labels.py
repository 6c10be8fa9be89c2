"""Discrete actions in a log: how many there are, and what the user calls them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mtrl.core.errors import InputError, check_int
from mtrl.files.cells import Cells
from mtrl.files.layout import Layout
from mtrl.files.limits import MAX_ACTIONS, check_count
from mtrl.files.names import is_number, label_key, listing, whole_number
from mtrl.files.schema import Schema

Declared = int | tuple[str, ...] | None

_LARGEST = 10**9


def check_declared(num_actions: object) -> Declared:
    """Check `env.num_actions`: nothing, a count, or the name of every action."""
    if isinstance(num_actions, Sequence) and not isinstance(num_actions, str):
        names = tuple(map(str, num_actions))
        if not 0 < len(names) == len(set(map(label_key, names)) - {""}) <= MAX_ACTIONS:
            raise InputError(
                f"env.num_actions is {list(names)}; a list must have 1 to {MAX_ACTIONS:,} distinct "
                "names."
            )
        return names
    if num_actions is None:
        return None
    return check_int("env.num_actions", num_actions, maximum=MAX_ACTIONS)


def with_labels(
    layout: Layout, schema: Schema, cells: Cells, column: str, declared: Declared
) -> tuple[Layout, np.ndarray]:
    """The `layout` with its actions, and each row's action `[M]`, counted from 0."""
    if schema.layout is None:
        layout = _labelled(layout, schema, cells, column, declared)
    elif isinstance(declared, int) and not layout.action_names and schema.layout_is_saved:
        layout = replace(layout, num_actions=max(layout.num_actions, declared))
    count, labels = layout.num_actions, tuple(map(str, layout.labels))
    if declared not in (None, count, labels):
        raise InputError(
            f"env.num_actions is {declared!r}, but the run has {count} actions: {listing(labels)}."
        )
    if layout.action_names or layout.action_values:
        try:
            return layout, cells.indices(column, labels)
        except InputError as error:
            raise InputError(
                f"{error} env.num_actions declares those that the sources lack."
            ) from None
    return layout, cells.integers(column, 0, count - 1, " (env.num_actions sets their number)")


def _labelled(
    layout: Layout, schema: Schema, cells: Cells, column: str, declared: Declared
) -> Layout:
    if isinstance(declared, tuple):
        return replace(layout, num_actions=len(declared), action_names=declared)
    if names := _names(schema, cells, column):
        count = declared or len(names)
        if len(names) > count:
            raise InputError(
                f"env.num_actions is {count}, but {cells.table.path} has {len(names)} actions: "
                f"{listing(names)}."
            )
        names += tuple(f"unnamed action {index}" for index in range(len(names), count))
        return replace(layout, num_actions=count, action_names=names)
    advice = (
        ", or all actions must be names. To make numbers names, list the column in "
        "env.columns.categorical. For continuous actions, set env.action_bounds"
    )
    seen = np.unique(cells.integers(column, -_LARGEST, _LARGEST, advice)).tolist()
    check_count(cells.table.path, "different actions", len(seen), MAX_ACTIONS)
    spaced = len(seen) > 2 and math.gcd(*seen) > 1
    counting = seen[0] == 0 and seen[-1] < 2 * len(seen) and not spaced
    if len(seen) != declared if declared else counting:
        return replace(layout, num_actions=declared or seen[-1] + 1)
    plain = seen == list(range(len(seen)))
    return replace(layout, num_actions=len(seen), action_values=() if plain else tuple(seen))


def _names(schema: Schema, cells: Cells, column: str) -> tuple[str, ...]:
    """The names in the action column, or nothing if it holds whole numbers."""
    text = cells.texts[column]
    numeric = np.array([is_number(value) for value in text.values])
    fractional = numeric & [whole_number(value) is None for value in text.values]
    # In a mixture, the rare kind is the mistake.
    if schema.columns.is_categorical(column) or (
        numeric.all() and fractional[text.codes].sum() > 1
    ):
        cells.require(column, bool, "the name of an action")
    elif numeric[text.codes].mean() > 0.5:
        return ()
    else:
        allowed = "a name like the other actions, unless env.columns.categorical lists the column"
        cells.require(column, lambda name: bool(name) and not is_number(name), allowed)
    names = cells.vocabulary(column)
    check_count(cells.table.path, "different actions", len(names), MAX_ACTIONS)
    return names
