"""From observations in the user's units to float32. File readers import this, without torch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mtrl.core.bulk import WIDEST, origins_of

if TYPE_CHECKING:
    from torch import Tensor

# What people write for a value that is missing.
CODES = [sign * (10**digits - 1) for digits in range(2, 11) for sign in (1, -1)]


@dataclass(frozen=True)
class Range:
    """What is known of the number at a `place` of a flattened observation.

    Attributes:
        low: With `high`, the ends that formats 1 and 2 stored. Their policies were scored with the
            number clipped to these, and with any of the `CODES` beyond them taken for missing.
        origin: Is subtracted in float64.
        usual: Takes the place of a missing value.
    """

    place: int
    low: float = -math.inf
    high: float = math.inf
    origin: float = 0.0
    usual: float | None = None


def centring(observations: np.ndarray) -> tuple[Range, ...]:
    """A range for each number of a few `observations [B, ...]` that float32 would blur."""
    flat = observations.reshape(len(observations), -1)
    origins = origins_of(flat, complete=False).tolist() if flat.shape[1] <= WIDEST else []
    return tuple(Range(place, origin=origin) for place, origin in enumerate(origins) if origin)


class Preparation:
    """Fills in the `missing` codes and subtracts the origins of `ranges`, in NumPy or in torch.

    Attributes:
        table: `[5, size]`: each number's ends, origin and usual value, and whether it has the last.
    """

    def __init__(self, ranges: Sequence[Range], missing: Sequence[float], size: int) -> None:
        self.table = np.array([[-np.inf], [np.inf], [0.0], [0.0], [0.0]]).repeat(size, 1)
        for each in ranges:
            fills = each.usual is not None
            self.table[:, each.place] = each.low, each.high, each.origin, each.usual or 0, fills
        self._missing = list(missing)
        self._clips = bool(np.isfinite(self.table[:2]).any())

    def of_array(self, observations: np.ndarray) -> np.ndarray:
        """`observations [B, ...]` as float32."""
        low, high, origin, usual, fills = self.table
        flat = observations.reshape(len(observations), len(origin))
        if self._clips:
            inside = flat.clip(low, high)
            flat = np.where(np.isin(flat, CODES) & (inside != flat), usual, inside)
        if self._missing:
            flat = np.where(is_coded(flat, self._missing) & (fills > 0), usual, flat)
        centred = flat - origin if origin.any() else flat
        return centred.astype(np.float32).reshape(observations.shape)

    def restore(self, observations: np.ndarray) -> np.ndarray:
        """Prepared `observations [B, ...]` in the user's units: float64 if they have an origin."""
        origin = self.table[2].reshape(observations.shape[1:])
        return observations + origin if origin.any() else observations

    def of_tensor(self, observations: Tensor) -> Tensor:
        """`of_array`, in traceable steps."""
        flat = observations.flatten(1).double()
        low, high, origin, usual, fills = flat.new_tensor(self.table.tolist()).unbind()
        rounded = flat.float()[:, :, None]
        if self._clips:
            inside = flat.maximum(low).minimum(high)
            coded = (rounded == rounded.new_tensor(CODES)).any(2)
            flat = usual.where(coded & (inside != flat), inside)
        if self._missing:
            coded = (rounded == rounded.new_tensor(self._missing)).any(2)
            flat = usual.where(coded & (fills > 0), flat)
        return (flat - origin).float().reshape(observations.shape)


def is_coded(values: np.ndarray, codes: Sequence[float]) -> np.ndarray:
    """Which `values` are among the `codes`, also after either has been stored as float32."""
    return np.isin(values.astype(np.float32), np.array(codes, np.float32))
