"""Which rows of a tensor are equal."""

import torch
from torch import Tensor

from mtrl.core.seeding import stream


def fingerprints(observations: Tensor) -> Tensor:
    """A 64-bit hash `[B]` of each of `observations [B, ...]`."""
    bits = observations.flatten(1).float().contiguous().view(torch.int32)
    mix = torch.randint(2**62, bits.shape[1:], generator=stream("hash")).to(bits.device) * 2 + 1
    return torch.cat([(chunk * mix).sum(1) for chunk in bits.split(4096)])


def distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The first row `[K]` with each distinct one of `keys [n]`, and which of them each row has."""
    values, index = keys.unique(return_inverse=True)
    rows = torch.arange(len(keys), device=keys.device)
    first = torch.zeros_like(values).scatter_reduce(0, index, rows, "amin", include_self=False)
    return first, index
