"""Teaches a copy of the actor what the search chooses for one task, as expert iteration does.

A log judges a policy at each of its states, in several folds. A search there would take hours.
"""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from mtrl.core.seeding import seeded_globally
from mtrl.linalg.sizes import spaced
from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.layers import one_cycle
from mtrl.models.neural.planner import Controller

# The search runs from so many states at a time.
_CHUNK = 64


def distilled(
    control: TrainedControl, vector: Tensor, observations: Tensor, horizon: int
) -> TrainedControl:
    """`control` without a search, for the task with this `vector [1, K]`.

    The actor learns at some of the `observations [S, ...]`, and where the search leads from them.
    """
    networks, config = copy.deepcopy(control.actor_critic), control.config
    if not (control.depth and isinstance(networks, ActorCritic)):
        return replace(control, depth=0)
    controller, model = Controller(control, vector), control.model

    def searched(states: Tensor) -> Tensor:
        lefts = torch.full([len(states)], horizon, device=states.device)
        offsets = map(controller.search, states.split(_CHUNK), lefts.split(_CHUNK))
        return networks.act(states, controller.embedding, offsets=torch.cat([*offsets]))

    with torch.no_grad():
        states = control.states(spaced(observations, config.distilled_states).to(vector.device))
        actions = searched(states)
        if horizon > 1:
            deltas = model.deltas(model.encode(states, actions), vector)
            entered = model.normalizer.clamp(model.normalizer.next_states(states, deltas))
            states, actions = torch.cat([states, entered]), torch.cat([actions, searched(entered)])
        inputs = networks.inputs(states, controller.embedding)
    optimizer = torch.optim.Adam(networks.actor.parameters(), config.model_lr, fused=True)
    schedule = one_cycle(optimizer, config.min_updates, config.model_warmup)
    with seeded_globally("distillation"):
        for _ in range(config.min_updates):
            rows = torch.randint(len(inputs), [_CHUNK], device=inputs.device)
            (networks.mode(inputs[rows]) - actions[rows]).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    return replace(control, actor_critic=networks, depth=0)
