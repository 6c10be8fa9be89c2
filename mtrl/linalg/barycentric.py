"""Points as weighted means of the centres around them."""

import torch
from torch import Tensor

from mtrl.linalg import lu
from mtrl.linalg.sizes import is_tracing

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
    count = min(3 * size + 3, len(centres))
    distances, index = _distances(points, centres).topk(count, largest=False)
    unit = distances[:, min(size + 1, index.shape[1] - 1), None, None].clamp(min=1e-30)
    offsets = (centres[index] - points[:, None]) / unit
    logits = -_LOCALITY * offsets.square().sum(2)
    damping = 0.01 * torch.eye(size).to(points)
    for _ in range(_STEPS):
        weights = logits.softmax(1)[:, None]
        mean = weights @ offsets
        step = _solve(offsets.mT * weights @ offsets - mean.mT @ mean + damping, mean.mT)
        # Outside the neighbours' hull there is no solution, so a step is kept short.
        change = (offsets @ step)[:, :, 0]
        logits -= change * (4 / change.abs().amax(1, keepdim=True)).clamp(max=1)
    weights = logits.softmax(1)
    weights = weights * (weights > _NEGLIGIBLE)
    return index, weights / weights.sum(1, keepdim=True)


def _distances(points: Tensor, centres: Tensor) -> Tensor:
    """`[B, S]`. ONNX has no `cdist`, so a graph spells it out."""
    if not is_tracing():
        return torch.cdist(points, centres)
    return (points[:, None] - centres).square().sum(2).sqrt()


def _solve(matrices: Tensor, columns: Tensor) -> Tensor:
    """M⁻¹·c `[B, m, 1]`, for positive definite `matrices [B, m, m]` and `columns [B, m, 1]`.

    ONNX has no solver, so a graph spells out Gauss-Jordan elimination, which needs no pivots here.
    """
    if not is_tracing():
        return lu.solve(matrices, columns)
    system = torch.cat([matrices, columns], 2)
    identity = torch.eye(matrices.shape[1]).to(matrices)
    for place in range(matrices.shape[1]):
        at = slice(place, place + 1)
        row = system[:, at] / system[:, at, at]
        system = system - (system[:, :, at] - identity[:, at]) * row
    return system[:, :, -1:]
