"""Which demonstrations are still worth imitating: those that beat their source's own episodes."""

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.simulator import Spec


def worth_imitating(
    rows: Transitions, demonstrated: Tensor, on_policy: Tensor, spec: Spec, latest: int
) -> Tensor:
    """`[M]`: the rows of `demonstrated [M]` episodes that returned more than their task's own.

    Those are its `latest` ones that were `on_policy [M]` or, before there are any, its others. A
    demonstration that was cut short is compared with as many of their first steps.
    """
    episodes, times = rows.episodes(spec.horizon)
    lengths = episodes.bincount()
    ends = lengths.cumsum(0) - 1
    paid = rows.rewards.new_zeros(len(ends), spec.horizon)
    paid[episodes, times] = rows.rewards * spec.discount ** times.double()
    totals = paid.cumsum(1)
    compared = (lengths - 1).where(~rows.terminated[ends], spec.horizon - 1)
    better = torch.zeros_like(demonstrated[ends])
    for task in rows.tasks[demonstrated].unique().tolist():
        of_task = rows.tasks[ends] == task
        shown, own = of_task & demonstrated[ends], of_task & ~demonstrated[ends]
        # One that a round or a budget cut short would be too easy to beat.
        own &= rows.terminated[ends] | (lengths == (lengths * own).max())
        rivals = own & on_policy[ends] if (own & on_policy[ends]).any() else own
        bar = totals[rivals][-latest:].mean(0).nan_to_num(-torch.inf)
        better |= shown & (totals.gather(1, compared[:, None])[:, 0] > bar[compared])
    return better[episodes]
