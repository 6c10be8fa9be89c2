"""The prior over a task's table.

    r(s, a, s′) = mean + U·z + effects + w(s, a) + noise
    P(· | s, a) ~ Dirichlet(α · (base + U′·z′))

The effects are those of the cell that is entered, of the cell that the pair mostly enters, of the
cell that is left, of the action and of the task. How much of each part a new task has is measured
on sources that the factors were not fitted to. So factors that only recall one source drop out.
"""

from dataclasses import dataclass

import numpy as np

from mtrl.models.tabular.cells import StateAggregation
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.payout import ROUNDING, Payout


@dataclass(frozen=True, eq=False)
class RewardPrior:
    """Over N pairs of S cells.

    Attributes:
        mean: `[N]`, to which `entering [S]` adds what all tasks pay on entering a cell.
        loadings: U, `[N, r]`.
        usual: `[N]`, the cell that each pair mostly enters.
        effects: `[5]`, the variance of each kind of effect, in the order of `effect_keys`.
        residual: `[N]`, the variance of w, and of the error of `mean`.
        noise: `[N]`.
        centre: The mean of all rewards, and `spread` their variance over pairs and tasks.
    """

    mean: Array
    entering: Array
    loadings: Array
    usual: Array
    effects: Array
    residual: Array
    noise: Array
    centre: float
    spread: float


@dataclass(frozen=True, eq=False)
class MovePrior:
    """Over the O outcomes that the sources showed, in the order of their N pairs.

    Attributes:
        pairs: `[O]`, as are the next three.
        base: Each outcome's mean probability.
        loadings: U′, `[O, r]`.
        concentration: α, `[N]`. It is 0 at a pair that no source tried.
        novelty: `[N]`, the probability of an outcome that no source showed.
        noise: The variance of an indicator given z′, as a share of its variance over all tasks.
    """

    pairs: Array
    entered: Array
    terminated: Array
    base: Array
    loadings: Array
    concentration: Array
    novelty: Array
    noise: float


@dataclass(frozen=True, eq=False)
class TablePrior:
    """All that a new task starts from.

    Attributes:
        config: That with which it was learned.
        masks: `[S, A]`, the actions that were ever legal in a source. See `MaskMemory.seen`.
        payout: That of all sources, if they pay only at their end.
    """

    config: TabularConfig
    cells: StateAggregation
    rewards: RewardPrior
    moves: MovePrior
    masks: Array | None
    payout: Payout | None

    @property
    def num_cells(self) -> int:
        return len(self.cells)


def beyond_rounding(variance: float, mean: float) -> float:
    """`variance`, or 0 if rounding errors around `mean` explain it."""
    return variance if variance > (ROUNDING * mean) ** 2 else 0.0


def effect_keys(pairs: Array, entered: Array, usual: Array, num_actions: int) -> Array:
    """`[5, n]`: which effect of each kind applies to each of n transitions."""
    return np.stack([entered, usual[pairs], *np.divmod(pairs, num_actions), np.zeros_like(pairs)])


def shift_probabilities(pairs: Array, base: Array, shift: Array, config: TabularConfig) -> Array:
    """The probabilities `[O]` that are `base` + `shift`, but positive and with sums of 1."""
    masses = np.maximum(base + shift, config.min_outcome_share * base)
    probabilities: Array = masses / np.maximum(np.bincount(pairs, masses)[pairs], 1e-300)
    return probabilities
