"""How far a search can look ahead, by how long the world model stays accurate."""

import torch
from torch import Tensor

from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.seeding import stream
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.world_model import WorldModel

# The model's open-loop error is measured from so many states.
_ROLLOUTS = 1000


def choose_depth(
    model: WorldModel, vectors: Tensor, rows: Transitions, horizon: int, config: NeuralConfig
) -> int:
    """The depth of search where no rehearsal has tried it. That of discrete actions often harms."""
    discrete = isinstance(model.normalizer.space, Discrete)
    return 0 if discrete else depth_to_try(model, vectors, rows, horizon, config)


@torch.no_grad()
def depth_to_try(
    model: WorldModel, vectors: Tensor, rows: Transitions, horizon: int, config: NeuralConfig
) -> int:
    """How many steps a search can look ahead. It cannot foresee which actions will be legal.

    One of discrete actions ranks them by the model alone, which must get one step right at least.
    """
    space = model.normalizer.space
    if rows.legal is not None:
        return 0
    if isinstance(space, Discrete) and (space.flags or space.count > config.search_samples):
        return 0
    accurate = _accurate_steps(model, vectors, rows, config)
    if isinstance(space, Discrete) and not accurate:
        return 0
    return min(max(accurate, config.min_search_depth), config.max_search_depth, horizon)


def _accurate_steps(
    model: WorldModel, vectors: Tensor, rows: Transitions, config: NeuralConfig
) -> int:
    """For how many steps the model's open-loop error stays within `max_rollout_error`."""
    normalizer = model.normalizer
    data = normalizer.batch(rows)
    follows = rows.continued
    places = torch.randperm(len(data), generator=stream("depth"))[:_ROLLOUTS].to(vectors.device)
    states = data.states[places]
    for depth in range(1, config.max_search_depth + 1):
        step = data[places]
        deltas = model.deltas(model.encode(states, step.actions), vectors[step.tasks])
        states = normalizer.clamp(normalizer.next_states(states, deltas))
        error = float((states - normalizer.next_states(step.states, step.deltas)).square().mean())
        if error > config.max_rollout_error:
            return depth - 1
        states = states[follows[places]]
        places = places[follows[places]] + 1
        if not len(places):  # The rows show no longer run, so the error is taken to grow as depth².
            return int(depth * (config.max_rollout_error / max(error, 1e-9)) ** 0.5)
    return config.max_search_depth
