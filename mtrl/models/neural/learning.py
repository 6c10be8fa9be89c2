"""Learns the prior over task vectors from a fitted model and its sources' transitions."""

from dataclasses import replace

import torch
from torch import Tensor

from mtrl.models.neural.fitting import FLOOR, held_back
from mtrl.models.neural.posterior import VectorPrior
from mtrl.models.neural.world_model import Batch, WorldModel

# About so many rows are looked at, in runs of consecutive ones.
_ROWS, _RUN = 20_000, 20
# An output varies between tasks if the mean z raises its error by this factor.
_VARIES = 1.3
# Errors of consecutive steps are alike, but at most so many steps count as one.
_REPEATS = 20.0


@torch.no_grad()
def learn_task_prior(
    model: WorldModel, vectors: Tensor, data: Batch, blind: Tensor | None = None
) -> tuple[WorldModel, VectorPrior]:
    """The prior, and the model with one shared head for each output that does not vary.

    A task's own policy takes it to states of its own, where its head fits better although the
    dynamics are shared. So moves are compared on held-back rows that are `blind [M]` to their task.
    """
    count, judged = len(vectors), held_back(len(data), vectors)
    moves = _varying(model, vectors, _some(data[judged if blind is None else judged & blind]))
    data = _some(data)
    # A rare reward may be in no held-back row, and to take a shared one for varying costs little.
    varies = torch.cat([moves[:-2], _varying(model, vectors, data)[-2:]])
    errors = model.outputs(data, vectors[data.tasks]) - data.outputs
    squares = errors.square().mean(0) + FLOOR
    model = _shared_where(model, vectors.mean(0), ~varies)
    likeness = ((errors[1:] * errors[:-1]).mean(0) / squares).clamp(0, 0.99)
    noise = squares * ((1 + likeness) / (1 - likeness)).clamp(max=_REPEATS)
    totals = errors.new_zeros(count, len(noise)).index_add_(0, data.tasks, errors.square())
    worst = (totals / data.tasks.bincount(minlength=count).clamp(min=1)[:, None]).amax(0)
    coding = _coding(model, vectors, _some(data, _ROWS // 4))
    distances = torch.cdist(vectors @ coding, vectors @ coding).fill_diagonal_(torch.inf)
    steps = vectors - vectors[distances.argmin(1)]
    return model, VectorPrior(vectors, steps.T @ steps / count, noise, varies, worst, coding)


def _some(data: Batch, rows: int = _ROWS) -> Batch:
    """About so many `rows`, or all."""
    kept = torch.rand(-(-len(data) // _RUN), device=data.tasks.device) * len(data) < rows
    return data[kept.repeat_interleave(_RUN)[: len(data)]]


def _varying(model: WorldModel, vectors: Tensor, data: Batch) -> Tensor:
    """The outputs `[n + 2]` that a row's own vector foretells clearly better than the mean one."""
    own, shared = (
        ((model.outputs(data, each) - data.outputs).square() + FLOOR).sum(0)
        for each in (vectors[data.tasks], vectors.mean(0, keepdim=True))
    )
    return torch.gt(shared, _VARIES * own)


def _shared_where(model: WorldModel, mean: Tensor, outputs: Tensor) -> WorldModel:
    """The model whose `outputs [n + 2]` are those of the `mean` vector for every z."""
    found = []
    for heads, own, shared in zip(
        (model.move_heads, model.payoff_heads),
        mean.split(model.ranks),
        outputs.split([len(outputs) - 2, 2]),
        strict=True,
    ):
        first = heads[:, :1] + shared * (own @ heads[:, 1:])[:, None]
        found.append(torch.cat([first, heads[:, 1:] * ~shared], 1))
    return replace(model, move_heads=found[0], payoff_heads=found[1])


def _coding(model: WorldModel, vectors: Tensor, data: Batch) -> Tensor:
    """The root of the outputs' metric on z, with the moves' and the payoffs' parts of equal size.

    A number of z that changes no output gets no weight, so a policy cannot lean on it.
    """
    slopes, blocks = model.design(data)[1].split(model.ranks, 1), []
    for own, spread in zip(slopes, (vectors - vectors.mean(0)).split(model.ranks, 1), strict=True):
        values, axes = torch.linalg.eigh(torch.einsum("bko,blo->kl", own, own).double())
        root = ((axes * values.clamp(min=0).sqrt()) @ axes.T).float()
        size = (spread @ root).square().sum(1).mean().sqrt()
        blocks.append(2 * root / size if size > 0 else 0 * root)
    coding: Tensor = torch.block_diag(*blocks)
    return coding
