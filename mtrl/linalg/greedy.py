"""Greedy Bayesian design: each pick is the one that most lowers the posterior variance."""

import torch
from torch import Tensor
from torch.linalg import cholesky, solve_triangular

from mtrl.core.seeding import stream

# Candidates are compared in random groups of at most this many.
_GROUP = 512
# A group that gets more picks than this takes several at a time.
_TURNS = 16


def posterior_kernel(features: Tensor, taken: Tensor) -> Tensor:
    """The covariance `[C, C]` at `features [C, p]` after unit-noise answers at `taken [m, p]`.

    The weights have a standard normal prior.
    """
    few = len(taken) < taken.shape[1]
    inner = taken @ taken.T if few else taken.T @ taken
    inner.diagonal().add_(1.0)
    half = solve_triangular(cholesky(inner), taken @ features.T if few else features.T, upper=False)
    return features @ features.T - half.T @ half if few else half.T @ half  # type: ignore[no-any-return]


def greedy_variance(
    features: Tensor,
    budget: int,
    taken: Tensor | None = None,
    run: int = 0,
    relevance: Tensor | None = None,
) -> Tensor:
    """The indices `[budget]` of the candidates to query, the most useful first. They may repeat.

    The scale of `features [C, p]` is the signal-to-noise ratio. Each pick most lowers the total
    posterior variance of its group. Picking the largest variance instead would chase outliers,
    such as ambiguous images, that say little about the rest.

    Args:
        taken: `[m, p]`, earlier queries.
        run: Candidates come in runs of this many, and no run is picked twice while others wait.
        relevance: `[C]`, the weight of each candidate's variance in that total.
    """
    features, size = features.double(), max(run, 1)
    taken = features[:0] if taken is None else taken.double()
    runs = torch.arange(len(features), device=features.device).view(-1, size)
    # In a table's own order, ties would leave its last states, and often the goal, to the end.
    runs = runs[torch.randperm(len(runs), generator=stream("groups")).to(runs.device)]
    groups = [
        each.flatten() for each in runs.tensor_split(min(-(-len(features) // _GROUP), len(runs)))
    ]
    # A group's share follows how many of its candidates are still unknown.
    variances = features.square().sum(1)
    unknown = torch.ones_like(variances) if run else variances / (1 + variances) + 1e-12
    relevance = torch.ones_like(variances) if relevance is None else relevance.double()
    totals = torch.stack([(unknown * relevance)[group].sum() for group in groups]).cumsum(0)
    ends = (totals / totals[-1] * budget).round().long().tolist()
    picks, urgency = [], []
    for group, start, end in zip(groups, [0, *ends], ends, strict=False):
        if end > start:
            kernel = posterior_kernel(features[group], taken)
            picks.append(group[_picks(kernel, relevance[group], end - start, run)])
            urgency.append(torch.arange(end - start, device=features.device) / (end - start))
            taken = torch.cat([taken, features[picks[-1]]])
    return torch.cat(picks)[torch.cat(urgency).argsort(stable=True)]


def _picks(kernel: Tensor, relevance: Tensor, count: int, run: int) -> Tensor:
    """`count` rows of the posterior covariance `kernel [C, C]`, which is updated in place."""
    size = max(run, 1)
    waiting = kernel.new_ones(len(kernel) // size)
    batch, picks = max(min(-(-count // _TURNS), len(waiting) // 8), 1), []
    # Copies of a candidate count once in all, so that rare states matter as much as common ones.
    variances = kernel.diagonal().clamp(min=1e-150)
    weights = relevance * variances / (kernel.square() @ (1 / variances)).clamp(min=variances)
    squares = torch.empty_like(kernel)
    while count:
        scores = torch.mul(kernel, kernel, out=squares) @ weights / (1 + kernel.diagonal())
        scores, within = scores.view(-1, size).max(1)
        # Ties go to the first candidate, and not to whichever rounding favours.
        scores = (scores / scores.max().clamp(min=1e-300)).round(decimals=6) + 2 * waiting
        best = scores.argsort(descending=True, stable=True)[: 8 * batch]
        # Of candidates that would teach much the same, a batch takes the first alone.
        rows = best * size + within[best]
        inner = kernel[rows][:, rows]
        alike = (4 * inner.square() > inner.diagonal().outer(inner.diagonal())).tril(-1).any(1)
        best = best[~alike][: min(batch, -(-count // 8))]
        count -= len(best)
        if run:
            waiting[best] -= 1
        picks.append(rows := best * size + within[best])
        inner = kernel[rows][:, rows]
        inner.diagonal().add_(1.0)
        half = solve_triangular(cholesky(inner), kernel[rows], upper=False)
        kernel.addmm_(half.T, half, alpha=-1)
    return torch.cat(picks)
