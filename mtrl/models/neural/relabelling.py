"""Turns one task's transitions into another's, as far as the model knows how the two differ.

The next state moves by the difference between the two tasks' predictions, so it keeps the noise and
the detail that the model lacks. What cannot differ between tasks stays as it was observed.

The model also answers for actions that were not taken, which shows a critic how Q depends on them.
"""

import torch
from torch import Tensor

from mtrl.models.neural.actor_critic import ActorCritic, Lessons
from mtrl.models.neural.posterior import VectorPrior
from mtrl.models.neural.world_model import Batch, WorldModel

# This share of the relabelled rows goes to a task between a source and the sources' mean.
_BLENDED = 0.15
# An imagined action is the pilot's, with this much further noise.
_WHIM = 0.15


@torch.no_grad()
def relabelled(
    model: WorldModel, prior: VectorPrior, batch: Batch, own: Tensor, other: Tensor
) -> Batch:
    """`batch`, which was observed under the vectors `own [B, K]`, under the `other` ones."""
    if not prior.varies.any():
        return batch
    features, changes = model.embed(batch.states, batch.actions), batch.changes
    if moves := prior.varies[:-2].any():
        changes = changes + model.changes(features, other) - model.changes(features, own)
    payoffs = model.payoffs(features, batch.states, batch.actions, changes, other)
    payoffs = payoffs.where(prior.varies[-2:] | moves, batch.payoffs)
    return Batch(batch.tasks, batch.states, batch.actions, changes, payoffs)


@torch.no_grad()
def lessons(
    model: WorldModel,
    prior: VectorPrior,
    vectors: Tensor,
    data: Batch,
    size: int,
    pilot: ActorCritic,
    imagined: float = 0.0,
) -> Lessons:
    """`size` rows of `data`, whose tasks have these `vectors`. Half go to drawn tasks instead.

    The `imagined` share of the rows gets another action, and the model's outcome of that.
    """
    device, half = vectors.device, size // 2 if len(vectors) > 1 else 0
    batch = data[torch.randint(len(data), [size], device=device)]
    own, mean = vectors[batch.tasks], vectors.mean(0)
    if half:
        values, axes = torch.linalg.eigh(prior.nearby)
        jitter = torch.randn_like(own[:half]) @ (axes * values.clamp(min=0).sqrt()).T
        drawn = vectors[torch.randint(len(vectors), [half], device=device)] + jitter / 2
        drawn = mean.lerp(drawn, (torch.rand(half, 1, device=device) / _BLENDED).clamp(max=1))
        moved = relabelled(model, prior, batch[:half], own[:half], drawn)
        own[:half], batch.changes[:half], batch.payoffs[:half] = drawn, moved.changes, moved.payoffs
    order = torch.randperm(size, device=device)
    batch, own, discount = batch[order], own[order], pilot.discount
    codes = prior.codes(own)
    if imagined:
        rows = torch.rand(size, device=device) < imagined
        states = batch.states[rows]
        actions = pilot.sample(torch.cat([states, codes[rows]], 1))[0]
        batch.actions[rows] = actions = (actions + _WHIM * torch.randn_like(actions)).clamp(-1, 1)
        features = model.embed(states, actions)
        batch.changes[rows] = changes = model.changes(features, own[rows])
        batch.payoffs[rows] = model.payoffs(features, states, actions, changes, own[rows])
    rewards, ends = batch.payoffs[:, 0], chance_of(batch.payoffs[:, 1])
    rewards = rewards + ends * model.units.nothing * discount / (1 - discount)
    entered = model.units.entered(batch.states, batch.changes)
    before, after = (torch.cat([each, codes], 1) for each in (batch.states, entered))
    return Lessons(before, batch.actions, rewards, after, 1 - ends)


def chance_of(ends: Tensor) -> Tensor:
    """A regression's estimates of termination as probabilities. Its ripple around 0 is none."""
    return ((ends - 0.05) / 0.9).clamp(0, 1)
