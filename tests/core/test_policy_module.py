"""A policy as an `nn.Module`."""

import copy
import pickle
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import mtrl
from mtrl.core.copies import tensors_in
from mtrl.core.features import FeatureMap, Scaling
from mtrl.core.seeding import seeded_globally, stream
from mtrl.core.values import QFunction
from mtrl.deploy.export import export
from mtrl.models.tabular.cells import StateAggregation
from tests.fixtures.commands import ROOT
from tests.fixtures.exported import Exported

SPEC = mtrl.Spec((4,), 3, 2)
SEEN = torch.randn(64, 4, generator=stream("seen"))


def on_a_network():
    with seeded_globally(0):
        network = nn.Sequential(nn.Linear(4, 5), nn.Dropout())
        features = FeatureMap(network, SPEC.actions, Scaling.of(SEEN))
        levels = [QFunction(features, torch.randn(1, 3, 5).double()) for _ in range(2)]
    return mtrl.Policy(SPEC, levels, first_action=-1)


def on_cells():
    learned = on_a_network().levels[0].features
    centres = learned(SEEN[:5]).values.double()
    cells = StateAggregation(learned, torch.eye(5).double(), centres, 1.0, True, 0)
    levels = [QFunction(cells.feature_map(SPEC.actions), q.heads) for q in on_a_network().levels]
    return mtrl.Policy(SPEC, levels)


def on_a_controller():
    return mtrl.load(ROOT / "tests/fixtures/format_2/sliders").policy()


@pytest.fixture(params=[on_a_network, on_cells, on_a_controller])
def policy(request):
    return request.param()


def seen_by(policy):
    return SEEN[:8, : policy.spec.observation_shape[0]]


def test_forward_is_act_at_a_tensor_level_even_after_train(policy):
    observations = seen_by(policy)
    expected = {level: policy.act(observations, level) for level in (1, policy.spec.horizon)}
    assert not torch.equal(*expected.values())
    nn.ModuleList([policy]).train()
    assert not any(module.training for module in policy.modules())
    for level, actions in expected.items():
        assert torch.equal(policy(observations, torch.tensor(level)), actions)
        assert torch.equal(policy(observations, level), actions)


def test_the_parameters_are_those_of_its_networks(policy):
    held = {each for each in tensors_in(policy.levels) if isinstance(each, nn.Parameter)}
    assert set(policy.parameters()) == held != set()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_acts_alike_and_shares_nothing(policy, duplicate):
    twin, observations = duplicate(policy), seen_by(policy)
    assert torch.equal(twin(observations, 1), policy.act(observations, 1))
    assert torch.equal(twin.act(observations, 1), policy.act(observations, 1))
    assert not set(tensors_in(twin)) & set(tensors_in(policy))


def test_a_move_takes_every_tensor_and_leaves_other_policies_alone(policy):
    sibling, observations = policy.with_spec(policy.spec), seen_by(policy)
    before = policy(observations, 1)
    assert policy.cpu().levels is sibling.levels
    assert policy.to("meta") is policy
    assert {each.device.type for each in tensors_in(policy)} == {"meta"}
    assert policy(observations.to("meta"), 1).shape == before.shape
    assert torch.equal(sibling.act(observations, 1), before)


def test_what_would_change_its_actions_is_refused():
    policy = on_a_network()
    before = policy.q_values(SEEN)
    with pytest.raises(mtrl.InputError, match=r"cannot be cast to torch\.float16"):
        policy.half()
    with pytest.raises(mtrl.InputError, match="cannot load a state_dict"):
        policy.load_state_dict({key: 0 * each for key, each in policy.state_dict().items()})
    assert torch.equal(policy.q_values(SEEN), before)


def test_tracing_leaves_the_policy_as_it_was():
    policy, shapes = on_a_network(), ({0: torch.export.Dim("B")}, None)
    traced = torch.export.export(policy, (SEEN[:3], torch.tensor(1)), dynamic_shapes=shapes)
    assert torch.equal(traced.module()(SEEN, torch.tensor(2)), policy.act(SEEN, 2))
    assert torch.equal(policy(SEEN, 2), policy.act(SEEN, 2))


@dataclass(frozen=True)
class Threshold:
    """A kind of level that the package does not know: action 1 above a `limit`."""

    limit: float

    def act(self, observations):
        return (observations[:, 0] > self.limit).long()

    @classmethod
    def stack(cls, levels):
        return Thresholds(levels)


class Thresholds(nn.Module):
    def __init__(self, levels):
        super().__init__()
        self.limits = nn.Buffer(torch.tensor([level.limit for level in levels]))

    def forward(self, observations, index, mask):
        return (observations[:, 0] > self.limits[index]).long()


@pytest.mark.slow
def test_another_kind_of_level_needs_only_act_and_stack(tmp_path):
    policy = mtrl.Policy(SPEC, [Threshold(-0.5), Threshold(0.5)])
    export(policy, tmp_path / "policy.onnx")
    Exported(tmp_path / "policy.onnx").assert_acts_as(policy, SEEN)
    for levels in ([], [SEEN]):
        with pytest.raises(mtrl.InputError, match="`act` and `stack`"):
            mtrl.Policy(SPEC, levels)
