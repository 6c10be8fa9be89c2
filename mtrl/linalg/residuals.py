"""A held-out test of whether what a model leaves unexplained can be predicted from something else.

The model says that an outcome y has one mean in each group. The rows form three independent parts.
Part 0 fits a predictor m of the residuals from a side variable, part 1 estimates each group's mean
μ, and part 2 is the test:

    z = Σ m·(y − μ) / its standard error.

Nothing in the sum was fitted to its own rows, so z is about standard normal if the model is right,
even where the side variable depends on earlier outcomes.
"""

from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

# A predictor is shrunk toward 0 by so many rows.
_PSEUDOCOUNT = 2.0


def predictability(
    outcomes: Array, groups: Array, buckets: Array, parts: Array
) -> tuple[Array, Array]:
    """z `[K]` for each of the `outcomes [n, K]`, and the root mean square `[K]` of what m predicts.

    Args:
        groups: `[n]`, numbered from 0.
        buckets: `[n]`, numbered from 0. m has one value in each.
        parts: `[n]`, each 0, 1 or 2.
    """
    fitting, centring, testing = (parts == part for part in range(3))
    residuals = outcomes - _means(outcomes, groups, fitting)[0]
    predicted = _means(residuals, buckets, fitting, _PSEUDOCOUNT)[0]
    centres, counts = _means(outcomes, groups, centring)
    tested = testing & (counts > 0)
    errors = (outcomes - centres) * tested[:, None]
    products = predicted * errors
    # The error of a group's μ is shared by all of its rows.
    mean_predicted, sizes = _means(predicted, groups, tested)
    shared = mean_predicted**2 * sizes[:, None] * errors**2 / (counts + 1)[:, None]
    total = products.sum(0)
    variance = (products**2 + shared).sum(0)
    return total / np.sqrt(variance + 1e-300), np.sqrt(total.clip(0) / max(tested.sum(), 1))


def _means(
    values: Array, groups: Array, rows: Array, pseudocount: float = 1e-12
) -> tuple[Array, Array]:
    """For each row, the mean `[n, K]` and the number `[n]` of those `rows [n]` in its group."""
    counts = np.bincount(groups, rows)
    sums = np.column_stack([np.bincount(groups, column * rows) for column in values.T])
    return (sums / (counts + pseudocount)[:, None])[groups], counts[groups]
