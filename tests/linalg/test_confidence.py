import numpy as np
import pytest

from mtrl.linalg.confidence import lower_bound

# Each gives draws of at least 0, and their mean.
LAWS = {
    "fair coin": (lambda rng, n: rng.random(n) < 0.5, 0.5),
    "rare failure": (lambda rng, n: rng.random(n) < 0.97, 0.97),
    "rare jackpot": (lambda rng, n: 100.0 * (rng.random(n) < 0.03), 3.0),
    "heavy tail": (lambda rng, n: rng.lognormal(0, 1.5, n), np.exp(1.5**2 / 2)),
}


@pytest.mark.parametrize("law", LAWS)
def test_the_bound_holds_nine_times_in_ten_for_one_who_stops_at_its_highest(law):
    draw, mean = LAWS[law]
    rng = np.random.default_rng(0)
    # The bound never falls with more draws, so its last value is the highest of all.
    wrong = [lower_bound(draw(rng, 60).tolist(), 0.0) > mean for _ in range(300)]
    assert np.mean(wrong) <= 0.1


def test_the_bound_rises_with_every_draw_towards_the_mean():
    draws = np.random.default_rng(1).uniform(2, 4, 400).tolist()
    bounds = [lower_bound(draws[:count], 0.0) for count in (1, 2, 5, 20, 100, 400)]
    assert bounds == sorted(bounds)
    assert 2.85 < bounds[-1] < 3


@pytest.mark.parametrize("count", [1, 5, 30])
def test_equal_draws_cannot_rule_out_the_failures_that_chance_could_hide(count):
    # A policy that fails with probability 1 − p shows none in n episodes with probability pⁿ.
    exact = 0.1 ** (1 / count)
    assert 0.04 ** (1 / count) <= lower_bound([1.0] * count, 0.0) <= exact


def test_the_bound_has_the_units_of_its_draws():
    draws = np.random.default_rng(2).random(30)
    moved = lower_bound((1e3 * draws - 5e3).tolist(), -5e3)
    assert moved == pytest.approx(1e3 * lower_bound(draws.tolist(), 0.0) - 5e3)


def test_a_draw_below_the_floor_lowers_it():
    assert lower_bound([1.0, -50.0, 1.0], 0.0) == lower_bound([1.0, -50.0, 1.0], -50.0) < -16
