"""Moves the prior over a task's table to where its descriptor points."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mtrl.models.descriptors import guess_factors
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.prior import TablePrior, shift_probabilities
from mtrl.models.tabular.visits import VisitCounts


def source_factors(prior: TablePrior, visits: VisitCounts, sources: int) -> list[Array]:
    """The posterior means of each source's z `[T, r]` and z′ `[T, r′]`."""
    posteriors = (
        TablePosterior(prior, visits.num_actions, prior.config).condition_on(visits.of_tasks([t]))
        for t in range(sources)
    )
    return [np.stack(each) for each in zip(*(each.factors for each in posteriors), strict=True)]


def described(
    prior: TablePrior, factors: list[Array], descriptors: Tensor, descriptor: Tensor
) -> TablePrior:
    """The `prior` of a task with this `descriptor [p]`, from the sources' and their `factors`."""

    def moved(loadings: Array, known: Array) -> tuple[Array, Array]:
        """The shift of what the `loadings [N, r]` explain, and those of what is left unknown."""
        strengths = torch.from_numpy(np.linalg.norm(loadings, axis=0)).diag()
        weight = prior.config.max_descriptor_weight
        mean, covariance = guess_factors(
            descriptors.cpu(), torch.from_numpy(known), strengths, descriptor.cpu(), weight
        )
        return loadings @ mean.numpy(), loadings @ np.linalg.cholesky(covariance.numpy())

    rewards, moves = prior.rewards, prior.moves
    shift, loadings = moved(rewards.loadings, factors[0])
    rewards = replace(rewards, mean=rewards.mean + shift, loadings=loadings)
    shift, loadings = moved(moves.loadings, factors[1])
    base = shift_probabilities(moves.pairs, moves.base, shift, prior.config)
    return replace(prior, rewards=rewards, moves=replace(moves, base=base, loadings=loadings))
