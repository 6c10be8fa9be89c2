"""A policy's actions for a file of states, in the user's own labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mtrl.core.errors import InputError
from mtrl.core.policy import Policy
from mtrl.files import Layout
from mtrl.files.trials import Candidates

_CHUNK = 16_384


def predictions(
    states: Candidates,
    layout: Layout,
    policy_for: Callable[[str | None], Policy[Any]],
    by_row: bool,
    task: str | None = None,
    level: int | None = None,
) -> dict[str, np.ndarray]:
    """The columns of `states`, followed by those of the actions.

    Args:
        policy_for: Gives a task's policy, by its name.
        by_row: Whether the file's own task column, if it has one, takes the place of `task`.
        level: That of all rows, in place of the file's own.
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
        chunks = torch.from_numpy(states.observations[rows]).split(_CHUNK)
        parts += [policy.act(chunk, group_level).numpy() for chunk in chunks]
    actions = np.concatenate(parts)[order.argsort()]
    return {**states.cells, **layout.action_columns(actions)}
