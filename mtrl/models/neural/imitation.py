"""Which episodes are worth imitating: good demonstrations, and own episodes that match the best.

A few demonstrations show a few starts. The source's own best episodes show what works from the
others, and so hold a skill that the critics' errors would else undo (Oh et al., 2018).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.episodes import Episodes
from mtrl.core.simulator import Spec

# The best return is this quantile. One that is near it falls short by this share of their range.
_BEST, _NEAR = 0.9, 0.1
# Aimless episodes return this quantile of theirs. Some follow a task vector that happens to serve.
_AIMLESS = 0.25
# Fair demonstrations get this share of the way from there to the policy's return.
_FAIR = 0.25
# The weight of a step that comes long after episodes have usually settled.
_IDLE = 0.1


def worth_imitating(
    rows: Transitions, demonstrated: Tensor, on_policy: Tensor, spec: Spec, latest: int
) -> Tensor:
    """`[M]`: the rows of `demonstrated [M]` episodes that returned more than their task's own.

    Those are its `latest` ones that were `on_policy [M]` or, before there are any, its others. A
    demonstration that was cut short is compared with as many of their first steps.

    Demonstrations are fair if they are well above the episodes that ignored the task. The task's
    best own episodes are then added. The bar also falls by as much as its own returns spread more
    than the demonstrated ones, so that a policy must be better reliably.
    """
    episodes = Episodes.of(rows, spec)
    ends, totals = episodes.ends, episodes.totals
    chosen = torch.zeros_like(demonstrated[ends])
    for task in rows.tasks[demonstrated].unique().tolist():
        of_task = rows.tasks[ends] == task
        shown, own = of_task & demonstrated[ends], episodes.whole(of_task & ~demonstrated[ends])
        trying, aimless = own & on_policy[ends], own & ~on_policy[ends]
        bar = totals[trying if trying.any() else own][-latest:].mean(0).nan_to_num(-torch.inf)
        floor = totals[aimless].quantile(_AIMLESS, 0) if aimless.any() else bar
        steps = episodes.known[shown] - 1
        returns = totals[shown].gather(1, steps[:, None])[:, 0]
        if trying.any() and (returns - floor.lerp(bar, _FAIR)[steps]).mean() > 0:
            whole = totals[shown & (episodes.known >= episodes.known[own].min())]
            chosen[own] = _near_the_best(totals[own, -1], whole[:, -1])
            bar -= (_spread(totals[trying][-2 * latest :]) - _spread(whole)).clamp(min=0)
        chosen[shown] = returns > bar[steps]
    return chosen[episodes.of_rows]


@dataclass(frozen=True, eq=False)
class Imitated:
    """How often each of M rows is to be imitated, which for most is never.

    Attributes:
        weights: `[M]`, which sum to 1 over each task that has any. By their numbers alone, the
            tasks that are mastered would crowd out those that need the help.
        firsts: `[M]`, the first row of each row's episode. `lasts` likewise.
    """

    weights: Tensor
    firsts: Tensor
    lasts: Tensor

    @classmethod
    def of(cls, rows: Transitions, chosen: Tensor, spec: Spec) -> "Imitated":
        """For the `chosen [M]` of the `rows`."""
        episodes, times = rows.episodes(spec.horizon)
        busy = Episodes.of(rows[chosen], spec).useful_horizon()
        weights = chosen * torch.where(times < busy, 1.0, _IDLE)
        weights = (weights / rows.tasks.bincount(weights).float()[rows.tasks]).nan_to_num()
        firsts = torch.arange(len(rows), device=times.device) - times
        return cls(weights, firsts, firsts + episodes.bincount()[episodes] - 1)

    def draw(self, count: int) -> Tensor:
        """So many rows, by their weights."""
        return torch.multinomial(self.weights, max(count, 1), replacement=True)[:count]


def _near_the_best(returns: Tensor, demonstrated: Tensor) -> Tensor:
    """Which `returns [E]` are. The best is no less than the median of the `demonstrated [D]`."""
    best = returns.quantile(_BEST).fmax(demonstrated.median())
    return returns >= best - _NEAR * (best - returns.min())


def _spread(totals: Tensor) -> Tensor:
    """The standard deviation `[H]` of `totals [E, H]`, which is 0 if there are none."""
    return (totals - totals.mean(0)).square().mean(0).sqrt().nan_to_num()
