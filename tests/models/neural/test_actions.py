"""The neural model with each kind of action and observation, where the best return is known."""

from functools import cache

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import mtrl
from mtrl.core.seeding import seeded_globally
from mtrl.deploy.export import export
from mtrl.models import NeuralModel
from mtrl.models.neural.planner import levels_of
from mtrl.runs import archive
from tests.fixtures.drifters import HORIZON, Geared, Masked, Pictured, Puck, Smooth, loss_of

SMALL = {
    "max_rounds": 3,
    "min_updates": 120,
    "model_batch_size": 64,
    "td_batch_size": 64,
    "td_update_ratio": 0.6,
    "max_td_update_ratio": 0.6,
    "q_update_ratio": 0.6,
    "td_lr": 3e-3,
    "reward_width": 32,
    "reward_features": 16,
    "actor_critic_width": 32,
    "q_batch_size": 64,
    "q_width": 48,
    "search_samples": 16,
    "max_search_depth": 4,
    "latent_dim": 3,
    "encoder_batch_size": 32,
}


class Encoder(nn.Module):
    """A user's module, which multiplies its input by a `gain`."""

    def __init__(self, inputs=1, gain=1.0):
        super().__init__()
        self.gain = gain
        with seeded_globally("encoder"):
            self.layers = nn.Sequential(nn.Flatten(), nn.Linear(inputs, 16), nn.Tanh())

    def forward(self, observations):
        return self.layers(self.gain * observations)


def encoder_for(family, gain=1.0):
    return Encoder(int(np.prod(family.observation_space.shape)), gain)


def learn(family, module=None, samples=240, **settings):
    sources, model = mtrl.LiveTasks(family, range(6), HORIZON), NeuralModel(**SMALL | settings)
    if module is None:
        return mtrl.explore(sources, samples, model=model)
    return mtrl.explore(sources, samples, trainer=mtrl.Trainer(module, model=model))


@cache
def learned(family):
    return learn(family, None if family in (Geared, Masked) else encoder_for(family))


def solve(knowledge, family, task):
    target = mtrl.LiveTasks(family, [task], HORIZON, purpose="target")
    return mtrl.transfer(knowledge, target, 1)[0]


FAMILIES = [Puck, Geared, Masked, Smooth, Pictured]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_a_new_task_of_either_wiring_is_solved_after_one_episode(family):
    for task in (10, 11):
        assert loss_of(solve(learned(family), family, task).policy, family(task)) < 1.5


@pytest.mark.parametrize("family", [Puck, Smooth, Pictured])
@pytest.mark.slow
def test_nothing_reaches_the_policy_but_through_the_users_encoder(family):
    blind = learn(family, encoder_for(family, gain=0.0), samples=36, min_updates=20)
    env = family(10)
    seen = np.array([env.reset(seed=seed)[0] for seed in range(8)])
    actions = [solve(each, family, 10).policy.act(seen) for each in (blind, learned(family))]
    assert torch.allclose(actions[0], actions[0][:1], atol=1e-5)
    assert actions[1].min() < 0 < actions[1].max()


@pytest.mark.parametrize("family", [Puck, Pictured])
@pytest.mark.slow
def test_an_encoder_is_trained_unless_it_is_frozen(family):
    def weights(knowledge):
        control = knowledge.priors["neural"].control
        copies = (control.representation, control.actor_critic.representation)
        return [each.layers[1].weight for each in copies if each is not None]

    given = encoder_for(family).requires_grad_(False)
    frozen = learn(family, given, samples=36, min_updates=20)
    assert all(torch.equal(each, given.layers[1].weight) for each in weights(frozen))
    assert not any(torch.equal(each, given.layers[1].weight) for each in weights(learned(family)))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_stored_knowledge_and_a_saved_agent_act_as_they_did(family, tmp_path):
    knowledge, env = learned(family), family(11)
    archive.save(tmp_path / "knowledge", knowledge)
    opened = archive.load(tmp_path / "knowledge", lambda: encoder_for(family))
    assert solve(opened, family, 11).returns == solve(knowledge, family, 11).returns

    agent, (seen, info) = mtrl.Agent(knowledge, env), env.reset(seed=0)
    action = agent.act(seen, info.get("action_mask"))
    entered, reward, *ends, info = env.step(action)
    agent.observe(seen, action, reward, entered, *ends)
    agent.save(tmp_path / "agent")
    again = mtrl.load(tmp_path / "agent", module=encoder_for(family)).agent()
    assert np.array_equal(*(each.act(entered, info.get("action_mask")) for each in (agent, again)))


@pytest.mark.slow
@pytest.mark.parametrize("family", [Puck, Geared, Masked, Pictured])
def test_an_export_acts_as_its_policy(family, tmp_path):
    policy, env = solve(learned(family), family, 11).policy, family(11)
    seen = np.float32([env.reset(seed=seed)[0] for seed in range(7)])
    mask = np.arange(policy.spec.num_actions) != np.arange(7)[:, None] % 3
    export(policy, tmp_path / "policy.onnx", masked=True)
    inputs = {"observations": seen, "level": np.array(2), "mask": mask}
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
    assert np.array_equal(actions, policy.act(seen, 2, mask))


def test_q_values_are_returns_in_the_tasks_own_rewards():
    """With one step left, and a search, Q is that step's reward."""
    prior = learned(Puck).priors["neural"]
    control = type(prior.control)(**vars(prior.control) | {"depth": 2})
    *_, last = levels_of(control, control.prior.vectors[:1], HORIZON)
    q_values = last.at(torch.tensor([[0.7]]))[0]
    assert (q_values - q_values[1]).tolist() == pytest.approx([0.2, 0, -0.2], abs=0.05)
    assert float(q_values[1]) == pytest.approx(-0.7, abs=0.1)


def test_images_are_kept_as_bytes():
    rounds, sources = [], mtrl.LiveTasks(Pictured, range(2), HORIZON)
    model = NeuralModel(**SMALL | {"min_updates": 2})
    mtrl.explore(sources, 12, model=model, on_progress=rounds.append)
    assert [each.step for each in rounds] == [1, 2, 3]
    assert rounds[-1].collected.rows.observations.dtype == torch.uint8


def test_a_module_of_actions_cannot_take_images():
    sources = mtrl.LiveTasks(Pictured, range(2), HORIZON)
    trainer = mtrl.Trainer(mtrl.representations.ActionMLP((8, 24, 3), 3, 8))
    with pytest.raises(mtrl.InputError, match="must take the observations alone"):
        mtrl.explore(sources, 12, trainer=trainer)
    assert sum(sources.queries) == 0
