"""A policy's normalised gap in models that are drawn from the belief."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from mtrl.core.policy import Policy
from mtrl.core.reprs import brief
from mtrl.models.linear.backup import ExpectedBackup
from mtrl.models.linear.drawn import Anchors, Drawn


@dataclass(frozen=True)
class Regret:
    """One policy's normalised `gaps [K]` in the drawn models, with their 10% and 90% quantiles."""

    gaps: Tensor

    __repr__ = brief

    @property
    def low(self) -> float:
        return float(self.gaps.quantile(0.1))

    @property
    def high(self) -> float:
        return float(self.gaps.quantile(0.9))


def regret(anchors: Anchors, backups: Mapping[int, ExpectedBackup], policy: Policy) -> Regret:
    """Solve each drawn model, and value `policy` and the random policy in it."""
    spec, values, model = policy.spec, None, None
    for level in range(spec.horizon, 0, -1):
        stage = spec.stage(level)
        if model is None or spec.level_dependent:
            model = Drawn(anchors.stages[stage], backups[stage], stage)
        q = model.rewards.expand(-1, -1, 3, -1)
        if values is not None:
            q = q + spec.discount * model.ahead(values)
        actions = spec.actions.greedy(policy.levels[level - 1].q_values(model.states)[0])
        own = q[torch.arange(len(q), device=q.device), actions, 1]
        values = torch.stack([q[:, :, 0].amax(1), own, q[:, :, 2].mean(1)], dim=1)
    assert values is not None
    best, own, random = torch.einsum("s,srk->rk", anchors.initial, values)
    # A model in which no policy beats chance vouches for none.
    return Regret(torch.where(best > random, (best - own) / (best - random), 1.0))
