import numpy as np
import pytest

from mtrl.linalg.residuals import predictability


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
