"""The own policies of live sources, beside random actions and the user's controller.

No optimum of a live task is known, so these two are what a return can be measured against.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.episodes import Episodes
from mtrl.core.experience import INFO
from mtrl.core.simulator import Spec
from mtrl.evaluation.live import LiveEvaluator
from mtrl.evaluation.score import Levels, Score
from mtrl.rehearsal.driver import LARGE_GAP, POOR_SOURCES

# Nothing is said on fewer episodes.
_FEWEST = 5
# A policy beats random actions by so many standard errors. Any claim against it needs more.
_LIKELY = 1.28
_CLEAR = 2.0
# The learning curve is cut into so many parts, of which the last two are compared.
_PARTS = 5
# A rise between those counts from this share of the policies' gain over random actions.
_RISE = 0.1


class SourceEvaluator(LiveEvaluator):
    """Also plays random actions and any `controller`, from the same seeds as each policy."""

    @property
    def _yardsticks(self) -> list[str]:
        return ["random", "controller"] if self.controller else ["random"]

    def cost(self, tasks: Sequence[int], policies: int) -> int:
        return super().cost(tasks, policies * (1 + len(self._yardsticks)))

    def _score(self, task: int, policy: Levels) -> Score:
        yardsticks = {name: self.yardstick(task, name) for name in self._yardsticks}
        return replace(super()._score(task, policy), yardsticks=yardsticks)


def entry_of(name: str, score: Score) -> dict[str, Any]:
    """One entry of `source.per_task`."""
    return {
        "name": name,
        "value": score.value,
        "random_value": score.yardsticks.get("random", Score()).value,
        "controller_value": score.yardsticks.get("controller", Score()).value,
        "success": score.extras.get("success"),
        "controller_success": score.yardsticks.get("controller", Score()).extras.get("success"),
        **{key: value for key, value in score.extras.items() if key.startswith(INFO)},
    }


def learning_curve(rows: Transitions, on_policy: Tensor, spec: Spec) -> list[np.ndarray]:
    """The returns of the episodes that are `on_policy [M]`, in each fifth of their source's steps.

    Each source's `rows` are together, and in the order in which they were played.
    """
    episodes = Episodes.of(rows, spec)
    ends, returns = episodes.ends, episodes.totals[:, -1]
    tasks, steps = rows.tasks[ends], rows.tasks.bincount()
    after = steps.cumsum(0)[tasks] - ends - 1
    parts = (_PARTS * (1 - (after + episodes.lengths / 2) / steps[tasks])).long()
    kept = on_policy[ends] & episodes.whole(torch.ones_like(on_policy[ends]))
    return [returns[kept & (parts == part)].cpu().numpy() for part in range(_PARTS)]


def check_sources(scores: Sequence[Score], curve: Sequence[np.ndarray] = ()) -> Iterator[str]:
    """What the sources' `scores` and their learning `curve` show to be wrong, and what to do."""
    for key in (key for key in scores[0].extras if key.startswith(INFO)) if scores else ():
        if all(score.extras[key] is None for score in scores):
            name = key.removeprefix(INFO)
            yield f"evaluation.info has {name!r}, but no step's info had a number under that key."
    values = np.array([score.returns for score in scores]).ravel()
    if len(values) < _FEWEST:
        return
    random = _returns_of("random", scores)
    controller = (
        _returns_of("controller", scores) if "controller" in scores[0].yardsticks else values
    )
    behind = (controller - values).mean() > LARGE_GAP * (controller - random).mean()
    if behind and _lead(controller - values) > _CLEAR:
        yield (
            f"{POOR_SOURCES}: they return {values.mean():.4g}, where env.controller returns "
            f"{controller.mean():.4g} and random actions {random.mean():.4g}. New tasks are "
            "unlikely to fare better, so keep the controller, or raise source.samples."
        )
    elif _lead(values - random) < _LIKELY:
        yield (
            f"{POOR_SOURCES}: they return {values.mean():.4g}, which is not clearly above the "
            f"{random.mean():.4g} of random actions. Unless those already solve the tasks, raise "
            "source.samples, or check that env.horizon lets an episode reach its reward."
        )
    # Where every episode matches the best that was ever seen, it was the exploring that improved.
    if not curve or values.min() == values.max() == np.concatenate(curve).max(initial=-np.inf):
        return
    if _still_rises(curve[-2], curve[-1], least=_RISE * (values - random).mean()):
        yield (
            "The sources' own policies were still improving: their return while exploring rose "
            f"from {curve[-2].mean():.4g} to {curve[-1].mean():.4g} in the last fifth of their "
            "steps. Raise source.samples."
        )


def _returns_of(yardstick: str, scores: Sequence[Score]) -> np.ndarray:
    return np.array([score.yardsticks[yardstick].returns for score in scores]).ravel()


def _lead(differences: np.ndarray) -> float:
    """z = Σd / √Σd² of paired `differences`, which is about standard normal if signs are random.

    One task with large returns can drown all others, so the z of the signs alone counts too.
    """
    if differences.sum() <= 0:
        return 0.0
    return max(float(d.sum() / np.linalg.norm(d)) for d in (differences, np.sign(differences)))


def _still_rises(earlier: np.ndarray, later: np.ndarray, least: float) -> bool:
    """Whether the mean rose by more than `least`, and clearly so by Welch's standard error."""
    if min(len(earlier), len(later)) < _FEWEST:
        return False
    error = sum(each.var(ddof=1) / len(each) for each in (earlier, later)) ** 0.5
    return bool(later.mean() - earlier.mean() > max(least, _CLEAR * error))
