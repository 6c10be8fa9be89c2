"""The normalised gap, which every forecast, bound and score is stated in.

    gap = (best − value) / (best − random)

It is 0 for the best policy and 1 for uniformly random actions. Where nothing beats chance there is
nothing to vouch for, and the gap counts as 1.
"""

import numpy as np
import torch
from torch import Tensor

Returns = Tensor | np.ndarray | float

# Two returns that differ by less than this share of their size differ by rounding alone.
_ROUNDING = 1e-9


def beats_chance(best: Returns, random: Returns, noise: Returns = 0.0) -> Tensor:
    """Whether `best` exceeds `random` by more than the `noise` of their estimates."""
    best, random, noise = _tensors(best, random, noise)
    return best - random > noise + _ROUNDING * torch.maximum(best.abs(), random.abs())


def normalized_gap(best: Returns, value: Returns, random: Returns, noise: Returns = 0.0) -> Tensor:
    """The gap of each `value`, in float64. All arguments broadcast.

    Example:
        >>> normalized_gap(best=10.0, value=np.array([10.0, 7.0, 4.0]), random=4.0).tolist()
        [0.0, 0.5, 1.0]
    """
    best, value, random = _tensors(best, value, random)
    return torch.where(beats_chance(best, random, noise), (best - value) / (best - random), 1.0)


def _tensors(*values: Returns) -> list[Tensor]:
    return [torch.as_tensor(each, dtype=torch.float64) for each in values]
