"""A policy's value from a log alone, and whether it beats the rule that made the log."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from mtrl.access.logged import FEWEST_UNITS, Episodes
from mtrl.core.policy import Policy
from mtrl.core.seeding import stream
from mtrl.core.simulator import Spec
from mtrl.evaluation import log_checks
from mtrl.evaluation.doubly_robust import Judge, Judgement
from mtrl.evaluation.intervals import Estimator, Figure, Ratio, clustered_margin, margin
from mtrl.evaluation.log_verdict import Findings, Grounds, Verdict, decide
from mtrl.evaluation.score import Refit
from mtrl.evaluation.sensitivity import least_odds_ratio
from mtrl.files.episodes import steps
from mtrl.linalg.distinct import fingerprints
from mtrl.rehearsal.checks import number

_FOLDS = 5
# Evidence is thin if more than this share of the policy's steps would be outside the log.
_MAX_UNSUPPORTED = 0.25
# The estimate reads about so many rows times H, within these bounds on the rows. Where there are
# only so many distinct states, rows are cheap and it reads the most.
_WORK, _FEWEST_ROWS, _MOST_ROWS, _FEW_STATES = 200_000, 20_000, 100_000, 5000
# Logged returns stand for the logging rule if this share of episodes lasts H steps or terminates.
_COMPLETE = 0.95
# Folds are whole episodes unless one of them has more than this share of the rows.
_DOMINANT = 0.6
# The levels of the tests for variance between groups of units. Few episodes are taken to differ
# unless they look alike, whereas stretches of time count as alike unless they clearly differ.
_EPISODES_LEVEL = 0.25
_STRETCHES_LEVEL = 0.01
# An interval grows by this multiple of a clear shift. A steady trend ends at 4/3 of the shift of
# its last quarter.
_WIDENING = 1.5
# A surprising row moves the value by this multiple of what it does to the improvement, where the
# logged rule has a share in it.
_VALUE_SURPRISE = 2.0
_EXPLORE = "log the policy's actions more often"


@dataclass(frozen=True)
class Estimate:
    """What a log says about a policy. If the evidence is `thin`, that says why there is no more.

    Attributes:
        value: The expected return, with the 95% interval from `low` to `high`. All three are
            returns that the log's range of rewards allows.
        bellman_error: The root mean square of Q − (r + γV) on held-out rows, over all levels.
        improvement: The value less that of the rule that made the log, with its 95% interval.
        verdict: `better` or `worse` than that rule if the interval excludes 0, the checks pass, and
            the log has propensities or is declared unconfounded. Otherwise it is `unsure`.
        reason: One sentence: what the verdict rests on, or which check failed and what to do.
        sensitivity: The least odds ratio of a hidden cause that would bring the improvement's
            interval to 0. It is 1 if that includes 0 already, and at most 100.
    """

    value: float | None = None
    low: float | None = None
    high: float | None = None
    bellman_error: float | None = None
    thin: str | None = None
    improvement: float | None = None
    improvement_low: float | None = None
    improvement_high: float | None = None
    verdict: Verdict = "unsure"
    reason: str = ""
    sensitivity: float | None = None


def estimate_value(
    spec: Spec, log: Episodes, policy: Policy, solve: Refit, seed: int = 0
) -> Estimate:
    """The value of the `policy` that `solve` finds from all of `log`.

    The rows that chose a policy would flatter it. So each fold of the units judges the policy that
    `solve` finds without it, and the interval allows for how much those differ from `policy`.
    """
    count = int(log.units.max()) + 1
    if count < FEWEST_UNITS:
        why = f"there are only {count} episodes or independent rows, and {FEWEST_UNITS} are needed"
        return _no_estimate(why, "log more")
    log = _shuffled_part(spec, log, seed)
    folds = _folds(log)
    if any(
        len(log.stages[~held].unique()) < len(spec.stages) or not log.first[held].any()
        for held in folds
    ):
        return _no_estimate("too few of the episodes reach every level", "log more whole episodes")

    judge = Judge(spec, log, policy)
    final = judge(judge.features.greedy(policy), torch.zeros_like(log.first))
    if not final.unsupported <= _MAX_UNSUPPORTED:
        why = f"{final.unsupported:.0%} of the policy's steps would be at pairs that the log lacks"
        return _no_estimate(why, _EXPLORE)
    judged = [judge(judge.features.greedy(solve(log[~held].data(spec))), held) for held in folds]
    doubt = fmean((each.weighted - final.weighted) ** 2 for each in judged) / 2 + final.blind
    return _checked_estimate(spec, log, judge, judged, doubt, final.blind)


def _checked_estimate(
    spec: Spec, log: Episodes, judge: Judge, judged: Sequence[Judgement], doubt: float, blind: float
) -> Estimate:
    """The estimate from the `judged` folds.

    `doubt` is the variance that no residual shows, of which `blind` is that of surprising rows.
    """
    bellman_error = fmean(each.bellman_error for each in judged) ** 0.5
    policy = _cross_fitted(log, judged)
    logged = _logged_rule(spec, log, judge)
    value = _interval(log, policy, doubt + (_VALUE_SURPRISE**2 - 1) * blind, logged.misfit)
    rewards = log.rows.rewards
    room = float(rewards.max().clamp(min=0) - rewards.min().clamp(max=0)) * spec.horizon
    if not 2 * (margin(value.figure.variance + doubt, _freedom(log)) + logged.misfit) <= room:
        why = "the log's actions are so unlike the policy's that any return would fit"
        return replace(_no_estimate(why, _EXPLORE), bellman_error=bellman_error)

    followed = torch.stack([each.followed for each in judged]).sum(0)
    rows = log_checks.HeldOut(
        units=_array(log.units),
        corrections=_joined(each.corrections for each in judged),
        followed=_array(followed),
        agreement=_array(judge.expected(followed)),
    )
    propensities = None if log.propensities is None else _array(log.propensities)
    episodes = _array(log.episodes)
    hidden_state = log_checks.spill_over(rows, _ranks_of_units(log), propensities)
    if spec.horizon > 1:
        by_step = log_checks.step_effect(rows, logged.corrections, steps(episodes))
        hidden_state = max(hidden_state, by_step, log_checks.carry_over(rows, spec.horizon))
    hidden_state = max(hidden_state, _delayed_effect(spec, log, rows))
    gain = _interval(log, policy - logged.estimator, doubt, logged.misfit)
    value_margin = value.margin + _WIDENING * hidden_state
    gain_margin = gain.margin + _WIDENING * hidden_state

    improvement = gain.figure.value
    residuals = np.sign(improvement) * _joined(each.residuals for each in judged)
    exposures = _joined(each.weights for each in judged).clip(min=0) * (1 - rows.agreement)
    findings = Findings(
        improvement=improvement,
        margin=gain_margin,
        drift=gain.drift,
        hidden_state=hidden_state,
        episodes_differ=gain.episodes_differ,
        censored=log_checks.cut_off_by_actions(rows, episodes, _array(log.rows.terminated)),
        grounds=_grounds(spec, log, rows),
        sensitivity=least_odds_ratio(abs(improvement) - gain_margin, residuals, exposures),
    )
    verdict, reason = decide(findings)
    lowest, highest = _possible_returns(spec, rewards, log.rows.terminated)
    centre = min(max(value.figure.value, lowest), highest)
    return Estimate(
        value=centre,
        low=max(centre - value_margin, lowest),
        high=min(centre + value_margin, highest),
        bellman_error=bellman_error,
        improvement=improvement,
        improvement_low=improvement - gain_margin,
        improvement_high=improvement + gain_margin,
        verdict=verdict,
        reason=reason,
        sensitivity=findings.sensitivity,
    )


def _possible_returns(spec: Spec, rewards: Tensor, terminated: Tensor) -> list[float]:
    """The lowest and the highest from such `rewards [M]`. That of a termination comes only once."""
    running, last = (
        np.array([min(each.min().item(), 0), max(each.max().item(), 0)], float)
        for each in (rewards.where(~terminated, 0), rewards)
    )
    steps_before = sum(spec.discount**time for time in range(spec.horizon - 1))
    return list(map(float, running * steps_before + last))


def _delayed_effect(spec: Spec, log: Episodes, rows: log_checks.HeldOut) -> float:
    """That on a return, in the order of time or, as episodes may run side by side, of episodes."""
    states, ranks = _array(fingerprints(log.rows.observations)), _array(log.ranks)
    actions = fingerprints(log.rows.actions.reshape(len(ranks), -1))
    pairs = number(states, _array(actions), _array(log.stages))
    orders = (ranks.argsort(), np.lexsort((ranks, _array(log.episodes))))
    shifts = (log_checks.delayed_effect(rows, pairs, _array(log.rows.rewards), o) for o in orders)
    return max(shifts) * sum(spec.discount**time for time in range(spec.horizon))


def _no_estimate(why: str, advice: str) -> Estimate:
    return Estimate(thin=why, reason=f"There is no estimate, as {why}; {advice}.")


def _shuffled_part(spec: Spec, log: Episodes, seed: int) -> Episodes:
    """As many random units of `log` as the estimate reads, numbered in a random order."""
    count = int(log.units.max()) + 1
    rank = torch.randperm(count, generator=stream(seed, "folds")).to(log.units.device)[log.units]
    few = len(fingerprints(log.rows.observations[:_MOST_ROWS]).unique()) <= _FEW_STATES
    rows = _MOST_ROWS if few else min(max(_WORK // spec.horizon, _FEWEST_ROWS), _MOST_ROWS)
    return replace(log, units=rank)[rank < max(count * rows // len(rank), FEWEST_UNITS)]


def _folds(log: Episodes) -> list[Tensor]:
    """The rows `[M]` of each fold. An episode's other blocks would flatter a policy too."""
    groups = torch.as_tensor(_episodes_of_units(log), device=log.units.device)[log.units]
    return [groups % _FOLDS == fold for fold in range(min(_FOLDS, int(groups.max()) + 1))]


