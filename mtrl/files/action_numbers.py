"""Actions that are several numbers or continuous ones: their columns, and their bounds."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count, takewhile

import numpy as np

from mtrl.core.box import Box
from mtrl.core.errors import InputError
from mtrl.files.cells import Cells
from mtrl.files.layout import Layout
from mtrl.files.names import is_number, listing, whole_number
from mtrl.files.schema import Schema
from mtrl.files.values import check_finite

# One column holds continuous actions if it has more different fractions than this.
_FRACTIONS = 20


def numeric_columns(schema: Schema, bounded: bool) -> list[str]:
    """Those of an action's numbers, if the header, the layout or being `bounded` shows any."""
    layout, advice = schema.layout, "env.columns.action lists the numbers of an action."
    if layout and not (layout.box or layout.action_grid):
        if bounded or schema.columns.actions:
            raise InputError("Continuous actions were asked for, but the run's are discrete.")
        return []
    named = layout.action_names if layout and not schema.holds_layout else ()
    if names := schema.columns.actions or (() if "action" in schema.columns.roles else named):
        return [schema.require(name, advice) for name in names]
    if (column := schema.role("action")) is not None:
        several = np.prod(schema.table.shape(column)) > 1
        one_number = layout is not None and len(layout.action_grid) < 2
        return [column] if bounded or several or one_number else []
    stem = layout.column("action") if layout else "action"
    numbered = takewhile(schema.table.find, (f"{stem}_{place}" for place in count()))
    return [schema.require(name, advice) for name in numbered]


def has_fractions(cells: Cells, column: str) -> bool:
    """Whether a column that was read as text is one of continuous actions."""
    values = (each.lstrip("−") for each in cells.texts[column].values[: 100 * _FRACTIONS])
    return sum(is_number(each) and whole_number(each) is None for each in values) > _FRACTIONS


def with_box(
    layout: Layout, cells: Cells, columns: Sequence[str], bounds: object
) -> tuple[Layout, list[str]]:
    """The `layout` with the actions' `bounds`, or else with their range, and notes."""
    actions, path = cells.numbers["action"], cells.table.path
    size, notes = actions.shape[1], []
    owners = [column for column in columns for _ in range(size // len(columns))]
    check_finite(cells, actions, owners)
    if layout.box and layout.box.size != size:
        raise InputError(
            f"{path} has actions of {size} numbers, in {listing(columns)}; the run's have "
            f"{layout.box.size}."
        )
    if bounds is not None:
        box = _declared(bounds, size)
        slack = 1e-6 * np.abs([box.low, box.high]).max(0)
        outside = (actions < box.low - slack) | (actions > box.high + slack)
        for row, place in np.argwhere(outside)[:1].tolist():
            problem = f"the action is {actions[row, place]:g}; env.action_bounds allows"
            raise cells.error(
                row, owners[place], f"{problem} {box.low[place]:g} to {box.high[place]:g}."
            )
    elif layout.box:
        box, room = layout.box, 0.1 * np.subtract(layout.box.high, layout.box.low)
        if beyond := ((actions < box.low - room) | (actions > box.high + room)).any(1).sum():
            notes.append(
                f"{path}: {beyond:,} actions lie well outside the sources' bounds, where the model "
                "can only guess what they do."
            )
    elif np.isin(actions, (0, 1)).all():
        raise InputError(
            f"{path} has only 0 and 1 in {listing(columns)}. If those mark one of {size} actions, "
            "give its number in one column. If they are continuous, set env.action_bounds."
        )
    else:
        box = Box.between(actions.min(0), actions.max(0), np.float64)
        ranges = ", ".join(f"{a:.4g} to {b:.4g}" for a, b in zip(box.low, box.high, strict=True))
        notes.append(
            f"{path}: the actions are continuous, and policies keep to their range there: "
            f"{ranges}. env.action_bounds sets another."
        )
    names = layout.action_names if layout.box else tuple(columns) * (len(columns) > 1)
    return replace(layout, num_actions=size, action_names=names, box=box), notes


def grid_actions(layout: Layout, cells: Cells, columns: Sequence[str]) -> np.ndarray:
    """Each row's action `[M]`, counted from 0, from the parts of a MultiDiscrete one."""
    parts, (firsts, counts) = cells.numbers["action"], np.transpose(layout.action_grid)
    if parts.shape[1] != len(counts):
        raise InputError(
            f"{cells.table.path} has actions of {parts.shape[1]} numbers, in {listing(columns)}; "
            f"the env's have {len(counts)}."
        )
    steps = parts - firsts
    for row, place in np.argwhere(~((steps >= 0) & (steps < counts) & (steps % 1 == 0)))[:1]:
        allowed = f"a whole number from {firsts[place]} to {firsts[place] + counts[place] - 1}"
        problem = f"the action is {parts[row, place]:g}; it must be {allowed}."
        raise cells.error(row, columns[place * len(columns) // len(counts)], problem)
    return np.asarray(np.ravel_multi_index(tuple(steps.T.astype(int)), counts))


def _declared(bounds: object, size: int) -> Box:
    try:
        low, high = (np.broadcast_to(np.array(each, float), size) for each in bounds)  # type: ignore[attr-defined]
    except (TypeError, ValueError):
        raise InputError(
            f"env.action_bounds is {bounds!r}; it must be [low, high], each one number or a list "
            f"of {size}."
        ) from None
    return Box.between(low, high, np.float64)
