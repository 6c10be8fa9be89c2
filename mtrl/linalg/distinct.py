"""Which rows of a tensor are equal."""

import torch
from torch import Tensor

from mtrl.core.seeding import stream
from mtrl.linalg.sizes import by_chunks


def fingerprints(observations: Tensor) -> Tensor:
    """A 64-bit hash `[B]` of each of `observations [B, ...]`."""
    rows = observations.flatten(1)
    mix = torch.randint(2**62, rows.shape[1:], generator=stream("hash")).to(rows.device) * 2 + 1
    return by_chunks(lambda part: (part.float().contiguous().view(torch.int32) * mix).sum(1), rows)


def distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The first row `[K]` with each distinct one of `keys [n]`, and which of them each row has."""
    values, index = keys.unique(return_inverse=True)
    rows = torch.arange(len(keys), device=keys.device)
    first = torch.zeros_like(values).scatter_reduce(0, index, rows, "amin", include_self=False)
    return first, index
