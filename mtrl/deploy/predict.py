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
    names, owners = (
        ([task], 0) if tasks is None else np.unique(tasks.astype(str), return_inverse=True)
    )
    levels = np.zeros(len(states), int) if states.levels is None or level else states.levels
    keys = owners * (levels.max() + 1) + levels
    order, parts = keys.argsort(kind="stable"), []
    policies = [policy_for(name and str(name)) for name in names]
    if levels.max() > (horizon := policies[0].spec.horizon):
        raise InputError(
            f"The file has levels up to {levels.max()}, and the policy up to {horizon}. Give one "
            "for all rows with --level."
        )
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        owner, own = divmod(int(keys[rows[0]]), int(levels.max()) + 1)
        policy = replace(policies[owner], encode=None)  # The states are encoded already.
        chunks = torch.from_numpy(states.observations[rows]).split(_CHUNK)
        parts += [policy.act(chunk, own or level).numpy() for chunk in chunks]
    actions = np.concatenate(parts)[order.argsort()]
    return {
        **states.cells,
        **layout.action_columns(actions if layout.box else _logged(layout, actions)),
    }


def _logged(layout: Layout, actions: np.ndarray) -> np.ndarray:
    """A policy's actions as a log numbers them. An env's first action is in their names."""
    return actions - layout.first_action if layout.action_names else actions
