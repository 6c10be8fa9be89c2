import numpy as np
import pytest

from mtrl.linalg.residuals import predictability, trend


def _test(seed, effect, rows=3000, groups=20):
    rng = np.random.default_rng(seed)
    group, side = rng.integers(groups, size=rows), rng.integers(2, size=rows)
    outcomes = 10 * rng.normal(size=groups)[group] + effect * (2 * side - 1) + rng.normal(size=rows)
    z, size = predictability(outcomes[:, None], group, 2 * group + side, np.arange(rows) % 3)
    return z[0], size[0]


@pytest.mark.parametrize("groups", [3, 300])
def test_z_is_about_standard_normal_where_the_groups_are_all_that_matters(groups):
    z = np.array([_test(seed, 0.0, groups=groups)[0] for seed in range(300)])
    assert abs(z.mean()) < 0.2
    assert 0.7 < z.std() < 1.2


def test_an_effect_of_the_side_variable_is_found_at_its_size():
    z, size = _test(0, 0.5)
    assert z > 8
    assert size == pytest.approx(0.5, abs=0.08)


def _trend(seed, slope, chance=None):
    """Of 160 rows in 9 groups. With a `chance`, the outcomes are rare ones among zeros."""
    rng = np.random.default_rng(seed)
    groups, times = rng.integers(9, size=160), np.arange(160) // 8
    noise = rng.normal(size=160) if chance is None else rng.random(160) < chance
    outcomes = 10 * rng.normal(size=9)[groups] + slope * times * (groups % 3 == 2) + noise
    return trend(outcomes[:, None], groups, groups % 3, times)[0][0]


@pytest.mark.parametrize("chance", [None, 0.01])
def test_no_trend_is_found_where_there_is_none(chance):
    z = np.array([_trend(seed, 0.0, chance) for seed in range(500)])
    assert z.max() < 4
    assert np.mean(z > 2.5) < 0.06  # The largest of four, each of which does so in 1.2%.


def test_a_trend_in_one_bucket_is_found_in_few_rows():
    assert np.mean([_trend(seed, 0.25) > 4.5 for seed in range(100)]) > 0.9
