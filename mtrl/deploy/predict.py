"""A policy's actions for a file of states, in the user's own labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mtrl.core.errors import InputError
from mtrl.core.policy import Policy
from mtrl.files import Layout
from mtrl.files.fields import MASK
from mtrl.files.names import column_key, listing, quoted
from mtrl.files.trials import Candidates

_CHUNK = 16_384
_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}


def predictions(
    states: Candidates,
    layout: Layout,
    policy_for: Callable[[str | None], Policy[Any]],
    by_row: bool,
    task: str | None = None,
    level: int | None = None,
    masks: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """The columns of `states`, followed by those of the actions.

    Args:
        policy_for: Gives a task's policy, by its name.
        by_row: Whether the file's own task column, if it has one, takes the place of `task`.
        level: That of all rows, in place of the file's own.
        masks: `[C, A]`, the actions that each row allows.
    """
    tasks = states.cells.get(layout.column("task")) if by_row else None
    names: list[str | None] = [task]
    task_of_row = np.zeros(len(states), int)
    if tasks is not None:
        distinct, task_of_row = np.unique(tasks.astype(str), return_inverse=True)
        names = distinct.tolist()
    # The states are encoded already.
    policies = [replace(policy_for(name), encode=None) for name in names]
    # Level 0 marks the rows that take `level`.
    levels = np.zeros(len(states), int) if states.levels is None or level else states.levels
    horizon = policies[0].spec.horizon
    if levels.max() > horizon:
        raise InputError(
            f"The file has levels up to {levels.max()}, and the policy up to {horizon}. Give one "
            "for all rows with --level."
        )
    groups = task_of_row * (horizon + 1) + levels
    order = groups.argsort(kind="stable")
    parts = []
    for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        policy = policies[task_of_row[rows[0]]]
        group_level = int(levels[rows[0]]) or level
        for chunk in np.split(rows, range(_CHUNK, len(rows), _CHUNK)):
            mask = None if masks is None else masks[chunk]
            parts.append(policy.act(states.observations[chunk], group_level, mask).numpy())
    actions = np.concatenate(parts)[order.argsort()]
    return {**states.cells, **layout.action_columns(actions)}


def masks_in(states: Candidates, layout: Layout) -> np.ndarray:
    """The masks `[C, A]` in the columns `action_mask_0` and so on, in the order of the actions."""
    names = [f"{MASK}_{place}" for place in range(layout.num_actions)]
    cells = {column_key(name): texts for name, texts in states.cells.items()}
    if missing := [name for name in names if column_key(name) not in cells]:
        raise InputError(
            f"--mask needs a column of 0 or 1 for each action; the file lacks {listing(missing)}."
        )
    masks = np.stack([_flags(name, cells[column_key(name)]) for name in names], 1)
    if not masks.any(1).all():
        raise InputError(f"The mask of state {masks.any(1).argmin() + 1:,} allows no action.")
    return masks


def _flags(name: str, cells: np.ndarray) -> np.ndarray:
    texts, codes = np.unique(cells.astype(str), return_inverse=True)
    flags = [_FLAGS.get(text.strip().casefold()) for text in texts]
    if None in flags:
        text = str(texts[flags.index(None)])
        raise InputError(f"The column {name} holds {quoted(text)}; it must hold 0 or 1.")
    return np.array(flags)[codes]
