"""Pessimism about pairs that the data does not support."""

import torch
from torch import Tensor

from mtrl.linalg.spectra import eigen

# A pair with no support at all has a standard error of this many times the largest label.
_UNSUPPORTED = 3.0


def caution_matrix(
    gram: Tensor, rows: int, noise: Tensor, labels: Tensor, caution: float
) -> Tensor:
    """The matrix `[C, k, k]` for which ‖φᵀ·matrix‖ is `caution` standard errors of Q.

    It is a root of caution²·(G/σ² + I·tr G/(n·τ²))⁻¹, with τ the standard error without support.

    Args:
        gram: G = ΦᵀΦ of each block, `[C, k, k]`, over n `rows`.
        noise: σ², the variance of a label around its fit.
        labels: Their largest size sets τ.
    """
    values, vectors = eigen(gram)
    prior = (_UNSUPPORTED * labels.abs().max()).square().clamp(min=1e-200)
    # A common offset of the labels must not pass for noise.
    spread = (labels.max() - labels.min()).square()
    least = torch.minimum(1e-8 * prior, torch.where(spread > 0, 1e-2 * spread, prior))
    precision = values / torch.maximum(noise, least) + values.sum() / rows / prior
    return vectors * (caution * precision.clamp(min=1e-200).rsqrt()).unsqueeze(1)
