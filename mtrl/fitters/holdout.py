"""Held-out rows, and the choice of d by their loss."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mtrl.core import ranks
from mtrl.core.batches import Pairs
from mtrl.core.features import Features
from mtrl.core.seeding import stream
from mtrl.fitters.heads import HeadSolver, moment_of, moments_of
from mtrl.linalg.spectra import eigen

_MAX_VALIDATION_ROWS = 20_000


@dataclass(frozen=True)
class Split:
    """The pairs' weights `[M]`, divided between training and held-out rows."""

    train: Tensor
    held_out: Tensor

    @classmethod
    def of(cls, pairs: Pairs, share: float) -> "Split":
        """Hold out a `share` of the rows: always the same ones, so that none is trained on later.

        If that is no row at all, the training rows stand in.
        """
        order, count = ranks.lots(len(pairs), stream("holdout"))
        held = order.to(pairs.weights.device) < int(share * count)
        train = pairs.weights * ~held
        return cls(train, pairs.weights * held if int(share * count) else train)


def select_directions(features: Features, pairs: Pairs, labels: Tensor, split: Split) -> Tensor:
    """The mix `[k, r]` onto the fewest directions whose held-out loss is as good as any.

    Directions are ranked by how much of `labels [M, K]` they predict. "As good" means within one
    standard error of the paired difference.
    """
    rows = features.chosen(pairs.actions)
    values, vectors = eigen(moment_of(rows))
    if not values.any():
        return vectors[:, :1]
    whiten = vectors[:, values > 0] * values[values > 0].rsqrt()
    solver = HeadSolver(
        Features(features.values @ whiten.float(), features.actions), pairs, split.train
    )
    heads = solver.solve(labels, None).flatten(0, 1)
    sizes = torch.bincount(solver.cells, split.train, len(heads))
    ranked = eigen(ranks.total(torch.einsum("g,gik,gjk->ij", sizes, heads, heads)))[1].flip(1)
    # Rounding decides an eigenvector's sign, and later random projections would depend on it.
    ranked = torch.where((whiten @ ranked).pow(3).sum(0) < 0, -ranked, ranked)
    mix = whiten @ ranked
    heads = (ranked.T @ heads).float()

    held = split.held_out.nonzero()[:, 0]
    held = held[:: -(-ranks.count(len(held)) // _MAX_VALIDATION_ROWS)]
    losses = []
    for chunk in held.split(1024):
        parts = (rows[chunk] @ mix.float())[:, :, None] * heads[solver.cells[chunk]]
        errors = (parts.cumsum(1) - labels[chunk, None].float()).square().sum(2)
        losses.append(errors * split.held_out[chunk, None])
    loss = torch.cat(losses)
    best = ranks.average(loss.mean(0), len(loss)).argmin()
    variance, excess = moments_of(loss - loss[:, best, None])
    good = excess <= (variance / ranks.count(len(loss))).sqrt()
    return mix[:, : int(good.byte().argmax()) + 1]
