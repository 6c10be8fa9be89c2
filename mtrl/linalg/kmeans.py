"""Centres that cover a cloud of points: farthest-point seeding, and Lloyd's k-means."""

import torch
from torch import Tensor


def farthest_points(points: Tensor, count: int, radius: float = 0.0) -> tuple[Tensor, Tensor]:
    """Pick up to `count` rows of `points [n, m]`, each the farthest from those before it.

    Returns their indices `[k]`, and after each pick the largest distance `[k]` from a point to its
    nearest pick. The first pick is row 0, and the last brings that distance within `radius`.
    """
    picks: list[Tensor] = []
    radii: list[Tensor] = []
    distances = torch.full_like(points[:, 0], torch.inf)
    while len(picks) < count and distances.max() > radius:
        picks.append(distances.argmax())
        distances = distances.minimum((points - points[picks[-1]]).norm(dim=1))
        radii.append(distances.max())
    return torch.stack(picks), torch.stack(radii)


def k_means(points: Tensor, centres: Tensor, passes: int) -> tuple[Tensor, Tensor]:
    """Move `centres [k, m]` to the means of their `points [n, m]`, `passes` ≥ 1 times.

    Returns the centres, and each point's `[n]` in the last pass. One without points stays put.
    """
    for _ in range(passes):
        nearest = torch.cdist(points, centres).argmin(1)
        index = nearest[:, None].expand_as(points)
        centres = centres.scatter_reduce(0, index, points, "mean", include_self=False)
    return centres, nearest
