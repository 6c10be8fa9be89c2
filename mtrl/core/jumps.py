"""Notices an env that was reset in mid-episode, and tells that from a sensor that is read again."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from mtrl.core.experience import Experience

# So many recent steps show how far two readings of one state differ, and how far a step goes.
_RECENT = 32
# Fewer noisy readings say too little about the noise.
_FEWEST_READINGS = 8
# A jump is more than so many times the largest recent difference between two readings.
_BEYOND_NOISE = 4.0
# An observation is near a known start if that is at most this share of the jump away.
_NEARER = 0.5


def starts_anew(
    steps: Sequence[Experience], observation: np.ndarray, flags: Sequence[int] = ()
) -> bool:
    """Whether `observation` begins an episode, although the last of `steps` did not end one.

    It must differ from what that step entered by more than noise explains. It must also be near
    where an episode began, or else as far away as any recent step has gone. A change in the
    legal `flags` alone is another mask, and no other state.
    """
    if not steps or steps[-1].last:
        return False
    if set(np.flatnonzero(observation != steps[-1].entered)) <= set(flags):
        return False
    jump = _distance(observation, steps[-1].entered)
    recent = steps[-_RECENT:]
    noise = [_distance(a.entered, b.observation) for a, b in pairwise(recent) if not a.last]
    if jump <= _BEYOND_NOISE * max(noise, default=0.0):
        return False
    starts = [steps[0], *(step for before, step in pairwise(steps) if before.last)]
    nearest = min(_distance(observation, start.observation) for start in starts)
    if len(noise) < (_FEWEST_READINGS if any(noise) else 1):
        return nearest == 0
    longest = max(_distance(step.observation, step.entered) for step in recent)
    return nearest < _NEARER * jump or jump >= longest > 0


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.linalg.norm(first - second))
