"""An export acts as its policy does, for policies that are put together by hand."""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from torch import nn

import mtrl
from mtrl.core.features import FeatureMap, Scaling
from mtrl.core.ranges import Range
from mtrl.core.values import QFunction
from mtrl.deploy.export import export
from mtrl.deploy.predict import predictions
from mtrl.files import Layout, read_states
from mtrl.models.tabular.cells import StateAggregation
from mtrl.representations import CNN, MLP, Linear, OneHot, Radial
from mtrl.representations.radial import placed
from tests.fixtures.exported import Exported, random_masks

PLAIN = mtrl.Spec((4,), 3, 1)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def exported(policy, path, masked=False):
    export(policy, path / "policy.onnx", masked)
    return Exported(path / "policy.onnx")


class Joint(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 12), nn.LayerNorm(12), nn.GELU(), nn.Dropout())

    def forward(self, observations):
        return self.layers(observations).view(-1, 3, 4)


@pytest.mark.parametrize(
    ("shape", "make"),
    [
        ((4,), lambda: Linear((4,), 3, dim=9)),
        ((4,), lambda: Linear((4,), 3, dim=5, blocks=False)),
        ((4,), lambda: MLP((4,), 3, dim=12, hidden=[8])),
        ((4,), lambda: Radial((4,), landmarks=8)),
        ((4,), lambda: OneHot((4,))),
        ((8, 8, 3), lambda: CNN((8, 8, 3), 3, dim=12, find_channels=True)),
        ((4,), Joint),
    ],
)
@pytest.mark.slow
def test_levels_may_differ_in_their_features_and_their_caution(tmp_path, shape, make):
    spec, seen = mtrl.Spec(shape, 3, 4, level_dependent=True), 5 + 3 * torch.randn(64, *shape)
    maps = [placed(FeatureMap(make(), spec.actions, Scaling.of(seen), skip=2), seen) for _ in "ab"]
    levels = []
    for features in (maps[0], maps[1], maps[0]):
        states = features(seen)
        size = (states.num_blocks, states.width)
        heads, caution = torch.randn(1, *size).double(), 0.2 * torch.randn(*size, size[1]).double()
        levels.append(QFunction(features, heads, caution=caution))
    policy = mtrl.Policy(spec, [*levels, replace(levels[0], caution=None)])
    model = exported(policy, tmp_path)
    model.assert_acts_as(policy, seen)
    for beyond, nearest in ((0, 1), (9, 4)):
        assert model.act(seen, beyond).tolist() == policy.act(seen, nearest).tolist()


@pytest.mark.parametrize(
    ("exact", "learned"),
    [(True, False), (True, True), pytest.param(False, False, marks=pytest.mark.slow)],
)
@pytest.mark.slow
def test_cells_take_any_batch(tmp_path, exact, learned):
    spec, seen = mtrl.Spec((3,), 3, 2), torch.randn(200, 3)
    network = FeatureMap(MLP((3,), 3, dim=9, hidden=[8]), spec.actions, Scaling.of(seen))
    cells = StateAggregation(
        features=network if learned else None,
        metric=torch.eye(3).double(),
        centres=torch.zeros(1, 3).double(),
        radius=1.0,
        exact=exact,
        interpolation_dims=3,
    )
    features = cells.at(cells.points(torch.randn(40, 3))).feature_map(spec.actions)
    assert features.module.smooth != exact
    policy = mtrl.Policy(spec, [QFunction(features, torch.randn(1, 3, 40).double()) for _ in "ab"])
    exported(policy, tmp_path).assert_acts_as(policy, seen)


def reading_off(layout):
    """The policy whose Q(s, a) is the number at place a of the prepared observation."""
    size = layout.observation_shape[0]
    spec = mtrl.Spec((size,), 3, 1, flags=layout.flags)
    heads = torch.eye(3, size).double()[None]
    level = QFunction(FeatureMap(nn.Flatten(), spec.actions), heads)
    return mtrl.Policy(spec, [level]).for_users_of(layout)


