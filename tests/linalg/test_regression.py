"""The grouped, ridge and greedy routines against slow literal versions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

from mtrl.linalg.greedy import greedy_variance, posterior_kernel
from mtrl.linalg.groups import Groups
from mtrl.linalg.regression import Gram, Inputs, Moments, Regression, ridge_inverse
from mtrl.linalg.ridge import RidgeSystem
from mtrl.linalg.spectra import divergence, eigen, principal_angles, subspace_distance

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


@given(seeds, st.integers(1, 12))
def test_ridge_in_a_basis_is_ridge_on_the_rows_in_that_basis(seed, rows):
    x, y, root = normal(seed, rows, 5), normal(seed + 1, rows, 2), normal(seed + 2, 5, 3)
    augmented = np.vstack([x @ root, 0.5 * np.eye(3)]), np.vstack([y, np.zeros((3, 2))])
    expected = root.numpy() @ linalg.lstsq(*augmented)[0]
    np.testing.assert_allclose(ridge_inverse(x.T @ x, root, 0.25) @ x.T @ y, expected, atol=1e-8)


@given(seeds, st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_stacked_tasks_each_get_the_posterior_of_their_own_dense_rows(seed, sizes):
    noise, shared = normal(seed, 2).exp(), normal(seed + 1, 3).exp()
    scales, moments, expected = normal(seed + 2, len(sizes)).exp(), [], []
    for task, size in enumerate(sizes):
        x, g, y = normal([seed, task], size, 6).split([2, 3, 1], dim=1)
        inputs = Inputs(x, torch.arange(size) % 2, 2, g)
        moments.append(Moments.of(inputs, Gram.of(inputs), torch.cat([y, g], 1)[:, None]))
        rows, weights = inputs.dense(), 1 / noise[inputs.blocks]
        prior = scales[task] * torch.cat([shared.new_ones(4), shared])
        covariance = (rows.T * weights @ rows + (1 / prior).diag()).inverse()
        expected.append((covariance @ (rows.T * weights) @ y, covariance[:, 4:]))
    stacked = Moments.stack(moments)
    fit = Regression(eigen(stacked.gram.matrix), stacked, noise, shared, scales)
    means, covariances = map(torch.stack, zip(*expected, strict=True))
    torch.testing.assert_close(fit.mean(slice(None), noise.new_ones(1, 1))[:, :, 0], means)
    roots = fit.shared_root(slice(None))[:, :, 0]
    torch.testing.assert_close(roots @ roots[:, 4:].mT, covariances)


def covariance_after(features, taken):
    return features @ (torch.eye(taken.shape[1]) + taken.T @ taken).inverse() @ features.T


@given(seeds, st.integers(0, 12))
def test_the_posterior_kernel_is_the_same_with_fewer_and_more_answers_than_weights(seed, count):
    features, taken = normal(seed, 7, 5), normal(seed + 1, count, 5)
    kernel = posterior_kernel(Inputs.plain(features), Inputs.plain(taken))
    torch.testing.assert_close(kernel, covariance_after(features, taken))


@given(seeds, st.sampled_from([(25, 4), (5, 9)]), st.integers(0, 3))
def test_each_greedy_pick_lowers_the_weighted_variance_most(seed, shape, earlier):
    features, taken = normal(seed, *shape), normal(seed + 1, earlier, shape[1])
    kernel = covariance_after(features, taken)
    # A candidate counts as one over the sum of its squared correlations with all of them.
    weights = 1 / (kernel.square() / kernel.diag().outer(kernel.diag())).sum(1)
    for pick in greedy_variance(features, 8, taken):
        after = [torch.cat([taken, row[None]]) for row in features]
        left = [float(weights @ covariance_after(features, each).diag()) for each in after]
        assert left[pick] == pytest.approx(min(left), rel=1e-5)
        taken = after[pick]


def test_greedy_picks_from_every_run_before_it_returns_to_one():
    features = normal(0, 6, 3, 4) * torch.logspace(2, -2, 6)[:, None, None]
    runs = greedy_variance(features.flatten(0, 1), 12, run=3) // 3
    assert [sorted(half.tolist()) for half in runs.chunk(2)] == [list(range(6))] * 2


@pytest.mark.parametrize("budget", [1, 700, 2500])
def test_greedy_takes_each_of_thousands_of_unrelated_candidates_before_any_again(budget):
    picks = greedy_variance(10 * torch.eye(1250), budget)
    assert len(picks) == budget
    assert torch.bincount(picks).max() == -(-budget // 1250)


def test_greedy_spends_the_budget_on_features_that_are_all_zero():
    picks = greedy_variance(torch.zeros(3, 2), 4).tolist()
    assert len(picks) == 4
    assert set(picks) <= {0, 1, 2}


def test_ties_do_not_follow_the_order_of_the_candidates():
    assert 30 < greedy_variance(torch.eye(100), 30).double().mean() < 70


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
