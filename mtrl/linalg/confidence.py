"""A lower confidence sequence for a mean, by betting (Waudby-Smith and Ramdas, 2024).

Against the claim that the mean is m, a gambler stakes the share λ of their wealth on each draw x:

    wealth_t(m) = mean over λ of Π_{i ≤ t} (1 − λ + λ·(x_i − floor) / (m − floor)).

If the claim is true, the wealth ever reaches 1 / α with probability at most α (Ville's inequality).
So the largest m at which it has is a lower bound at every t at once, whenever one stops.
"""

from collections.abc import Sequence

import numpy as np

# Staking all is best where draws hardly vary, which is common, so it gets the largest weight.
_STAKES = np.array([1.0, 0.9, 0.7, 0.5, 0.3, 0.15, 0.05])
_WEIGHTS = np.array([0.4, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1])
_BISECTIONS = 40


def lower_bound(draws: Sequence[float], floor: float, alpha: float = 0.1) -> float:
    """A bound on the mean of independent `draws`, none of which could lie below the `floor`.

    A draw that does lie below it becomes the floor.

    Example:
        >>> round(lower_bound([1.0] * 20, floor=0.0), 2)
        0.87
    """
    floor = min(floor, *draws)
    gains = np.asarray(draws, np.float64) - floor
    low, high = 0.0, float(gains.max())
    for _ in range(_BISECTIONS if high else 0):
        mean = (low + high) / 2
        with np.errstate(divide="ignore", over="ignore"):
            growth = np.log1p(np.outer(gains / mean - 1, _STAKES)).cumsum(0)
            refuted = (np.exp(growth) @ _WEIGHTS).max() >= 1 / alpha
        low, high = (mean, high) if refuted else (low, mean)
    return floor + low
