"""What every learner of values shares: replay batches, target networks and a warm-up."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from mtrl.core.errors import DivergenceError
from mtrl.models.neural import shards
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.networks import PolicyNetworks
from mtrl.models.neural.perceptron import Perceptron

# The step size of the running means that are only reported.
_SMOOTHING = 0.02

_Networks = TypeVar("_Networks", bound=PolicyNetworks)


@dataclass(frozen=True, eq=False)
class ReplayBatch:
    """B transitions in the world model's units. One may span several steps.

    Attributes:
        embeddings: `[B, K]`, of each row's task.
        rewards: `[B]`, discounted, with the value of all steps that follow a termination.
        continues: `[B]`, the probability that no step terminated, times γ for each but the first.
        returns: `[B]`, that of the row's episode from there on if it terminated, and else −∞.
        cloned: `[B]`, 1 where the action is a demonstration that is to be imitated, and else 0.
        legal: `[B, m]`, Boolean, if only some actions are. `next_legal` likewise.
    """

    states: Tensor
    embeddings: Tensor
    actions: Tensor
    rewards: Tensor
    next_states: Tensor
    continues: Tensor
    returns: Tensor
    cloned: Tensor
    legal: Tensor | None = None
    next_legal: Tensor | None = None

    def split(self, size: int) -> list["ReplayBatch"]:
        columns = (column.split(size) for column in vars(self).values() if column is not None)
        return [ReplayBatch(*each) for each in zip(*columns, strict=True)]


class TemporalDifference(ABC, Generic[_Networks]):
    """Trains a copy of some `networks`.

    Args:
        imitation: λ, the weight of behaviour cloning, for data that cannot grow.

    Attributes:
        figures: Running means of the loss and the like, by their tags in TensorBoard.
    """

    def __init__(self, networks: _Networks, config: NeuralConfig, imitation: float = 0.0) -> None:
        self.config = config
        self.figures: dict[str, float] = {}
        self._imitation = imitation
        self._updates = 0
        self._online = copy.deepcopy(networks)
        self._target = copy.deepcopy(networks).requires_grad_(False)
        self._polyak_pairs = [
            (target, online.detach())
            for (name, online), target in zip(
                self._online.named_parameters(), self._target.parameters(), strict=True
            )
            if online.requires_grad and not name.startswith("actor.")
        ]

    @property
    def networks(self) -> _Networks:
        """Those in training, which further updates change."""
        if not all(map(math.isfinite, self.figures.values())):
            raise DivergenceError("The policy's training diverged.")
        return self._online

    @property
    def trained(self) -> list[Tensor]:
        """The tensors that an update changes, other than the targets'."""
        return [each for each in self._online.parameters() if each.requires_grad]

    def update(self, batch: ReplayBatch, lr_scale: float = 1.0, optimistic: bool = False) -> None:
        """If `optimistic`, no TD target is below the return that its episode showed."""
        self._updates += 1
        # Adam's first steps are large whatever the gradient, and would upset a trained network.
        warmup = min(self._updates / self.config.td_warmup, 1)
        self._step(batch, self.config.td_lr * lr_scale * warmup * shards.lr_scale(), optimistic)
        if self._updates % self.config.actor_delay == 0:
            for target, online in self._polyak_pairs:
                target.lerp_(online, min(self.config.polyak_tau * shards.pace(), 1))

    def change_units(self, factor: float, offset: float) -> None:
        """See `PolicyNetworks.change_units`."""
        for networks in (self._online, self._target):
            networks.change_units(factor, offset)

    def restart_actor(self) -> None:
        """Have the actor, if there is one, forget all that it has learned."""

    @abstractmethod
    def _step(self, batch: ReplayBatch, lr: float, optimistic: bool) -> None: ...

    def _report(self, tag: str, value: Tensor) -> None:
        number = value.item()
        self.figures[tag] = number + (1 - _SMOOTHING) * (self.figures.get(tag, number) - number)


class Descent:
    """Adam on some `perceptrons`, and on any `encoder`'s parameters, which autograd serves."""

    def __init__(
        self, perceptrons: Iterable[Perceptron], encoder: Sequence[nn.Parameter] = ()
    ) -> None:
        self.parameters = [*(each for one in perceptrons for each in one.parameters), *encoder]
        self._encoder = encoder
        self._optimizer = torch.optim.Adam(self.parameters, fused=True)

    def step(self, lr: float) -> None:
        self._optimizer.param_groups[0]["lr"] = lr
        self._optimizer.step()
        for each in self._encoder:
            each.grad = None


def encoded_columns(inputs: Tensor) -> slice:
    """Those of the networks' `inputs [B, ·]` whose gradient an encoder needs: all, or none."""
    return slice(inputs.shape[1] if inputs.requires_grad else 0)
