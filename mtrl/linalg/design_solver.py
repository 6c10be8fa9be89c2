"""Maximise Kiefer's matrix means of Σ(w) = Σᵢ wᵢφᵢφᵢᵀ over the weights of many candidates.

The mean of order p is (tr Σ⁻ᵖ / r)^(−1/p), in a span of rank r. Order 0 is det Σ^(1/r), whose
optimum is G-optimal, and as p grows the mean tends to λ_min. Each round improves the weights of a
small working set, then prices every candidate once. That pass both certifies the design and finds
the candidates worth adding.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

_TARGET_EFFICIENCY = 0.995
_MAX_ROUNDS = 40
_STEPS_PER_ROUND = 60
# A search stops after this many multiply-adds in its working sets: seconds on one core.
_MAX_WORK = 5e10
# Mass kept on a basis, so that Σ stays invertible whatever the search tries.
_FLOOR = 1e-4
_HASH_BITS = 11


@dataclass(frozen=True)
class OptimalDesign:
    """A distribution over candidates, and how good it is.

    Attributes:
        weights: `[C]`, float64, summing to 1.
        efficiency: A certified lower bound in (0, 1] on the design's criterion over the best
            possible. The search aims at 0.995, and stops short on very large problems.
    """

    weights: Tensor
    efficiency: float


@dataclass(frozen=True)
class _Criterion:
    """The criterion at one Σ.

    Attributes:
        loss: Minus the logarithm of the matrix mean, up to a constant.
        probe: `[r, r]`. The loss falls at the rate `|point @ probe|²` in a point's weight. These
            gains average 1 under the design, and none exceeds 1 at the optimum.
        sharpness: The design's efficiency if no gain exceeds 1. Only softening λ_min lowers it.
    """

    loss: float
    probe: Tensor
    sharpness: float

    def gains(self, points: Tensor) -> Tensor:
        return (points @ self.probe).square().sum(1)


def solve(points: Tensor, basis: Tensor, scales: Tensor | None) -> OptimalDesign:
    """The best design that the search finds.

    Args:
        points: `[C, r]`, the candidates in whitened coordinates.
        basis: `[r]`, the indices of linearly independent points.
        scales: `[r]`. Maximise λ_min of the features `points * scales`. With None, minimise the
            largest leverage, which no change of coordinates affects.
    """
    rank = len(basis)
    if rank == 0:
        return OptimalDesign(points.new_full((len(points),), 1 / len(points)), 1.0)
    spread = points.new_zeros(len(points)).index_fill(0, basis, 1 / rank)
    floor = _FLOOR * _moment(points[basis], spread[basis])
    buckets = _buckets(points)
    weights = spread
    best = OptimalDesign(spread, 0.0)
    order = 1.0
    work = 0.0

    for _ in range(_MAX_ROUNDS):
        design = (weights + _FLOOR * spread) / (1 + _FLOOR)
        support = design.nonzero()[:, 0]
        moment = _moment(points[support], design[support])
        criterion = _criterion(moment, scales, order)
        gains = criterion.gains(points)
        stationarity = 1 / float(gains.max())
        if criterion.sharpness * stationarity > best.efficiency:
            best = OptimalDesign(design, min(criterion.sharpness * stationarity, 1.0))
        if best.efficiency >= _TARGET_EFFICIENCY or work > _MAX_WORK:
            break
        # A higher order is harder to solve, so raise it only once it is what limits the bound.
        if 1 - criterion.sharpness > (1 - stationarity) / 4:
            order *= 2

        weights = _revise_working_set(points, weights, moment, gains, buckets)
        active = weights.nonzero()[:, 0]
        weights[active] = _improve(points[active], weights[active], floor, scales, order)
        work += _STEPS_PER_ROUND * 2 * len(active) * rank**2
    return best


def _moment(points: Tensor, weights: Tensor) -> Tensor:
    return points.T @ (weights[:, None] * points)


def _criterion(moment: Tensor, scales: Tensor | None, order: float) -> _Criterion:
    """Evaluate the whitened `moment [r, r]`.

    For λ_min, any Z ⪰ 0 of trace 1 bounds the optimum by maxᵢ φᵢᵀZφᵢ. With Z ∝ Σ^(−p−1), λ_min
    over that bound is the sharpness over the largest gain.
    """
    rank = len(moment)
    factor = torch.linalg.cholesky(moment)
    identity = torch.eye(rank, dtype=moment.dtype, device=moment.device)
    root = torch.linalg.solve_triangular(factor, identity, upper=False)
    if scales is None:
        return _Criterion(-2 * float(factor.diagonal().log().mean()), root.T / rank**0.5, 1.0)
    # Σ's smallest eigenvalues are the largest of Σ⁻¹, where they keep their precision.
    scaled = root / scales
    inverses, directions = torch.linalg.eigh(scaled @ scaled.T)
    relative = inverses.clamp(min=0) / inverses[-1]
    powers = relative**order
    shares = powers / powers.sum()
    loss = inverses[-1].log() + powers.sum().log() / order
    return _Criterion(float(loss), root.T @ (directions * shares.sqrt()), float(shares @ relative))


def _buckets(points: Tensor) -> Tensor:
    """A hash `[C]` that near-duplicates share: their sides of some fixed random planes."""
    planes = torch.randn(points.shape[1], _HASH_BITS, generator=torch.Generator().manual_seed(0))
    places = 2 ** torch.arange(_HASH_BITS, device=points.device)
    return ((points @ planes.to(points) > 0) * places).sum(1)


def _revise_working_set(
    points: Tensor, weights: Tensor, moment: Tensor, gains: Tensor, buckets: Tensor
) -> Tensor:
    """Drop the points that are fading, and give a little weight to those that would gain most.

    Only the best of each bucket enters. Otherwise one crowd of duplicates could take every place.
    """
    active = weights.nonzero()[:, 0]
    inverse = torch.linalg.inv(moment)

    def negligible(indices: Tensor) -> Tensor:
        # Against leverage, because a tiny weight may be all that holds up a direction.
        leverages: Tensor = ((points[indices] @ inverse) * points[indices]).sum(1)
        return leverages.reciprocal() * (1e-2 * len(moment) / len(active))

    idle = torch.ones_like(weights, dtype=torch.bool)
    idle[active] = weights[active] < negligible(active)
    wanted = torch.where(idle & (gains > 1), gains, 0.0)
    top = wanted.new_zeros(2**_HASH_BITS).scatter_reduce(0, buckets, wanted, "amax")
    winners = ((wanted > 0) & (wanted == top[buckets])).nonzero()[:, 0]
    first = torch.full_like(top, -1, dtype=torch.int64)
    first = first.scatter_reduce(0, buckets[winners], winners, "amin", include_self=False)
    entering = first[first >= 0]

    revised = torch.where(idle & (gains < 0.98), 0.0, weights)
    revised[entering] += negligible(entering)
    return revised / revised.sum()


def _improve(
    points: Tensor, weights: Tensor, floor: Tensor, scales: Tensor | None, order: float
) -> Tensor:
    """Better `weights [M]` for `points [M, r]`.

    Square roots of the weights need no sign constraint. Nor need they sum to 1: the loss is
    minus a logarithm of their scale, so with their sum added it is least where they do.
    """

    def objective(roots: Tensor) -> tuple[float, Tensor]:
        criterion = _criterion(_moment(points, roots.square()) + floor, scales, order)
        return criterion.loss + float(roots @ roots), 2 * roots * (1 - criterion.gains(points))

    weights = _minimise(objective, weights.sqrt()).square()
    return weights / weights.sum()


def _minimise(objective: Callable[[Tensor], tuple[float, Tensor]], position: Tensor) -> Tensor:
    """A few steps of L-BFGS on a function that gives its loss and gradient.

    `torch.optim` has one, but its first use imports the compiler, which outlasts most searches.
    """
    history: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=10)
    loss, gradient = objective(position)
    direction = -gradient
    rate = scale = 0.1
    for _ in range(_STEPS_PER_ROUND):
        slope = rate * float(direction @ gradient)
        if slope > -1e-11:
            break
        step = rate * direction
        new_loss, new_gradient = objective(position + step)
        if new_loss > loss + 1e-4 * slope:
            rate /= 4
            continue
        change = new_gradient - gradient
        if (curvature := float(step @ change)) > 0:
            history.append((step, change, curvature))
            scale = curvature / float(change @ change)
        position = position + step
        loss = new_loss
        gradient = new_gradient

        # The two-loop recursion: direction = −H·gradient, for the estimated inverse Hessian H.
        direction = -gradient
        rate = 1.0
        sizes = []
        for step, change, curvature in reversed(history):
            sizes.append(float(step @ direction) / curvature)
            direction.add_(change, alpha=-sizes[-1])
        direction *= scale
        for (step, change, curvature), size in zip(history, reversed(sizes), strict=True):
            direction.add_(step, alpha=size - float(change @ direction) / curvature)
    return position
