"""The networks and the search, on a model that is barely trained, against literal versions."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

from mtrl.core.batches import Transitions
from mtrl.core.box import Box
from mtrl.core.seeding import seeded_globally, stream
from mtrl.core.simulator import Spec
from mtrl.models.neural.adaptation import fine_tune
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.family import fit_model_and_prior
from mtrl.models.neural.planner import Controller
from mtrl.representations import ActionMLP
from mtrl.runs import archive

BOX = Box.between([0, -2], [10, 2])
SPEC = Spec(observation_shape=(3,), num_actions=2, horizon=12, box=BOX)
CONFIG = NeuralConfig(
    actor_critic_width=16,
    num_critics=3,
    reward_width=8,
    reward_layers=1,
    search_samples=24,
    search_elites=5,
    max_search_iterations=2,
    termination_margin=0.1,
)
OBSERVATIONS = torch.randn(70, 3, generator=stream("observations"))
STEPS_LEFT = 1 + torch.arange(70) % 5


def random_rows(tasks):
    before, after = torch.randn(2, 200, 3)
    rewards, ends = 3 + torch.randn(200).double(), torch.rand(200) < 0.3
    actions = BOX.sample(200, stream(0))
    return Transitions(torch.arange(200) % tasks, before, actions, rewards, after, ends, tasks)


@pytest.fixture(scope="module")
def control():
    with seeded_globally(0):
        module = ActionMLP((3,), 2, 4, hidden=[8], dropout=0.2)
        trained, _ = fit_model_and_prior(module, SPEC, random_rows(2), 60, CONFIG)
    return replace(trained, depth=3)


def controller_of(control, **changes):
    return Controller(replace(control, **changes), control.prior.vectors[:1])


def assert_same_actions(actions, expected):
    torch.testing.assert_close(actions, expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize("steps_left", [1, 2, 3, 4])
@torch.no_grad()
def test_a_plans_return_is_that_of_the_bellman_recursion(control, steps_left):
    controller, model, networks = controller_of(control), control.model, control.actor_critic
    offsets = 0.3 * torch.randn(3, 70, 2, generator=stream("offsets"))
    discount, vector, embedding = networks.discount, controller.vector, controller.embedding

    def value_after_end(step):
        steps = steps_left - step if steps_left <= 3 else torch.inf
        return model.normalizer.zero_reward * (1 - discount**steps) / (1 - discount)

    def value(states, step):
        if step == steps_left:
            return 0.0
        if step == 3:
            return networks.value(states, embedding)
        actions = (networks.act(states, embedding) + offsets[step]).clamp(-1, 1)
        features = model.encode(states, actions)
        deltas = model.deltas(features, vector)
        reward, end = model.outcomes(features, states, actions, deltas, vector).T
        end = ((end - 0.1) / 0.8).clamp(0, 1)
        assert end.mean() > 0.05
        later = value(
            model.normalizer.clamp(model.normalizer.next_states(states, deltas)), step + 1
        )
        reward = reward + end * model.normalizer.end_reward
        return reward + discount * ((1 - end) * later + end * value_after_end(step + 1))

    returns = controller.estimate_returns(OBSERVATIONS, offsets, torch.full([70], steps_left))
    torch.testing.assert_close(returns, value(OBSERVATIONS, 0), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("gain", "leaves"), [(1e-4, False), (0.05, True)])
def test_a_search_leaves_the_actor_only_for_more_than_the_offsets_penalty(control, gain, leaves):
    class Sloped(Controller):
        def estimate_returns(self, states, offsets, steps_left):
            return gain * offsets.sum((0, 2))

    controller = Sloped(replace(control, config=NeuralConfig()), control.prior.vectors[:1])
    assert (controller.search(torch.zeros(1, 3), torch.tensor([9])).mean() > 0.1) == leaves


def test_an_action_depends_on_its_own_observation_and_steps_left_alone(control):
    controller = controller_of(control)
    together = controller(OBSERVATIONS, STEPS_LEFT)
    rows = zip(OBSERVATIONS, STEPS_LEFT.tolist(), strict=True)
    assert_same_actions(torch.cat([controller(row[None], left) for row, left in rows]), together)
    assert_same_actions(controller.act(OBSERVATIONS, STEPS_LEFT), together)
    assert torch.equal(controller(OBSERVATIONS, STEPS_LEFT), together)
    assert torch.equal(BOX.nearest(together), together)
    assert (controller(OBSERVATIONS, 9) - together).abs().max() > 0.5
    assert controller.act(OBSERVATIONS[:0], 9).shape == (0, 2)


@pytest.mark.parametrize("depth", [0, 3])
@pytest.mark.slow
def test_an_export_acts_as_the_controller_at_any_batch_size(control, depth):
    controller, batch = controller_of(control, depth=depth), {0: torch.export.Dim("B")}
    example = (torch.zeros(3, 3), torch.ones(3, dtype=torch.int64))
    exported = torch.export.export(controller, example, dynamic_shapes=(batch, batch)).module()
    expected = controller(OBSERVATIONS, STEPS_LEFT)
    for size in (1, 2, 70):
        assert_same_actions(exported(OBSERVATIONS[:size], STEPS_LEFT[:size]), expected[:size])
    searched = (expected - controller_of(control, depth=0)(OBSERVATIONS, 1)).abs().max() > 0.5
    assert searched == (depth > 0)


def test_a_stored_controller_keeps_its_config_and_its_actions(control, tmp_path):
    controller = controller_of(control)
    archive.save(tmp_path / "controller", controller)
    generator_state = torch.get_rng_state()
    loaded = archive.load(tmp_path / "controller", nn.Identity)
    assert torch.equal(torch.get_rng_state(), generator_state)
    assert loaded.control.config == CONFIG
    assert len(loaded.actor_critic.critics) == 3
    assert torch.equal(loaded(OBSERVATIONS, STEPS_LEFT), controller(OBSERVATIONS, STEPS_LEFT))


def test_further_training_leaves_the_earlier_modules_as_they_were(control):
    controller = controller_of(control)
    before = copy.deepcopy(controller.state_dict())
    with seeded_globally(1):
        fit_model_and_prior(control, SPEC, random_rows(3), 2, CONFIG)
        tuned, _ = fine_tune(control, controller.vector, SPEC, random_rows(1), 2)
    torch.testing.assert_close(controller.state_dict(), before, atol=0, rtol=0)
    for name in ("model.dynamics_heads", "actor_critic.actor.0.weight"):
        assert not torch.equal(controller_of(tuned).state_dict()[name], before[name])
