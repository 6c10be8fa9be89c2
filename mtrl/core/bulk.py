"""Where a column's ordinary values lie. File readers import this, without torch."""

import numpy as np

# A value is far out beyond so many times the range of the middle 96% of at least so many rows.
FAR = 20
FEWEST = 50
_TRIMMED = 0.02
_SAMPLE = 4000
# The numbers of a wider observation, such as pixels, are not looked at one by one.
WIDEST = 1000
# A column is centred if it lies so many times its range from 0, as float32 would blur it.
_OFFSET = 1000
# Where its range is unknown, float32 may blur a number of this size.
LARGE = 10_000


def bulk_of(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest `[n]` of `values [M, n]`, leaving out those that are far out."""
    low = values.min(0)
    high = values.max(0)
    if len(values) < FEWEST:
        return low, high
    sample = values
    if len(values) > _SAMPLE:  # A stride could fall on the first step of every episode.
        sample = values[np.random.default_rng(0).integers(len(values), size=_SAMPLE)]
    trimmed = int(np.ceil(_TRIMMED * len(sample)))
    first, last = np.sort(sample, 0)[[trimmed, -1 - trimmed]].astype(np.float64)
    # Where nearly all values are the same, the rare ones give the scale.
    reach = np.where(last > first, FAR * (last - first), np.inf)
    for place in np.flatnonzero((low < first - reach) | (high > last + reach)):
        column = values[:, place]
        near = (column >= first[place] - reach[place]) & (column <= last[place] + reach[place])
        low[place] = column[near].min()
        high[place] = column[near].max()
    return low, high


def origins_of(values: np.ndarray, complete: bool) -> np.ndarray:
    """What to subtract `[n]` from `values [M, n]`, so that float32 keeps their differences.

    Unless the values are `complete`, a large one that has not changed yet may still do so.
    """
    low, high = (each.astype(np.float64) for each in bulk_of(values))
    may_change = (np.abs(low) >= LARGE) & (not complete)
    blurred = np.where(high > low, np.abs(low) > _OFFSET * (high - low), may_change)
    return np.where(blurred, low, 0.0)
