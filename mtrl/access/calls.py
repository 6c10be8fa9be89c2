"""Where a target's queries are cut into calls to the simulator, whatever the budget."""

import math
from collections.abc import Iterator

FIRST_CALL = 5


def calls(start: int, needed: int, stop: int) -> Iterator[tuple[int, int]]:
    """The calls to the simulator of a round from `start` to `stop`, as far as they are `needed`.

    One ends at every multiple of 5 with two leading digits. A batched simulator's noise depends on
    the size of the batch. A budget at which a call ends thus gets the very same answers alone as
    within a larger budget.
    """
    while start < needed:
        step = max(10 ** (len(str(start)) - 2), FIRST_CALL)
        end = min((start // step + 1) * step, stop)
        yield start, end
        start = end


def grow(count: int, factor: float) -> int:
    """The first end of a call from `factor` times `count` on."""
    return max(end for _, end in calls(count, math.ceil(factor * count), 3 * count))


def call_ends(budget: int, factor: float) -> list[int]:
    """Ends of calls below `budget`, each about `factor` times the one before."""
    counts = [FIRST_CALL]
    while counts[-1] < budget:
        counts.append(grow(counts[-1], factor))
    return counts[:-1]
