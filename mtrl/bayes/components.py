"""Structureless prior covariances, and the test functions by which dynamics are compared."""

import torch
from torch import Tensor

from mtrl.core.seeding import stream
from mtrl.linalg.gaussian import Component

NUM_PROBES = 24


def on_each_action(num_blocks: int, shape: Tensor | None = None) -> Component:
    """Each action's block varies on its own, with covariance `shape [k, k]` or the identity."""

    def component(rows: Tensor) -> Tensor:
        return (
            rows
            if shape is None
            else torch.matmul(rows.unflatten(1, (num_blocks, -1)), shape).flatten(1)
        )

    return component


def on_all_actions(num_blocks: int, shape: Tensor | None = None) -> Component:
    """All blocks move together, which shares what is learned about a state among its actions."""

    def component(rows: Tensor) -> Tensor:
        total: Tensor = rows.unflatten(1, (num_blocks, -1)).sum(1)
        return (total if shape is None else total @ shape).repeat(1, num_blocks)

    return component


def probes(state_features: Tensor) -> Tensor:
    """Fixed random linear functions `[B, J]` of `state_features [B, k]`.

    Dynamics that predict these also predict any value function in the features' span. Unlike
    value labels they are the same at every level, and no rare reward gives them heavy tails.
    """
    width = state_features.shape[1]
    directions = torch.randn(width, NUM_PROBES, generator=stream("probes"), dtype=torch.float64)
    return state_features.double() @ directions.to(state_features.device)


def outcome_probes(rewards: Tensor, ending: Tensor, next_probes: Tensor) -> Tensor:
    """All that a backup depends on, `[B, 2 + J]`: reward, termination and the surviving probes."""
    ending = ending.double()[:, None]
    return torch.cat([rewards[:, None], ending, (1 - ending) * next_probes], dim=1)
