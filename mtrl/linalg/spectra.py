"""What the eigenvalues of a second moment say: rank, whitening and subspace distances."""

import torch
from torch import Tensor

# Features are float32, so their rounding alone gives relative eigenvalues near 1e-13.
RANK_TOLERANCE = 1e-11


def eigen(moment: Tensor) -> tuple[Tensor, Tensor]:
    """Ascending eigenvalues `[..., k]` and vectors `[..., k, k]` of semidefinite matrices.

    Eigenvalues that are only rounding come back as exact zeros.
    """
    try:
        values, vectors = torch.linalg.eigh(moment.double())
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        # LAPACK's divide and conquer can fail on many equal eigenvalues, as of states never seen.
        vectors, values, _ = torch.linalg.svd(moment.double())
        values = values.flip(-1)
        vectors = vectors.flip(-1)
    return torch.where(values > RANK_TOLERANCE * values[..., -1:], values, 0.0), vectors


def pseudo_inverse(moment: Tensor) -> Tensor:
    """The Moore-Penrose inverse of semidefinite matrices `[..., k, k]`."""
    values, vectors = eigen(moment)
    return vectors * torch.where(values > 0, 1 / values, 0.0).unsqueeze(-2) @ vectors.mT


def square_root(moment: Tensor) -> Tensor:
    """L `[..., k, k]` with LLᵀ = `moment`, which may be singular."""
    values, vectors = eigen(moment)
    return vectors * values.sqrt().unsqueeze(-2)


def second_moment(rows: Tensor) -> Tensor:
    """E[xxᵀ] in float64, `[k, k]`, over `rows [M, k]`."""
    total = sum(chunk.double().T @ chunk.double() for chunk in rows.split(16_384))
    return torch.as_tensor(total) / max(len(rows), 1)


def whitening(moment: Tensor, damping: float) -> Tensor:
    """The symmetric W `[k, k]` that makes `moment` about I / k, so that features have norm 1.

    Directions weaker than `damping` times the mean are not blown up to full size.
    """
    values, vectors = eigen(moment)
    floor = damping * values.mean() + torch.finfo(torch.float32).tiny
    return vectors * ((values + floor) * len(values)).rsqrt() @ vectors.T


def principal_angles(first: Tensor, second: Tensor) -> Tensor:
    """The angles `[min(d, e)]`, ascending, between the spans of `[D, d]` and `[D, e]`."""
    cosines = torch.linalg.svdvals(_span(first).T @ _span(second))
    return torch.acos(cosines.clamp(max=1.0))


def subspace_distance(learned: Tensor, true: Tensor) -> float:
    """‖P⊥B*‖: the most of a unit vector in the span of `true [D, d]` that `learned` misses."""
    basis = _span(learned)
    target = _span(true)
    return float(torch.linalg.matrix_norm(target - basis @ (basis.T @ target), 2))


def divergence(learned: Tensor, true: Tensor) -> float:
    """Section 6's Tr D_q(φ̂, φ*), from both features `[M, d̂]` and `[M, d]` on a sample of q.

    It is the mean squared part of φ* that no linear function of φ̂ explains.
    """
    cross = learned.double().T @ true.double() / len(true)
    explained = cross.T @ pseudo_inverse(second_moment(learned)) @ cross
    return max(float(true.double().square().sum() / len(true) - explained.trace()), 0.0)


def _span(matrix: Tensor) -> Tensor:
    vectors, values, _ = torch.linalg.svd(matrix.double(), full_matrices=False)
    span: Tensor = vectors[:, values**2 > RANK_TOLERANCE * values[0] ** 2]
    return span
