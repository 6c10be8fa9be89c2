"""The grouped, ridge, Gaussian and greedy routines against slow literal versions."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

from mtrl.linalg.gaussian import Mixture, Rows, climb
from mtrl.linalg.greedy import greedy_variance, posterior_covariance
from mtrl.linalg.groups import Groups
from mtrl.linalg.ridge import RidgeSystem
from mtrl.linalg.spectra import divergence, principal_angles, subspace_distance

seeds = st.integers(0, 10_000)


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


@given(st.lists(st.integers(0, 60), min_size=1, max_size=8).filter(any), seeds)
def test_grouped_products_equal_a_loop_for_any_sizes(sizes, seed):
    owners = torch.from_numpy(
        np.random.default_rng(seed).permutation(np.repeat(range(len(sizes)), sizes))
    )
    x, y, w = (
        normal(seed, len(owners), 3),
        normal(seed + 1, len(owners), 2),
        normal(seed, len(sizes), 3, 2),
    )
    groups = Groups(owners, len(sizes))
    tiles = groups.pack(x)
    expected = torch.stack([x[owners == g].T @ y[owners == g] for g in range(len(sizes))])
    torch.testing.assert_close(groups.outer(tiles, groups.pack(y)), expected)
    torch.testing.assert_close(groups.times(tiles, w), torch.einsum("mk,mkj->mj", x, w[owners]))
    assert tiles.numel() <= 3 * x.numel()


@given(seeds, st.integers(1, 12), st.sampled_from([0.0, 0.01, 3.0]))
def test_ridge_equals_least_squares_on_augmented_rows(seed, rows, ridge):
    x, y = normal(seed, rows, 5), normal(seed + 1, rows, 2)
    expected = linalg.lstsq(
        np.vstack([x, ridge**0.5 * np.eye(5)]), np.vstack([y, np.zeros((5, 2))])
    )[0]
    np.testing.assert_allclose(RidgeSystem(x.T @ x).solve(x.T @ y, ridge), expected, atol=1e-6)


@pytest.mark.parametrize("noise", [0.3, 10.0])
def test_likeliest_ridge_is_the_ratio_of_noise_to_signal(noise):
    x, w = normal(0, 200, 40, 4), normal(1, 200, 4, 1)
    y = x @ w + noise * normal(2, 200, 40, 1)
    ridge = RidgeSystem(x.mT @ x).likeliest_ridge(x.mT @ y, y.square().sum((0, 1)), 8000)
    assert noise**2 / 2 < ridge.item() < noise**2 * 2


@pytest.mark.parametrize("count", [4, 30])
def test_mixture_matches_a_gaussian_process_written_out(count):
    x, y, root = normal(0, count, 6), normal(1, count, 1), normal(2, 6, 2)
    rows = Rows(x)
    model = Mixture(rows.matrix, [lambda r: r, lambda r: r @ root @ root.T])

    def prior(a, b):
        return a * torch.eye(6) + b * root @ root.T

    def literal_cost(a, b):
        # With the noise level profiled out, the likelihood is a multivariate t's.
        shape = x @ prior(a, b) @ x.T + torch.eye(count)
        return -stats.multivariate_t(shape=shape.numpy(), df=5).logpdf(y[:, 0].numpy())

    def cost(*weights):
        return model.cost(weights, rows.project(y), y.square().sum(0), count, 5.0)

    assert cost(2, 0.5) - cost(0.1, 3) == pytest.approx(
        literal_cost(2, 0.5) - literal_cost(0.1, 3), abs=1e-5
    )

    def mean(keep):
        return torch.linalg.solve(
            x[keep].T @ x[keep] + prior(2, 0.5).inverse(), x[keep].T @ y[keep]
        )

    torch.testing.assert_close(model.gain([2, 0.5]) @ rows.project(y), mean(slice(None)))
    errors = torch.stack([y[i] - x[i] @ mean(torch.arange(count) != i) for i in range(count)])
    torch.testing.assert_close(rows.leave_one_out(model.inverse([2, 0.5]), y), errors)


def test_climb_finds_the_minimum_and_stays_put_when_the_toll_is_higher():
    def cost(weights):
        return abs(math.log(weights[0] / 81, 3)) + abs(math.log(weights[1] * 9, 3))

    assert climb(cost, [1.0, 1.0], toll=0.1) == pytest.approx([81, 1 / 9])
    assert climb(cost, [1.0, 1.0], toll=1.1) == [1.0, 1.0]


@given(seeds, st.sampled_from([(25, 4), (5, 9)]), st.integers(0, 3))
def test_each_greedy_pick_lowers_the_mean_variance_most(seed, shape, earlier):
    features, taken = normal(seed, *shape), normal(seed + 1, earlier, shape[1])
    weights = (features @ features.pinverse()).diagonal()
    for pick in greedy_variance(features, 8, taken):
        left = [
            float(
                weights
                @ (features @ posterior_covariance(torch.cat([taken, row[None]])) * features).sum(1)
            )
            for row in features
        ]
        assert left[pick] == pytest.approx(min(left), rel=1e-5)
        taken = torch.cat([taken, features[pick][None]])


def test_greedy_spends_the_budget_on_features_that_are_all_zero():
    assert greedy_variance(torch.zeros(3, 2), 4).tolist() == [0, 0, 0, 0]


@given(seeds)
def test_subspace_measures_agree_with_scipy(seed):
    first, second = normal(seed, 9, 4), normal(seed + 1, 9, 3)
    angles = np.sort(linalg.subspace_angles(first.numpy(), second.numpy()))
    np.testing.assert_allclose(principal_angles(first, second), angles, atol=1e-7)
    assert subspace_distance(first, second) == pytest.approx(np.sin(angles[-1]))


@given(seeds)
def test_divergence_is_the_residual_of_regressing_truth_on_the_features(seed):
    learned, true = normal(seed, 50, 4), normal(seed + 1, 50, 3)
    residual = np.linalg.lstsq(learned.numpy(), true.numpy())[1].sum() / 50
    assert divergence(learned, true) == pytest.approx(residual)
    assert divergence(torch.cat([learned, true], 1) @ normal(seed + 2, 7, 7), true) < 1e-6
