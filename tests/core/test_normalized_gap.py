"""The normalised gap, by the properties that define it."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mtrl.core.gaps import beats_chance, normalized_gap

RETURNS = st.floats(-1e3, 1e3)
GAINS = st.floats(0.01, 1e3)
SCALES = st.integers(-12, 12).map(lambda power: 10.0**power)


@given(RETURNS, GAINS, st.floats(-2, 3))
def test_a_policy_that_acts_at_random_in_a_share_of_episodes_has_that_gap(random, gain, share):
    best = random + gain
    value = (1 - share) * best + share * random
    assert float(normalized_gap(best, value, random)) == pytest.approx(share, abs=1e-8)


@given(RETURNS, GAINS, RETURNS, SCALES, RETURNS, st.sampled_from([0, 0.5, 2]))
def test_the_units_of_reward_do_not_matter(random, gain, value, scale, shift, noise):
    returns = np.array([random + gain, value, random])
    expected = float(normalized_gap(*returns, noise * gain))
    converted = normalized_gap(*scale * (returns + shift), scale * noise * gain)
    assert float(converted) == pytest.approx(expected, rel=1e-6, abs=1e-6)


@given(RETURNS, GAINS, RETURNS, GAINS)
def test_a_better_policy_has_a_smaller_gap(random, gain, value, more):
    worse, better = normalized_gap(random + gain, np.array([value, value + more]), random)
    assert better < worse


@given(RETURNS, GAINS, RETURNS, st.sampled_from([-1, 0, 0.9]))
def test_a_gain_within_the_noise_vouches_for_nothing(random, noise, value, share):
    best = random + share * noise
    assert not beats_chance(best, random, noise)
    assert float(normalized_gap(best, value, random, noise)) == 1
    assert float(normalized_gap(random + 1.1 * noise, random + 1.1 * noise, random, noise)) == 0


@given(SCALES, st.sampled_from([-1, 1]))
def test_rounding_is_no_gain(scale, sign):
    random = sign * scale
    best = np.nextafter(random, np.inf)
    assert float(normalized_gap(best, best, random)) == 1


def test_tensors_arrays_and_numbers_broadcast_to_float64():
    gaps = normalized_gap(torch.tensor([[4.0], [0.0]]), np.array([4, 3, 0]), 0.0)
    assert gaps.dtype == torch.float64
    assert gaps.tolist() == [[0, 0.25, 1], [1, 1, 1]]
