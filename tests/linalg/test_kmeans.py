import numpy as np
import pytest
import torch
from scipy.cluster.vq import kmeans2

from mtrl.linalg.kmeans import farthest_points, k_means

LINE = torch.tensor([[0.0], [1.0], [10.0], [4.0], [10.0]])


@pytest.mark.parametrize(("count", "radius", "kept"), [(2, 0.0, 2), (9, 1.0, 3), (9, 0.0, 4)])
def test_farthest_points_stop_at_the_count_or_the_radius(count, radius, kept):
    picks, radii = farthest_points(LINE, count, radius)
    assert picks.tolist() == [0, 2, 3, 1][:kept]
    assert radii.tolist() == [10, 4, 1, 0][:kept]


def test_k_means_takes_scipys_steps():
    points = torch.randn(200, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    centres, nearest = k_means(points, points[:6], 4)
    expected, labels = kmeans2(points.numpy(), points[:6].numpy(), 4, minit="matrix")
    np.testing.assert_allclose(centres, expected)
    assert nearest.tolist() == labels.tolist()


def test_a_centre_without_points_stays():
    centres, _ = k_means(LINE, torch.tensor([[0.0], [99.0]]), 2)
    assert centres.tolist() == [[5.0], [99.0]]
