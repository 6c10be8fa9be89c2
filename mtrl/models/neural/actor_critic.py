"""The policy and the Q-functions of continuous actions."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import Normal, TanhTransform

from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.layers import initialize, mlp
from mtrl.models.neural.networks import PolicyNetworks

_STANDARD_NORMAL = Normal(0.0, 1.0, validate_args=False)


class ActorCritic(PolicyNetworks):
    """A tanh-Gaussian actor, and critics that give Q·√(1 − γ), whose spread is about 1 for any γ.

    Attributes:
        log_temperature: log α, the weight of the entropy in the actor's loss.
    """

    log_temperature: Tensor

    def __init__(
        self,
        input_dim: int,
        action_dim: int,
        discount: float,
        config: NeuralConfig,
        representation: nn.Module | None = None,
        observation_shape: tuple[int, ...] = (),
    ) -> None:
        super().__init__(input_dim, action_dim, discount, config, representation, observation_shape)
        width, depth = config.actor_critic_width, config.actor_critic_layers
        self.actor = mlp(self.input_dim, width, depth, 2 * self.action_dim)
        self.critics = nn.ModuleList(
            mlp(self.input_dim + self.action_dim, width, depth, 1, norm=True)
            for _ in range(config.num_critics)
        )
        self.log_temperature = nn.Buffer(torch.tensor(math.log(config.initial_temperature)))

    def reset_parameters(self) -> None:
        initialize(self.actor)
        initialize(*self.critics)

    def act(
        self,
        states: Tensor,
        embeddings: Tensor,
        legal: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> Tensor:
        """tanh μ."""
        actions = self._mode(self.inputs(states, embeddings))
        return actions if offsets is None else (actions + offsets).clamp(-1, 1)

    def sample(
        self,
        states: Tensor,
        embeddings: Tensor,
        noise: Tensor | None = None,
        legal: Tensor | None = None,
    ) -> Tensor:
        """tanh(μ + σ·noise)."""
        means, log_stds = self._gaussian(self.inputs(states, embeddings))
        noise = torch.randn_like(means) if noise is None else noise
        return torch.addcmul(means, log_stds.exp(), noise).tanh()

    def sample_with_log_prob(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Reparameterised actions `[B, m]` at the `inputs`, and their log densities `[B]`."""
        means, log_stds = self._gaussian(inputs)
        noise = torch.randn_like(means)
        unsquashed = torch.addcmul(means, log_stds.exp(), noise)
        actions = unsquashed.tanh()
        log_jacobians = log_stds + TanhTransform().log_abs_det_jacobian(unsquashed, actions)
        return actions, (_STANDARD_NORMAL.log_prob(noise) - log_jacobians).sum(1)

    def scaled_q(self, inputs: Tensor, actions: Tensor) -> Tensor:
        """Q·√(1 − γ) by each critic, `[B, critics]`."""
        pairs = torch.cat([inputs, actions], 1)
        return torch.cat([critic(pairs) for critic in self.critics], 1)

    def value(self, states: Tensor, embeddings: Tensor, legal: Tensor | None = None) -> Tensor:
        """The critics' mean Q of the actor's action."""
        inputs = self.inputs(states, embeddings)
        return self.scaled_q(inputs, self._mode(inputs)).mean(1) / math.sqrt(1 - self.discount)

    def _mode(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.actor(inputs)
        return outputs[:, : self.action_dim].tanh()

    def _gaussian(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """μ and log σ, each `[B, m]`."""
        means, unbounded = self.actor(inputs).chunk(2, 1)
        low, high = self.config.log_std_min, self.config.log_std_max
        return means, (high - low) / 2 * unbounded.tanh() + (high + low) / 2
