"""Soft actor-critic (Haarnoja et al., 2018), with the entropy left out of the backup.

    critics:  minimise (Q(x, u) − r − γ·continues·minᵢ Q̄ᵢ(x′, u′))²,  u′ ~ π(x′)
    actor:    minimise α·log π(ũ | x) − meanᵢ Qᵢ(x, ũ) + λ·(ũ − u)²,  ũ ~ π(x)

Q is then a return, which a search can add to predicted rewards.
"""

import math

import torch

from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.temporal_difference import ReplayBatch, TemporalDifference, descend, follow


class SoftActorCritic(TemporalDifference[ActorCritic]):
    """Each update is a step of the critics and, when it is due, of the actor, α and the targets."""

    def __init__(self, networks: ActorCritic, config: NeuralConfig, imitation: float = 0.0) -> None:
        super().__init__(networks, config, imitation)
        critics = [*self._online.critics.parameters(), *self._online.encoder_parameters()]
        self._polyak_pairs = self._lagging(critics)
        self._critic_optimizer = torch.optim.Adam(critics, fused=True)
        self._actor_optimizer = torch.optim.Adam(self._online.actor.parameters(), fused=True)

    def _step(self, batch: ReplayBatch, lr: float, optimistic: bool) -> None:
        self._update_critics(batch, lr, optimistic)
        if self._updates % self.config.actor_delay == 0:
            self._update_actor(batch, lr)
            follow(self._polyak_pairs, self.config.polyak_tau)

    def _update_critics(self, batch: ReplayBatch, lr: float, optimistic: bool) -> None:
        online, target, discount = self._online, self._target, self._online.discount
        with torch.no_grad():
            next_actions = online.sample(batch.next_states, batch.embeddings)
            next_inputs = target.inputs(batch.next_states, batch.embeddings)
            next_q = target.scaled_q(next_inputs, next_actions)
            targets = math.sqrt(1 - discount) * batch.rewards
            targets += discount * batch.continues * next_q.amin(1)
            if optimistic:
                targets = targets.maximum(math.sqrt(1 - discount) * batch.returns)
        q_values = online.scaled_q(online.inputs(batch.states, batch.embeddings), batch.actions)
        loss = (q_values - targets[:, None]).square().mean()
        descend(self._critic_optimizer, loss, lr)
        self._report("loss/source/critic", loss)

    def _update_actor(self, batch: ReplayBatch, lr: float) -> None:
        online, config = self._online, self.config
        with torch.no_grad():
            inputs = online.inputs(batch.states, batch.embeddings)
        actions, log_probs = online.sample_with_log_prob(inputs)
        entropy = -log_probs.mean()
        loss = -online.log_temperature.exp() * entropy
        loss -= online.scaled_q(inputs, actions).mean()
        weights = self._imitation + config.demonstration_weight * batch.cloned
        loss += (weights[:, None] * (actions - batch.actions).square()).mean()
        descend(self._actor_optimizer, loss, lr)
        self._report("loss/source/actor", loss)
        self._report("policy/entropy", entropy)
        shortfall = config.target_entropy - entropy.item() / online.action_dim
        online.log_temperature.add_(config.temperature_lr * math.tanh(shortfall))
        online.log_temperature.clamp_(min=config.min_log_temperature)
