"""What the planner and the replay ask of a policy and its values, for either kind of action."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from mtrl.core.simulator import Spec
from mtrl.models.neural.config import NeuralConfig

# Beyond so many steps of an episode, SAC's lookahead grows as their square root.
_SHORT = 200


def training_discount(spec: Spec, config: NeuralConfig) -> float:
    """γ = 1 − 1 / lookahead, or the task's own discount if that is smaller.

    A critic's errors grow with its lookahead, and what one continuous action changes does not. So
    the lookahead falls behind a long horizon.
    """
    if spec.box is None:
        lookahead, most = config.q_lookahead_share * spec.horizon, config.max_q_lookahead
    else:
        steps = min(spec.horizon, (spec.horizon * _SHORT) ** 0.5)
        lookahead, most = config.lookahead_share * steps, config.max_lookahead
    lookahead = min(max(lookahead, config.min_lookahead), most)
    return min(spec.discount, 1 - 1 / lookahead)


class PolicyNetworks(nn.Module, ABC):
    """A policy and its values, conditioned on a task embedding.

    Methods take `states [B, n]`, and task `embeddings` that are `[B, K]`, or `[1, K]` for all rows.
    Actions u are `[B, m]`: within [−1, 1], or one-hot. Where only some are, `legal` is `[B, m]`.

    Args:
        input_dim: K, and the width of a state or of its features.
        action_dim: m.
        discount: γ.
        representation: The user's encoder, if states are to pass through one. This copy of it is
            trained by the values' loss.
        observation_shape: That in which it takes a state.
    """

    def __init__(
        self,
        input_dim: int,
        action_dim: int,
        discount: float,
        config: NeuralConfig,
        representation: nn.Module | None = None,
        observation_shape: tuple[int, ...] = (),
    ) -> None:
        super().__init__()
        self.input_dim = input_dim
        self.action_dim = action_dim
        self.discount = discount
        self.config = config
        self.representation = representation
        self.observation_shape = tuple(observation_shape)

    @abstractmethod
    def reset_parameters(self) -> None:
        """Draw the weights, other than the encoder's, from the global generator."""

    @abstractmethod
    def act(
        self,
        states: Tensor,
        embeddings: Tensor,
        legal: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> Tensor:
        """The best actions, with any `offsets [B, m]` added to them or to their Q-values."""

    @abstractmethod
    def sample(
        self,
        states: Tensor,
        embeddings: Tensor,
        noise: Tensor | None = None,
        legal: Tensor | None = None,
    ) -> Tensor:
        """Actions that explore, by standard normal `noise [B, m]`, which is drawn unless given."""

    @abstractmethod
    def value(self, states: Tensor, embeddings: Tensor, legal: Tensor | None = None) -> Tensor:
        """V `[B]`, in standardised rewards."""

    def change_units(self, factor: float, offset: float) -> None:
        """Allow for standardised rewards r having become factor·r + offset, if it can."""

    def inputs(self, states: Tensor, embeddings: Tensor) -> Tensor:
        """`[B, input_dim]`."""
        if self.representation is not None:
            states = self.representation(states.unflatten(1, self.observation_shape)).flatten(1)
        return torch.cat([states, embeddings.expand(states.shape[0], -1)], 1)

    def encoder_parameters(self) -> list[nn.Parameter]:
        """Those that are not frozen."""
        parameters = () if self.representation is None else self.representation.parameters()
        return [each for each in parameters if each.requires_grad]
