"""The user's present way to act, which speaks the env's own observations and actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mtrl.access.envs import Envs, blaming
from mtrl.core.belief import ActingBelief
from mtrl.core.errors import InputError, check_int
from mtrl.core.experience import Experience
from mtrl.core.seeding import stream

# Is called with a task's number at each episode's start, and gives observation ↦ action.
Controller = Callable[[int], Callable[[Any], Any]]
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


class ControllerActor:
    """Plays one episode of a `task`, on what its env has just shown. A `pupil` sees its steps."""

    def __init__(
        self, controller: Controller, envs: Envs, task: int, pupil: ActingBelief | None = None
    ) -> None:
        self._pupil = pupil
        self._controller = controller
        self._envs = envs
        self._task = task
        self._rule: Callable[[Any], Any] | None = None

    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> Any:
        failed = f"env.controller failed on task {self._task}"
        if self._rule is None:
            with blaming(f"{failed}. It gets that number, and must return a function."):
                self._rule = self._controller(self._task)
        with blaming(f"{failed}."):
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
        if self._pupil is not None:
            self._pupil.observe(step, shown=True)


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


def check_controller(controller: Controller, envs: Envs, task: int) -> None:
    """Have it choose an episode's first action. No step is taken."""
    ControllerActor(controller, envs, task).act(*envs.reset(task, seed=0))
