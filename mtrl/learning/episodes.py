"""Episodes of a simulator's task, which cost queries like any others."""

from collections.abc import Callable

import torch
from torch import Tensor

from mtrl.access.generative import Draw, Tasks
from mtrl.access.journal import step_record
from mtrl.core.simulator import States


def returns_of(
    tasks: Tasks,
    task: int,
    act: Callable[[Tensor, int], Tensor],
    starts: States,
    on_step: Callable[[Tensor, Tensor, dict[str, Tensor], Tensor], None] | None = None,
) -> Tensor:
    """The returns `[B]` of episodes from `starts`. `act` takes observations and their level.

    An episode has the same noise under every policy, so their difference is known precisely.
    To keep its place in the batch, one that has ended repeats the query of one that has not.
    `on_step` is shown the observations, the actions, their answers, and which episodes still ran.
    """
    states, alive = starts, torch.ones(len(starts), dtype=torch.bool, device=tasks.device)
    returns, places = torch.zeros_like(alive, dtype=torch.float64), alive.nonzero()[:, 0]
    for time in range(tasks.episode_length or tasks.spec.horizon):
        level = 1 if tasks.episode_length else time + 1
        draw = Draw(states, act(states.observations, level), torch.ones_like(places))
        records = [each for _, each in tasks.ask(task, draw, level, ("play", time), step_record)]
        step = {name: torch.cat([each[name] for each in records]) for name in records[0]}
        if on_step:
            on_step(states.observations, draw.actions, step, alive)
        returns += tasks.spec.discount**time * step["rewards"] * alive
        alive = alive & ~step["terminated"]
        if not alive.any():
            break
        entered = States(step["handles"], step["observations"])
        states = entered[torch.where(alive, places, places[alive][0])]
    return returns
