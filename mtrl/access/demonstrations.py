"""What the user already has for their live sources: logs, and a controller to play."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from mtrl.access.controller import Controller, ControllerActor
from mtrl.access.envs import Envs
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError, check_int
from mtrl.core.seeding import stream
from mtrl.files import Layout, Log, read_log
from mtrl.files.names import column_key, is_number, label_key, listing, lookalikes, quoted

# Unless the user counts the controller's episodes, they take this share of a source's steps.
_SHARE = 0.15
# Every second one has this noise on continuous actions in [−1, 1], and so shows how to recover.
_NOISE = 0.2


@dataclass(frozen=True)
class Teacher:
    """A `controller` that plays so many `episodes` of each source, if that is given."""

    controller: Controller
    episodes: int | None = None

    def __post_init__(self) -> None:
        if self.episodes is not None:
            check_int("env.demonstrations", self.episodes, 0)

    def steps(self, samples: int, horizon: int) -> int:
        """The most that it takes of a source's `samples`."""
        if self.episodes is None:
            return min(max(round(_SHARE * samples / horizon), 1) * horizon, samples // 2)
        if self.episodes * horizon > samples:
            raise InputError(
                f"env.demonstrations is {self.episodes}, which may take "
                f"{self.episodes * horizon:,} steps of each source, but source.samples is "
                f"{samples:,}."
            )
        return self.episodes * horizon


class Demonstrator(ControllerActor):
    """Plays a source's episode with this `number`."""

    def __init__(self, teacher: Teacher, envs: Envs, task: int, number: int, seed: int) -> None:
        super().__init__(teacher.controller, envs, task)
        self._box = envs.layout.box if number % 2 else None
        self._generator = stream(seed, "demonstration", task, number)

    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> Any:
        action = super().act(observation, mask)
        if self._box is None:
            return action
        noise = _NOISE * torch.randn(1, self._box.size, generator=self._generator)
        return self._box.from_unit(self._box.to_unit(torch.tensor(action)[None]) + noise)[0].numpy()


def read_sources(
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


def owners_of(log: Log, indices: Sequence[int], names: Sequence[str]) -> np.ndarray:
    """The source `[M]` of each row, as the family numbers it. The log names or numbers them."""
    if len(indices) > 1 and not log.has_task_column:
        raise InputError(
            "The logs do not say which source each row is from. Add a column 'task', or name "
            "theirs in source.columns.task."
        )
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
                f"The logs have the task {quoted(name)}, which is no source. "
                f"Those are {listing(names)}. Leave out the rows of targets and of other tasks."
            )
        owners.append(owner)
    return np.take(owners, log.tasks)


def logged_rows(
    log: Log, owners: np.ndarray, indices: Sequence[int], envs: Envs
) -> Transitions | None:
    """Those of the tasks with these `indices`, which they number from 0, episode by episode."""
    places = np.full(max(*indices, owners.max()) + 1, -1)
    places[[*indices]] = range(len(indices))
    tasks = places[owners]
    order = np.lexsort((tasks if log.episodes is None else log.episodes, tasks))
    if not len(order := order[tasks[order] >= 0]):
        return None
    if not envs.knows_origin:
        envs.find_origin(log.observations.astype(np.float64))
    log, layout = log.rows(order), envs.layout
    actions = log.actions if layout.box else log.layout.own_action(log.actions)
    return Transitions(
        tasks=torch.from_numpy(tasks[order]),
        observations=torch.from_numpy(layout.prepared(log.observations)),
        actions=torch.from_numpy(actions),
        rewards=torch.from_numpy(log.rewards),
        next_observations=torch.from_numpy(layout.prepared(log.next_observations)),
        terminated=torch.from_numpy(log.terminated),
        num_tasks=len(indices),
    )
