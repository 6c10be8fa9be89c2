"""Samplers that look at the features of candidate pairs, which cost no query, and choose."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mtrl.core.errors import InputError, check_int, check_memory
from mtrl.core.protocols import Plan, Request
from mtrl.linalg import design
from mtrl.linalg.design_solver import OptimalDesign
from mtrl.linalg.greedy import greedy_variance
from mtrl.linalg.regression import Inputs

# The fresh states that an adaptive round chooses from.
_FEWEST_STATES = 128
_MOST_STATES = 2000
_MOST_PAIRS = 8000


@dataclass(frozen=True)
class Choice:
    """A design's decision over C candidates.

    Attributes:
        indices: `[budget]`. A candidate may repeat. The first are asked first.
        weights: `[C]`, the distribution that the indices round, if there is one.
        efficiency: A lower bound on how good those weights are, where 1 is optimal.
    """

    indices: Tensor
    weights: Tensor | None = None
    efficiency: float | None = None


class Design(ABC):
    """Pairs every action with some states, and lets `choose` pick among those candidates.

    Args:
        candidates: How many fresh states to draw, unless the simulator has only finitely many.
        basis: Take the states from the simulator's basis of this name instead.
    """

    def __init__(self, candidates: int = 1000, basis: str | None = None) -> None:
        self.candidates = check_int("sampler.candidates", candidates)
        self.basis = basis
        check_memory("The candidates", candidates * 4000, "Lower sampler.candidates.")

    @abstractmethod
    def choose(self, features: Tensor, taken: Tensor, request: Request) -> Choice:
        """Pick `request.budget` rows of `features [C, p]`. `taken [m, p]` were queried before."""

    def __call__(self, request: Request) -> Plan:
        source = request.source
        level = request.level
        states = source.all_states(level) if self.basis is None else source.basis(self.basis, level)
        if states is None:
            states = source.states(self._num_states(request), level, request.generator)
        if request.relevance is not None:
            request = replace(request, weights=request.relevance(states.observations).flatten())
        choice = self._choose_among(states.observations, request)
        size = len(states) * source.spec.actions.count
        indices = choice.indices
        valid = indices.shape == (request.budget,) and not indices.is_floating_point()
        if not valid or indices.min() < 0 or indices.max() >= size:
            raise InputError(
                f"{type(self).__name__}.choose must return {request.budget} whole numbers below "
                f"{size}; it returned {indices.dtype} of shape {list(indices.shape)}."
            )
        counts = torch.bincount(indices, minlength=size).view(len(states), -1)
        weights = counts / request.budget if choice.weights is None else choice.weights
        return Plan(states, weights.view_as(counts), counts, choice.efficiency, indices)

    def _choose_among(self, observations: Tensor, request: Request) -> Choice:
        features = request.features(observations).flatten(0, 1)
        answers = request.answers
        taken = features[:0]
        if answers is not None:
            chunks = zip(answers.observations.split(512), answers.actions.split(512), strict=True)
            taken = torch.cat([request.features(x)[range(len(x)), a] for x, a in chunks])
        return self.choose(features, taken, request)

    def _num_states(self, request: Request) -> int:
        """How many fresh states to choose from."""
        return self.candidates


class EOptimal(Design):
    """Minimises κ: it maximises the least eigenvalue of the features' second moment."""

    def choose(self, features: Tensor, taken: Tensor, request: Request) -> Choice:
        return _round(features, design.e_optimal(features), request.budget)


class GOptimal(Design):
    """Minimises the largest leverage φᵀΣ⁻¹φ, which is d at the optimum."""

    def choose(self, features: Tensor, taken: Tensor, request: Request) -> Choice:
        return _round(features, design.g_optimal(features), request.budget)


class Variance(Design):
    """Greedily picks the pair that most lowers the posterior variance of all candidates.

    Args:
        candidates: "auto" is 1,000, but an adaptive round draws two for each of its queries,
            from 128 to 2,000, or fewer with many actions.
    """

    sequential = directable = True

    def __init__(self, candidates: int | str = "auto", basis: str | None = None) -> None:
        self._auto = candidates == "auto"
        name = "sampler.candidates (a number, or auto)"
        super().__init__(1000 if self._auto else check_int(name, candidates), basis)

    def __call__(self, request: Request) -> Plan:
        return super().__call__(replace(request, answers=None) if request.conditioned else request)

    def _choose_among(self, observations: Tensor, request: Request) -> Choice:
        # Written out, the features of all pairs would grow as A². A subclass may need them so.
        if request.rows is None or type(self).choose is not Variance.choose:
            return super()._choose_among(observations, request)
        return self.choose(request.rows(observations), observations[:0], request)

    def choose(self, features: Tensor | Inputs, taken: Tensor, request: Request) -> Choice:
        # A fresh state beats another action in a known one: it also shows what φ leaves out.
        source = request.source
        fresh = self.basis is None and source.all_states(request.level) is None
        # A small round leaves repeats to the next one, which knows whether the answer was noisy.
        small = request.conditioned and 4 * request.budget <= len(features)
        run = source.spec.actions.count if fresh else int(small)
        return Choice(greedy_variance(features, request.budget, taken, run, request.weights))

    def _num_states(self, request: Request) -> int:
        most = min(_MOST_STATES, _MOST_PAIRS // request.source.spec.actions.count)
        adaptive = max(min(2 * request.budget, most), _FEWEST_STATES)
        return adaptive if self._auto and request.conditioned else self.candidates


def _round(features: Tensor, optimum: OptimalDesign, budget: int) -> Choice:
    counts = design.round_design(features, optimum.weights, budget)
    return Choice(torch.repeat_interleave(counts), optimum.weights, optimum.efficiency)
