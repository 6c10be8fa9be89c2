"""Greedy Bayesian design: each pick is the one that most lowers the posterior variance."""

import torch
from torch import Tensor
from torch.linalg import cholesky, solve_triangular

from mtrl.core.seeding import stream
from mtrl.linalg.regression import Inputs

# Candidates are compared in random groups of at most this many.
_GROUP = 512
# A longer run is represented by a random part of this size.
_RUN = 64
# A group that gets more picks than this takes several at a time.
_TURNS = 16


def posterior_kernel(features: Inputs, taken: Inputs) -> Tensor:
    """The covariance `[C, C]` at C `features` after unit-noise answers at those that are `taken`.

    The weights have a standard normal prior.
    """
    dual = len(taken) < taken.dim  # Factorise XXᵀ + I or XᵀX + I, whichever is smaller.
    if dual:
        inner = taken.inner(taken)
        cross = taken.inner(features)
    else:
        rows = taken.dense()
        inner = rows.T @ rows
        cross = features.dense().T
    inner.diagonal().add_(1.0)
    half: Tensor = solve_triangular(cholesky(inner), cross, upper=False)
    return features.inner(features).addmm_(half.T, half, alpha=-1) if dual else half.T @ half


def greedy_variance(
    features: Tensor | Inputs,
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
    rows = Inputs.plain(features) if isinstance(features, Tensor) else features
    queried = rows[:0] if taken is None or not len(taken) else Inputs.plain(taken)
    device = rows.blocks.device
    generator = stream("groups")
    runs = torch.arange(len(rows), device=device).view(-1, max(run, 1))
    # In a table's own order, ties would leave its last states, and often the goal, to the end.
    runs = runs[torch.randperm(len(runs), generator=generator).to(device)]
    if run > _RUN:
        run = _RUN
        kept = torch.rand(runs.shape, generator=generator).topk(run).indices
        runs = runs.gather(1, kept.to(device))
    groups = [each.flatten() for each in runs.tensor_split(-(-runs.numel() // _GROUP))]
    # A group's share of the budget is ∝ Σ relevance·v / (1 + v), over its prior variances v.
    variances = rows.values.square().sum(1) + rows.shared.square().sum(1)
    unknown = torch.ones_like(variances) if run else variances / (1 + variances) + 1e-12
    relevance = torch.ones_like(variances) if relevance is None else relevance.double()
    totals = torch.stack([(unknown * relevance)[group].sum() for group in groups]).cumsum(0)
    ends = (totals / totals[-1] * budget).round().long().tolist()
    picks = []
    priority = []
    for group, start, end in zip(groups, [0, *ends], ends, strict=False):
        if end > start:
            kernel = posterior_kernel(rows[group], queried)
            picks.append(group[_pick_rows(kernel, relevance[group], end - start, run)])
            priority.append(torch.arange(end - start, device=device) / (end - start))
            queried += rows[picks[-1]]
    return torch.cat(picks)[torch.cat(priority).argsort(stable=True)]


def _pick_rows(kernel: Tensor, relevance: Tensor, count: int, run: int) -> Tensor:
    """`count` rows of the posterior covariance `kernel [C, C]`, which is updated in place.

    A row i scores Σⱼ wⱼ·Kᵢⱼ² / (1 + Kᵢᵢ), the weighted variance that its answer would remove.
    """
    size = max(run, 1)
    waiting = kernel.new_ones(len(kernel) // size)
    batch = max(min(-(-count // _TURNS), len(waiting) // 8), 1)
    picks = []
    # wⱼ = relevanceⱼ / Σᵢ corr(i, j)², so that rare states matter as much as common ones.
    variances = kernel.diagonal().clamp(min=1e-150)
    weights = relevance * variances / (kernel.square() @ (1 / variances)).clamp(min=variances)
    squares = torch.empty_like(kernel)
    while count:
        scores = torch.mul(kernel, kernel, out=squares) @ weights / (1 + kernel.diagonal())
        scores, within = scores.view(-1, size).max(1)
        # Ties go to the first candidate, and not to whichever rounding favours.
        scores = (scores / scores.max().clamp(min=1e-300)).round(decimals=6) + 2 * waiting
        best = scores.argsort(descending=True, stable=True)[: 8 * batch]
        # A batch skips a candidate whose correlation with a better one is beyond ±½.
        rows = best * size + within[best]
        inner = kernel[rows][:, rows]
        alike = (4 * inner.square() > inner.diagonal().outer(inner.diagonal())).tril(-1).any(1)
        best = best[~alike][: min(batch, -(-count // 8))]
        count -= len(best)
        if run:
            waiting[best] -= 1
        rows = best * size + within[best]
        picks.append(rows)
        inner = kernel[rows][:, rows]
        inner.diagonal().add_(1.0)
        half = solve_triangular(cholesky(inner), kernel[rows], upper=False)
        kernel.addmm_(half.T, half, alpha=-1)
    return torch.cat(picks)
