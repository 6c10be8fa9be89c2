import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mtrl import InputError, Policy, Spec
from mtrl.core.actions import Discrete
from mtrl.core.batches import Labels, Pairs
from mtrl.core.features import FeatureMap, Features, Scaling
from mtrl.core.seeding import seeded_globally, stream
from mtrl.core.values import QFunction, TaskStates


@given(st.integers(0, 1000), st.sampled_from([(7, 4), (7, 3, 4)]))
def test_every_view_of_features_agrees_with_xi_written_out(seed, shape):
    generator = stream(seed)
    values, actions = (
        torch.randn(shape, generator=generator),
        torch.randint(3, (7,), generator=generator),
    )
    features = Features(values, Discrete(3))
    xi = (
        values.double()
        if len(shape) == 3
        else torch.stack([torch.kron(torch.eye(3), v[None]) for v in values]).double()
    )
    heads = torch.randn(2, features.num_blocks, 4, generator=generator, dtype=torch.float64)
    q_values = torch.einsum("bad,td->tba", xi, heads.flatten(1))
    torch.testing.assert_close(features.table(), xi)
    torch.testing.assert_close(features.dense(actions), xi[torch.arange(7), actions])
    torch.testing.assert_close(features.q_values(heads), q_values)

    tasks, bounds = actions % 2, torch.tensor([[-1.0, 0.5], [0.0, 2.0]], dtype=torch.float64)
    q = QFunction(FeatureMap(nn.Identity(), Discrete(3)), heads, bounds)
    expected = q_values[tasks, torch.arange(7)].amax(1).clamp(*bounds[tasks].T)
    torch.testing.assert_close(TaskStates(features, tasks, 2).values(q), expected)
    torch.testing.assert_close(q(values)[tasks, torch.arange(7)], expected)


def test_scaling_ignores_the_units_of_every_column_constant_ones_too():
    observations = torch.randn(50, 3, generator=stream(0))
    observations[:, 2] = 0.3
    units = torch.tensor([1e6, 1e-4, 1e6])
    probe = torch.tensor([[1.0, -2.0, 0.6]])
    expected = Scaling.of(observations)(probe)
    torch.testing.assert_close(Scaling.of(observations * units)(probe * units), expected)


def test_dropout_and_batch_norm_are_off_in_a_feature_map():
    module = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.9)).train()
    observations = 5 + torch.rand(6, 4, generator=stream(0))
    torch.testing.assert_close(
        FeatureMap(module, Discrete(2))(observations).values, observations, rtol=1e-4, atol=0
    )
    assert module[0].running_mean.tolist() == [0, 0, 0, 0]


def test_labels_without_a_column_axis_are_refused():
    rows = torch.zeros(3, dtype=torch.int64)
    with pytest.raises(ValueError, match=r"\[3\], not \[3, K\]"):
        Labels(
            Pairs(rows, torch.zeros(3, 2), rows, torch.ones(3), 1), torch.zeros(3), torch.tensor(1)
        )


def test_global_seeding_is_repeatable_and_leaves_the_callers_stream_alone():
    before = torch.get_rng_state()
    with seeded_globally(0, "a"):
        first = torch.rand(2)
    with seeded_globally(0, "a"):
        assert torch.equal(torch.rand(2), first)
    assert torch.equal(torch.get_rng_state(), before)


def policy(level_dependent=False):
    identity, heads = (
        FeatureMap(nn.Identity(), Discrete(2)),
        torch.eye(2, dtype=torch.float64)[None],
    )
    return Policy(
        Spec((2,), 2, 2, level_dependent=level_dependent),
        [QFunction(identity, heads), QFunction(identity, -heads)],
    )


def test_policy_takes_arrays_and_counts_levels_from_one():
    observations = np.array([[3, 1], [0, 2]])
    assert policy().q_values(observations).tolist() == [[3, 1], [0, 2]]
    assert policy().act(observations, 1).tolist() == [0, 1]
    assert policy().act(torch.tensor(observations), np.int64(2)).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("dependent", "observations", "level", "message"),
    [
        (False, [[1, 2]], 0, "level is 0"),
        (False, [[1, 2]], 3, "from 1 to 2"),
        (True, [[1, 2]], None, "depend on the level"),
        (False, [1, 2], 1, r"shape \[2\].*\[B, 2\]"),
        (False, [[1, np.nan]], 1, "NaN"),
        (False, [["a", "b"]], 1, "not an array of numbers"),
    ],
)
def test_policy_refuses_bad_input(dependent, observations, level, message):
    with pytest.raises(InputError, match=message):
        policy(dependent).act(observations, level)


def test_thinning_keeps_whole_rows_up_to_the_limit():
    rows = torch.arange(100)
    values = torch.stack([rows, -rows], 1).double()
    labels = Labels(
        Pairs(rows % 4, rows[:, None].float(), rows % 3, rows.double(), 4), values, torch.tensor(1)
    )
    assert labels.thinned(200) is labels
    thin = labels.thinned(61)
    kept = thin.pairs.observations[:, 0].long()
    assert len(kept.unique()) == len(kept) == 30
    assert torch.equal(thin.values, values[kept])
    assert torch.equal(thin.pairs.tasks, kept % 4)
