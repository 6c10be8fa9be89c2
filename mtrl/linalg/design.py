"""Optimal designs: how to spread queries over candidate pairs, given only their features.

A design is a distribution w over the candidates, with covariance Σ = Σᵢ wᵢφᵢφᵢᵀ. Everything here
works within the span of the features, is deterministic, and ignores their overall scale.
"""

import torch
from torch import Tensor

from mtrl.linalg.design_solver import OptimalDesign, solve
from mtrl.linalg.spectra import RANK_TOLERANCE

# Rounding places at most this many queries one by one, among at most this many candidates.
_GREEDY_PICKS = 2048
_GREEDY_POOL = 4096


def e_optimal(features: Tensor) -> OptimalDesign:
    """The design over `features [C, d]` that maximises λ_min(Σ), and so minimises κ.

    Its efficiency is λ_min over an upper bound from the dual semidefinite program.

    >>> e_optimal(torch.tensor([[1.0, 0.0], [0.0, 2.0]])).weights.round(decimals=2).tolist()
    [0.8, 0.2]
    """
    points, scales = _whiten(features)
    return solve(points, _basis(points), scales)


def g_optimal(features: Tensor) -> OptimalDesign:
    """The design over `features [C, d]` that minimises the largest leverage φᵀΣ⁻¹φ.

    Its efficiency is the rank over that leverage: the two are equal at the optimum, by the
    theorem of Kiefer and Wolfowitz.

    >>> g_optimal(torch.tensor([[1.0, 0.0], [0.0, 2.0]])).weights.round(decimals=2).tolist()
    [0.5, 0.5]
    """
    points, _ = _whiten(features)
    return solve(points, _basis(points), None)


def round_design(features: Tensor, weights: Tensor, budget: int) -> Tensor:
    """Counts `[C]`, int64, that sum to `budget` and follow `weights [C]` over `features [C, d]`.

    The first picks are linearly independent, up to the features' rank, even if that takes
    candidates of no weight. The rest aim at the largest α for which the counts' covariance is at
    least α·Σ in every direction. That keeps the share α of the design's quality, by any criterion.
    """
    points, _ = _whiten(features)
    weights = weights.to(points)
    weights = weights / weights.sum()
    rank = points.shape[1]
    counts = torch.zeros_like(weights, dtype=torch.int64)
    if rank == 0:
        return _apportion(weights, budget)

    # A trace of weight everywhere gives a size to the directions that the design leaves out.
    padded = weights + 1e-10 * (weights @ points.square().sum(1)).clamp(min=1e-20)
    factor = torch.linalg.cholesky(points.T @ (padded[:, None] * points))
    points = torch.linalg.solve_triangular(factor.T, points, upper=True, left=False)
    pool = _permutation(weights)
    pool = pool[weights[pool].argsort(descending=True, stable=True)[:_GREEDY_POOL]]
    pool = torch.cat([pool[weights[pool] > 0], _basis(points * padded.sqrt()[:, None])]).unique()

    counts[pool[_pick_independent(points[pool] * padded[pool, None].sqrt(), min(budget, rank))]] = 1
    if budget <= rank:
        return counts
    counts = counts.maximum(((budget - rank) * weights).long())
    if (excess := budget - int(counts.sum()) - _GREEDY_PICKS) > 0:
        counts += _apportion((budget * weights - counts).clamp(min=0), excess)
    used = counts.nonzero()[:, 0]
    moment = points[used].T @ (counts[used, None] * points[used])
    return counts.index_add(0, pool, _fill(points[pool], moment, budget - int(counts.sum())))


def _whiten(features: Tensor) -> tuple[Tensor, Tensor]:
    """Orthonormal coordinates `[C, r]` in the span of the features, and their scales `[r]`."""
    features = features.detach().double()
    largest = features.abs().max()
    if not largest.isfinite():
        raise ValueError("features hold NaN or infinite values.")
    if largest > 0:
        features = features / largest
    triangle = torch.linalg.qr(features, mode="r").R
    _, scales, axes = torch.linalg.svd(triangle, full_matrices=False)
    kept = scales**2 > RANK_TOLERANCE * scales[0] ** 2
    return features @ (axes[kept].T / scales[kept]), scales[kept]


def _basis(points: Tensor) -> Tensor:
    """Indices `[r]` of independent rows of `points [C, r]`: an LU factorisation's pivots."""
    rows = list(range(len(points)))
    for row, pivot in enumerate(torch.linalg.lu_factor(points).pivots.tolist()):
        rows[row], rows[pivot - 1] = rows[pivot - 1], rows[row]
    return torch.tensor(rows[: points.shape[1]], device=points.device)


def _pick_independent(points: Tensor, count: int) -> list[int]:
    """Pick `count` rows of `points [M, r]`, each the farthest from the span of those before."""
    residuals = points.clone()
    picks = []
    for _ in range(count):
        lengths = torch.linalg.vector_norm(residuals, dim=1)
        picks.append(int(lengths.argmax()))
        direction = residuals[picks[-1]] / lengths[picks[-1]]
        residuals.addr_(residuals @ direction, direction, alpha=-1)
    return picks


def _permutation(weights: Tensor) -> Tensor:
    """A fixed permutation `[C]`. Candidates come sorted by state and action, which biases ties."""
    order = torch.randperm(len(weights), generator=torch.Generator().manual_seed(0))
    return order.to(weights.device)


def _apportion(shares: Tensor, total: int) -> Tensor:
    """Counts `[C]` that sum to `total`, each within 1 of its part of `shares [C]`."""
    order = _permutation(shares)
    running = shares[order].cumsum(0)
    ends = (running / running[-1] * total).round().long()
    return torch.empty_like(ends).scatter(0, order, ends.diff(prepend=ends.new_zeros(1)))


def _fill(points: Tensor, moment: Tensor, count: int) -> Tensor:
    """Counts `[M]` of `count` more `points [M, r]` that raise λ_min of `moment [r, r]`.

    Each pick lowers tr (moment − ℓI)⁻¹ the most, where the barrier ℓ trails λ_min. Unlike λ_min
    itself, that potential also rewards progress in the directions that are almost as weak.
    """
    rank = len(moment)
    counts = torch.zeros(len(points), dtype=torch.int64, device=points.device)
    stride = max(rank // 4, 1)
    for start in range(0, count, stride):
        values, axes = torch.linalg.eigh(moment)
        barrier = (values[0] - rank / 10).clamp(min=0)
        solved = points @ ((axes / (values - barrier)) @ axes.T)
        leverages = (solved * points).sum(1)
        for _ in range(min(stride, count - start)):
            gains = torch.linalg.vector_norm(solved, dim=1).square() / (1 + leverages)
            pick = int(gains.argmax())
            overlaps = solved @ points[pick]
            shrink = overlaps / (1 + overlaps[pick])
            solved.addr_(shrink, solved[pick].clone(), alpha=-1)
            leverages -= shrink * overlaps
            moment = moment.addr(points[pick], points[pick])
            counts[pick] += 1
    return counts
