"""Which returns of a target are evidence against the sources' policy."""

from itertools import groupby

import numpy as np
import pytest

from mtrl.models.neural.poor_episodes import longest_streak, poor_return_and_streak


@pytest.mark.parametrize("success", [0.95, 0.8, 0.65])
def test_a_target_like_the_sources_seldom_begins_with_a_streak(success):
    generator = np.random.default_rng(0)
    sources, targets = (1.0 * (generator.random(size) < success) for size in [(9, 200), (4000, 5)])
    poor, streak = poor_return_and_streak(sources.tolist(), None)
    shares = [(targets[:, :length] <= poor).all(1).mean() for length in (streak, streak - 1)]
    assert shares[0] < 0.1 < shares[1]


def test_one_unsolved_source_does_not_lengthen_the_streak():
    assert poor_return_and_streak([[1, 1], [1, 1], [0, 0]], 0) == (0, 1)


def test_a_return_that_the_sources_learned_is_not_poor_and_one_that_they_began_with_is():
    learned, streak = poor_return_and_streak([[1, 1], [1, 1]], 0.25)
    assert (longest_streak([1, 1], learned), longest_streak([0.99], learned), streak) == (0, 1, 1)
    assert poor_return_and_streak([[0, 0], [0, 0]], 0) == (0, 1)


@pytest.mark.parametrize("seed", range(5))
def test_the_longest_streak_is_the_longest_group_of_poor_returns(seed):
    returns = np.random.default_rng(seed).integers(3, size=30).tolist()
    groups = [len([*group]) for poor, group in groupby(returns, lambda r: r <= 1) if poor]
    assert longest_streak(returns, 1) == max(groups)