@pytest.mark.slow
def test_predictions_and_the_export_give_the_envs_own_actions(tmp_path):
    layout = Layout.from_space(spaces.Box(0, 1, (3,)), spaces.Discrete(3, start=-1))
    policy, states = reading_off(layout), np.eye(3, dtype=np.float32)
    table = read_states(pd.DataFrame(states, columns=layout.columns), layout)
    assert predictions(table, layout, lambda task: policy, False)["action"].tolist() == [-1, 0, 1]
    model = exported(policy, tmp_path)
    assert model.act(states, 1).tolist() == model.metadata["actions"] == [-1, 0, 1]


@pytest.mark.slow
def test_stored_limits_flags_and_a_mask_all_hold(tmp_path):
    ranges = (Range(0, 1.7e9 - 1, 1.7e9 + 1, origin=1.7e9, usual=1.7e9), Range(1, -1, 1, 0, 0.5))
    layout = replace(Layout.plain((4,), 3), ranges=ranges, legal=("", "", "obs_3"))
    policy = reading_off(layout)
    model = exported(policy, tmp_path, masked=True)
    cases = [
        ([1.7e9 + 0.3, 0.2, 0, 1], [1, 1, 1], 0),  # float32 would lose the 0.3.
        ([1.7e9 + 0.1, 0.2, 0, 1], [1, 1, 1], 1),
        ([1.7e9, 50, 2, 1], [1, 1, 1], 2),  # 50 is clipped to 1.
        ([1.7e9, -999, 0.4, 1], [1, 1, 1], 1),  # -999 is missing, and becomes 0.5.
        ([1.7e9, 0.2, 5, 0], [1, 1, 1], 1),
        ([1.7e9, 0.2, 5, 0], [1, 0, 1], 0),
        ([1.7e9, 0.2, 5, 0], [0, 0, 1], 2),  # The mask has the last word.
    ]
    observations, masks, best = (np.array(column) for column in zip(*cases, strict=True))
    assert model.act(observations, 1, masks == 1).tolist() == best.tolist()
    assert policy.act(observations, 1, masks).tolist() == best.tolist()
    assert model.act(observations[4:5], 1, np.zeros((1, 3), bool)).tolist() == [1]

    observations = np.random.default_rng(0).normal([1.7e9, 0, 0, 0.5], 1, (64, 4))
    model.assert_acts_as(policy, observations, random_masks(64, 3))


class Branching(Joint):
    def forward(self, observations):
        return super().forward(observations if observations.sum() > 0 else -observations)


class Counting(Joint):
    def forward(self, observations):
        return super().forward(observations).view(len(observations), 3, 4)


class Sized(Joint):
    def forward(self, observations):
        return super().forward(observations if observations.shape[0] < 10 else -observations)


def policy_on(module):
    q = QFunction(FeatureMap(module, PLAIN.actions), torch.ones(1, 1, 4).double())
    return mtrl.Policy(PLAIN, [q])


@pytest.mark.parametrize("kind", [Branching, Counting, Sized])
def test_a_graph_that_holds_for_some_batches_only_is_not_written(tmp_path, kind):
    with pytest.raises(mtrl.InputError, match=f"cannot export {kind.__name__}.*size of the batch"):
        exported(policy_on(kind()), tmp_path)
    assert not [*tmp_path.iterdir()]


@pytest.mark.slow
def test_a_batch_axis_that_the_exporter_fixed_is_refused(tmp_path, monkeypatch):
    trace = torch.export.export
    monkeypatch.setattr(torch.export, "export", lambda *given, **_: trace(*given))
    with pytest.raises(mtrl.InputError, match="would not take batches of every size"):
        exported(policy_on(Joint()), tmp_path)
    assert not [*tmp_path.iterdir()]


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(mtrl.InputError, match=r"mtrl-linear-mdp\[export\]"):
        exported(policy_on(Joint()), tmp_path)
