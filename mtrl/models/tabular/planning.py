"""Backward induction on a table, with optimism, and a policy's regret in drawn tables."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from scipy import sparse

from mtrl.core.simulator import Spec
from mtrl.models.linear.regret import Regret
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.posterior import MeanTable

_DRAWS = 32
# Induction has settled once a further level adds the same to every V, to this share of r's range.
_SETTLED = 1e-4


def q_levels(
    model: MeanTable, discount: float, optimism: float = 0.0, hope: float = 0.0
) -> Iterator[Array]:
    """Q as `[A, S]` with 1, 2, … steps left, until further levels would change no policy.

    Q = r + γ·E[V] + β·√(Var r + γ²·Var E[V]), with β the `optimism`. An outcome that nobody has
    seen leads to the worst cell if `hope` is 0, and to the best if it is 1.
    """
    actions, cells = model.num_actions, len(model.rewards) // model.num_actions
    rewards, variances, doubt, unknown = (
        np.ascontiguousarray(each.reshape(cells, actions).T)
        for each in (model.rewards, model.variances, model.doubt, model.unknown)
    )
    kernel = _kernel(model, model.probabilities)
    variances, doubt = optimism**2 * variances, (optimism * discount) ** 2 * doubt
    known = 1 / np.maximum(1 - unknown, 1e-9)
    q, values = rewards + np.sqrt(variances), np.zeros(cells)
    tolerance = _SETTLED * np.ptp(q)
    for level in range(1, 2**62):
        yield q
        earlier, values = values, q.max(0)
        # An episode that ends adds nothing, so where one can, the levels must add nothing either.
        if not level % 4 and _span(values - earlier, model) <= tolerance:
            return
        low, high = values.min(), values.max()
        ahead = (kernel @ values).reshape(actions, cells)
        q = rewards + discount * (ahead + unknown * (low + hope * (high - low)))
        if optimism:
            spread = (kernel @ (values * values)).reshape(actions, cells) - ahead * ahead * known
            q += np.sqrt(variances + doubt * np.abs(spread))
            # No next state is better than the best.
            np.minimum(q, rewards + np.sqrt(variances) + discount * max(high, 0.0), out=q)


def greedy_levels(model: MeanTable, spec: Spec) -> list[Array]:
    """Q `[A, S]` of the mean model at each level from 1 to H.

    A trace of impatience breaks ties toward progress where waiting seems to cost nothing.
    """
    discount = spec.discount * (1 - 0.02 / spec.horizon)
    levels = list(islice(q_levels(model, discount), spec.horizon))
    # Once induction has settled, each further level adds the same to every Q.
    gain = float(np.median(levels[-1] - levels[-2])) if len(levels) > 1 else 0.0
    more = np.cumsum(discount ** np.arange(1, spec.horizon - len(levels) + 1))
    return [*levels, *(levels[-1] + gain * each for each in more)][::-1]


def _span(change: Array, model: MeanTable) -> float:
    return float(np.abs(change).max() if model.outcomes[2].any() else np.ptp(change))


def _kernel(model: MeanTable, probabilities: Array) -> sparse.coo_array:
    """`[A·S, S]`: the chance that a pair goes on to a cell. Its rows are ordered by action."""
    (pairs, entered, ends), size = model.outcomes, len(model.rewards)
    cells, actions = np.divmod(pairs, model.num_actions)
    rows = actions * (size // model.num_actions) + cells
    shape = (size, size // model.num_actions)
    return sparse.coo_array((probabilities * (1 - ends), (rows, entered)), shape)


def values_of(
    model: MeanTable, levels: list[Array], starts: Array, discount: float
) -> tuple[float, float, float]:
    """The value of the best policy, of the greedy one of the `levels`' Q, and of chance.

    An outcome that nobody has seen leads to any cell alike. `starts [S]` is a distribution.
    """
    count, kernel = model.num_actions, _kernel(model, model.probabilities).tocsr()
    rewards, unknown = (
        each.reshape(-1, count).T[:, :, None] for each in (model.rewards, model.unknown)
    )
    values, cells = np.zeros((len(starts), 3)), np.arange(len(starts))
    for own in (q.argmax(0) for q in reversed(levels)):
        ahead = (kernel @ values).reshape(count, -1, 3) + unknown * values.mean(0)
        q = rewards + discount * ahead
        values = np.stack([q[:, :, 0].max(0), q[own, cells, 1], q[:, :, 2].mean(0)], axis=1)
    best, value, chance = starts @ values
    return best, value, chance


def gap_in(model: MeanTable, levels: list[Array], starts: Array, discount: float) -> float:
    """The normalised gap. A model in which no policy beats chance vouches for none."""
    best, value, chance = values_of(model, levels, starts, discount)
    return (best - value) / (best - chance) if best - chance > 1e-9 * abs(best) else 1.0


def table_regret(model: MeanTable, levels: list[Array], starts: Array, discount: float) -> Regret:
    """The policy's gaps in tables that are drawn pair by pair, with the model's variances."""
    rng, size, gaps = np.random.default_rng(0), len(model.rewards), []
    strength, everywhere = 1 / np.minimum(model.doubt, 0.95) - 1, np.arange(size)
    for _ in range(_DRAWS):
        anywhere = [everywhere, rng.integers(len(starts), size=size), 0 * everywhere]
        outcomes = np.column_stack([model.outcomes, np.array(anywhere)])
        mean = np.append(model.probabilities, model.unknown)
        masses = rng.gamma(mean * strength[outcomes[0]]) + 1e-100 * mean
        chances = masses / np.bincount(outcomes[0], masses)[outcomes[0]]
        rewards, none = rng.normal(model.rewards, np.sqrt(model.variances)), np.zeros(size)
        drawn = MeanTable(model.num_actions, outcomes, chances, none, none, rewards, none)
        gaps.append(gap_in(drawn, levels, starts, discount))
    return Regret(torch.tensor(gaps, dtype=torch.float64))
