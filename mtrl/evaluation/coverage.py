"""How well queries cover the features: κ, the rank and the largest leverage."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mtrl.core.actions import Discrete
from mtrl.core.batches import Pairs
from mtrl.core.features import FeatureMap, Features
from mtrl.core.protocols import Plan
from mtrl.linalg.spectra import RANK_TOLERANCE
from mtrl.methods.method import Solution


@dataclass(frozen=True)
class Coverage:
    """Of Σ = E[φφᵀ]. If `rank` is below `dim`, κ and the leverage are infinite, and so None.

    Attributes:
        kappa: 1 / λ_min(Σ), for features scaled so that the longest candidate has norm 1.
        leverage: The largest φᵀΣ⁻¹φ over the candidates, which is d at best.
    """

    kappa: float | None
    leverage: float | None
    rank: int
    dim: int


def coverage(outputs: Tensor, weights: Tensor, candidates: Tensor | None = None) -> Coverage:
    """The coverage by a distribution over the pairs of S states.

    Args:
        outputs: A representation's output on the states, `[S, k]` or `[S, A, d]`.
        weights: `[S, A]`, in proportion to each pair's probability.
        candidates: The output on the states that a policy may meet. By default `outputs`.

    Example:
        >>> round(coverage(torch.eye(20), torch.ones(20, 4)).kappa)
        80
    """
    actions = Discrete(weights.shape[1])
    features, weights = Features(outputs, actions), weights.double() / weights.sum()
    moments = []
    for action in range(actions.count):
        rows = features.by_action()[weights[:, action] > 0, action].double()
        moments.append(rows.T @ (rows * weights[weights[:, action] > 0, action, None]))
    blocks = torch.stack(moments)
    values, vectors = torch.linalg.eigh(
        blocks if features.num_blocks > 1 else blocks.sum(0, keepdim=True)
    )
    rank = int((values > RANK_TOLERANCE * values.max()).sum())
    if rank < features.dim:
        return Coverage(None, None, rank, features.dim)
    met = features if candidates is None else Features(candidates, actions)
    table = met.by_action().transpose(0, 1).double()
    leverage = (table @ (vectors * values.rsqrt()[:, None])).square().sum(2).max()
    return Coverage(
        float(table.square().sum(2).max() / values.min()), float(leverage), rank, features.dim
    )


def pair_weights(pairs: Pairs, actions: Discrete) -> Tensor:
    """The weights `[M, A]` that put each row's own on its action."""
    return actions.one_hot(pairs.actions) * pairs.weights[:, None]


class CoverageMeter:
    """Measures solutions level by level, and measures nothing twice.

    Args:
        typical: Gives observations `[S, ...]` that stand for a level's fresh states.
    """

    def __init__(self, typical: Callable[[int], Tensor]) -> None:
        self._typical = typical
        self._planned: dict[tuple[FeatureMap, Plan], tuple[Tensor, Coverage]] = {}
        self._drawn: dict[tuple[FeatureMap, Plan | Pairs], Coverage] = {}

    def measure(self, solution: Solution) -> list[tuple[Coverage, Coverage]]:
        """At each level, the coverage of the sampling distribution and of the drawn pairs."""
        if not solution.pairs:
            return []
        plans = solution.plans or [None] * len(solution.pairs)
        levels = zip(solution.policy.levels, plans, solution.pairs, strict=True)
        return [
            self._level(h, q.features.learned, plan, pairs)
            for h, (q, plan, pairs) in enumerate(levels, 1)
        ]

    def _level(
        self, level: int, features: FeatureMap, plan: Plan | None, pairs: Pairs
    ) -> tuple[Coverage, Coverage]:
        candidates, planned = None, None
        if plan is not None:
            if (features, plan) not in self._planned:
                states = features(
                    self._typical(level) if plan.states is None else plan.states.observations
                )
                uniform = torch.ones_like(states.by_action()[:, :, 0])
                weights = uniform if plan.weights is None else plan.weights
                self._planned[features, plan] = (states.values, coverage(states.values, weights))
            candidates, planned = self._planned[features, plan]
        # A design's pairs are the same for every task.
        key = (features, pairs if plan is None or plan.counts is None else plan)
        if key not in self._drawn:
            weights = pair_weights(pairs, features.actions)
            self._drawn[key] = coverage(features(pairs.observations).values, weights, candidates)
        return planned or self._drawn[key], self._drawn[key]
