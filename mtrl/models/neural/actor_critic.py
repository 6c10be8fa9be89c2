"""The policy and the Q-functions of continuous actions.

A critic errs by about as much in every task, which hides all that an action changes in a task whose
rewards are still faint. Critics may therefore give a root of Q (Pohlen et al., 2018):

    h(Q) = sign(x)·(√(|x| + ε) − √ε) / √(1 − γ),  x = (1 − γ)·Q / σ

Here Q is in the task's own rewards, whose spread was σ at the first fit. Unlike a scale for each
task, this holds when a faint task finds its large rewards. It values a gamble below its mean.
"""

import math

import torch
from torch import Tensor, nn

from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.layers import initialize, mlp
from mtrl.models.neural.networks import PolicyNetworks

_EPSILON = 0.005


class ActorCritic(PolicyNetworks):
    """A tanh-Gaussian actor, and critics that give Q·√(1 − γ), whose spread is about 1 for any γ.

    Args:
        root: If they give h(Q) instead, the reward 0 and σ, both standardised.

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
        root: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(input_dim, action_dim, discount, config, representation, observation_shape)
        self.root = root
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
        actions = self.mode(self.inputs(states, embeddings))
        return actions if offsets is None else (actions + offsets).clamp(-1, 1)

    def sample(
        self,
        states: Tensor,
        embeddings: Tensor,
        noise: Tensor | None = None,
        legal: Tensor | None = None,
    ) -> Tensor:
        """tanh(μ + σ·noise)."""
        return self.draw(self.actor(self.inputs(states, embeddings)), noise)

    def draw(self, outputs: Tensor, noise: Tensor | None = None) -> Tensor:
        """`sample`, from the actor's `outputs [B, 2·m]`."""
        means, log_stds = self.gaussian(outputs)
        noise = torch.randn_like(means) if noise is None else noise
        return torch.addcmul(means, log_stds.exp(), noise).tanh()

    def gaussian(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """μ and log σ, each `[B, m]`, from the actor's `outputs`."""
        low, high, size = self.config.log_std_min, self.config.log_std_max, self.action_dim
        return outputs[:, :size], (high - low) / 2 * outputs.tanh()[:, size:] + (high + low) / 2

    def log_std_slopes(self, log_stds: Tensor) -> Tensor:
        """Their derivatives `[B, m]` by the actor's outputs."""
        low, high = self.config.log_std_min, self.config.log_std_max
        return 2 / (high - low) * (high - log_stds) * (log_stds - low)

    def value(self, states: Tensor, embeddings: Tensor, legal: Tensor | None = None) -> Tensor:
        """The critics' mean Q of the actor's action."""
        inputs = self.inputs(states, embeddings)
        pairs = torch.cat([inputs, self.mode(inputs)], 1)
        outputs = torch.cat([critic(pairs) for critic in self.critics], 1)
        return self.expand(outputs.mean(1)) / math.sqrt(1 - self.discount)

    def compress(self, values: Tensor) -> Tensor:
        """What a critic is to give for these `values` of Q·√(1 − γ)."""
        if self.root is None:
            return values
        (zero, spread), unit = self.root, math.sqrt(1 - self.discount)
        x = (unit * values - zero) / spread
        return x.sign() * ((x.abs() + _EPSILON).sqrt() - math.sqrt(_EPSILON)) / unit

    def expand(self, outputs: Tensor) -> Tensor:
        """The inverse of `compress`."""
        if self.root is None:
            return outputs
        (zero, spread), unit = self.root, math.sqrt(1 - self.discount)
        x = unit * outputs * (unit * outputs.abs() + 2 * math.sqrt(_EPSILON))
        return (zero + spread * x) / unit

    def change_units(self, factor: float, offset: float) -> None:
        if self.root is not None:
            self.root = (factor * self.root[0] + offset, factor * self.root[1])

    def mode(self, inputs: Tensor) -> Tensor:
        """tanh μ, from the networks' `inputs`."""
        outputs: Tensor = self.actor(inputs)
        return outputs[:, : self.action_dim].tanh()
