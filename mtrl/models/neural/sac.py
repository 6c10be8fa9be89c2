"""Soft actor-critic (Haarnoja et al., 2018), with the entropy left out of the backup.

    critics:  minimise (Q(x, u) − r − γ·continues·minᵢ Q̄ᵢ(x′, u′))²,  u′ ~ π(x′)
    actor:    minimise α·log π(ũ | x) − meanᵢ Qᵢ(x, ũ) + λ·(ũ − u)²,  ũ ~ π(x)

Q is then a return, which a search can add to predicted rewards.
"""

import math
from functools import reduce
from typing import cast

import torch
from torch import Tensor, nn
from torch.distributions import TanhTransform

from mtrl.models.neural import shards
from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.layers import initialize
from mtrl.models.neural.perceptron import Perceptron
from mtrl.models.neural.temporal_difference import (
    Descent,
    ReplayBatch,
    TemporalDifference,
    encoded_columns,
)

_NORMAL_ENTROPY = math.log(2 * math.pi * math.e) / 2
# The factor on imitating the best episodes once exploring has ended. No further step can then
# correct the critics' errors, which the actor would else follow.
FINAL_IMITATION = 4.0


class SoftActorCritic(TemporalDifference[ActorCritic]):
    """Each update is a step of the critics and, when it is due, of the actor and α."""

    def __init__(self, networks: ActorCritic, config: NeuralConfig, imitation: float = 0.0) -> None:
        super().__init__(networks, config, imitation)
        self._actor = Perceptron(self._online.actor)
        self._critics, self._target_critics = (
            [Perceptron(cast(nn.Sequential, critic)) for critic in each.critics]
            for each in (self._online, self._target)
        )
        self._critic_descent = Descent(self._critics, self._online.encoder_parameters())
        self._actor_descent = Descent([self._actor])

    @property
    def trained(self) -> list[Tensor]:
        return [*super().trained, self._online.log_temperature]

    def restart_actor(self) -> None:
        initialize(actor := self._online.actor)
        actor.load_state_dict(shards.leaders(actor.state_dict()))
        self._actor_descent, self._updates = Descent([self._actor]), 0

    def _step(self, batch: ReplayBatch, lr: float, optimistic: bool) -> None:
        inputs = self._online.inputs(batch.states, batch.embeddings)
        self._update_critics(inputs, batch.actions, self._targets(batch, optimistic), lr)
        if self._updates % self.config.actor_delay == 0:
            weight = self.config.demonstration_weight * (1 if optimistic else FINAL_IMITATION)
            self._update_actor(inputs.detach(), batch, self._imitation + weight * batch.cloned, lr)

    @torch.no_grad()
    def _targets(self, batch: ReplayBatch, optimistic: bool) -> Tensor:
        """`[B]`, in the critics' units."""
        online, discount = self._online, self._online.discount
        inputs = online.inputs(batch.next_states, batch.embeddings)
        actions = online.draw(self._actor(inputs))
        pairs = torch.cat([self._target.inputs(batch.next_states, batch.embeddings), actions], 1)
        next_q = reduce(torch.minimum, (critic(pairs) for critic in self._target_critics))[:, 0]
        unit = math.sqrt(1 - discount)
        later = online.expand(next_q)
        targets = torch.addcmul(unit * batch.rewards, batch.continues, later, value=discount)
        return online.compress(targets.maximum(unit * batch.returns) if optimistic else targets)

    def _update_critics(self, inputs: Tensor, actions: Tensor, targets: Tensor, lr: float) -> None:
        pairs, columns = torch.cat([inputs.detach(), actions], 1), encoded_columns(inputs)
        weight, gradients = 2 / (len(pairs) * len(self._critics)), []
        for critic in self._critics:
            errors = critic(pairs) - targets[:, None]
            gradients.append(critic.backward(weight * errors, inputs=columns))
        if inputs.requires_grad:
            torch.autograd.backward(inputs, reduce(torch.add, gradients))
        self._critic_descent.step(lr)
        self._report("loss/source/critic", errors.square().mean())

    def _update_actor(self, inputs: Tensor, batch: ReplayBatch, weights: Tensor, lr: float) -> None:
        """`weights [B]` are each row's λ."""
        online, config, size = self._online, self.config, batch.actions.shape[1]
        means, log_stds = online.gaussian(self._actor(inputs))
        noise = log_stds.exp() * torch.randn_like(means)
        actions = (means + noise).tanh()
        slopes = 1 - actions.square()
        pairs, temperature = torch.cat([inputs, actions], 1), float(online.log_temperature.exp())
        # Each row's gradient by its action, then by the number whose tanh that is, then by log σ.
        by_action = (2 / size * weights)[:, None] * (actions - batch.actions)
        for critic in self._critics:
            q_values = critic(pairs)
            shares = torch.full_like(q_values, 1 / len(self._critics))
            by_action -= critic.backward(shares, learn=False, inputs=slice(-size, None))
        by_mean = torch.add(by_action * slopes, actions, alpha=2 * temperature)
        by_log_std = (by_mean * noise - temperature) * online.log_std_slopes(log_stds)
        self._actor.backward(torch.cat([by_mean, by_log_std], 1) / len(pairs))
        self._actor_descent.step(lr)
        log_slopes = TanhTransform().log_abs_det_jacobian(means + noise, actions)
        entropy = (log_stds + log_slopes).mean() + _NORMAL_ENTROPY
        self._report("loss/source/actor", -temperature * size * entropy - q_values.mean())
        self._report("policy/entropy", size * entropy)
        shortfall = config.target_entropy - entropy.item()
        online.log_temperature.add_(config.temperature_lr * shards.pace() * math.tanh(shortfall))
        online.log_temperature.clamp_(min=config.min_log_temperature)
