"""What the source tasks say about a new one."""

from dataclasses import dataclass

from torch import Tensor

from mtrl.core.features import FeatureMap
from mtrl.core.reprs import brief
from mtrl.models.linear.pool import Pool

# The columns of a transition's outputs that belong to each view.
REWARD, TERMINATION, NEXT_STATE = range(3)
COLUMNS = (slice(0, 1), slice(1, 2), slice(2, None))


@dataclass(frozen=True, eq=False)
class ViewPrior:
    """One view's part of the prior. Weights are on the first m features, as in `Regression`.

    Attributes:
        mean: `[C·m + q, J]`. That of the next state is on all k features.
        loadings: `[C·m + q, J, r]`.
        mixing: `[r, R]`, from the task vector to the view's factors.
        noise: `[C]`, the variance of an output around its own task's model.
        scatter: `[C·m, 1]`, the weights that predict a pair's noise as a multiple of its block's.
        own: `[C]`, how much a block's weights vary between tasks, in the prior's basis.
        shared: `[q]`, the same for the shared weights.
        power: See `View`.
    """

    mean: Tensor
    loadings: Tensor
    mixing: Tensor
    noise: Tensor
    scatter: Tensor
    own: Tensor
    shared: Tensor
    power: float


@dataclass(frozen=True, eq=False)
class StagePrior:
    """A distribution over tasks, for the levels that share one set of dynamics.

    Attributes:
        features: φ with a skip connection, k numbers in a block.
        basis: `[m, m′]`, the basis in which tasks differ. It has φ, and the raw input too if that
            predicts the sources better. The pool keeps those first m features.
        shared_basis: The same for the shared inputs. See `inputs_of`.
        units: `[2]`, the spread of reward and termination, by which both are divided.
        rewards: `[2]`, the least and the greatest reward.
        probes: `[k, J]`. These functions of the next state's features are its outputs.
        views: Of reward, termination and the next state.
    """

    features: FeatureMap
    basis: Tensor
    shared_basis: Tensor
    units: Tensor
    rewards: Tensor
    probes: Tensor
    views: list[ViewPrior]
    pool: Pool

    __repr__ = brief
