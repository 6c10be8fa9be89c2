"""The user's present way to act, which speaks the env's own observations and actions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mtrl.access.envs import Envs, blaming
from mtrl.core.errors import InputError
from mtrl.core.experience import Experience

# Is called with a task's number at each episode's start, and gives observation ↦ action.
Controller = Callable[[int], Callable[[Any], Any]]


class ControllerActor:
    """Plays one episode of a `task`, on what its env has just shown."""

    def __init__(self, controller: Controller, envs: Envs, task: int) -> None:
        self._controller = controller
        self._envs = envs
        self._task = task
        self._rule: Callable[[Any], Any] | None = None

    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> Any:
        with blaming(f"env.controller failed on task {self._task}."):
            if self._rule is None:
                self._rule = self._controller(self._task)
            if not callable(self._rule):
                raise InputError(
                    f"It returned {self._rule!r:.200}; it must return a function from an "
                    "observation to an action."
                )
            given = self._rule(self._envs.observations[self._task])
            action = self._envs.layout.checked_action(given)
            if mask is not None and not mask[action]:
                raise InputError(f"It chose {given!r:.80}, which the action mask rules out.")
        return action

    def observe(self, step: Experience) -> None:
        pass


def check_controller(controller: Controller, envs: Envs, task: int) -> None:
    """Have it choose an episode's first action. No step is taken."""
    ControllerActor(controller, envs, task).act(*envs.reset(task, seed=0))
