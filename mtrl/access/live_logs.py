"""The user's logs of live tasks, as the rows that those tasks' envs would have given."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mtrl.access.envs import Envs
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError
from mtrl.files import Layout, Log, read_log
from mtrl.files.names import column_key, is_number, label_key, listing, lookalikes, quoted


class LiveLogs:
    """A `log` of the tasks with these `indices` and `names`, whose `role` is source or target.

    Attributes:
        shares: How many rows each task has, by its name.
    """

    def __init__(self, log: Log, indices: Sequence[int], names: Sequence[str], role: str) -> None:
        self._log = log
        self._owners = _owners_of(log, indices, names, role)
        counts = Counter(self._owners.tolist())
        self.shares = {names[indices.index(index)]: rows for index, rows in counts.items()}

    def rows(self, indices: Sequence[int], envs: Envs) -> Transitions | None:
        """Those of the tasks with these `indices`, which they number from 0, episode by episode."""
        log, owners = self._log, self._owners
        places = np.full(max(*indices, owners.max()) + 1, -1)
        places[[*indices]] = range(len(indices))
        tasks = places[owners]
        order = np.lexsort((tasks if log.episodes is None else log.episodes, tasks))
        if not len(order := order[tasks[order] >= 0]):
            return None
        if not envs.knows_origin:
            envs.find_origin(log.observations.astype(np.float64))
        log, layout = log.rows(order), envs.layout
        return Transitions(
            tasks=torch.from_numpy(tasks[order]),
            observations=torch.from_numpy(layout.prepared(log.observations)),
            actions=torch.from_numpy(log.own_actions),
            rewards=torch.from_numpy(log.rewards),
            next_observations=torch.from_numpy(layout.prepared(log.next_observations)),
            terminated=torch.from_numpy(log.terminated),
            num_tasks=len(indices),
        )


def read_live_log(
    logs: Any, layout: Layout, columns: Any = None, episode_end: str | None = None
) -> Log:
    """`logs` in any form, or a `Log`. Messages name the keys of `source`, not of `env`."""
    if isinstance(logs, Log):
        if logs.layout.observation_shape != layout.observation_shape:
            raise InputError("The log has other observations than the envs. Pass its path instead.")
        return logs
    try:
        log = read_log(logs, columns=columns, layout=layout, episode_end=episode_end)
    except InputError as error:
        raise InputError(_of_source(str(error))) from error
    return replace(log, notes=[*map(_of_source, log.notes)])


def _of_source(message: str) -> str:
    message = re.sub(r"env\.num_actions [a-z ]*", "Actions are numbered as in the env", message)
    return re.sub(r"env\.(?=columns|episode_end)", "source.", message)


def _owners_of(log: Log, indices: Sequence[int], names: Sequence[str], role: str) -> np.ndarray:
    """The task `[M]` of each row, as the family numbers it. The log names or numbers them."""
    if not log.has_task_column:
        if len(indices) > 1:
            raise InputError(
                f"The logs do not say which {role} each row is from. Add a column 'task', or name "
                "theirs in source.columns.task."
            )
        return np.full(len(log.tasks), indices[0])
    exact = {str(index): index for index in indices}
    exact |= {label_key(name): index for name, index in zip(names, indices, strict=True)}
    alike = {*lookalikes(names)}
    loose = {
        column_key(n): index for n, index in zip(names, indices, strict=True) if n not in alike
    }
    owners = []
    for name in log.task_names:
        spelt = None if is_number(name) else loose.get(column_key(name))
        if (owner := exact.get(label_key(name), spelt)) is None:
            raise InputError(
                f"The logs have the task {quoted(name)}, which is no {role}. Those are "
                f"{listing(names)}. source.logs takes the rows of sources, and target.logs those "
                "of targets."
            )
        owners.append(owner)
    return np.take(owners, log.tasks)
