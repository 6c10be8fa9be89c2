"""The learners' closed-form gradients, against autograd on the losses as they are documented."""

import copy
import math

import pytest
import torch
from torch import distributions, nn
from torch.nn import functional

from mtrl.core.seeding import seeded_globally
from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.layers import mlp
from mtrl.models.neural.perceptron import Perceptron
from mtrl.models.neural.q_network import DuelingQ
from mtrl.models.neural.sac import FINAL_IMITATION
from mtrl.models.neural.temporal_difference import Descent, ReplayBatch
from mtrl.models.neural.training import learner_of

CONFIG = NeuralConfig(actor_critic_width=16, q_width=16, num_critics=3, actor_delay=1)
ROWS, DISCOUNT, IMITATION = 40, 0.9, 0.3


def assert_same(found, loss, parameters):
    expected = torch.autograd.grad(loss, [*parameters], retain_graph=True)
    torch.testing.assert_close(found, [*expected], atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("norm", [False, True])
def test_a_perceptron_has_the_outputs_and_gradients_of_its_network(depth, norm):
    with seeded_globally(depth):
        network = mlp(5, 7, depth, 3, norm)
        inputs, weights = torch.randn(9, 5, requires_grad=True), torch.randn(9, 3)
    perceptron = Perceptron(network)
    torch.testing.assert_close(perceptron(inputs), network(inputs))
    found = [perceptron.backward(weights, inputs=slice(None))]
    found += [each.grad for each in perceptron.parameters]
    assert_same(found, (network(inputs) * weights).sum(), [inputs, *network.parameters()])


@pytest.fixture
def gradients(monkeypatch):
    """Those of each step of descent, which then changes no weight."""
    steps = []
    monkeypatch.setattr(
        Descent, "step", lambda self, lr: steps.append([*map(grad, self.parameters)])
    )
    return steps


def grad(parameter):
    return parameter.grad.clone()


def setting(kind, encoded):
    """Networks of three actions, and a batch for them."""
    with seeded_globally(0):
        encoder = nn.Sequential(nn.Linear(4, 4), nn.Tanh()) if encoded else None
        networks = kind(6, 3, DISCOUNT, CONFIG, encoder, (4,))
        networks.reset_parameters()
        actions, masks = 2 * torch.rand(ROWS, 3) - 1, (None, None)
        if kind is DuelingQ:
            actions = functional.one_hot(actions.argmax(1), 3).float()
            masks = (torch.rand(2, ROWS, 3) < 0.6) | actions.bool()
        states, entered = torch.randn(2, ROWS, 4)
        rewards, returns = torch.randn(2, ROWS)
        flags = (torch.rand(2, ROWS) < 0.6).float()
        columns = (states, torch.randn(ROWS, 2), actions, rewards, entered, flags[0], returns)
    return networks, ReplayBatch(*columns, flags[1], *masks)


@pytest.mark.parametrize("encoded", [False, True])
def test_soft_actor_critic_descends_its_two_losses(gradients, encoded):
    networks, batch = setting(ActorCritic, encoded)
    with seeded_globally(1):
        learner_of(networks, CONFIG, IMITATION).update(batch)
    with seeded_globally(1):
        noises = [torch.randn(ROWS, 3) for _ in range(2)]

    def q_values(inputs, actions):
        return torch.cat([each(torch.cat([inputs, actions], 1)) for each in networks.critics], 1)

    def policy(inputs, noise):
        means, unbounded = networks.actor(inputs).chunk(2, 1)
        gaussian = distributions.Normal(means, (3 * unbounded.tanh() - 2).exp())
        actions = (means + gaussian.stddev * noise).tanh()
        squashed = distributions.TransformedDistribution(gaussian, distributions.TanhTransform())
        return actions, squashed.log_prob(actions).sum(1)

    here, there = (networks.inputs(x, batch.embeddings) for x in (batch.states, batch.next_states))
    later = q_values(there, policy(there, noises[0])[0]).amin(1).detach()
    targets = math.sqrt(1 - DISCOUNT) * batch.rewards + DISCOUNT * batch.continues * later
    loss = (q_values(here, batch.actions) - targets[:, None]).square().mean()
    assert_same(
        gradients[0], loss, [*networks.critics.parameters(), *networks.encoder_parameters()]
    )
    actions, log_probs = policy(here, noises[1])
    weights = IMITATION + FINAL_IMITATION * CONFIG.demonstration_weight * batch.cloned
    loss = CONFIG.initial_temperature * log_probs.mean() - q_values(here, actions).mean()
    loss = loss + (weights[:, None] * (actions - batch.actions).square()).mean()
    assert_same(gradients[1], loss, networks.actor.parameters())


def test_a_restarted_actor_keeps_nothing_of_the_old_one_and_learns_on_beside_the_same_critics():
    networks, batch = setting(ActorCritic, encoded=False)
    young, old = learner_of(networks, CONFIG), learner_of(networks, CONFIG)
    old.update(batch)
    critics = copy.deepcopy(old.networks.critics.state_dict())
    for learner in (young, old):
        with seeded_globally(1):
            learner.restart_actor()
    new = young.networks.actor
    torch.testing.assert_close(old.networks.actor.state_dict(), new.state_dict())
    torch.testing.assert_close(old.networks.critics.state_dict(), critics)
    old.update(batch)
    assert not torch.equal(old.networks.actor[0].weight, new[0].weight)


@pytest.mark.parametrize("encoded", [False, True])
def test_double_q_descends_its_loss(gradients, encoded):
    networks, batch = setting(DuelingQ, encoded)
    learner = learner_of(networks, CONFIG, IMITATION)
    learner.update(batch)
    networks = copy.deepcopy(learner.networks)  # Its shift and scale have moved.
    q_values, next_q = (
        networks.q_values(each, batch.embeddings) for each in (batch.states, batch.next_states)
    )
    taken = (q_values * batch.actions).sum(1)
    regrets = q_values.where(batch.legal, -torch.inf).amax(1) - taken
    later = DISCOUNT * batch.continues * next_q.where(batch.next_legal, -torch.inf).amax(1)
    targets = (batch.rewards + later - CONFIG.advantage_weight * regrets).detach()
    errors = (taken - targets) / networks.scale
    spreads = networks.layers(networks.inputs(batch.states, batch.embeddings))[:, -1]
    surprises = spreads - (errors.detach().abs() + 0.01).log()
    loss = errors.square() / spreads.detach().exp() / 2 + 0.03 * surprises.square()
    logits = (q_values / networks.scale / CONFIG.q_temperature).where(batch.legal, -torch.inf)
    weights = IMITATION + CONFIG.demonstration_weight * batch.cloned
    weights = weights + CONFIG.self_imitation_weight * (batch.returns >= targets)
    cloning = functional.cross_entropy(logits, batch.actions.argmax(1), reduction="none")
    loss = (loss + CONFIG.q_temperature * weights * cloning).mean()
    assert_same(gradients[0], loss, [*networks.layers.parameters(), *networks.encoder_parameters()])
