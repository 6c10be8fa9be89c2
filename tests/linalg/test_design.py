import itertools

import cvxpy as cp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mtrl.linalg.design import e_optimal, g_optimal, round_design

both_designs = pytest.mark.parametrize("design", [e_optimal, g_optimal])


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def covariance(features, weights):
    return features.T @ (weights[:, None] / weights.sum() * features)


def smallest_eigenvalue(features, weights):
    return float(torch.linalg.eigvalsh(covariance(features, weights.double()))[0])


def largest_leverage(features, weights):
    inverse = torch.linalg.pinv(covariance(features, weights.double()), rtol=1e-12)
    return float(((features @ inverse) * features).sum(1).max())


def semidefinite_optimum(features):
    x = features.numpy()
    weights = cp.Variable(len(x), nonneg=True)
    objective = cp.Maximize(cp.lambda_min(x.T @ cp.diag(weights) @ x))
    return cp.Problem(objective, [cp.sum(weights) == 1]).solve(solver=cp.CLARABEL)


CANDIDATES = {
    "gaussian": normal(40, 5),
    "ill-conditioned": normal(60, 6) * torch.logspace(2, 0, 6),
    "uneven norms": normal(50, 4) * torch.logspace(0, -3, 50)[:, None],
    "duplicates": normal(8, 4).repeat(6, 1),
    "square": normal(6, 6),
    "rectified": (normal(80, 2) @ normal(2, 7, seed=1) + 1).relu(),
}


@pytest.mark.parametrize("name", CANDIDATES)
def test_e_optimal_matches_the_semidefinite_program_and_never_overstates(name):
    features = CANDIDATES[name]
    design = e_optimal(features)
    achieved = smallest_eigenvalue(features, design.weights) / semidefinite_optimum(features)
    assert 0.99 <= design.efficiency <= achieved + 1e-5 <= 1 + 2e-5


@pytest.mark.parametrize("name", CANDIDATES)
def test_g_optimal_reaches_the_kiefer_wolfowitz_bound(name):
    features = CANDIDATES[name]
    design = g_optimal(features)
    assert design.efficiency >= 0.995
    leverage = largest_leverage(features, design.weights)
    assert design.efficiency == pytest.approx(features.shape[1] / leverage)


def test_g_optimal_cubic_regression_uses_the_legendre_points():
    x = torch.linspace(-1, 1, 401, dtype=torch.float64)
    weights = g_optimal(torch.linalg.vander(x, N=4)).weights
    for point in (-1, -(5**-0.5), 5**-0.5, 1):
        assert float(weights[(x - point).abs() < 0.1].sum()) == pytest.approx(0.25, abs=0.01)


def test_e_optimal_weighs_orthogonal_features_by_their_inverse_squared_norms():
    norms = torch.logspace(0, -4, 20, dtype=torch.float64)
    design = e_optimal(norms.diag())
    achieved = float((design.weights * norms**2).min() * (norms**-2).sum())
    assert 0.98 <= design.efficiency <= achieved + 1e-9


@both_designs
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_crowd_of_duplicates_gets_the_weight_of_one_candidate(design, noise):
    features = torch.eye(12)[[0] * 20_000 + list(range(1, 12))] + noise * normal(20_011, 12)
    weights = design(features).weights
    shares = torch.cat([weights[:20_000].sum(0, keepdim=True), weights[20_000:]])
    np.testing.assert_allclose(shares, 1 / 12, atol=3e-3)


@both_designs
def test_more_candidates_than_a_working_set_holds(design):
    features = normal(20_000, 8)
    features = torch.cat([0.9 * features / features.norm(dim=1, keepdim=True), torch.eye(8)])
    # The trace of Σ is at most 1, so the unit vectors are best by both criteria.
    assert smallest_eigenvalue(features, design(features).weights) >= 0.99 / 8


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rank_deficient_features_are_designed_within_their_span(dtype):
    inner = normal(30, 3)
    features = (inner @ torch.linalg.qr(normal(9, 3)).Q.T).to(dtype)
    weights = e_optimal(features).weights
    assert smallest_eigenvalue(inner, weights) >= 0.99 * semidefinite_optimum(inner)
    assert largest_leverage(inner, g_optimal(features).weights) <= 3.02


@both_designs
@pytest.mark.parametrize("scale", [2.0**-700, 2.0**700])
def test_the_overall_scale_changes_nothing(design, scale):
    features = normal(20, 3)
    assert torch.equal(design(features * scale).weights, design(features).weights)


@both_designs
def test_every_design_is_optimal_for_zero_features(design):
    result = design(torch.zeros(4, 3))
    assert (result.weights.tolist(), result.efficiency) == ([0.25] * 4, 1.0)
    assert round_design(torch.zeros(4, 3), result.weights, 8).tolist() == [2] * 4


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    st.integers(1, 25),
    st.integers(1, 6),
    st.integers(0, 40) | st.just(10**6),
    st.sampled_from(["e", "g", "one candidate"]),
    st.integers(0, 1000),
)
def test_rounding_spends_the_budget_and_reaches_the_highest_rank(size, dim, budget, kind, seed):
    features = normal(size, dim, seed=seed).round()
    if kind == "one candidate":
        weights = torch.eye(size)[0]
    else:
        design = (e_optimal if kind == "e" else g_optimal)(features)
        weights = design.weights
        assert 0.99 <= design.efficiency <= 1
        assert weights.min() >= 0
        assert float(weights.sum()) == pytest.approx(1)
    counts = round_design(features, weights, budget)
    assert (counts.dtype, int(counts.sum())) == (torch.int64, budget)
    assert counts.min() >= 0
    rank = torch.linalg.matrix_rank
    assert rank(features[counts > 0]) == min(budget, rank(features))


def test_rounding_is_exact_where_it_can_be():
    counts = round_design(torch.eye(3), torch.tensor([0.5, 0.3, 0.2]), 1000)
    assert counts.tolist() == [500, 300, 200]


def test_rounding_is_close_to_the_best_exact_design():
    features = normal(8, 3)
    best = max(
        smallest_eigenvalue(features, torch.tensor(picks).bincount(minlength=8))
        for picks in itertools.combinations_with_replacement(range(8), 6)
    )
    counts = round_design(features, e_optimal(features).weights, 6)
    assert smallest_eigenvalue(features, counts) >= 0.8 * best


@pytest.mark.parametrize(("budget", "share"), [(20, 0.55), (50, 0.8), (300, 0.95), (10**6, 0.9999)])
def test_rounding_keeps_the_quality_of_both_designs(budget, share):
    features = normal(200, 10)
    for design, quality in (
        (e_optimal, smallest_eigenvalue),
        (g_optimal, lambda *args: 1 / largest_leverage(*args)),
    ):
        weights = design(features).weights
        counts = round_design(features, weights, budget)
        assert quality(features, counts) >= share * quality(features, weights)


def test_rounding_dense_weights_is_not_misled_by_the_order_of_the_candidates():
    features = torch.eye(4).double().repeat_interleave(5000, dim=0)
    counts = round_design(features, torch.ones(20_000), 6000)
    np.testing.assert_allclose(counts.view(4, -1).sum(1), 1500, atol=2)


def test_infinite_features_are_refused():
    with pytest.raises(ValueError, match="features"):
        e_optimal(torch.ones(2, 2) / 0)
