"""The previous observation as a part of the state, for tasks that hide their velocities.

The state is then the observation and its change since the previous step, joined along their first
axis. At an episode's first step that change is 0.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from mtrl.core.batches import Transitions
from mtrl.core.simulator import Spec
from mtrl.representations.checks import takes_actions
from mtrl.representations.networks import ActionMLP

# The features that a network of its own adds to the user's φ.
_DIM = 48


class HistoryEncoder(nn.Module):
    """The user's encoder, applied to the observation and to its change."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, states: Tensor) -> Tensor:
        return torch.cat([self.module(part).flatten(1) for part in states.chunk(2, 1)], 1)


class HistoryFeatures(nn.Module):
    """The user's φ of the observation and the action, and features of the `whole` state."""

    def __init__(self, module: nn.Module, whole: ActionMLP) -> None:
        super().__init__()
        self.module = module
        self.whole = whole

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        present = self.module(states.chunk(2, 1)[0], actions)
        return torch.cat([present, self.whole(states, actions)], 1)


WithHistory = HistoryEncoder | HistoryFeatures


def module_with_history(module: nn.Module, spec: Spec) -> WithHistory:
    """Around a `module` that takes one observation of `spec`."""
    if not takes_actions(module, spec):
        return HistoryEncoder(module)
    first, *rest = spec.observation_shape
    return HistoryFeatures(module, ActionMLP((2 * first, *rest), spec.space.size, _DIM))


def with_change(present: Tensor, previous: Tensor) -> Tensor:
    """The states `[B, 2·n, ...]` of two consecutive observations `[B, n, ...]`."""
    return torch.cat([present, present - previous], 1)


def rows_with_history(rows: Transitions) -> Transitions:
    """The `rows`, which are in the order of their steps, with states in place of observations."""
    here = rows.observations
    goes_on = rows.continued.roll(1).view(-1, *[1] * (here.ndim - 1))
    return replace(
        rows,
        observations=with_change(here, here.roll(1, 0).where(goes_on, here)),
        next_observations=with_change(rows.next_observations, here),
    )
