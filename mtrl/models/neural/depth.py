"""How far a search can look ahead, by how long the world model stays accurate."""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.seeding import stream
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.world_model import WorldModel

# The model's open-loop error is measured from so many states.
_ROLLOUTS = 1000


@torch.no_grad()
def choose_depth(
    model: WorldModel,
    vectors: Tensor,
    rows: Transitions,
    horizon: int,
    config: NeuralConfig,
    wary: bool = False,
) -> int:
    """The depth of search where no rehearsal has tried it. That of discrete actions often harms.

    Be `wary` where the actor may know what the model does not, such as a grasp that it imitates.
    The model must then foresee the next state, and the rewards of all the search's steps.
    """
    if isinstance(model.normalizer.space, Discrete):
        return 0
    depth = depth_to_try(model, vectors, rows, horizon, config)
    if not (wary and depth):
        return depth
    states, rewards = zip(*islice(_open_loop_errors(model, vectors, rows), depth), strict=True)
    return depth if max(states[0], sum(rewards)) <= config.max_rollout_error else 0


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
    """For how many steps the open-loop error of the states stays within `max_rollout_error`."""
    steps, error, most = 0, 0.0, config.max_search_depth
    for error, _ in islice(_open_loop_errors(model, vectors, rows), most):
        if error > config.max_rollout_error:
            return steps
        steps += 1
    # Beyond the longest run of the rows, the error is taken to grow as depth².
    return min(int(steps * (config.max_rollout_error / max(error, 1e-9)) ** 0.5), most)


def _open_loop_errors(
    model: WorldModel, vectors: Tensor, rows: Transitions
) -> Iterator[tuple[float, float]]:
    """The mean squared errors of the state and the reward after each step of the runs in `rows`."""
    normalizer = model.normalizer
    data = normalizer.batch(rows)
    follows = rows.continued
    places = torch.randperm(len(data), generator=stream("depth"))[:_ROLLOUTS].to(vectors.device)
    states = data.states[places]
    while len(places):
        step = data[places]
        features, own = model.encode(states, step.actions), vectors[step.tasks]
        deltas = model.deltas(features, own)
        rewards = model.outcomes(features, states, step.actions, deltas, own)[:, 0]
        states = normalizer.clamp(normalizer.next_states(states, deltas))
        errors = states - normalizer.next_states(step.states, step.deltas)
        yield float(errors.square().mean()), float((rewards - step.outcomes[:, 0]).square().mean())
        states = states[follows[places]]
        places = places[follows[places]] + 1
