"""Backward induction on a table, with optimism, and a policy's regret in drawn tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import numpy as np
from scipy import sparse

from mtrl.core.belief import Regret
from mtrl.core.gaps import normalized_gap
from mtrl.core.simulator import Spec
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.table import MeanTable

# Up to so many entries, a dense kernel is the quicker one.
_DENSE = 20_000
# Drawn tables are evaluated in groups of about so many outcomes.
_TOGETHER = 20_000


@dataclass(frozen=True, eq=False)
class Plan:
    """Q `[A, S]` with 1, 2, … steps left. With more left, the last `cycle` of `levels` repeat."""

    levels: list[Array]
    cycle: int

    def at(self, steps_left: int) -> Array:
        depth = len(self.levels)
        if steps_left > depth:
            steps_left = depth - (depth - steps_left) % self.cycle
        return self.levels[steps_left - 1]


def q_levels(
    model: MeanTable,
    discount: float,
    config: TabularConfig,
    optimism: float = 0.0,
    unseen_value: float = 0.0,
) -> Iterator[Array]:
    """Q as `[A, S]` with 1, 2, … steps left, until a further level adds the same to every V.

        Q = r + γ·E[V] + β·√(Var r + γ²·Var E[V]),  V = the maximum of Q over the legal actions

    β is the `optimism`. An outcome that nobody has seen is worth min V + `unseen_value`·(max V −
    min V). The Q of an illegal action is finite, as a later mask may allow it.
    """
    rewards = model.by_action(model.rewards)
    unknown = model.by_action(model.unknown)
    variances = optimism**2 * model.by_action(model.variances)
    epistemic = (optimism * discount) ** 2 * model.by_action(model.epistemic)
    kernel: Any = _kernel(model)
    if len(model.rewards) ** 2 < _DENSE * model.num_actions:
        kernel = kernel.toarray()
    per_known = 1 / np.maximum(1 - unknown, 1e-9)
    q = immediate = rewards + np.sqrt(variances)
    values = np.zeros(q.shape[1])
    tolerance = config.planning_tolerance * np.ptp(model.of_legal(q.T.ravel()))
    # In a small table each call of numpy costs more than its work, so this loop makes few.
    for level in count(1):
        yield q
        earlier = values
        values = np.maximum.reduce(model.masked(q))
        if not level % 4 and _span(values - earlier, model) <= tolerance:
            return
        low, high = values.item(values.argmin()), values.item(values.argmax())
        ahead = kernel.dot(values).reshape(q.shape)
        q = rewards + discount * ahead + unknown * (discount * (low + unseen_value * (high - low)))
        if optimism:
            spread = kernel.dot(values * values).reshape(q.shape) - ahead * ahead * per_known
            q += np.sqrt(variances + epistemic * np.abs(spread))
            # No next state is better than the best.
            np.minimum(q, immediate + discount * max(high, 0.0), out=q)


def plan_ahead(
    model: MeanTable,
    discount: float,
    steps: int,
    config: TabularConfig,
    optimism: float = 0.0,
    unseen_value: float = 0.0,
) -> Plan:
    """`q_levels` for up to so many `steps`, which also stops where the best policy is periodic.

    There the increments dₖ = Vₖ − Vₖ₋₁ oscillate forever, but cancel over a cycle of p levels:
    Σⱼ γʲ·dₖ₋ⱼ, for j < p, is the same in every cell.
    """
    cycle = config.planning_cycle
    weights = discount ** np.arange(cycle)[::-1]
    levels: list[Array] = []
    for q in islice(q_levels(model, discount, config, optimism, unseen_value), steps):
        levels.append(q)
        if len(levels) > cycle and not len(levels) % cycle:
            increments = np.diff(model.masked(np.array(levels[-cycle - 1 :])).max(1), axis=0)
            limit = config.cycle_tolerance * _span(increments[-1], model)
            if _span(weights @ increments, model) < limit:
                return Plan(levels, cycle)
    return Plan(levels, 1)


def greedy_levels(model: MeanTable, spec: Spec, config: TabularConfig) -> list[Array]:
    """Q `[A, S]` of the mean model at each level from 1 to H, with illegal actions ranked last.

    A slight discount breaks ties toward progress where waiting seems to cost nothing.
    """
    discount = spec.discount * (1 - config.tie_discount_loss / spec.horizon)
    levels = list(islice(q_levels(model, discount, config), spec.horizon))
    # Once induction has converged, each further level adds the same to every Q.
    gain = float(np.median(levels[-1] - levels[-2])) if len(levels) > 1 else 0.0
    more = np.cumsum(discount ** np.arange(1, spec.horizon - len(levels) + 1))
    levels += [levels[-1] + gain * each for each in more]
    return [_rank_illegal_last(q, model.legal) for q in reversed(levels)]


def _rank_illegal_last(q: Array, legal: Array | None) -> Array:
    """The penalty is finite, as a policy multiplies Q by the weights of all cells."""
    if legal is None:
        return q
    margin = 1e-3 * float(np.abs(q).max()) or 1.0
    return np.where(legal.T, q, q - np.ptp(q, axis=0) - margin)


def _span(change: Array, model: MeanTable) -> float:
    """How unevenly V changed. An episode that ends adds nothing, so there any change counts."""
    low, high = change.item(change.argmin()), change.item(change.argmax())
    return float(max(high, -low) if model.terminates else high - low)


def _kernel(model: MeanTable) -> sparse.coo_array:
    """`[A·S, S]`: the chance that a pair goes on to a cell. Its rows are ordered by action."""
    pairs, entered, ends = model.outcomes
    num_cells = len(model.rewards) // model.num_actions
    cells, actions = np.divmod(pairs, model.num_actions)
    places = (actions * num_cells + cells, entered)
    shape = (len(model.rewards), num_cells)
    return sparse.coo_array((model.probabilities * (1 - ends), places), shape)


def values_of(
    models: Sequence[MeanTable], levels: list[Array], starts: Array, discount: float
) -> Array:
    """`[D, 3]`: the values of the best policy, the greedy one of the `levels`, and a uniform one.

    The D `models` have the same legal actions, and all three policies take only those. An outcome
    that nobody has seen leads to any cell alike. `starts [S]` is a distribution.
    """
    first, cells = models[0], np.arange(len(starts))
    kernel = sparse.block_diag([*map(_kernel, models)], format="csr")
    rewards = np.stack([each.by_action(each.rewards) for each in models])[..., None]
    unknown = np.stack([each.by_action(each.unknown) for each in models])[..., None]
    legal = True if first.legal is None else first.legal.T
    values = np.zeros((len(models), len(starts), 3))
    for level in reversed(levels):
        ahead = (kernel @ values.reshape(-1, 3)).reshape(*rewards.shape[:3], 3)
        q = rewards + discount * (ahead + unknown * values.mean(1)[:, None, None])
        values[..., 0] = first.masked(q[..., 0]).max(1)
        values[..., 1] = q[:, first.masked(level).argmax(0), cells, 1]
        values[..., 2] = q[..., 2].mean(1, where=legal)
    at_starts: Array = starts @ values
    return at_starts


def table_regret(
    model: MeanTable, levels: list[Array], starts: Array, discount: float, config: TabularConfig
) -> Regret:
    """The policy's gaps in tables that are drawn pair by pair, with the model's variances."""
    rng = np.random.default_rng(0)
    pairs = np.arange(len(model.rewards))
    zeros = np.zeros(len(pairs))
    concentration = 1 / np.minimum(model.epistemic, config.max_epistemic_share) - 1
    mean = np.append(model.probabilities, model.unknown)

    def draw() -> MeanTable:
        unseen = [pairs, rng.integers(len(starts), size=len(pairs)), np.zeros_like(pairs)]
        outcomes = np.column_stack([model.outcomes, np.array(unseen)])
        masses = rng.gamma(mean * concentration[outcomes[0]]) + 1e-100 * mean
        return replace(
            model,
            outcomes=outcomes,
            probabilities=masses / np.bincount(outcomes[0], masses)[outcomes[0]],
            unknown=zeros,
            rewards=rng.normal(model.rewards, np.sqrt(model.variances)),
        ).paying(model.payout)

    together, draws = max(_TOGETHER // len(mean), 1), range(config.regret_draws)
    groups = ([draw() for _ in draws[first:][:together]] for first in draws[::together])
    values = np.concatenate([values_of(group, levels, starts, discount) for group in groups])
    return Regret(normalized_gap(*values.T))
