"""Where the best policies of drawn models go, and so where a query could change the plan."""

from collections.abc import Callable

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.simulator import Spec
from mtrl.models.linear.backup import ExpectedBackup
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.drawn import Anchors, DrawnModels


def relevance(
    spec: Spec, anchors: Anchors, belief: Belief, rows: Transitions
) -> Callable[[Tensor], Tensor]:
    """Maps observations `[B, ...]` to weights `[B, A]`, for dynamics that all levels share.

    A pair's weight is the chance that the best policy of a drawn model visits it.
    """
    hypotheses = belief.hypotheses
    stage = anchors.stages[1]
    models = DrawnModels(stage, ExpectedBackup(belief, rows, hypotheses, spec.discount), 1)
    discount = hypotheses.config.occupancy_discount * spec.discount
    values = None
    greedy = []
    for _ in range(spec.horizon):
        q = models.rewards
        if values is not None:
            q = q + discount * models.next_values(values)
        values = q.amax(1)
        greedy.append((q == values[:, None])[:, :, 0])
    occupancy = anchors.initial[:, None]
    total = torch.zeros_like(models.rewards[:, :, 0])
    for best in reversed(greedy):
        visits = occupancy[:, None] * best / best.sum(1, keepdim=True)
        total = total + visits
        occupancy = models.next_occupancy(visits)
    chances = total.clamp(max=1).mean(2).double()
    weights = hypotheses.config.unvisited_weight + chances / chances.mean()
    return lambda observations: weights[stage.cells(hypotheses.features(observations))]
