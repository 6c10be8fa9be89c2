"""The Q-function of discrete actions, whose greedy policy is the actor."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mtrl.core.values import best_allowed
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.layers import initialize, mlp
from mtrl.models.neural.networks import PolicyNetworks


class DuelingQ(PolicyNetworks):
    """Q = shift + scale·(V + A − mean A) (Wang et al., 2016).

    The shift and the scale follow the TD targets, so the network's own outputs stay near 1 whether
    rewards are dense, or rare and large (PopArt; van Hasselt et al., 2016).
    """

    shift: Tensor
    scale: Tensor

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
        width, depth = self.config.q_width, self.config.actor_critic_layers
        self.layers = mlp(self.input_dim, width, depth, 2 + self.action_dim, norm=True)
        self.shift = nn.Buffer(torch.zeros(()))
        self.scale = nn.Buffer(torch.ones(()))

    def reset_parameters(self) -> None:
        initialize(self.layers)

    def q_values(self, states: Tensor, embeddings: Tensor) -> Tensor:
        """`[B, m]`, in standardised rewards."""
        return self.shift + self.scale * dueling(self.layers(self.inputs(states, embeddings)))

    def act(
        self,
        states: Tensor,
        embeddings: Tensor,
        legal: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> Tensor:
        q_values = self.q_values(states, embeddings)
        return greedy(q_values if offsets is None else q_values + offsets, legal)

    def sample(
        self,
        states: Tensor,
        embeddings: Tensor,
        noise: Tensor | None = None,
        legal: Tensor | None = None,
    ) -> Tensor:
        """The best ones. Whoever collects steps takes random ones in their place now and then."""
        return self.act(states, embeddings, legal)

    def value(self, states: Tensor, embeddings: Tensor, legal: Tensor | None = None) -> Tensor:
        q_values = self.q_values(states, embeddings)
        return (q_values * greedy(q_values, legal)).sum(1)

    def change_units(self, factor: float, offset: float) -> None:
        self.shift.mul_(factor).add_(offset / (1 - self.discount))
        self.scale.mul_(factor)

    @torch.no_grad()
    def renormalize(self, shift: Tensor, scale: Tensor) -> None:
        """Take this `shift` and `scale`, and change the last layer so that Q stays as it is."""
        last: Any = self.layers[-1]
        last.weight[:-1].mul_(self.scale / scale)
        last.bias[:-1].mul_(self.scale / scale)
        last.bias[0] += (self.shift - shift) / scale
        self.shift.copy_(shift)
        self.scale.copy_(scale)


def dueling(outputs: Tensor) -> Tensor:
    """V + A − mean A, `[B, m]`, from the network's `outputs [B, 2 + m]`.

    Their last column is the logarithm of the TD errors' size at each state, in units of the scale.
    """
    advantages = outputs[:, 1:-1]
    return advantages + (outputs[:, :1] - advantages.mean(1, keepdim=True))


def greedy(scores: Tensor, legal: Tensor | None) -> Tensor:
    """The legal action with the best of `scores [B, m]`, one-hot."""
    best = scores.argmax(1) if legal is None else best_allowed(scores, legal)
    return functional.one_hot(best, scores.shape[1]).to(scores.dtype)
