"""Hands a user's loss what `fitter=gradient` would: their network, each row's heads and a batch."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from mtrl.fitters.losses import Batch, checked_terms


class _ModelBatch(Batch):
    """Its `predict` passes the network's outputs through the layers between that and the heads."""

    def __init__(
        self, columns: Mapping[str, Tensor], num_actions: int, layers: Callable[[Tensor], Tensor]
    ) -> None:
        tasks = columns["tasks"]
        super().__init__(columns, torch.arange(len(tasks), device=tasks.device), num_actions)
        self._layers = layers

    def predict(self, outputs: Tensor, heads: Tensor) -> Tensor:
        return torch.bmm(self._layers(outputs)[:, None], heads)[:, 0]


class AtActions(nn.Module):
    """A `module` of observations and actions, as a network of the observations of one batch."""

    def __init__(self, module: nn.Module, actions: Tensor) -> None:
        super().__init__()
        self.module = module
        self._actions = actions

    def forward(self, observations: Tensor, actions: Tensor | None = None) -> Tensor:
        features: Tensor = self.module(observations, self._actions if actions is None else actions)
        return features


def user_terms(
    loss: nn.Module,
    network: nn.Module,
    layers: Callable[[Tensor], Tensor],
    heads: Tensor,
    actions: Tensor,
    *,
    discrete: bool,
    **columns: Tensor,
) -> dict[str, Tensor]:
    """The named terms of `loss`, for `heads [B, k, K]` on the `layers` after the `network`.

    `actions` are `[B, m]`. The `columns` are those of `Batch`, less those that are constant here.
    """
    labels = columns["labels"]
    columns |= {
        "actions": actions.argmax(1) if discrete else actions,
        "levels": torch.zeros_like(labels, dtype=torch.int64),
        "weights": torch.ones_like(labels[:, 0]),
    }
    return checked_terms(loss(network, heads, _ModelBatch(columns, actions.shape[1], layers)))
