"""What the source tasks say about a new one.

Shapes in this package: k features in each of C blocks, of which the prior reads the first m; q
shared inputs; J outputs in a group, which has r factors; R numbers in the task vector z.
"""

from dataclasses import dataclass

from torch import Tensor

from mtrl.core.features import FeatureMap
from mtrl.core.reprs import brief
from mtrl.models.linear.config import LinearConfig
from mtrl.models.linear.pool import TransitionPool

# The groups of a transition's outputs, and the columns of each.
GROUPS = REWARD, TERMINATION, NEXT_STATE = range(3)
COLUMNS = (slice(0, 1), slice(1, 2), slice(2, None))


@dataclass(frozen=True, eq=False)
class GroupPrior:
    """One output group's part of the prior. Weights are on the first m features.

    Attributes:
        mean: `[C·m + q, J]`. That of the next state is on all k features.
        loadings: `[C·m + q, J, r]`.
        mixing: `[r, R]`, from the task vector to the group's factors.
        noise: `[C]`, the variance of an output around its own task's model.
        noise_weights: `[C·m, 1]`, which predict a pair's noise as a multiple of its block's.
        block_variance: `[C]`, how much a block's weights vary between tasks, in the prior's basis.
        shared_variance: `[q]`, the same for the shared weights.
        tempering: See `OutputGroup`.
    """

    mean: Tensor
    loadings: Tensor
    mixing: Tensor
    noise: Tensor
    noise_weights: Tensor
    block_variance: Tensor
    shared_variance: Tensor
    tempering: float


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
        groups: Of reward, termination and the next state.
        config: What it was learned with, and what beliefs that start from it follow.
        vectors: `[T, R]`, the sources' own z. Formats 1 and 2 kept none.
    """

    features: FeatureMap
    basis: Tensor
    shared_basis: Tensor
    units: Tensor
    rewards: Tensor
    probes: Tensor
    groups: list[GroupPrior]
    pool: TransitionPool
    config: LinearConfig
    vectors: Tensor | None = None

    __repr__ = brief
