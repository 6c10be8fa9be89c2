"""When the sources' own policies are called poor or still improving, on returns drawn by hand."""

import numpy as np
import pytest
import torch

from mtrl.core.experience import Experience, transitions_of
from mtrl.core.simulator import Spec
from mtrl.evaluation import Score
from mtrl.evaluation.yardsticks import check_sources, learning_curve

TRIALS = 200


def scores_of(rng, scales=(1,) * 8, **means):
    """Two episodes of each task, with noise of 3 and an offset of its own."""
    scores = []
    for scale in scales:
        offset = rng.normal(0, 50)
        returns = {name: offset + scale * rng.normal(mean, 3, 2) for name, mean in means.items()}
        value = returns.pop("value")
        others = {name: Score(returns=each) for name, each in returns.items()}
        scores.append(Score(returns=value, yardsticks=others))
    return scores


def share_warned(phrase, curve=(), **settings):
    rng, count = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        parts = [rng.normal(mean, 3, 10) for mean in curve]
        count += any(phrase in text for text in check_sources(scores_of(rng, **settings), parts))
    return count / TRIALS


@pytest.mark.parametrize(
    "settings",
    [
        {"value": -2, "random": -30},
        {"value": -2, "random": -30, "controller": -2},
        {"value": -2, "random": -30, "controller": -50},
        {"value": -20, "random": -300, "controller": -2},
        {"value": -2, "random": -30, "scales": (1000, 1, 1, 1, 1, 1, 1, 1)},
        {"value": -2, "random": -30, "curve": (-30, -10, -4, -4, -4)},
        {"value": -2, "random": -300, "curve": (-300, -50, -20, -15, -5)},
    ],
)
def test_good_policies_get_no_warning(settings):
    assert share_warned("", **settings) <= 0.03


def test_policies_that_are_no_better_than_random_are_called_poor():
    assert share_warned("not clearly above", value=-30, random=-30) > 0.8
    assert share_warned("not clearly above", value=-40, random=-30) == 1


def test_policies_far_behind_the_controller_are_called_poor_although_they_beat_random():
    assert share_warned("env.controller returns", value=-23.5, random=-32.5, controller=-1.8) == 1


def test_returns_that_rise_to_the_end_are_called_so():
    assert share_warned("still improving", (-30, -30, -28, -22, -14), value=-9, random=-30) > 0.98


def test_the_curve_has_each_whole_episode_on_policy_in_its_fifth():
    def episode(total, length=4):
        seen = [np.float32([time]) for time in range(length + 1)]
        return [
            Experience(seen[t], 0, total / length, seen[t + 1], False, t + 1 == length)
            for t in range(length)
        ]

    first = [step for total in (1, 2, 3, 4, 5) for step in episode(total)]
    second = [step for total in (10, 20, 30, 40) for step in episode(total)] + episode(50, 3)
    on_policy = torch.ones(39, dtype=torch.bool)
    on_policy[4:8] = False
    curve = learning_curve(transitions_of([first, second]), on_policy, Spec((1,), 2, 4))
    assert [part.tolist() for part in curve] == [[1, 10], [20], [3, 30], [4, 40], [5]]


@pytest.mark.parametrize(("value", "warned"), [(100.0, False), (99.0, True)])
def test_policies_that_always_get_the_most_are_not_still_improving(value, warned):
    random = {"random": Score(returns=np.array([4.0, 6.0]))}
    scores = [Score(returns=np.full(2, value), yardsticks=random)] * 8
    curve = [np.linspace(low, low + 20, 10) for low in (40, 80)]
    assert any("still improving" in text for text in check_sources(scores, curve)) == warned
