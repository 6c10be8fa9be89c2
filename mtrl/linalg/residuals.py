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
_FEWEST_FOR_A_TREND = 8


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


def trend(outcomes: Array, groups: Array, buckets: Array, times: Array) -> tuple[Array, Array]:
    """The largest |z| `[K]` of a linear trend of the `outcomes [n, K]` in the `times [n]`.

    It is sought within the groups, over all rows and over those of each bucket. Its variance is
    that under a permutation of each group's times. Also gives the trend's root mean square `[K]`.
    """
    everywhere = np.ones(len(groups), bool)
    centres, counts = _means(np.column_stack([times, outcomes]), groups, everywhere)
    # An agent gives up a pair after a few poor draws, which would look like a decline.
    lags = (times - centres[:, 0])[:, None] * (counts >= _FEWEST_FOR_A_TREND)[:, None]
    errors = outcomes - centres[:, 1:]
    spreads = _means(errors**2, groups, everywhere)[0] * (counts / (counts - 1).clip(1))[:, None]
    terms = np.stack([lags * errors, lags**2 * spreads, np.broadcast_to(lags**2, errors.shape)], 1)
    sums = np.zeros((buckets.max() + 2, *terms.shape[1:]))
    np.add.at(sums, buckets, terms)
    sums[-1] = terms.sum(0)
    total, variance, squares = sums.swapaxes(0, 1)
    z = abs(total) / np.sqrt(variance + 1e-300)
    sizes = abs(total) / np.sqrt(squares * len(groups) + 1e-300)
    return z.max(0), np.take_along_axis(sizes, z.argmax(0)[None], 0)[0]


def _means(
    values: Array, groups: Array, rows: Array, pseudocount: float = 1e-12
) -> tuple[Array, Array]:
    """For each row, the mean `[n, K]` and the number `[n]` of those `rows [n]` in its group."""
    counts = np.bincount(groups, rows)
    sums = np.column_stack([np.bincount(groups, column * rows) for column in values.T])
    return (sums / (counts + pseudocount)[:, None])[groups], counts[groups]
