"""Section 6's general representations."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from mtrl.core.errors import InputError, check_choice, check_float, check_int, check_memory
from mtrl.representations.linear import uses_blocks

_ACTIVATIONS: dict[str, type[nn.Module]] = {"relu": nn.ReLU, "silu": nn.SiLU, "tanh": nn.Tanh}


class MLP(nn.Module):
    """A fully connected network, from `[B, ...]` to `[B, d / A]` (blocks) or `[B, A, d]`.

    Args:
        observation_shape: The shape of one observation.
        num_actions: A.
        dim: d.
        hidden: The widths of the hidden layers.
        activation: "relu", "silu" or "tanh".
        dropout: The share of inputs that training drops.
        blocks: True, False, or "auto" for blocks whenever A divides d.

    Example:
        >>> import torch
        >>> MLP((100,), num_actions=4, dim=80)(torch.zeros(5, 100)).shape
        torch.Size([5, 20])
    """

    def __init__(
        self,
        observation_shape: Sequence[int],
        num_actions: int,
        dim: int,
        hidden: Sequence[int] = (128, 128),
        activation: str = "relu",
        dropout: float = 0.0,
        blocks: bool | str = "auto",
    ) -> None:
        super().__init__()
        tied = uses_blocks(blocks, dim, num_actions)
        shape = (dim // num_actions,) if tied else (num_actions, dim)
        widths = [math.prod(observation_shape), *_sizes("hidden", hidden), math.prod(shape)]
        weights = sum(a * b for a, b in pairwise(widths))
        check_memory("The network", 24 * weights, "Lower representation.hidden or dim.")
        kind = _ACTIVATIONS[check_choice("representation.activation", activation, _ACTIVATIONS)]
        layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), kind())]
        drop = nn.Dropout(check_float("representation.dropout", dropout, maximum=0.99))
        self.layers = nn.Sequential(nn.Flatten(), drop, *layers[:-1], nn.Unflatten(1, shape))

    def forward(self, observations: Tensor) -> Tensor:
        features: Tensor = self.layers(observations)
        return features


class ActionMLP(nn.Module):
    """φ for continuous actions: from observations `[B, ...]` and actions `[B, m]` to `[B, d]`.

    The last features are the inputs themselves, so linear dynamics need no approximation.
    `num_actions` is m, and the other arguments are the `MLP`'s.

    Example:
        >>> ActionMLP((3,), num_actions=1, dim=32)(torch.zeros(5, 3), torch.zeros(5, 1)).shape
        torch.Size([5, 36])
    """

    def __init__(
        self,
        observation_shape: Sequence[int],
        num_actions: int,
        dim: int,
        hidden: Sequence[int] = (128, 128),
        activation: str = "silu",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.settings = [list(observation_shape), num_actions, dim, hidden, activation, dropout]
        inputs = (math.prod(observation_shape) + num_actions,)
        layers = MLP(inputs, 1, dim, hidden, activation, dropout).layers
        # A planner calls this at every step of a search, so layers that do nothing are left out.
        self.layers = layers[1 if dropout else 2 : -1]

    @property
    def weights(self) -> dict[str, Tensor]:
        """With the `settings`, all that a checkpoint needs to build it again."""
        return self.state_dict()

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        inputs = torch.cat([observations.flatten(1), actions], 1)
        return torch.cat([self.layers(inputs), inputs], 1)


class CNN(nn.Module):
    """Convolutions of stride 2 on images `[B, channels, height, width]`, then an `MLP`.

    Images without a channel axis get one. With `find_channels`, a last axis of at most 4 that is
    shorter than the first holds the channels, as in Gymnasium. `channels` are the widths of the
    convolutions, and the other arguments are the MLP's.
    """

    def __init__(
        self,
        observation_shape: Sequence[int],
        num_actions: int,
        dim: int,
        channels: Sequence[int] = (32, 32),
        hidden: Sequence[int] = (128,),
        dropout: float = 0.0,
        blocks: bool | str = "auto",
        find_channels: bool = False,
    ) -> None:
        super().__init__()
        if len(observation_shape) not in (2, 3):
            raise InputError(
                f"representation=cnn needs images [channels, height, width] or [height, width], "
                f"but observations have shape {list(observation_shape)}. Use representation=mlp."
            )
        self._image = (1, *observation_shape)[-3:]
        last = find_channels and self._image[2] <= 4 < self._image[0]
        self._order = (0, 3, 1, 2) if last else (0, 1, 2, 3)
        depth, height, width = (self._image[axis - 1] for axis in self._order[1:])
        self.convolutions = nn.Sequential()
        for size in _sizes("channels", channels):
            check_memory("The network", 24 * 9 * depth * size, "Lower representation.channels.")
            self.convolutions.extend([nn.Conv2d(depth, size, 3, stride=2, padding=1), nn.ReLU()])
            depth = size
            height = (height + 1) // 2
            width = (width + 1) // 2
        self.head = MLP((depth, height, width), num_actions, dim, hidden, "relu", dropout, blocks)

    def forward(self, observations: Tensor) -> Tensor:
        images = observations.reshape(-1, *self._image).permute(self._order)
        features: Tensor = self.head(self.convolutions(images))
        return features


def _sizes(name: str, sizes: Sequence[int]) -> list[int]:
    if not isinstance(sizes, Sequence):
        raise InputError(f"representation.{name} is {sizes!r}; it must be a list, such as [64,64].")
    return [check_int(f"A width in representation.{name}", size) for size in sizes]
