"""Fits φ jointly with the T task heads, which are of low rank: one vector z for each task."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mtrl.core.batches import Transitions
from mtrl.core.errors import DivergenceError
from mtrl.models.neural.network import Network
from mtrl.models.neural.world_model import Units, WorldModel

# The most numbers of z for the moves, and for the payoffs.
_RANKS = (8, 16)
_WIDTH, _ARRIVALS = 128, 48
_HELD_BACK = 0.05
_BATCH, _RATE, _VECTOR_RATE = 256, 4e-3, 2e-2
# An output's mean squared error counts as at least this share of its variance.
FLOOR = 1e-4


def held_back(rows: int, vectors: Tensor) -> Tensor:
    """The rows `[M]` that no fit sees, on which tasks can be compared. One task needs none.

    A row keeps its lot as more are appended. A stride could fall on the same steps of each episode.
    """
    held = np.random.default_rng(0).random(rows) < _HELD_BACK * (len(vectors) > 1)
    return torch.from_numpy(held).to(vectors.device)


def untrained(units: Units, module: nn.Module, tasks: int) -> tuple[WorldModel, Tensor]:
    """A model around a copy of `module`, and the vectors `[T, K]` of so many tasks."""
    like, size, count = units.limits, units.limits.shape[1], units.box.size
    module = copy.deepcopy(module).to(like.device).eval()
    with torch.no_grad():
        example = like.new_zeros(2, *units.observations.mean.shape), like.new_zeros(2, count)
        dim = module(*example).shape[1] + 1
    # As many tasks again may join later.
    moves, payoffs = (min(rank, 2 * tasks - 1) for rank in _RANKS)
    arrivals = Network.drawn([2 * size + count, _WIDTH, _WIDTH, _ARRIVALS], like)
    shapes = ((dim, 1 + moves, size), (dim + _ARRIVALS, 1 + payoffs, 2))
    heads = (0.1 / shape[0] ** 0.5 * torch.randn(shape).to(like) for shape in shapes)
    vectors = 0.1 * torch.randn(tasks, moves + payoffs).to(like)
    return WorldModel(units, module, arrivals, *heads), vectors


def fitted(
    model: WorldModel, vectors: Tensor, rows: Transitions, updates: int
) -> tuple[WorldModel, Tensor, dict[str, float]]:
    """Go on from a `model` and its `vectors [T, K]`. Also gives the mean squared errors.

    The loss is the sum of the logarithms of the outputs' errors. That is a Gaussian likelihood with
    unknown noise, so an output that cannot be predicted takes no capacity from one that can.
    """
    data, size = model.units.batch(rows), model.move_heads.shape[2]
    vectors, moves, payoffs = (
        each.clone().requires_grad_() for each in (vectors, model.move_heads, model.payoff_heads)
    )
    features, arrivals = copy.deepcopy(model.features).train(), model.arrivals.trainable()
    model = WorldModel(model.units, features, arrivals, moves, payoffs)
    shared = [*features.parameters(), *arrivals.parameters(), moves, payoffs]
    groups: list[dict[str, Any]] = [{"params": shared}, {"params": [vectors], "lr": _VECTOR_RATE}]
    optimizer = torch.optim.AdamW(groups, _RATE, (0.9, 0.99), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min((step + 1) / 20, 1) * (1 + math.cos(math.pi * step / updates)) / 2,
    )
    # The moves together count as much as the reward.
    shares = torch.cat([vectors.new_full([size], 1 / size), vectors.new_tensor([1, 0.1])])
    errors, taught = None, (~held_back(len(data), vectors)).nonzero()[:, 0]
    for _ in range(updates):
        batch = data[taught[torch.randint(len(taught), [_BATCH], device=vectors.device)]]
        own = vectors.index_select(0, batch.tasks)
        squares = (model.outputs(batch, own) - batch.outputs).square().mean(0)
        errors = squares.detach() if errors is None else errors.lerp(squares.detach(), 0.02)
        optimizer.zero_grad()
        (squares / (errors + FLOOR)).dot(shares).backward()
        nn.utils.clip_grad_norm_(shared, 10.0, foreach=True)
        optimizer.step()
        schedule.step()
    assert errors is not None
    if not errors.isfinite().all():
        raise DivergenceError("The model's training diverged. Check the representation's outputs.")
    optimizer.zero_grad()
    losses = {"moves": float(errors[:size].mean()), "reward": float(errors[size])}
    model = WorldModel(
        model.units, features.eval(), arrivals.detached(), moves.detach(), payoffs.detach()
    )
    return model, vectors.detach(), losses
