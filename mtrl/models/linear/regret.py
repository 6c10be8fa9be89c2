"""A policy's normalised gap in models that are drawn from the belief."""

from collections.abc import Mapping

import torch

from mtrl.core.belief import Regret
from mtrl.core.gaps import normalized_gap
from mtrl.core.policy import Policy
from mtrl.models.linear.backup import ExpectedBackup
from mtrl.models.linear.drawn import Anchors, DrawnModels


def regret(anchors: Anchors, backups: Mapping[int, ExpectedBackup], policy: Policy) -> Regret:
    """Solve each drawn model, and value `policy` and the random policy in it."""
    spec = policy.spec
    values = None
    models = None
    for level in range(spec.horizon, 0, -1):
        stage = spec.stage(level)
        if models is None or spec.level_dependent:
            models = DrawnModels(anchors.stages[stage], backups[stage], stage)
        # `[S, A, 3, K]`: Q of the optimal policy, of `policy` and of the random one.
        q = models.rewards.expand(-1, -1, 3, -1)
        if values is not None:
            q = q + spec.discount * models.next_values(values)
        actions = spec.actions.greedy(policy.levels[level - 1].q_values(models.states)[0])
        chosen = q[torch.arange(len(q), device=q.device), actions, 1]
        values = torch.stack([q[:, :, 0].amax(1), chosen, q[:, :, 2].mean(1)], dim=1)
    assert values is not None
    best, value, random = torch.einsum("s,srk->rk", anchors.initial, values)
    return Regret(normalized_gap(best, value, random))
