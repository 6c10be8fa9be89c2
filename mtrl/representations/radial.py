"""Features by the distance to landmarks among the observations, which need no training."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from mtrl.core.errors import InputError, check_float, check_int
from mtrl.core.features import FeatureMap
from mtrl.core.seeding import stream
from mtrl.linalg.distinct import distinct, fingerprints
from mtrl.linalg.kmeans import farthest_points, k_means
from mtrl.representations.linear import RawInput

MAX_LANDMARKS = 2048
# k-means makes so many passes, over so many observations for each landmark.
_PASSES = 10
_ROWS_PER_LANDMARK = 50


class Radial(nn.Module):
    """φ_i(s) ∝ exp(−‖s − c_i‖² / 2h²), with a sum of 1, from `[B, ...]` to `[B, landmarks]`.

    A trainer places the centres c among the sources' observations, by k-means.

    Args:
        observation_shape: The shape of one observation.
        landmarks: How many centres there are. Fewer distinct observations get one each.
        width: h, as a multiple of the typical distance between neighbouring centres.

    Example:
        >>> Radial((2,), landmarks=32)(torch.zeros(5, 2)).shape
        torch.Size([5, 32])
    """

    centres: Tensor
    bandwidth: Tensor
    _one_hot = False

    def __init__(
        self, observation_shape: Sequence[int], landmarks: int = 64, width: float = 1.25
    ) -> None:
        super().__init__()
        count = check_int("representation.landmarks", landmarks, 2, MAX_LANDMARKS)
        self.width = check_float("representation.width", width)
        self.register_buffer("centres", torch.zeros(count, math.prod(observation_shape)))
        self.register_buffer("bandwidth", torch.ones(()))

    @staticmethod
    def at(centres: Tensor, bandwidth: Tensor) -> "Radial":
        """The module with these `centres [k, n]`. With a bandwidth of 0 it is one-hot."""
        module = Radial(centres.shape[1:])
        module.centres = centres
        module.bandwidth = bandwidth
        module._one_hot = not bandwidth
        return module

    def forward(self, observations: Tensor) -> Tensor:
        points = observations.flatten(1)
        if self._one_hot:
            # In float32, one far observation would make all the others look alike.
            nearest = _nearness(points.double(), self.centres.double()).argmax(1, keepdim=True)
            return points.new_zeros(points.shape[0], len(self.centres)).scatter_(1, nearest, 1.0)
        weights = (_nearness(points, self.centres) / self.bandwidth**2).softmax(1)
        # Subnormal numbers would slow every later product.
        return weights.masked_fill_(weights < 1e-8, 0.0)

    def placed(self, features: FeatureMap, observations: Tensor) -> FeatureMap:
        """`features`, with this module's centres spread over `observations [S, ...]`."""
        order = torch.randperm(len(observations), generator=stream("landmarks"))
        some = observations[order[: _ROWS_PER_LANDMARK * len(self.centres)]]
        points = features.inputs(some).flatten(1)
        seeds, _ = farthest_points(points, len(self.centres))
        centres, _ = k_means(points, points[seeds], _PASSES)
        distances = torch.cdist(centres, centres).topk(min(len(centres), 2), largest=False).values
        return replace(features, module=Radial.at(centres, self.width * distances[:, -1].median()))


class OneHot(Radial):
    """One feature for each distinct observation of the sources. Any other counts as the nearest.

    Example:
        >>> from mtrl.core.actions import Discrete
        >>> module, seen = OneHot((1,)), torch.tensor([[0.0], [3.0], [0.0]])
        >>> module.placed(FeatureMap(module, Discrete(2)), seen)(seen).values.tolist()
        [[1.0, 0.0], [0.0, 1.0], [1.0, 0.0]]
    """

    def __init__(self, observation_shape: Sequence[int]) -> None:
        super().__init__(observation_shape, 2, 0.0)

    def placed(self, features: FeatureMap, observations: Tensor) -> FeatureMap:
        first, _ = distinct(fingerprints(observations))
        if len(first) > MAX_LANDMARKS:
            raise InputError(
                f"There are {len(first):,} distinct observations; one-hot features allow at most "
                f"{MAX_LANDMARKS:,}. Choose another representation."
            )
        values = observations[first.sort().values]
        flat = values.flatten(1)
        if (flat.count_nonzero(1) == 1).all() and (flat.sum(1) == 1).all():
            return FeatureMap(RawInput(), features.actions)
        centres = features.inputs(values).flatten(1)
        return replace(features, module=Radial.at(centres, centres.new_zeros(())))


def _nearness(points: Tensor, centres: Tensor) -> Tensor:
    """−‖s − c‖² / 2 as `[B, k]`, less the term that is the same for every centre."""
    return torch.addmm(-centres.square().sum(1) / 2, points, centres.T)


def placed(features: FeatureMap, observations: Tensor) -> FeatureMap:
    """`features` with their landmarks among `observations [S, ...]`, if the module has any."""
    module = features.module
    return module.placed(features, observations) if isinstance(module, Radial) else features
