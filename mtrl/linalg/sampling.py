"""Random draws whose cost does not grow with the number of trials."""

import torch
from torch import Tensor


def multinomial(trials: Tensor, probabilities: Tensor, generator: torch.Generator) -> Tensor:
    """Exact multinomial counts `[B, K]`, float64, from `trials [B]` and `probabilities [B, K]`.

    The outcomes are halved repeatedly, with one binomial draw for each split.
    """
    outcomes = probabilities.shape[1]
    padding = (1 << (outcomes - 1).bit_length()) - outcomes
    masses = [torch.nn.functional.pad(probabilities.double(), (0, padding))]
    while masses[-1].shape[1] > 1:
        masses.append(masses[-1].unflatten(1, (-1, 2)).sum(2))
    counts = trials.double()[:, None]
    for whole, halves in zip(masses[:0:-1], masses[-2::-1], strict=True):
        share = torch.where(whole > 0, halves[:, ::2] / whole, 0.0)
        left = torch.binomial(counts, share, generator=generator)
        counts = torch.stack([left, counts - left], dim=2).flatten(1)
    return counts[:, :outcomes]
