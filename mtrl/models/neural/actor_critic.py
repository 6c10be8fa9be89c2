"""A policy and its Q-functions, conditioned on a task embedding."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import Normal, TanhTransform

from mtrl.core.simulator import Spec
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.layers import initialize, mlp

_STANDARD_NORMAL = Normal(0.0, 1.0, validate_args=False)


def training_discount(spec: Spec, config: NeuralConfig) -> float:
    """γ = 1 − 1 / lookahead, or the task's own discount if that is smaller."""
    lookahead = config.lookahead_share * spec.horizon
    lookahead = min(max(lookahead, config.min_lookahead), config.max_lookahead)
    return min(spec.discount, 1 - 1 / lookahead)


class ActorCritic(nn.Module):
    """A tanh-Gaussian actor, and critics that give Q·√(1 − γ), whose spread is about 1 for any γ.

    Methods take `states [B, n]`, and task `embeddings` that are `[B, K]`, or `[1, K]` for all rows.

    Args:
        input_dim: n + K.
        action_dim: m.
        discount: γ.

    Attributes:
        log_temperature: log α, the weight of the entropy in the actor's loss.
    """

    log_temperature: Tensor

    def __init__(
        self, input_dim: int, action_dim: int, discount: float, config: NeuralConfig
    ) -> None:
        super().__init__()
        self.input_dim = input_dim
        self.action_dim = action_dim
        self.discount = discount
        self.config = config
        width, depth = config.actor_critic_width, config.actor_critic_layers
        self.actor = mlp(input_dim, width, depth, 2 * action_dim)
        self.critics = nn.ModuleList(
            mlp(input_dim + action_dim, width, depth, 1, norm=True)
            for _ in range(config.num_critics)
        )
        self.log_temperature = nn.Buffer(torch.tensor(math.log(config.initial_temperature)))

    def reset_parameters(self) -> None:
        """Draw the weights from the global generator."""
        initialize(self.actor)
        initialize(*self.critics)

    def act(self, states: Tensor, embeddings: Tensor) -> Tensor:
        """tanh μ, `[B, m]`."""
        outputs: Tensor = self.actor(_join(states, embeddings))
        return outputs[:, : self.action_dim].tanh()

    def sample(self, states: Tensor, embeddings: Tensor, noise: Tensor | None = None) -> Tensor:
        """tanh(μ + σ·ε) `[B, m]`, for standard normal `noise` ε, which is drawn unless given."""
        means, log_stds = self._gaussian(states, embeddings)
        noise = torch.randn_like(means) if noise is None else noise
        return torch.addcmul(means, log_stds.exp(), noise).tanh()

    def sample_with_log_prob(self, states: Tensor, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Reparameterised actions `[B, m]`, and their log densities `[B]`."""
        means, log_stds = self._gaussian(states, embeddings)
        noise = torch.randn_like(means)
        unsquashed = torch.addcmul(means, log_stds.exp(), noise)
        actions = unsquashed.tanh()
        log_jacobians = log_stds + TanhTransform().log_abs_det_jacobian(unsquashed, actions)
        return actions, (_STANDARD_NORMAL.log_prob(noise) - log_jacobians).sum(1)

    def scaled_q(self, states: Tensor, embeddings: Tensor, actions: Tensor) -> Tensor:
        """Q·√(1 − γ) by each critic, `[B, critics]`."""
        inputs = _join(states, embeddings, actions)
        return torch.cat([critic(inputs) for critic in self.critics], 1)

    def value(self, states: Tensor, embeddings: Tensor) -> Tensor:
        """V `[B]`: the critics' mean Q of the actor's action, in standardised rewards."""
        scaled = self.scaled_q(states, embeddings, self.act(states, embeddings))
        return scaled.mean(1) / math.sqrt(1 - self.discount)

    def _gaussian(self, states: Tensor, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """μ and log σ, each `[B, m]`."""
        means, unbounded = self.actor(_join(states, embeddings)).chunk(2, 1)
        low, high = self.config.log_std_min, self.config.log_std_max
        return means, (high - low) / 2 * unbounded.tanh() + (high + low) / 2


def _join(states: Tensor, embeddings: Tensor, *actions: Tensor) -> Tensor:
    return torch.cat([states, embeddings.expand(states.shape[0], -1), *actions], 1)
