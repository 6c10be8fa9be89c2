"""Observations within the ranges that were trusted. File readers import this, without torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

# What people write for a value that is missing.
CODES = [sign * (10**digits - 1) for digits in range(2, 11) for sign in (1, -1)]


def clip_to_limits(observations: Tensor, limits: np.ndarray) -> Tensor:
    """`Layout.prepared` of `observations [B, n]`, for its `limits [4, n]`, in traceable steps."""
    exact = observations.double()
    low, high, origin, usual = exact.new_tensor(limits.tolist()).unbind()
    inside = exact.maximum(low).minimum(high)
    coded = (observations[:, :, None] == observations.new_tensor(CODES)).any(2)
    return (usual.where(coded & (inside != exact), inside) - origin).float()
