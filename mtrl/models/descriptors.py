"""Guesses a task's vector from numbers that the user knows about it, by a Gaussian process.

The kernel is a linear one plus a squared exponential. Its scales are chosen, and the guess's
covariance is measured, by leaving one source out at a time. So a descriptor that tells nothing
gives no narrower a guess than the sources' own spread.
"""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor

from mtrl.core.errors import InputError

# The squared exponential's length, as a multiple of the typical distance between two sources.
_LENGTHS = (0.25, 0.5, 1.0, 2.0)
_NOISES = (1e-3, 1e-2, 1e-1, 1.0, 10.0)
_FEWEST_SOURCES = 3


@dataclass(frozen=True, eq=False)
class Guess:
    """A Gaussian over z, whose `mean [1, K]` `explains` this share of the sources' variance."""

    mean: Tensor
    covariance: Tensor
    explains: float


def guess_vector(
    descriptors: Tensor, vectors: Tensor, projection: Tensor, descriptor: Tensor
) -> Guess | None:
    """From the sources' `descriptors [T, p]` and `vectors [T, K]`, for a `descriptor [p]`.

    Errors are measured after the `projection [K, K]`. None if the descriptors explain nothing.
    """
    if descriptor.shape != descriptors.shape[1:]:
        raise InputError(
            f"The task's descriptor has {descriptor.numel()} numbers, but those of the sources "
            f"had {descriptors.shape[1]}."
        )
    varying = descriptors.amax(0) > descriptors.amin(0)
    if len(vectors) < _FEWEST_SOURCES or not varying.any():
        return None
    known = descriptors[:, varying].double()
    points = torch.cat([known, descriptor[None].to(known)[:, varying]])
    points = (points - known.mean(0)) / known.std(0) / known.shape[1] ** 0.5
    centre = vectors.double().mean(0, keepdim=True)
    centred, metric = vectors - centre, projection.double()
    fits = (_fit(points, centred, *each) for each in itertools.product(_LENGTHS, _NOISES))
    shift, errors = min(fits, key=lambda fit: float((fit[1] @ metric).square().sum()))
    spread = (centred @ metric).square().sum().clamp(min=1e-12)
    explains = float(1 - (errors @ metric).square().sum() / spread)
    return (
        Guess(centre + shift, errors.T @ errors / len(errors), explains) if explains > 0 else None
    )


def guess_factors(
    descriptors: Tensor, vectors: Tensor, projection: Tensor, descriptor: Tensor, max_weight: float
) -> tuple[Tensor, Tensor]:
    """The mean `[K]` and the covariance `[K, K]` of a z that is N(0, I) without a descriptor.

    They are those of a mixture of that and of `guess_vector`, whose weight is what it explains. So
    no direction is ever certain, and data can outweigh a wrong descriptor.
    """
    identity = torch.eye(vectors.shape[1], dtype=torch.float64, device=vectors.device)
    guess = guess_vector(descriptors.to(vectors.device), vectors, projection, descriptor)
    if guess is None:
        return identity.new_zeros(len(identity)), identity
    weight, mean = min(guess.explains, max_weight), guess.mean[0]
    spread = weight * guess.covariance + (1 - weight) * (identity + weight * mean.outer(mean))
    return weight * mean, spread


def _fit(points: Tensor, targets: Tensor, length: float, noise: float) -> tuple[Tensor, Tensor]:
    """The prediction `[1, K]` at the last of T + 1 `points`, and the held-out errors `[T, K]`."""
    # The constant lets each held-out fit find its own mean, which the centring would give away.
    kernel = 10 + points @ points.T + (-torch.cdist(points, points).square() / 4 / length**2).exp()
    inverse = torch.linalg.inv(kernel[:-1, :-1] + noise * torch.eye(len(targets)).to(kernel))
    weights = inverse @ targets
    return kernel[-1:, :-1] @ weights, weights / inverse.diag()[:, None]
