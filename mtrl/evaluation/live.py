"""Evaluation by playing episodes of live tasks."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mtrl.access.episodic import LiveTasks
from mtrl.core.experience import Experience, return_of
from mtrl.core.policy import action_of
from mtrl.evaluation.rollouts import check_episodes
from mtrl.evaluation.score import Levels, Refit, Score, Scorer


class LiveEvaluator(Scorer):
    """Plays `episodes` of each policy, with the same seeds for all policies of a task."""

    def __init__(self, tasks: LiveTasks, episodes: int) -> None:
        self._tasks, self.episodes, self._scored = tasks, check_episodes(episodes), Counter[int]()

    def cost(self, tasks: Sequence[int], policies: int) -> int:
        return len(tasks) * policies * self.episodes * self._tasks.spec.horizon

    def score(
        self, tasks: Sequence[int], policies: Sequence[Levels], refit: Refit | None = None
    ) -> list[Score]:
        return [self._score(task, policy) for task, policy in zip(tasks, policies, strict=True)]

    def _score(self, task: int, policy: Levels) -> Score:
        if not self.episodes:
            return Score(extras={"steps": None, "terminated": None})
        self._scored[task] += 1
        tasks = self._tasks.open(self.journal, "rollouts", f"policy {self._scored[task]}/")
        place, actor = tasks.indices.index(task), Greedy(policy)
        try:
            played = [tasks.episode(place, (episode,), actor) for episode in range(self.episodes)]
        finally:
            self.queries += tasks.queries[place]
        returns = np.array([return_of(steps, tasks.spec.discount) for steps in played])
        lengths, ends = np.mean(
            [(len(steps), steps[-1].terminated) for steps in played], 0
        ).tolist()
        error = float(returns.std(ddof=1) / len(returns) ** 0.5)
        extras = {"steps": lengths, "terminated": ends}
        return Score(float(returns.mean()), error, extras=extras, returns=returns.tolist())


class Greedy:
    """Plays the greedy policy of some `levels`, and learns nothing."""

    def __init__(self, levels: Levels) -> None:
        self._levels, self._time = levels, 0

    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> Any:
        return action_of(self._levels[self._time], observation, mask)

    def observe(self, step: Experience) -> None:
        self._time = 0 if step.last else self._time + 1
