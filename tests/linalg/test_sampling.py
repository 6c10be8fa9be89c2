import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mtrl.linalg.sampling import multinomial


def draw(trials, chances, rows):
    probabilities = torch.tensor(chances, dtype=torch.float64).expand(rows, -1)
    generator = torch.Generator().manual_seed(0)
    return multinomial(torch.full((rows,), trials), probabilities, generator).numpy()


@given(
    trials=st.integers(0, 10**12),
    weights=st.lists(st.integers(0, 5), min_size=1, max_size=20).filter(any),
)
def test_counts_are_whole_add_up_and_avoid_impossible_outcomes(trials, weights):
    chances = np.divide(weights, sum(weights))
    counts = draw(trials, chances, 4)
    assert (counts.sum(1) == trials).all()
    assert (counts == np.abs(counts.round())).all()
    assert not counts[:, chances == 0].any()


def test_the_joint_law_is_multinomial():
    chances = [0.5, 0.2, 0.3]
    results, seen = np.unique(draw(4, chances, 20_000), axis=0, return_counts=True)
    assert stats.chisquare(seen, 20_000 * stats.multinomial.pmf(results, 4, chances)).pvalue > 1e-3


@pytest.mark.parametrize("trials", [100, 10**6, 10**11])
def test_the_moments_hold_for_many_trials(trials):
    chances = np.array([0.4, 0.05, 0.25, 0.1, 0.2])
    scaled = (draw(trials, chances, 20_000) - trials * chances) / trials**0.5
    np.testing.assert_allclose(scaled.mean(0), 0, atol=0.015)
    covariance = np.diag(chances) - np.outer(chances, chances)
    np.testing.assert_allclose(np.cov(scaled.T), covariance, atol=0.01)
