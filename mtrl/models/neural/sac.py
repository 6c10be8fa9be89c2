"""Soft actor-critic (Haarnoja et al., 2018), with the entropy left out of the backup.

    critics:  minimise (Q(x, u) − r − γ·continues·minᵢ Q̄ᵢ(x′, u′))²,  u′ ~ π(x′)
    actor:    minimise α·log π(ũ | x) − meanᵢ Qᵢ(x, ũ) + λ·(ũ − u)²,  ũ ~ π(x)

Q is then a return, which a search can add to predicted rewards.
"""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mtrl.core.errors import DivergenceError
from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.config import NeuralConfig

# The step size of the running mean of the loss, which is only reported.
_LOSS_SMOOTHING = 0.02


@dataclass(frozen=True, eq=False)
class ReplayBatch:
    """B transitions in the world model's units.

    Attributes:
        embeddings: `[B, K]`, of each row's task.
        rewards: `[B]`, with the value of all steps that follow a termination.
        continues: `[B]`, the probability that the step did not terminate.
    """

    states: Tensor
    embeddings: Tensor
    actions: Tensor
    rewards: Tensor
    next_states: Tensor
    continues: Tensor

    def split(self, size: int) -> list["ReplayBatch"]:
        columns = (column.split(size) for column in vars(self).values())
        return [ReplayBatch(*each) for each in zip(*columns, strict=True)]


class SoftActorCritic:
    """Trains a copy of an `actor_critic`.

    Args:
        imitation: λ, the weight of behaviour cloning, for data that cannot grow.

    Attributes:
        critic_loss: A running mean.
    """

    def __init__(
        self, actor_critic: ActorCritic, config: NeuralConfig, imitation: float = 0.0
    ) -> None:
        self.config = config
        self.critic_loss = 0.0
        self._imitation = imitation
        self._updates = 0
        self._online = copy.deepcopy(actor_critic)
        self._target = copy.deepcopy(actor_critic).requires_grad_(False)
        critics = list(self._online.critics.parameters())
        self._polyak_pairs = list(zip(self._target.critics.parameters(), critics, strict=True))
        self._critic_optimizer = torch.optim.Adam(critics, fused=True)
        self._actor_optimizer = torch.optim.Adam(self._online.actor.parameters(), fused=True)

    @property
    def actor_critic(self) -> ActorCritic:
        """The one in training, which further updates change."""
        if not math.isfinite(self.critic_loss):
            raise DivergenceError("The policy's training diverged.")
        return self._online

    def update(self, batch: ReplayBatch, lr_scale: float = 1.0) -> None:
        """One step of the critics and, when it is due, of the actor, α and the target critics."""
        self._updates += 1
        # Adam's first steps are large whatever the gradient, and would upset a trained network.
        lr = self.config.sac_lr * lr_scale * min(self._updates / self.config.sac_warmup, 1)
        self._update_critics(batch, lr)
        if self._updates % self.config.actor_delay == 0:
            self._update_actor(batch, lr)
            with torch.no_grad():
                for target, online in self._polyak_pairs:
                    target.lerp_(online, self.config.polyak_tau)

    def _update_critics(self, batch: ReplayBatch, lr: float) -> None:
        online, discount = self._online, self._online.discount
        with torch.no_grad():
            next_actions = online.sample(batch.next_states, batch.embeddings)
            next_q = self._target.scaled_q(batch.next_states, batch.embeddings, next_actions)
            targets = math.sqrt(1 - discount) * batch.rewards
            targets += discount * batch.continues * next_q.amin(1)
        q_values = online.scaled_q(batch.states, batch.embeddings, batch.actions)
        loss = (q_values - targets[:, None]).square().mean()
        _descend(self._critic_optimizer, loss, lr)
        self.critic_loss += _LOSS_SMOOTHING * (loss.item() - self.critic_loss)

    def _update_actor(self, batch: ReplayBatch, lr: float) -> None:
        online, config = self._online, self.config
        actions, log_probs = online.sample_with_log_prob(batch.states, batch.embeddings)
        entropy = -log_probs.mean()
        loss = -online.log_temperature.exp() * entropy
        loss -= online.scaled_q(batch.states, batch.embeddings, actions).mean()
        if self._imitation:
            loss += self._imitation * (actions - batch.actions).square().mean()
        _descend(self._actor_optimizer, loss, lr)
        shortfall = config.target_entropy - entropy.item() / online.action_dim
        online.log_temperature.add_(config.temperature_lr * math.tanh(shortfall))
        online.log_temperature.clamp_(min=config.min_log_temperature)


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor, lr: float) -> None:
    """One step on the `optimizer`'s parameters. No other gradient is computed."""
    (group,) = optimizer.param_groups
    group["lr"] = lr
    loss.backward(inputs=group["params"])
    optimizer.step()
    optimizer.zero_grad()
