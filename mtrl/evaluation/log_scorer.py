"""Scores policies by their tasks' own logs."""

from collections.abc import Sequence

import numpy as np

from mtrl.access.logged import Logged
from mtrl.core.policy import Policy
from mtrl.evaluation.off_policy import estimate_value
from mtrl.evaluation.score import Levels, Refit, Score, Scorer


class OffPolicyEvaluator(Scorer):
    """Estimates values from the tasks' own log. Without truth, gaps are unknown."""

    def __init__(self, tasks: Logged, seed: int = 0) -> None:
        self._tasks, self._seed = tasks, seed
        self._episodes = [tasks.episodes.of_task(task) for task in tasks.indices]
        for own in self._episodes:
            own.data(tasks.spec)  # A task that lacks a level is refused now.

    def score(
        self, tasks: Sequence[int], policies: Sequence[Levels], refit: Refit | None = None
    ) -> list[Score]:
        assert refit is not None
        spec, log, scores = self._tasks.spec, self._tasks.log, []
        untried = self._tasks.untried()
        for task, levels in zip(tasks, policies, strict=True):
            own = self._episodes[task]
            estimate = estimate_value(spec, own, Policy(spec, levels), refit, self._seed)
            logged = float(own.returns[own.first].mean())
            extras = {
                "task_name": log.task_names[task],
                "estimated_value": estimate.value,
                "estimated_value_low": estimate.low,
                "estimated_value_high": estimate.high,
                "verdict": estimate.verdict,
                "reason": estimate.reason,
                "sensitivity": estimate.sensitivity,
                "improvement": estimate.improvement,
                "improvement_low": estimate.improvement_low,
                "improvement_high": estimate.improvement_high,
                "thin_evidence": estimate.thin,
                "bellman_error": estimate.bellman_error,
                "logged_return": None if log.episodes is None else logged,
                "uncovered_actions": [
                    log.layout.labels[a] for a in np.flatnonzero(untried[task]).tolist()
                ],
            }
            thin = f"The evidence is too thin to estimate the value: {estimate.thin}."
            scores.append(Score(extras=extras, warnings=[thin] if estimate.thin else []))
        return scores
