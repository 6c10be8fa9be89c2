"""Greedy Bayesian design: each pick is the one that most lowers the posterior variance."""

import torch
from torch import Tensor

from mtrl.linalg.spectra import eigen, pseudo_inverse, second_moment


def posterior_covariance(taken: Tensor) -> Tensor:
    """(I + XᵀX)⁻¹, `[p, p]`: a standard normal prior after unit-noise answers at `taken [m, p]`."""
    precision = taken.double().T @ taken.double()
    precision.diagonal().add_(1.0)
    return torch.cholesky_inverse(torch.linalg.cholesky(precision))


def candidate_weights(features: Tensor) -> Tensor:
    """The leverages `[C]` of `features [C, p]`. Copies of a candidate share one between them."""
    if features.shape[1] > len(features):
        values, vectors = eigen(features @ features.T)
        return vectors[:, values > 0].square().sum(1)
    return (features @ pseudo_inverse(features.T @ features) * features).sum(1).clamp(min=0)


def greedy_variance(
    features: Tensor, budget: int, taken: Tensor | None = None, variety: float = 0.0
) -> Tensor:
    """The indices `[budget]` of the candidates to query, in order. They may repeat.

    The weights have a standard normal prior and each answer has unit noise, so the scale of
    `features [C, p]` is the signal-to-noise ratio. Each pick most lowers the posterior variance
    averaged over all candidates with `candidate_weights`. Picking the largest variance instead
    would chase outliers, such as ambiguous images, that say little about the rest. `taken [m, p]`
    are earlier queries. A candidate that was picked before counts less by the share `variety`.
    """
    features = features.double()
    shares = candidate_weights(features).sqrt()[:, None]
    if taken is not None and len(taken):
        features = features @ torch.linalg.cholesky(posterior_covariance(taken))
    if features.shape[1] > len(features):
        values, vectors = eigen(features @ features.T)
        features = vectors * values.sqrt()
    # In the eigenbasis of the candidates, the mean variance is a weighted trace.
    importance, vectors = eigen(second_moment(features * shares))
    features, importance = features @ vectors[:, importance > 0], importance[importance > 0]
    covariance = torch.eye(len(importance), dtype=features.dtype, device=features.device)
    variances, benefits = features.square().sum(1), features.square() @ importance
    picks = torch.empty(budget, dtype=torch.int64, device=features.device)
    appeal = torch.ones_like(variances)
    for turn in range(budget):
        scores = appeal * benefits / (1 + variances)
        # Ties go to the first candidate, and not to whichever rounding favours.
        picks[turn] = pick = (scores >= scores.max() * (1 - 1e-6)).byte().argmax()
        appeal[pick] = 1 - variety
        gain = covariance @ features[pick] / (1 + variances[pick]).sqrt()
        weighted = importance * gain
        along, across = torch.stack([gain, covariance @ weighted]) @ features.T
        benefits = (benefits + along * (along * (gain @ weighted) - 2 * across)).clamp(min=0)
        variances = (variances - along.square()).clamp(min=0)
        covariance.addr_(gain, gain, alpha=-1)
    return picks
