"""When a target's returns show that the sources' policy does not serve it.

An episode is poor if it returns no more than the worst source does on average. Where luck decides
much, a good policy has such episodes too, and only a streak of them is evidence.
"""

import math
from collections.abc import Collection, Sequence
from statistics import fmean, median

# The chance that a typical source's next episodes make a streak.
_CHANCE = 0.1
_LONGEST_STREAK = 5


def poor_return_and_streak(
    returns: Collection[Sequence[float]], earlier: float | None
) -> tuple[float, int]:
    """From each source's latest `returns`, and the poor return of the round before, if any."""
    poor = min(map(fmean, returns))
    # To match a return that the sources had to learn is not poor. It may be the best one.
    if earlier is not None and poor > earlier:
        poor = math.nextafter(poor, -math.inf)
    share = median(fmean(value <= poor for value in each) for each in returns)
    # A policy that always does poorly deserves no patience.
    if share in (0, 1):
        return poor, 1
    return poor, min(math.ceil(math.log(_CHANCE, share)), _LONGEST_STREAK)


def longest_streak(returns: Sequence[float], poor: float) -> int:
    """The most poor episodes in a row."""
    longest = length = 0
    for value in returns:
        length = length + 1 if value <= poor else 0
        longest = max(longest, length)
    return longest
