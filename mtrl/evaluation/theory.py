"""The quantities and conditions of the paper's sections 4 to 6."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mtrl.core.features import FeatureMap
from mtrl.knowledge import Knowledge
from mtrl.linalg.spectra import divergence, principal_angles, subspace_distance
from mtrl.representations.linear import Linear

# Below this σ_d²(W) over the mean σ²(W), the tasks are said not to be diverse.
_DIVERSE = 1e-3


@dataclass(frozen=True)
class Diagnosis:
    """One level's learned features and source heads. What needs unknown truth is None.

    Attributes:
        singular_values: Of W `[d, T]`, descending, for features whose largest norm is 1.
        diversity: σ_d²(W) / (H − h + 1)², which Assumption 5.2 wants of order T / d.
        balance: σ_d²(W) over the mean σ²(W). It is free of the rewards' scale, and 1 at best.
        divergence: Tr D_q(φ̂, φ*), with q uniform over states and actions.
        subspace_distance: ‖P⊥B*‖, for the linear class, as is the next.
        principal_angles: Between the spans of B̂ and B*, in radians, ascending.
    """

    dim: int
    singular_values: list[float]
    diversity: float
    balance: float
    divergence: float | None = None
    subspace_distance: float | None = None
    principal_angles: list[float] | None = None


def diagnose(
    knowledge: Knowledge, observations: Tensor, true_features: nn.Module | None = None
) -> list[Diagnosis]:
    """Diagnose what `Trainer.fit` learned at levels 1 to H.

    Args:
        observations: `[S, ...]`, of typical states.
        true_features: φ*, as `Simulator.true_features` gives it.
    """
    levels, found, known = knowledge.sources, [], {}
    truth = None if true_features is None else FeatureMap(true_features, knowledge.spec.actions)
    for remaining, q in zip(range(len(levels), 0, -1), levels, strict=True):
        if q.features not in known:
            known[q.features] = _compare(q.features, observations, truth)
        longest, missed, distance, angles = known[q.features]
        heads = q.heads.flatten(1) * longest
        values, dim = torch.linalg.svdvals(heads), heads.shape[1]
        least = float(values[-1]) ** 2 if len(values) == dim else 0.0
        balance = least * dim / max(float(values.square().sum()), 1e-300)
        found.append(
            Diagnosis(dim, values.tolist(), least / remaining**2, balance, missed, distance, angles)
        )
    return found


def _compare(
    learned: FeatureMap, observations: Tensor, truth: FeatureMap | None
) -> tuple[float, float | None, float | None, list[float] | None]:
    found = learned(observations)
    longest = float(found.values.norm(dim=-1).max())
    if truth is None:
        return longest, None, None, None
    true = truth(observations)
    if found.num_blocks > 1 and true.num_blocks > 1:  # Every action's block gives the same.
        missed = divergence(found.values, true.values)
    else:
        missed = divergence(found.table().flatten(0, 1), true.table().flatten(0, 1))
    ours, theirs = learned.module, truth.module
    if not (isinstance(ours, Linear) and isinstance(theirs, Linear) and learned.scaling is None):
        return longest, missed, None, None
    bases = ours.matrix(learned.num_actions), theirs.matrix(learned.num_actions)
    return longest, missed, subspace_distance(*bases), principal_angles(*bases).tolist()


def bound_terms(
    *,
    kappa: float,
    n: int,
    samples: int,
    tasks: int,
    dim: int,
    input_dim: int,
    horizon: int,
    delta: float = 0.1,
) -> dict[str, float]:
    """The three terms under the root in Theorem 1, up to constants. `samples` is N."""
    confidence = math.log(horizon / delta)
    return {
        "target": kappa * (dim + confidence) / n,
        "source": input_dim * (dim**2 + confidence) / samples,
        "representation": input_dim**2 * dim**2 * math.log(samples) / (samples * tasks),
    }


def broken_conditions(
    *, kappa: float | None, n: int, tasks: int, dim: int, input_dim: int | None, balance: float
) -> dict[str, str]:
    """Each condition of Theorem 1 that does not hold, with what to change.

    `input_dim` is D for the linear class, and None for a network, which D does not limit.
    """
    broken = {}
    # Fewer features than the tasks need would meet the conditions and ruin the policy.
    fewer = "lower representation.dim only if fewer features suffice"
    if input_dim is None:
        if 2 * dim > tasks:
            broken["2d ≤ T"] = f"d = {dim}, T = {tasks}; raise source.tasks to {2 * dim}"
    elif 2 * dim > min(input_dim, tasks):
        remedy = f"raise source.tasks to {2 * dim}" if 2 * dim <= input_dim else fewer
        broken["2d ≤ min(D, T)"] = f"d = {dim}, D = {input_dim}, T = {tasks}; {remedy}"
    if tasks < dim:
        broken["task diversity"] = f"{tasks} tasks cannot span d = {dim}; raise source.tasks"
    elif balance < _DIVERSE:
        found = f"σ_d² is {balance:.0e} of the mean σ²"
        broken["task diversity"] = f"{found}; use more varied sources, and {fewer}"
    if kappa is None or n < kappa * dim:
        found = "κ is infinite" if kappa is None else f"n = {n:,}, κd = {kappa * dim:,.0f}"
        broken["n ≥ κd"] = f"{found}; raise the budget (sampler=e_optimal gives the least κ)"
    return broken
