"""A policy's value from a log alone, and whether it beats the rule that made the log."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from mtrl.access.logged import FEWEST_UNITS, Episodes, Logged
from mtrl.core.policy import Policy
from mtrl.core.seeding import stream
from mtrl.core.simulator import Spec
from mtrl.evaluation.doubly_robust import Judge, Judgement
from mtrl.evaluation.score import Levels, Refit, Score, Scorer
from mtrl.linalg.distinct import fingerprints

_FOLDS = 5
# Evidence is thin if more than this share of the policy's steps would be outside the log.
_MAX_UNSUPPORTED = 0.25
# The estimate reads about so many rows times H, within these bounds on the rows. Where there are
# only so many distinct states, rows are cheap and it reads the most.
_WORK, _FEWEST_ROWS, _MOST_ROWS, _FEW_STATES = 200_000, 20_000, 100_000, 5000
# Logged returns stand for the logging rule if this share of episodes lasts H steps or terminates.
_COMPLETE = 0.95


@dataclass(frozen=True)
class Estimate:
    """What a log says about a policy. If the evidence is `thin`, that says why there is no more.

    Attributes:
        value: The expected return, with the 95% interval from `low` to `high`.
        bellman_error: The root mean square of Q − (r + γV) on held-out rows, over all levels.
        improvement: The value less that of the rule that made the log, with its 95% interval.
    """

    value: float | None = None
    low: float | None = None
    high: float | None = None
    bellman_error: float | None = None
    thin: str | None = None
    improvement: float | None = None
    improvement_low: float | None = None
    improvement_high: float | None = None

    @property
    def verdict(self) -> Literal["better", "worse", "unsure"]:
        """Whether the policy beats the rule that made the log."""
        if self.improvement_low is not None and self.improvement_low > 0:
            return "better"
        return "worse" if (self.improvement_high or 0) < 0 else "unsure"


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
        untried = [()] * len(self._episodes) if spec.box else self._tasks.untried()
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
            scores.append(
                Score(extras=extras, warnings=[thin] if estimate.thin and not spec.box else [])
            )
        return scores


def estimate_value(
    spec: Spec, log: Episodes, policy: Policy, solve: Refit, seed: int = 0
) -> Estimate:
    """The value of the `policy` that `solve` finds from all of `log`.

    The rows that chose a policy would flatter it. So each fold of the units judges the policy that
    `solve` finds without it, and the interval allows for how much those differ from `policy`.
    """
    if spec.box is not None:
        return Estimate(thin="no log covers the continuous actions that another policy would take")
    count = int(log.units.max()) + 1
    if count < FEWEST_UNITS:
        why = f"there are only {count} episodes or independent rows, and {FEWEST_UNITS} are needed"
        return Estimate(thin=why)
    rank = torch.randperm(count, generator=stream(seed, "folds")).to(log.units.device)[log.units]
    few = len(fingerprints(log.rows.observations[:_MOST_ROWS]).unique()) <= _FEW_STATES
    rows = _MOST_ROWS if few else min(max(_WORK // spec.horizon, _FEWEST_ROWS), _MOST_ROWS)
    count = min(max(count * rows // len(rank), FEWEST_UNITS), count)
    log = replace(log, units=rank)[rank < count]
    folds = [log.units % _FOLDS == fold for fold in range(_FOLDS)]
    if any(
        len(log.stages[~held].unique()) < len(spec.stages) or not log.first[held].any()
        for held in folds
    ):
        return Estimate(thin="too few of the episodes reach every level")

    judge = Judge(spec, log, policy)
    final = judge(judge.greedy(policy), torch.zeros_like(log.first))
    if not final.unsupported <= _MAX_UNSUPPORTED:
        why = f"{final.unsupported:.0%} of the policy's steps would be at pairs that the log lacks"
        return Estimate(thin=why)
    found = [judge(judge.greedy(solve(log[~held].data(spec))), held) for held in folds]
    own, error = _cross_fitted(log, found), fmean(each.bellman_error for each in found) ** 0.5
    logged, misfit = _logging_rule(spec, log, judge)
    doubt = fmean((each.weighted - final.weighted) ** 2 for each in found) / 2 + final.blind

    def interval(figure: _Figure) -> tuple[float, float, float]:
        margin = float(stdtrit(count - _FOLDS, 0.975)) * (figure.variance + doubt) ** 0.5 + misfit
        return figure.value, figure.value - margin, figure.value + margin

    value, low, high = interval(own)
    rewards = log.rows.rewards
    room = float(rewards.max().clamp(min=0) - rewards.min().clamp(max=0)) * spec.horizon
    if not high - low <= room:
        why = "the log's actions are so unlike the policy's that any return would fit"
        return Estimate(bellman_error=error, thin=why)
    return Estimate(value, low, high, error, None, *interval(own - logged))


@dataclass(frozen=True)
class _Figure:
    """An estimate, and how much each unit moves it, `[U]`. A unit's rows may be dependent."""

    value: float
    influence: Tensor

    def __sub__(self, other: "_Figure") -> "_Figure":
        return _Figure(self.value - other.value, self.influence - other.influence)

    @property
    def variance(self) -> float:
        return float(self.influence.var() * len(self.influence))


def _mean_over_starts(log: Episodes, values: Tensor, starts: Tensor) -> _Figure:
    mean = values[starts].mean()
    return _Figure(float(mean), log.units.bincount((values - mean) * starts / starts.sum()))


def _cross_fitted(log: Episodes, found: Sequence[Judgement]) -> _Figure:
    starts = _mean_over_starts(log, torch.stack([each.starts for each in found]).sum(0), log.first)
    corrections = torch.stack([each.corrections for each in found]).sum(0)
    influence = starts.influence + log.units.bincount(corrections)
    return _Figure(starts.value + float(corrections.sum()), influence)


def _logging_rule(spec: Spec, log: Episodes, judge: Judge) -> tuple[_Figure, float]:
    """The value of the rule that made the log, and by how much the estimator clearly misses it.

    That is the one policy whose returns are known. A miss shows what no fit of single steps can
    mend, such as a state that hides something, and the estimate of any other policy may share it.
    """
    whole = log.first & log.complete
    known = whole.sum() >= _COMPLETE * log.first.sum()
    seen = _mean_over_starts(log, log.returns, whole) if known else None
    if seen is not None and spec.horizon == 1:
        return seen, 0.0
    rule = judge.logging()
    modelled = _cross_fitted(log, [judge(rule, log.units % 2 == half) for half in (0, 1)])
    if seen is None:
        return modelled, 0.0
    miss = modelled - seen
    return seen, abs(miss.value) * (miss.value**2 > 4 * miss.variance)
