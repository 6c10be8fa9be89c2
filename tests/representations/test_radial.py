"""Features by landmarks, once those are placed."""

import pytest
import torch

from mtrl import InputError
from mtrl.core.actions import Discrete
from mtrl.core.features import FeatureMap, Scaling
from mtrl.core.seeding import stream
from mtrl.representations import OneHot, Radial
from mtrl.representations.radial import MAX_LANDMARKS, placed


def features_on(module, seen):
    return placed(FeatureMap(module, Discrete(2), Scaling.of(seen)), seen)


def test_the_features_are_gaussian_bumps_that_sum_to_1():
    module = Radial.at(torch.tensor([[0.0], [1.0], [3.0]]), torch.tensor(2.0))
    bumps = torch.exp(-torch.tensor([[1.0, 0.0, 4.0]]) / 8)
    torch.testing.assert_close(module(torch.ones(1, 1)), bumps / bumps.sum())
    assert module(torch.tensor([[1e6]])).tolist() == [[0, 0, 1]]


def test_each_cluster_gets_a_landmark_however_rare_it_is_and_whatever_the_units():
    centres = torch.tensor([[0.0, 0.0], [1000.0, 0.0], [0.0, 0.001]])
    clusters = torch.tensor([0] * 120 + [1] * 20 + [2] * 5)
    noise = torch.randn(145, 2, generator=stream("noise")) * centres.amax(0) / 100
    features = features_on(Radial((2,), 3, width=0.2), centres[clusters] + noise)
    values = features(centres).values
    assert sorted(values.argmax(1).tolist()) == [0, 1, 2]
    assert values.amax(1).min() > 0.99


@pytest.mark.parametrize("module", [Radial((2,)), OneHot((2,))])
@pytest.mark.parametrize("count", [1, 2])
def test_there_are_no_more_features_than_distinct_observations(module, count):
    seen = torch.tensor([[3.0, 3.0], [3.0, 4.0]])[:count].repeat(20, 1)
    values = features_on(module, seen)(torch.cat([seen, -seen])).values
    assert values.shape[1] == count
    torch.testing.assert_close(values.sum(1), torch.ones(len(values)))


@pytest.mark.parametrize("far", [60.0, 1e5])
def test_one_hot_features_tell_all_observations_apart_and_round_any_other(far):
    seen = torch.tensor([*range(50), far])[:, None]
    features = features_on(OneHot((1,)), seen.repeat(2, 1))
    assert torch.equal(features(seen).values, torch.eye(51))
    assert torch.equal(features(seen + 0.3).values, torch.eye(51))


def test_one_hot_observations_keep_a_feature_for_a_state_that_no_source_showed():
    features = features_on(OneHot((4,)), torch.eye(4)[:3])
    assert torch.equal(features(torch.eye(4)).values, torch.eye(4))


def test_too_many_distinct_observations_are_refused():
    with pytest.raises(InputError, match="Choose another representation"):
        features_on(OneHot((1,)), torch.arange(MAX_LANDMARKS + 1.0)[:, None])
