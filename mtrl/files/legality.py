"""Which actions a log allowed. The flags are part of the observation, and go where that goes."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.cells import Cells
from mtrl.files.episodes import Episodes
from mtrl.files.layout import Layout
from mtrl.files.names import label_key, listing, quoted
from mtrl.files.schema import Schema

_WORD = re.compile(r"(?:(?<![^\W_])-)?\d+(?:\.\d+)?|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")


def with_legal(layout: Layout, schema: Schema) -> Layout:
    """The `layout` with each action's flag, from `env.columns.legal`."""
    columns = [column for field in schema.flags for column in field.columns]
    if layout.legal or not columns:
        return layout
    if layout.box is not None:
        raise InputError("env.columns.legal is set, but the actions are continuous.")
    labels = [str(label) for label in layout.labels]
    if told := schema.columns.legal_actions:
        places = {label_key(label): action for action, label in enumerate(labels)}
        owners = [places.get(label_key(label)) for label in told]
    else:
        owners = [_named(column, labels) for column in columns]
        if len(columns) == len(labels) and all(a in (None, p) for p, a in enumerate(owners)):
            owners = list(range(len(labels)))
    if None in owners or len({*owners}) < len(columns):
        raise InputError(
            f"env.columns.legal has {listing(columns)}, and the actions are {listing(labels)}. "
            "List one column for each action in that order, or have each name hold its action, as "
            f"{quoted('legal_' + labels[0])} does."
        )
    pairs = [f"{labels[a or 0]}: {column}" for a, column in zip(owners, columns, strict=True)]
    schema.notes.append(f"The flags of legal actions are {listing(pairs)}.")
    flags = dict(zip(owners, columns, strict=True))
    return replace(layout, legal=tuple(flags.get(action, "") for action in range(len(labels))))


def check_flags(
    cells: Cells, layout: Layout, observations: np.ndarray, actions: np.ndarray | None = None
) -> None:
    """Refuse flags that are no flags, and rows that allow nothing or not their own `actions`."""
    if not layout.legal:
        return
    places = np.array(layout.flags)
    flags = np.where(places < 0, 1, observations[:, places])
    for row, action in np.argwhere((flags != 0) & (flags != 1))[:1]:
        problem = f"the value is {flags[row, action]:g}; it must be true or false, or 1 or 0."
        raise cells.error(row, layout.legal[action], problem)
    for row in np.flatnonzero(~flags.any(1))[:1]:
        raise cells.error(row, layout.legal[0], "no action is legal in this row.")
    if actions is not None:
        for row in np.flatnonzero(flags[np.arange(len(flags)), actions] == 0)[:1]:
            problem = "the action that was taken is marked as illegal. True must mean allowed."
            raise cells.error(row, layout.legal[actions[row]], problem)


def fill_next_flags(
    before: np.ndarray, after: np.ndarray, places: Sequence[int], episodes: Episodes | None
) -> np.ndarray:
    """Set the flags at `places` of the next observations `after [M, n]`, which a file lacks.

    They are those of the episode's next row, or else of a row with that very observation. Returns
    the rows `[M]` that have neither, where every action counts as legal.
    """
    rows = np.full(len(before), -1) if episodes is None else episodes.successors.copy()
    if (rows < 0).any():
        states = np.delete(np.concatenate([before, after[rows < 0]]), places, 1) + 0.0
        keys = np.ascontiguousarray(states).view(f"V{states[0].nbytes}")[:, 0]
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        alike = first[index[len(before) :]]
        rows[rows < 0] = np.where(alike < len(before), alike, -1)
    after[:, places] = np.where(rows[:, None] < 0, 1, before[:, places][rows])
    return rows < 0


def _named(name: str, labels: Sequence[str]) -> int | None:
    """The action with the longest label whose words are among those of `name`."""
    words = _words(name)
    fits = {
        len(own): a for a, own in enumerate(map(_words, labels)) if own.strip() and own in words
    }
    return fits[max(fits)] if fits else None


def _words(name: str) -> str:
    """Its words and its signed numbers, each between spaces."""
    return f" {' '.join(_WORD.findall(name)).casefold()} "
