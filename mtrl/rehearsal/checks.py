"""What every bound on a gap assumes: the state is all that matters, and it does not drift.

Each check gives a doubt, which says in one sentence what failed and what to do, or none.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mtrl.linalg.residuals import Array, predictability, trend

# The reward is predicted, and so many random functions of the next state.
_PROBES = 2
_ROUNDING = 1e-9

_HIDDEN = (
    "The observation hides state that matters, as outcomes also depend on {}; add what is "
    "missing to the observation, such as earlier observations and actions"
)
_DRIFTS = (
    "Outcomes changed between early and late episodes, so the task drifts; add its cause to the "
    "observation, or set transfer.goal to judge the policy by its own episodes"
)


@dataclass(frozen=True)
class Steps:
    """n steps in the order of their episodes. Each field is `[n]`, and counts from 0.

    Attributes:
        times: The steps before each one in its episode.
        states: The state in which each began, and `entered` that in which it ended, or −1 at a
            termination.
    """

    tasks: Array
    episodes: Array
    times: Array
    states: Array
    actions: Array
    rewards: Array
    entered: Array


def check_steps(
    steps: Steps, least_z: float, least_share: float, others: Iterable[tuple[str, Array]] = ()
) -> list[str]:
    """A doubt, if the outcomes of a task's state and action can be predicted from anything else.

    That takes `least_z` standard errors, and `least_share` of an outcome's standard deviation.
    `others` are further doubts, each with the side variable `[n]` that would raise it.
    """
    tasks, episodes, times, rewards = steps.tasks, steps.episodes, steps.times, steps.rewards
    probes = np.random.default_rng(0).standard_normal((steps.entered.max() + 2, _PROBES))
    outcomes = np.column_stack([rewards, probes[steps.entered]])
    pairs = number(steps.states, steps.actions)
    groups = number(tasks, pairs)

    # An outcome that never changes leaves residuals of rounding, which can be very predictable.
    least_size = least_share * outcomes.std(0) + _ROUNDING * abs(outcomes).max(0)

    def clear(z: Array, size: Array) -> bool:
        return bool(((z > least_z) & (size > least_size)).any())

    # A steady change needs nothing to be fitted, and so shows in far fewer steps than the rest.
    if clear(*trend(outcomes, groups, steps.actions, episodes)):
        return [_DRIFTS]
    first = np.arange(len(times)) - times
    earned = np.cumsum(rewards) - rewards
    middles = np.bincount(tasks, episodes) / np.bincount(tasks).clip(1)
    sides = [
        (_DRIFTS, episodes > middles[tasks]),
        (_HIDDEN.format("the previous step"), np.where(times, np.roll(pairs, 1), -1)),
        (_HIDDEN.format("where the episode began"), steps.states[first]),
        (_HIDDEN.format("the time within the episode"), np.log2(times + 1).round()),
        (_HIDDEN.format("the rewards so far"), above_mean(earned - earned[first], groups)),
        *others,
    ]
    for doubt, side in sides:
        # An effect may be the same in all tasks, or each may have its own.
        for buckets in (number(pairs, side), number(groups, side)):
            if clear(*predictability(outcomes, groups, buckets, episodes % 3)):
                return [doubt]
    return []


def number(*keys: Array) -> Array:
    """A number from 0 for each combination of the `keys [n]`."""
    joined = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        values, index = np.unique(key, return_inverse=True)
        joined = joined * len(values) + index
    return np.unique(joined, return_inverse=True)[1]


def above_mean(values: Array, groups: Array) -> Array:
    """Whether each of the `values [n]` is above the mean of its group, by more than rounding."""
    means = np.bincount(groups, values) / np.bincount(groups).clip(1)
    above: Array = values - means[groups] > _ROUNDING * np.abs(values).max()
    return above