def _episodes_of_units(log: Episodes) -> np.ndarray:
    """Each unit's episode `[U]`, from 0. If one is most of the log, each unit stands alone."""
    units = _array(log.units)
    _, episodes, sizes = np.unique(_array(log.episodes), return_inverse=True, return_counts=True)
    groups = np.arange(units.max() + 1)
    if len(sizes) < len(groups) and sizes.max() <= _DOMINANT * len(units):
        groups[units] = episodes
    return groups


def _ranks_of_units(log: Episodes) -> np.ndarray:
    """Each unit's place in time `[U]`, by its first row."""
    began = np.full(int(log.units.max()) + 1, np.inf)
    np.minimum.at(began, _array(log.units), _array(log.ranks).astype(float))
    return began.argsort().argsort()


def _grounds(spec: Spec, log: Episodes, rows: log_checks.HeldOut) -> Grounds:
    chances = log.propensities
    if chances is not None and log_checks.propensities_cover(rows, _array(chances)):
        return "propensities"
    if log.merges_categories:
        return "merged categories"
    if log.unconfounded:
        return "declared"
    return "unfit propensities" if chances is not None else "continuous" if spec.box else "none"


@dataclass(frozen=True)
class _Interval:
    """figure ± margin. The margin allows for the `drift`, and for episodes that differ."""

    figure: Figure
    margin: float
    drift: float
    episodes_differ: bool


