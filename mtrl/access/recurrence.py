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

    Where starts do recur, random walks decide, if the tasks `may_step`. In a continuum, one number
    takes a new value at most steps. A first walk that shows only whole numbers is the last.
    """
    first = tasks.indices[0]
    if not has_fractions(tasks.envs[first].observation_space):
        return False
    starts = tasks.envs.starts(first, _RESETS)
    if len(np.unique(starts, axis=0)) == _RESETS and (starts % 1).any():
        return True
    return may_step and _walks_show_a_continuum(tasks, starts[0].size)


def _walks_show_a_continuum(tasks: LiveTasks, size: int) -> bool:
    seen = np.zeros((0, size), np.float32)
    for number in itertools.count():
        walk = tasks.random_walk(number % len(tasks), number, min(_WALK, _STEPS - len(seen)))
        seen = np.concatenate([seen, walk.reshape(len(walk), -1)])
        if len(seen) == _STEPS or not (seen % 1).any():
            break
    changes = np.diff(np.sort(seen, axis=0), axis=0) != 0
    return bool(changes.sum(0).max() >= _STEPS / 2)
