"""Which demonstrations are still worth imitating: those that beat their source's own episodes."""

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.episodes import Episodes
from mtrl.core.simulator import Spec


def worth_imitating(
    rows: Transitions, demonstrated: Tensor, on_policy: Tensor, spec: Spec, latest: int
) -> Tensor:
    """`[M]`: the rows of `demonstrated [M]` episodes that returned more than their task's own.

    Those are its `latest` ones that were `on_policy [M]` or, before there are any, its others. A
    demonstration that was cut short is compared with as many of their first steps.
    """
    episodes = Episodes.of(rows, spec)
    ends, totals, compared = episodes.ends, episodes.totals, episodes.known - 1
    better = torch.zeros_like(demonstrated[ends])
    for task in rows.tasks[demonstrated].unique().tolist():
        of_task = rows.tasks[ends] == task
        shown, own = of_task & demonstrated[ends], episodes.whole(of_task & ~demonstrated[ends])
        rivals = own & on_policy[ends] if (own & on_policy[ends]).any() else own
        bar = totals[rivals][-latest:].mean(0).nan_to_num(-torch.inf)
        better |= shown & (totals.gather(1, compared[:, None])[:, 0] > bar[compared])
    return better[episodes.of_rows]
