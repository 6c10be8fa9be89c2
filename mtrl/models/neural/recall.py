"""Plans over the very states that a task has shown, as real-time heuristic search does.

    Q(s, a) = (Σ (r + γ·V(s′)) + w·Q₀(s, a)) / (n + w)

The sum is over the n steps that took a in s, and Q₀ is the sources' Q-network. So an action that
was never tried keeps the network's value, and a loop loses its own at once. Fine-tuning alone would
stay in that loop until the episode's end.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mtrl.core.experience import Experience, transitions_of
from mtrl.linalg.distinct import distinct, fingerprints
from mtrl.models.neural.planner import Controller


@torch.no_grad()
def recalled_q_values(
    controller: Controller, steps: Sequence[Experience], observation: np.ndarray, horizon: int
) -> Tensor | None:
    """Q `[1, A]` at the `observation`, or None if none of the `steps` began there."""
    if not any(np.array_equal(step.observation, observation) for step in steps):
        return None
    config, discount = controller.control.config, controller.actor_critic.discount
    rows = transitions_of([steps]).to(controller.vector.device)
    present = torch.from_numpy(observation)[None].to(rows.observations)
    seen = torch.cat([rows.observations, rows.next_observations, present])
    first, states = distinct(fingerprints(seen))
    left, entered = states[:-1].chunk(2)
    known = controller.q_values(seen[first], horizon).double()
    legal = torch.ones_like(known, dtype=torch.bool)
    if rows.legal is not None and rows.next_legal is not None:
        legal[left], legal[entered] = rows.legal, rows.next_legal
    pairs = left * known.shape[1] + rows.actions
    weights = pairs.bincount(minlength=known.numel()).view_as(known) + config.recall_weight
    q_values = known
    for _ in range(min(horizon, round(2 / (1 - discount)))):
        later = q_values.where(legal, -torch.inf).amax(1)[entered].where(~rows.terminated, 0.0)
        sums = pairs.bincount(rows.rewards + discount * later, known.numel()).view_as(known)
        q_values = (sums + config.recall_weight * known) / weights
    return q_values[states[-1:]]
