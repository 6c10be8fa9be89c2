"""Whether a column holds the probabilities of the logged actions.

If it does, then for any action a that a row allows, E[1{logged action is a} / p] = 1. The mean of
1/p is therefore the number of legal actions.
"""

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.layout import Layout
from mtrl.files.names import quoted

# A total is off if it misses by so many standard errors, and by more than rounding would explain.
_CLEARLY = 4.5
_ROUNDING = 0.1


def misses(
    weights: np.ndarray, groups: np.ndarray, expected: np.ndarray, clearly: float = _CLEARLY
) -> np.ndarray:
    """+1 or −1 for each group whose `weights [M]` clearly exceed or lack their `expected [G]` sum.

    The variance is Σw² − expected. Where the sum falls short, the rare large weights may be the
    ones that are absent, so Σw² is scaled up to the expected sum.
    """
    totals = np.bincount(groups, weights, len(expected))
    squares = np.bincount(groups, weights**2, len(expected))
    variance = squares * np.maximum(expected / np.maximum(totals, 1), 1) - expected
    allowed = np.maximum(clearly * np.sqrt(np.maximum(variance, 1)), _ROUNDING * expected)
    return np.where(np.abs(totals - expected) > allowed, np.sign(totals - expected), 0)


def check_against_actions(
    path: str,
    column: str,
    chances: np.ndarray,
    actions: np.ndarray,
    observations: np.ndarray,
    layout: Layout,
) -> list[str]:
    """Refuse `chances [M]` that are not those of the `actions [M]`, which count from 0.

    Returns a note if the mean of 1/p is merely low, as it is where a rule never takes some actions.
    """
    legal_rows = np.full(layout.num_actions, float(len(actions)))
    for action, place in enumerate(layout.flags):
        if place >= 0:
            legal_rows[action] = observations[:, place].sum()
    # An action that is never taken may have had no chance.
    legal_rows[np.bincount(actions, minlength=layout.num_actions) == 0] = 0
    missed = misses(1 / chances, actions, legal_rows)
    if not missed.any():
        return []
    worst = int(missed.argmax() if missed.max() > 0 else missed.argmin())
    implied = (1 / chances[actions == worst]).sum() / legal_rows[worst]
    problem = (
        f"{path}: {quoted(column)} does not fit the logged actions. The mean of 1/p is "
        f"{np.mean(1 / chances):.3g} for {legal_rows.sum() / len(actions):.3g} legal actions, and "
        f"action {layout.labels[worst]} is taken {implied:.2g} times as often as it implies."
    )
    fixed = _predicted_action(chances, actions)
    # The actions that a row did not favour would show a low probability, if it were their own.
    likely = fixed is not None and np.mean(chances[actions != fixed] > 0.5) > 0.5
    if missed.max() <= 0 and not likely:
        return [
            f"{problem} Either the rule all but never takes it in some states, or the "
            "column holds something else, such as the largest probability of each row."
        ]
    meaning = "a score or another rule's probability, unless rows were filtered out"
    if fixed is not None:
        meaning = f"the probability of action {layout.labels[fixed]} in every row"
    raise InputError(
        f"{problem} It probably holds {meaning}; it must hold the probability of the action that "
        "was taken."
    )


def _predicted_action(chances: np.ndarray, actions: np.ndarray) -> int | None:
    """An action that is taken as often as `chances` say, both where they are high and low."""
    halves = (chances > np.median(chances)).astype(int)
    errors = np.sqrt(np.bincount(halves, chances * (1 - chances)).clip(min=0))
    taken = np.unique(actions)
    for action in taken if len(taken) > 1 else ():
        if (np.abs(np.bincount(halves, (actions == action) - chances)) <= 3 * errors).all():
            return int(action)
    return None
