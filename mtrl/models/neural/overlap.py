"""Whether tasks share their states, without which one's steps say nothing about another.

A policy's own moves take each task to states of its own, so only the starts are compared. Tasks are
far apart if most of the variance of the standardised observation lies between their starts.
"""

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.models.neural import shards
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.normalizer import Normalizer

# The overlap of tasks that are far apart, which still get this share of the relabelling.
FAR_APART = 0.1
# Each rank gives at most so many starts.
_STARTS = 5000


def overlap_of(rows: Transitions, normalizer: Normalizer, size: int, config: NeuralConfig) -> float:
    """From 1, where the tasks of `rows` start alike, to nearly 0.

    Only the first `size` numbers of a state count. Any others are the observation's change, which
    is 0 at every start.
    """
    first = (~rows.continued.roll(1)).nonzero()[:, 0]
    first = first[:: -(-len(first) // _STARTS)]
    own = rows.tasks[first], normalizer.states(rows.observations[first])
    tasks, starts = map(torch.cat, zip(*shards.each(own), strict=True))
    moving = normalizer.limits[1] > normalizer.limits[0]
    moving[size:] = False
    between = _variance_between(tasks, starts[:, moving]) if moving.any() else 0.0
    share = (config.far_variance - between) / (config.far_variance - config.near_variance)
    return min(max(share, FAR_APART), 1.0)


def _variance_between(tasks: Tensor, starts: Tensor) -> float:
    """The mean over the columns of `starts [E, n]`, by a one-way analysis of variance."""
    _, groups, sizes = tasks.unique(return_inverse=True, return_counts=True)
    if not 1 < len(sizes) < len(tasks):
        return 0.0
    means = starts.new_zeros(len(sizes), starts.shape[1]).index_add_(0, groups, starts)
    within = (starts - (means / sizes[:, None])[groups]).square().sum(0) / (len(tasks) - len(sizes))
    # A column whose starts spread more than all its states do counts no more than any other.
    return float((starts.var(0) - within).clamp(0, 1).mean())
