"""Two aids to finding a rare reward, and to learning from its first finds.

A count-based bonus (Tang et al., 2017) is paid while a task's reward has hardly been found:

    bonus = novelty_bonus·(1 − γ)·prize·fading / √N(task, hash(x′))
    fading = max(0, 1 − finds / (novelty_share·episodes))

A find is a step that pays more than the median one, so a dense reward gets no bonus. The prize is
the most by which one does. The hash is the side of some random hyperplanes on which x′ lies.

An episode that terminated shows a return that can be had, from which a learner may draw too.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from mtrl.core.seeding import stream
from mtrl.models.neural.config import NeuralConfig

_BITS = 32


@dataclass(frozen=True, eq=False)
class Aids:
    """For M rows, a `bonus [M]` to the reward, if any, and their `returns_to_end [M]`."""

    bonus: Tensor | None
    returns: Tensor


def returns_to_end(
    rewards: Tensor, terminated: Tensor, continued: Tensor, discount: float
) -> Tensor:
    """`[M]`: the discounted return from each row to a termination, or −∞ if none follows it."""
    returns = rewards.where(terminated, -torch.inf)
    places = terminated.nonzero()[:, 0]
    while len(places := places[continued[places - 1]] - 1):
        returns[places] = rewards[places] + discount * returns[places + 1]
    return returns


def novelty_bonus(
    tasks: Tensor,
    next_states: Tensor,
    rewards: Tensor,
    horizon: int,
    discount: float,
    config: NeuralConfig,
) -> Tensor | None:
    """`[M]`, for rows of these `tasks [M]` with standardised `rewards [M]`. None if all are 0."""
    steps = tasks.bincount()
    excess = rewards - rewards.median()
    finds = tasks.bincount(excess > 0, len(steps))
    prize = float(excess.max()) or 1.0
    wanted = config.novelty_share * steps.clamp(min=1) / horizon
    weights = config.novelty_bonus * (1 - discount) * prize * (1 - finds / wanted).clamp(min=0)
    if not weights.any():
        return None
    planes = torch.randn(next_states.shape[1] + 1, _BITS, generator=stream("novelty"))
    planes = planes.to(next_states)
    sides = torch.addmm(planes[0], next_states, planes[1:]) > 0
    keys = (sides.long() << torch.arange(_BITS, device=tasks.device)).sum(1) + (tasks << _BITS)
    _, cells, visits = keys.unique(return_inverse=True, return_counts=True)
    bonus: Tensor = weights[tasks].float() / visits[cells].sqrt()
    return bonus
