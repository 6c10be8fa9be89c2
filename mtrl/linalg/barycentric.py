"""Points as weighted means of the centres around them."""

import torch
from torch import Tensor

# The larger this is, the nearer the weights are to those of a Delaunay triangulation.
_LOCALITY = 6.0
_STEPS = 6
_NEGLIGIBLE = 0.005


def barycentric(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """The neighbours `[B, k]` of `points [B, m]` among `centres [S, m]`, and their weights.

    The weights are those of local maximum entropy (Arroyo and Ortiz, 2006): they are positive, sum
    to 1, and have the point as their mean if it lies among its neighbours. Newton's method finds
    them.
    """
    size = points.shape[1]
    distances, index = torch.cdist(points, centres).topk(
        min(3 * size + 3, len(centres)), largest=False
    )
    unit = distances[:, min(size + 1, index.shape[1] - 1), None, None].clamp(min=1e-30)
    offsets = (centres[index] - points[:, None]) / unit
    logits = -_LOCALITY * offsets.square().sum(2)
    damping = 0.01 * torch.eye(size).to(points)
    for _ in range(_STEPS):
        weights = logits.softmax(1)[:, None]
        mean = weights @ offsets
        step = torch.linalg.solve(
            offsets.mT * weights @ offsets - mean.mT @ mean + damping, mean.mT
        )
        # Outside the neighbours' hull there is no solution, so a step is kept short.
        change = (offsets @ step)[:, :, 0]
        logits -= change * (4 / change.abs().amax(1, keepdim=True)).clamp(max=1)
    weights = logits.softmax(1)
    weights = weights * (weights > _NEGLIGIBLE)
    return index, weights / weights.sum(1, keepdim=True)
