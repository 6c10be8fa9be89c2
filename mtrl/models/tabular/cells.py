"""State aggregation: the finitely many cells that the tabular model tells apart."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mtrl.core.actions import Discrete
from mtrl.core.features import FeatureMap
from mtrl.core.tails import compress
from mtrl.linalg.barycentric import barycentric
from mtrl.linalg.sizes import by_chunks, chunks

MAX_CELLS = 2048


class StateAggregation(nn.Module):
    """Observations `[B, ...]` to weights `[B, S]` on the centres, one-hot unless `smooth`.

    Args:
        features: Those in which distances are taken. None takes the observation itself.
        metric: `[n, m]`, from the n flattened features to a point.
        centres: `[S, m]`, float64.
        radius: A point that is further than this from every centre is a new state.
        exact: Whether each cell is one state, seen exactly or through noise. Otherwise the cells
            tile a continuum, and a policy on them can only approach the best one.
        interpolation_dims: The largest m at which a continuum is `smooth`. In more dimensions, too
            few centres surround a point.
        tails: `[3, ...]`, beyond which observations are compressed first, if some are far out.
    """

    metric: Tensor
    centres: Tensor
    tails: Tensor | None

    def __init__(
        self,
        features: FeatureMap | None,
        metric: Tensor,
        centres: Tensor,
        radius: float,
        exact: bool,
        interpolation_dims: int,
        tails: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.features = features
        # Registered, so that a policy on these cells lists its parameters.
        self.network = None if features is None else features.module
        self.radius = radius
        self.exact = exact
        self.interpolation_dims = interpolation_dims
        self.register_buffer("metric", metric)
        self.register_buffer("centres", centres)
        self.register_buffer("tails", tails)

    def __len__(self) -> int:
        return len(self.centres)

    @property
    def smooth(self) -> bool:
        """Whether a point is interpolated barycentrically among the centres around it."""
        return not self.exact and self.metric.shape[1] <= self.interpolation_dims

    def at(self, centres: Tensor) -> "StateAggregation":
        """The same measure of distance, with other centres."""
        return StateAggregation(
            self.features,
            self.metric,
            centres.to(self.metric),
            self.radius,
            self.exact,
            self.interpolation_dims,
            self.tails,
        )

    def hard(self) -> "StateAggregation":
        """The same cells, of which each point has one."""
        return StateAggregation(
            self.features,
            self.metric,
            self.centres,
            self.radius,
            True,
            self.interpolation_dims,
            self.tails,
        )

    def points(self, observations: Tensor) -> Tensor:
        """`[B, m]`, in float64."""
        seen = compress(observations.to(self.metric.device), self.tails)
        return by_chunks(lambda part: embed(self.features, part).double() @ self.metric, seen)

    def forward(self, observations: Tensor) -> Tensor:
        index, weights = self.shares(self.points(observations), self.centres)
        return weights.new_zeros(index.shape[0], len(self)).scatter_(1, index, weights).float()

    def shares(self, points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
        """The k of `centres [S, m]` that stand for each of `points [B, m]`, and their weights."""
        if not self.smooth:
            return nearest(points, centres)[:, None], torch.ones_like(points[:, :1])
        index, weights = zip(
            *(barycentric(part, centres) for part in chunks(points, 4096)), strict=True
        )
        return torch.cat(index), torch.cat(weights)

    def moves(self, observations: Tensor, following: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The cells `[B]` that B steps left, and the `shares` `[B, k]` of where they went.

        A step that is short beside a cell would mostly seem to go nowhere. So in a continuum the
        shares are those of centre(s) + s′ − s, which keeps the step's length and direction.
        """
        here = self.points(observations)
        ahead = self.points(following)
        left = nearest(here, self.centres)
        if self.smooth:
            ahead = ahead + (self.centres[left] - here)
        return left, *self.shares(ahead, self.centres)

    def feature_map(self, actions: Discrete) -> FeatureMap:
        return FeatureMap(self, actions)


def embed(features: FeatureMap | None, observations: Tensor) -> Tensor:
    """The vectors `[B, n]` that a metric applies to."""
    if features is not None:
        observations = features(observations).values
    return observations.flatten(1)


def nearest(points: Tensor, centres: Tensor) -> Tensor:
    """The nearest `[B]` of `centres [S, m]` to each of `points [B, m]`."""
    origin = centres.mean(0)
    centres = centres - origin
    halves = centres.square().sum(1) / 2
    parts = (part - origin for part in chunks(points, 2048))
    return torch.cat([torch.addmm(halves, part, centres.T, alpha=-1).argmin(1) for part in parts])


class CellIndex:
    """`cells`, and one more for each state that is met beyond their radius."""

    def __init__(self, cells: StateAggregation) -> None:
        self.restore({"cells": cells})

    def state(self) -> dict[str, Any]:
        """The cells with those that were added, as a value that an archive takes."""
        return {"cells": self._cells.at(torch.from_numpy(self._centres[: self.size].copy()))}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._cells: StateAggregation = state["cells"]
        self.size = len(self._cells)
        self._metric = self._cells.metric.cpu().numpy()
        self._centres = np.zeros((MAX_CELLS, self._metric.shape[1]))
        self._centres[: self.size] = self._cells.centres.cpu().numpy()
        # The last observation's bytes and point, as each is asked for thrice in a row.
        self._key = b""
        self._point = self._centres[0]

    @property
    def cells(self) -> StateAggregation:
        return self._cells.at(torch.from_numpy(self._centres[: max(self.size, 1)].copy()))

    def find(self, observation: np.ndarray) -> int:
        """The cell of one observation, which is added if the state is new."""
        point, squares = self._distances(observation)
        if self._known(squares):
            return int(squares.argmin())
        self._centres[self.size] = point
        self.size += 1
        return self.size - 1

    def weights(self, observation: np.ndarray) -> np.ndarray | None:
        """Those `[S]` of `StateAggregation`, or None at a new discrete state."""
        point, squares = self._distances(observation)
        if self._cells.exact and not self._known(squares):
            return None
        index, shares = self._shares(point, squares)
        return np.bincount(index, shares, self.size)

    def move(
        self, observation: np.ndarray, following: np.ndarray
    ) -> tuple[int, np.ndarray, np.ndarray]:
        """`StateAggregation.moves` of one step, whose new states are added."""
        left = self.find(observation)
        offset = self._centres[left] - self._point
        self.find(following)
        point, squares = self._distances(following)
        return left, *self._shares(point + offset, squares)

    def _shares(self, point: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self._cells.smooth:
            return np.array([squares.argmin()]), np.ones(1)
        centres = torch.from_numpy(self._centres[: self.size])
        index, shares = barycentric(torch.from_numpy(point)[None], centres)
        return index[shares > 0].numpy(), shares[shares > 0].numpy()

    def _known(self, squares: np.ndarray) -> bool:
        return self.size == MAX_CELLS or bool((squares <= self._cells.radius**2).any())

    def _distances(self, observation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The point `[m]`, and its squared distances `[S]`."""
        if (key := observation.tobytes()) != self._key:
            self._key = key
            if self._cells.features is None and self._cells.tails is None:
                self._point = observation.ravel() @ self._metric
            else:
                self._point = self._cells.points(torch.tensor(observation)[None])[0].cpu().numpy()
        away = self._centres[: self.size] - self._point
        return self._point, np.einsum("sm,sm->s", away, away)
