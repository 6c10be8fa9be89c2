"""Where the best policies of drawn models go, and so where a query could change the plan."""

from collections.abc import Callable

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.simulator import Spec
from mtrl.models.linear.backup import ExpectedBackup
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.drawn import Anchors, Drawn

# A pair that no policy visits keeps this weight, where the mean is 1.
_UNVISITED = 0.1
# Of routes that pay alike, this further discount prefers the short ones.
_HASTE = 0.99


def relevance(
    spec: Spec, anchors: Anchors, belief: Belief, rows: Transitions
) -> Callable[[Tensor], Tensor]:
    """Maps observations `[B, ...]` to weights `[B, A]`, for dynamics that all levels share.

    A pair's weight is the chance that the best policy of a drawn model visits it.
    """
    stage, backup = (
        anchors.stages[1],
        ExpectedBackup(belief, rows, belief.hypotheses, spec.discount),
    )
    model, values, greedy = Drawn(stage, backup, 1), None, []
    for _ in range(spec.horizon):
        q = model.rewards
        if values is not None:
            q = q + _HASTE * spec.discount * model.ahead(values)
        values = q.amax(1)
        greedy.append((q == values[:, None])[:, :, 0])
    here, total = anchors.initial[:, None], torch.zeros_like(model.rewards[:, :, 0])
    for best in reversed(greedy):
        visits = here[:, None] * best / best.sum(1, keepdim=True)
        here, total = model.entered(visits), total + visits
    chances = total.clamp(max=1).mean(2).double()
    weights = _UNVISITED + chances / chances.mean()
    return lambda observations: weights[stage.cells(belief.hypotheses.features(observations))]
