"""Numbers of an observation that tell the sources apart and may mean nothing else.

The place of a prop that nobody moves is one, and so is a machine's serial number. The world model
could learn each source's goal by heart from it, and would then misread every new task. So the model
is first fitted without such numbers, which leaves all that differs to z. If they then predict z,
as a visible goal does, it is given them again. The policy always sees them.
"""

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.models.descriptors import guess_vector
from mtrl.models.neural.normalizer import Normalizer
from mtrl.models.neural.posterior import VectorPrior

# An identifier has at least this share of its variance between the sources.
_BETWEEN = 0.95
# It takes so many sources for each identifier to test them.
_SOURCES = 5
# They matter if they explain more than this share of the variance of a left-out source's z.
_EXPLAINED = 0.2


def find_identifiers(rows: Transitions, normalizer: Normalizer) -> Tensor:
    """`[n]`: the numbers of x that stay put within a source, and differ between most of them."""
    states = normalizer.states(rows.observations)
    means = _task_means(rows, states)
    within = (states - means[rows.tasks]).square().mean(0)
    found = within < (1 - _BETWEEN) * states.var(0, correction=0)
    found &= 2 * (means.sort(0).values.diff(dim=0) > 0).sum(0) >= len(means)
    return found & (_SOURCES * found.sum() <= len(means))


def tell_of_tasks(
    identifiers: Tensor, rows: Transitions, normalizer: Normalizer, prior: VectorPrior
) -> bool:
    """Whether the `identifiers [n]` of the sources predict their z."""
    means = _task_means(rows, normalizer.states(rows.observations)[:, identifiers])
    guess = guess_vector(means, prior.vectors, prior.projection, means[0])
    return guess is not None and guess.explains > _EXPLAINED


def _task_means(rows: Transitions, states: Tensor) -> Tensor:
    """`[T, n]`. In float64, a number that several sources share has the very same mean in each."""
    counts = rows.tasks.bincount(minlength=rows.num_tasks).clamp(min=1)
    sums = torch.zeros(len(counts), states.shape[1], dtype=torch.float64, device=states.device)
    return (sums.index_add_(0, rows.tasks, states.double()) / counts[:, None]).float()
