"""A family of Gymnasium envs, as `env=episodic` names it."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium

from mtrl.access.controller import Teacher
from mtrl.access.descriptors import located_describer
from mtrl.access.envs import Env
from mtrl.access.task_set import checked_names
from mtrl.core.errors import InputError, check_int
from mtrl.core.recipes import locate, parameters_of


class Episodic:
    """Tasks that are used through `reset` and `step` alone. Give either `make` or `id`.

    Args:
        make: The path of a function from a task's number to its env. If that names an argument
            `seed`, it is given the run's.
        num_tasks: How many tasks `make` has. By default it is as many as the run asks for.
        id: The name of a registered env.
        tasks: For `id`, each task's keyword arguments.
        kwargs: Keyword arguments that all tasks share.
        action_bounds: `[low, high]`, for a Box of actions that has no bounds of its own.
        controller: The path of the user's present way to act, which is a `Controller`.
        demonstrations: Its episodes on each source. By default they take a share of the steps.
        names: One for each task.
        describe: The path of a function from a task's number to the numbers known about it.
        workers: How many processes step the sources.
        num_sources: How many the run asks for, if it says, as for `num_targets`.

    Example:
        >>> family = Episodic(id="FrozenLake-v1", tasks=[{"is_slippery": False}, {}], horizon=20)
        >>> family.num_tasks, family(1).observation_space
        (2, Discrete(16))
    """

    def __init__(
        self,
        *,
        horizon: int,
        make: str | None = None,
        num_tasks: int | None = None,
        id: str | None = None,
        tasks: Sequence[Mapping[str, Any]] = (),
        kwargs: Mapping[str, Any] | None = None,
        discount: float = 1.0,
        action_bounds: Any = None,
        controller: str | None = None,
        demonstrations: int | None = None,
        names: Sequence[str] | None = None,
        describe: str | None = None,
        workers: int = 1,
        seed: int = 0,
        num_sources: int | None = None,
        num_targets: int = 0,
    ) -> None:
        self.horizon = check_int("env.horizon", horizon)
        self.discount = discount
        self.action_bounds = action_bounds
        self.workers = workers
        self.controller = None if controller is None else locate("env", controller, "controller")
        if demonstrations is not None and controller is None:
            raise InputError(
                "env.demonstrations counts episodes of env.controller, which is not set."
            )
        self.teacher = Teacher(self.controller, demonstrations) if self.controller else None
        self._names = names
        self.describe = located_describer(describe, seed)
        if not all(isinstance(each, Mapping) for each in [kwargs or {}, *tasks]):
            raise InputError("env.kwargs and each of env.tasks must be keywords, as {size: 5}.")
        shared = dict(kwargs or {})
        if (make is None) == (id is None) or (make and tasks) or (id and num_tasks):
            raise InputError(
                "env=episodic needs either env.make=module.function with env.num_tasks, "
                "or env.id with env.tasks."
            )
        self._tasks = [shared | dict(each) for each in tasks]
        self._make: Callable[[int], Env] = partial(self._make_registered, str(id))
        if make is None:
            self.num_tasks = check_int("The number of env.tasks", len(tasks))
            return
        function = locate("env", make, "make")
        offered = {"seed": seed} if "seed" in parameters_of(function) else {}
        self._make = partial(function, **offered | shared)
        if num_tasks is None and num_sources is not None:
            num_tasks = num_sources + num_targets
        self.num_tasks = check_int("env.num_tasks", num_tasks, 1, 200_000)

    def names(self, tasks: Sequence[int]) -> list[str] | None:
        """Those of some `tasks`, if the user gave any."""
        if self._names is None:
            return None
        names = checked_names(self._names, range(self.num_tasks))
        return [names[task] for task in tasks]

    def __call__(self, task: int) -> Env:
        return self._make(task)

    def task_id(self, task: int) -> str | None:
        """Equal for tasks with equal keywords. Those that have none may still differ by chance."""
        keywords = self._tasks[task] if self._tasks else None
        return json.dumps(keywords, sort_keys=True, default=str) if keywords else None

    def _make_registered(self, name: str, task: int) -> Env:
        """The horizon takes the place of the env's own time limit."""
        limit: dict[str, Any] = {"max_episode_steps": self.horizon}
        return gymnasium.make(name, **limit | self._tasks[task])
