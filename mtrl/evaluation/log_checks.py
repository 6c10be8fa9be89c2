"""Checks of what an estimate from a log assumes.

Drift and hidden state are each measured as a shift: how far the estimate would move if it allowed
for them, in units of return. A shift that chance explains counts as 0.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mtrl.evaluation.intervals import Estimator, Figure
from mtrl.files.episodes import steps
from mtrl.files.propensities import misses

# A shift is clear from so many standard errors. A sound log has about a dozen chances to show one.
_CLEARLY = 3.0
# A log is cut into at most so many stretches of time, with at least so many units in each.
_STRETCHES = 20
_STRETCH_UNITS = 4
# An action's later effects are sought over so many units, or steps. The last of those is H − 1.
_LAGS = (1, 4, 16)
# Each delay up to so many rows is also tried alone, which takes more standard errors.
_LONGEST_DELAY, _CLEARLY_AT_ONE_LAG = 64, 4.5


@dataclass(frozen=True)
class HeldOut:
    """The M rows of a log, each as judged by the policy and the Q̂ that were fitted without it.

    Attributes:
        units: `[M]`, from 0. The rows of each are in the order of time.
        corrections: `[M]`, Σ_h ω·residual.
        followed: `[M]`, the share of levels at which the policy takes the row's action.
        agreement: `[M]`, what `followed` is expected to be, given the row's state.
    """

    units: np.ndarray
    corrections: np.ndarray
    followed: np.ndarray
    agreement: np.ndarray


def stretches_of(ranks: np.ndarray) -> np.ndarray:
    """The stretch of time `[U]` of each unit, from the units' `ranks [U]` in time."""
    stretches: np.ndarray = ranks * min(_STRETCHES, len(ranks) // _STRETCH_UNITS) // len(ranks)
    return stretches


def drift(estimator: Estimator, ranks: np.ndarray) -> float:
    """The largest clear shift from the whole log's estimate to that of a half or a quarter of it.

    The mean over short stretches is compared too. It differs where the time drove both the actions
    and the rewards.
    """
    overall = estimator.overall()
    stretches = stretches_of(ranks)
    shares = np.bincount(stretches) / len(ranks)
    shifts = [_clear(estimator.stratified(stretches, shares) - overall)]
    for count in (2, 4):
        periods = ranks * count // len(ranks)
        # A period's few units may happen to agree, so it varies at least as a random part would.
        least = overall.variance * (count - 1)
        for chosen in np.eye(count):
            shifts.append(_clear(estimator.stratified(periods, chosen) - overall, least))
    return max(shifts)


def carry_over(rows: HeldOut, horizon: int) -> float:
    """The largest clear shift from what earlier actions do to residuals, past the state.

        shift = Σ_i correction_i · Σ_{j shortly before i} x_j · mean(1 − agreement) / mean(x²)

    Here x = followed − agreement is the surprise in a logged action. If the state is sufficient,
    nothing earlier predicts a residual. If not, the sum is the slope of the residuals on x, and the
    policy raises every x by 1 − agreement.
    """
    order = rows.units.argsort(kind="stable")
    units = rows.units[order]
    surprises = (rows.followed - rows.agreement)[order]
    scale = np.mean(1 - rows.agreement) / max(np.mean(surprises**2), 1e-12)
    lags = {min(lag, horizon - 1) for lag in (*_LAGS[:-1], horizon)}
    sums = _recent_sums(surprises, steps(units), lags)
    return max(_clear(_total(units, scale * each * rows.corrections[order])) for each in sums)


def spill_over(rows: HeldOut, ranks: np.ndarray, propensities: np.ndarray | None) -> float:
    """As `carry_over`, from each unit to those that follow it by their `ranks [U]` in time.

    Propensities make x a surprise even where the logged rule changes, or sees more than the state.
    """
    surprises = rows.followed - rows.agreement
    if propensities is not None:
        surprises = rows.agreement * (rows.followed / propensities - 1)
    slope = float(np.mean(surprises * (rows.followed - rows.agreement)))
    scale = np.mean(1 - rows.agreement) / max(slope, 1e-12)
    places = np.arange(len(ranks))
    corrections = np.bincount(ranks[rows.units], rows.corrections)
    sums = _recent_sums(np.bincount(ranks[rows.units], surprises), places, _LAGS)
    return max(_clear(_total(places, scale * each * corrections)) for each in sums)


def delayed_effect(
    rows: HeldOut, pairs: np.ndarray, rewards: np.ndarray, order: np.ndarray
) -> float:
    """The clear shift of each step's reward by the action a fixed number of rows earlier.

    Rewards are compared within each of the `pairs [M]` of a state and an action, so it needs no
    model, and states that recur. It reads the rows in their `order [M]`, across episodes too.
    """
    errors = (rewards - (np.bincount(pairs, rewards) / np.bincount(pairs))[pairs])[order]
    errors[abs(errors) < 1e-9 * abs(rewards).max()] = 0
    surprises = (rows.followed - rows.agreement)[order]
    surprises = surprises - surprises.mean()
    total = 0.0
    for lag in range(1, min(_LONGEST_DELAY + 1, len(order))):
        products = errors[lag:] * surprises[:-lag]
        if products.sum() ** 2 > _CLEARLY_AT_ONE_LAG**2 * (products**2).sum():
            total += products.sum() / (surprises[:-lag] ** 2).sum()
    return abs(total) * float(np.mean(1 - rows.agreement))


def step_effect(rows: HeldOut, logged: np.ndarray, step: np.ndarray) -> float:
    """The clear shift of the improvement over one standard deviation of an episode's `step [M]`.

    `logged [M]` are the corrections of the logged rule, so what a step adds to all actions cancels.
    """
    standard = (step - step.mean()) / max(step.std(), 1e-12)
    return _clear(_total(rows.units, standard * (rows.corrections - logged)))


def cut_off_by_actions(rows: HeldOut, episodes: np.ndarray, terminated: np.ndarray) -> bool:
    """Whether the last actions clearly predict which `episodes [M]` are cut off before the others.

    What followed those actions is then missing from the log, and need not be like the rest.
    """
    order = episodes.argsort(kind="stable")
    step = steps(episodes[order])
    last = np.append(step[1:] == 0, True)
    early = step < step.max()
    cut = last & early & ~terminated[order]
    if not cut.any():
        return False
    unexpected = (cut - cut[early].mean()) * early
    surprises = (rows.followed - rows.agreement)[order]
    sums = surprises + _recent_sums(surprises, step, (0, _LAGS[1]))
    return any(_clear(_total(rows.units[order], each * unexpected)) for each in sums)


def propensities_cover(rows: HeldOut, propensities: np.ndarray) -> bool:
    """Whether E[followed / p] = 1, as it is if the policy's actions always had their chance."""
    expected = np.array([float(len(propensities))])
    weights = rows.followed / propensities
    return not misses(weights, np.zeros_like(rows.units), expected, _CLEARLY).any()


def _recent_sums(amounts: np.ndarray, available: np.ndarray, lags: Iterable[int]) -> np.ndarray:
    """For each lag, the sum of so many `amounts [N]` before each, of the `available [N]` ones."""
    earlier = amounts.cumsum() - amounts
    places = np.arange(len(amounts))
    return np.stack([earlier - earlier[places - np.minimum(available, lag)] for lag in lags])


def _total(units: np.ndarray, amounts: np.ndarray) -> Figure:
    return Figure(float(amounts.sum()), np.bincount(units, amounts))


def _clear(shift: Figure, least_variance: float = 0.0) -> float:
    variance = max(shift.variance, least_variance)
    return abs(shift.value) if shift.value**2 > _CLEARLY**2 * variance else 0.0
