"""Evaluation by playing episodes of live tasks."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from mtrl.access.controller import Controller, ControllerActor
from mtrl.access.episodic import LiveTasks
from mtrl.core.experience import FINAL_SUCCESS, INFO, Actor, Experience, RandomActor, return_of
from mtrl.core.policy import action_of
from mtrl.core.seeding import derive_seed
from mtrl.evaluation.score import Levels, Refit, Score, Scorer


class LiveEvaluator(Scorer):
    """Plays `episodes` of each policy, with the same seeds for all policies of a task."""

    def __init__(
        self, tasks: LiveTasks, episodes: int, controller: Controller | None = None
    ) -> None:
        self.episodes = episodes
        self.controller = controller
        self._tasks = tasks
        self._scored = Counter[int]()

    def cost(self, tasks: Sequence[int], policies: int) -> int:
        return len(tasks) * policies * self.episodes * self._tasks.spec.horizon

    def score(
        self, tasks: Sequence[int], policies: Sequence[Levels], refit: Refit | None = None
    ) -> list[Score]:
        return [self._score(task, policy) for task, policy in zip(tasks, policies, strict=True)]

    def yardstick(self, task: int, name: str) -> Score:
        """The score of "random" actions or of the "controller", from the policies' seeds."""
        tasks, controller = self._tasks, self.controller

        def actor_of(episode: int) -> Actor:
            if name == "random":
                return RandomActor(tasks.spec, derive_seed(tasks.seed, name, task, episode))
            assert controller is not None
            return ControllerActor(controller, tasks.envs, task)

        return self._play(task, name, actor_of)

    def _score(self, task: int, policy: Levels) -> Score:
        self._scored[task] += 1
        return self._play(task, f"policy {self._scored[task]}", lambda _: Greedy(policy))

    def _play(self, task: int, name: str, actor_of: Callable[[int], Actor]) -> Score:
        """Each episode has the actor of its number, and the journal keeps all under `name`."""
        if not self.episodes:
            return Score(extras=dict.fromkeys(["steps", "terminated", "success"]))
        tasks = self._tasks.open(self.journal, "rollouts", f"{name}/")
        place = tasks.indices.index(task)
        try:
            played = [tasks.episode(place, (n,), actor_of(n)) for n in range(self.episodes)]
        finally:
            self.queries += tasks.queries[place]
        returns = np.array([return_of(steps, tasks.spec.discount) for steps in played])
        extras = {
            "steps": fmean(map(len, played)),
            "terminated": fmean(steps[-1].terminated for steps in played),
            "success": _success(played),
        }
        for key in (key for key in tasks.envs.scored if key != "success"):
            shown = (_shown(steps, key) for steps in played)
            last = [values[-1] for values in shown if values and np.isfinite(values[-1])]
            extras[INFO + key] = fmean(last) if last else None
        error = float(returns.std(ddof=1) / len(returns) ** 0.5) if len(returns) > 1 else None
        return Score(float(returns.mean()), error, extras=extras, returns=returns.tolist())


def _shown(steps: Sequence[Experience], key: str) -> list[float]:
    return [step.info[key] for step in steps if step.info and key in step.info]


def _success(played: Sequence[Sequence[Experience]]) -> float | None:
    """The share of the episodes that succeeded, if the env tells."""
    flags: list[Any] = [{step.success for step in steps} - {None} for steps in played]
    if not any(flags):
        flags = [_shown(steps, FINAL_SUCCESS)[-1:] for steps in played]
    return fmean(map(any, flags)) if any(flags) else None


class Greedy:
    """Plays the greedy policy of some `levels`, and learns nothing."""

    def __init__(self, levels: Levels) -> None:
        self._levels = levels
        self._time = 0
        self._previous = np.zeros(0)

    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> Any:
        previous = self._previous if self._time else observation
        return action_of(self._levels[self._time], observation, mask, previous)

    def observe(self, step: Experience) -> None:
        self._time = 0 if step.last else self._time + 1
        self._previous = step.observation
