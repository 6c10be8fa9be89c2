"""Which sources a rehearsal holds out, and at which budgets it looks at them."""

from collections.abc import Collection, Sequence

# A rung of the ladder is left out if it lies within this factor of one of the run's budgets.
_NEAR = 1.6


def evenly_spaced(count: int, sources: int) -> list[int]:
    """The middles of `count` equal parts of so many sources, which may be ordered by a parameter.

    Example:
        >>> evenly_spaced(3, 12)
        [2, 6, 10]
    """
    return [sources * (2 * place + 1) // (2 * count) for place in range(count)]


def split_folds(held: Sequence[int], folds: int) -> list[Sequence[int]]:
    """The `held` sources in at most so many folds, each of which spans them all."""
    return [held[first::folds] for first in range(min(folds, len(held)))]


def rungs_below(budgets: Collection[int], least: int = 1) -> list[int]:
    """Those of 1, 3, 10, 30, … from `least` on that lie below the largest budget, and near none.

    Example:
        >>> rungs_below([20, 300], least=10)
        [10, 100]
    """
    rungs = (digit * 10**power for power in range(7) for digit in (1, 3))
    return [
        rung
        for rung in rungs
        if least <= rung < max(budgets)
        and all(max(rung / budget, budget / rung) > _NEAR for budget in budgets)
    ]
