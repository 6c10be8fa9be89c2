"""A family that the user lists: one Gymnasium id, and keyword arguments for each task."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import torch

from mtrl.core.errors import InputError
from mtrl.envs.toy_text import ToyText


class GymnasiumTables(ToyText):
    """Tasks made by `gymnasium.make(id, **kwargs, **task)`, for any id that has a `P` table.

    All tasks need the same numbers of states and actions. The table must describe the whole task,
    so FrozenLake's `map_name=None`, Taxi's `fickle_passenger` and `max_episode_steps` are refused.
    A `RewardWrapper` is applied to the table, but other wrappers that change the task need
    `Episodic`.

    Args:
        id: A registered Gymnasium id.
        horizon: H. It replaces the environment's own time limit.
        tasks: The keyword arguments of each task, which override `kwargs`. Targets come last.
        kwargs: The keyword arguments that all tasks share.

    Example:
        >>> rates = [{"success_rate": rate} for rate in (0.5, 0.7, 0.9)]
        >>> GymnasiumTables("FrozenLake-v1", 20, rates, {"map_name": "8x8"}).num_states
        64
    """

    def __init__(
        self,
        id: str,
        horizon: int,
        tasks: Sequence[Mapping[str, Any]] = (),
        kwargs: Mapping[str, Any] | None = None,
        discount: float = 1.0,
        device: torch.device | str = "cpu",
    ) -> None:
        if not isinstance(id, str):
            raise InputError(f"env.id is {id!r}; it must be a Gymnasium id, such as Taxi-v4.")
        if not isinstance(tasks, Sequence) or isinstance(tasks, str) or not tasks:
            raise InputError(
                f"env.tasks is {tasks!r}; it must list each task's keyword arguments for {id}, "
                "with the target.tasks targets last. For FrozenLake-v1, for example: "
                "'env.tasks=[{success_rate:0.6},{success_rate:0.9},{success_rate:0.8}]' "
                "target.tasks=1"
            )
        shared = _keywords("env.kwargs", {} if kwargs is None else kwargs)
        self._id = id
        self.tasks = [shared | _keywords(f"env.tasks[{i}]", task) for i, task in enumerate(tasks)]
        super().__init__(len(self.tasks), horizon, discount, device)
        for task in range(self.num_tasks):
            self._check_task(task)

    def gymnasium_env(self, task: int) -> gymnasium.Env[Any, Any]:
        try:
            return gymnasium.make(self._id, max_episode_steps=self._horizon, **self.tasks[task])
        except Exception as error:
            raise InputError(
                f"Gymnasium cannot make env.id={self._id} with the arguments of "
                f"env.tasks[{task}], {self.tasks[task]}. {type(error).__name__}: {error}"
            ) from error

    def _check_task(self, task: int) -> None:
        """Refuse a task of another size than the first, or one that cannot be made again."""
        tables = self._tables[task]
        size, num_actions, _ = tables.probabilities.shape
        if (size, num_actions) != (self.num_states, self.spec.num_actions):
            raise InputError(
                f"env.tasks[{task}] has {size} states and {num_actions} actions; all tasks must "
                f"have the first one's {self.num_states} and {self.spec.num_actions}."
            )
        again = self._make_tables(task)
        if not all(map(torch.equal, vars(tables).values(), vars(again).values())):
            raise InputError(
                f"env.tasks[{task}] is {self.tasks[task]}, which gives different tables each time "
                "it is made. Its arguments must fix the task: for FrozenLake, give a desc or a "
                "map_name."
            )


def _keywords(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} is {value!r}; it must map keywords to values, as in {{key: 1}}.")
    if "max_episode_steps" in value:
        raise InputError(f"{name} sets max_episode_steps; set env.horizon instead.")
    return dict(value)
