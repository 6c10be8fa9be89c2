"""Whether live tasks have few states that recur, or a continuum of them."""

import itertools

import numpy as np

from mtrl.access.episodic import LiveTasks
from mtrl.files.spaces import has_fractions

# Of a few hundred states, so many draws would probably show one twice.
_RESETS = 32
# The steps of all random walks together, and of one. A clock shows no more values than the latter.
_STEPS, _WALK = 240, 30


def in_a_continuum(tasks: LiveTasks, may_step: bool) -> bool:
    """Whether resets show fractional numbers, and no start twice.

    Where starts do recur, random walks decide, if the tasks `may_step`. In a continuum, paths that
    have parted do not meet again, so one number takes a new value at the end of most paths. A first
    walk that shows only whole numbers is the last.
    """
    first = tasks.indices[0]
    if not has_fractions(tasks.envs[first].observation_space):
        return False
    starts = tasks.envs.starts(first, _RESETS)
    if len(np.unique(starts, axis=0)) == _RESETS and (starts % 1).any():
        return True
    return may_step and _walks_show_a_continuum(tasks)


def _walks_show_a_continuum(tasks: LiveTasks) -> bool:
    """Short episodes repeat the same few paths, and those count once. One step is no path yet."""
    ends: dict[bytes, np.ndarray] = {}
    left, fractional = _STEPS, False
    for number in itertools.count():
        walk = tasks.random_walk(number % len(tasks), number, min(_WALK, left))
        ends |= {walk[: time + 1].tobytes(): walk[time].ravel() for time in range(1, len(walk))}
        left, fractional = left - len(walk), fractional or bool((walk % 1).any())
        if not (left and fractional):
            break
    values = max((len(np.unique(column)) for column in np.transpose([*ends.values()])), default=0)
    return values > max(len(ends) / 2, _WALK)