def _interval(log: Episodes, estimator: Estimator, doubt: float, misfit: float) -> _Interval:
    figure = estimator.overall()
    ranks = _ranks_of_units(log)
    by_unit = margin(figure.variance + doubt, _freedom(log))
    by_episode = clustered_margin(figure, _episodes_of_units(log), _EPISODES_LEVEL, doubt)
    by_stretch = clustered_margin(figure, log_checks.stretches_of(ranks), _STRETCHES_LEVEL, doubt)
    drift = log_checks.drift(estimator, ranks)
    total = max(by_unit, by_episode, by_stretch) + misfit + _WIDENING * drift
    return _Interval(figure, total, drift, episodes_differ=by_episode > by_unit)


def _freedom(log: Episodes) -> int:
    return int(log.units.max()) + 1 - _FOLDS


@dataclass(frozen=True)
class _LoggedRule:
    """The value of the rule that made the log.

    Attributes:
        corrections: Each row's weighted residual under that rule, `[M]`.
        misfit: By how much the doubly robust estimator clearly misses the rule's known return. That
            shows what no fit of single steps can mend, and another policy's estimate may share it.
    """

    estimator: Estimator
    corrections: np.ndarray
    misfit: float = 0.0


def _logged_rule(spec: Spec, log: Episodes, judge: Judge) -> _LoggedRule:
    whole = log.first & log.complete
    known = whole.sum() >= _COMPLETE * log.first.sum()
    seen = Estimator((_ratio(log, _array(log.returns * whole), _array(whole)),))
    if known and spec.horizon == 1:
        return _LoggedRule(seen, np.zeros(len(whole)))
    rule = judge.logging()
    judged = [judge(rule, log.units % 2 == half) for half in (0, 1)]
    modelled = _cross_fitted(log, judged)
    corrections = _joined(each.corrections for each in judged)
    if not known:
        return _LoggedRule(modelled, corrections)
    miss = (modelled - seen).overall()
    misfit = abs(miss.value) if miss.value**2 > 4 * miss.variance else 0.0
    return _LoggedRule(seen, corrections, misfit)


def _cross_fitted(log: Episodes, judged: Sequence[Judgement]) -> Estimator:
    """The mean of V̂₁ over the starts, plus the sum of the corrections."""
    starts = _ratio(log, _joined(each.starts for each in judged), _array(log.first))
    weights = _joined(each.weights for each in judged)
    corrections = _ratio(log, _joined(each.corrections for each in judged), weights)
    return Estimator((starts, replace(corrections, summed=True)))


def _ratio(log: Episodes, amounts: np.ndarray, weights: np.ndarray) -> Ratio:
    units = _array(log.units)
    return Ratio(np.bincount(units, amounts), np.bincount(units, weights))


def _joined(folds: Iterable[Tensor]) -> np.ndarray:
    """One array `[M]` from those of the folds, each of which is 0 outside its own rows."""
    return _array(torch.stack(list(folds)).sum(0))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
