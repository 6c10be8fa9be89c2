"""Gaps from made-up returns, whose true means are known."""

import pytest
import torch

from mtrl.core.seeding import stream
from mtrl.learning.gaps import corrected, gaps_of
from mtrl.learning.trials import Trial


def trial(returns, informed=(10, 10), promised=10, random=0, noise=0.0, seed=0):
    """Sixteen episodes of policies with these mean returns."""
    means = torch.tensor([*returns, *informed, promised, random], dtype=torch.float64)
    each = means[:, None] + noise * torch.randn(len(means), 16, generator=stream("noise", seed))
    unknown = [None] * len(returns)
    return Trial(each[:-4], unknown, unknown, each[-4:-2], each[-2], each[-1])


def test_a_gap_is_a_share_of_the_way_from_random_actions_to_any_candidates_best_policy():
    own, rival = [trial([4, 8], random=2)], [trial([12, 3], random=2)]
    assert gaps_of(own, [own]).means[0].tolist() == pytest.approx([0.75, 0.25])
    gaps = gaps_of(own, [own, rival])
    assert gaps.means[0].tolist() == pytest.approx([0.8, 0.4])
    assert (gaps.informed.tolist(), gaps.misfit) == (pytest.approx([0.2]), 0)


def test_equally_good_policies_have_no_gap_although_one_of_them_is_the_luckiest():
    trials = [trial([10] * 6, noise=4.0, seed=seed) for seed in range(300)]
    gaps = gaps_of(trials, [trials])
    luckiest = torch.stack([each.returns.mean(1).max() / 10 - 1 for each in trials]).mean()
    assert luckiest > 0.1
    assert abs(gaps.means.mean()) < 0.03
    assert float(gaps.errors.mean()) == pytest.approx(float(gaps.means.std()), rel=0.2)


def test_a_source_on_which_nothing_beats_random_actions_counts_as_unsolved():
    trials = [trial([5], informed=(5, 5), promised=5, random=5), trial([10])]
    gaps = gaps_of(trials, [trials])
    assert (gaps.solved.tolist(), gaps.means.tolist()) == ([False, True], [[1], [0]])


@pytest.mark.parametrize(("promised", "expected"), [(10.5, 0), (16, 1 / 3), (4, 1 / 3)])
def test_a_model_that_misjudges_its_own_return_is_not_trusted_to_be_optimal(promised, expected):
    trials = [trial([10], promised=promised)]
    gaps = gaps_of(trials, [trials])
    assert float(corrected(gaps.means, gaps.misfit)) == pytest.approx(expected)
    assert gaps.misjudged == pytest.approx(abs(promised - 10) / 10)
