"""A simulator's observations as the learner sees them: less their origin, in float32."""

from dataclasses import replace

import torch
from torch import Tensor

from mtrl.core.seeding import stream
from mtrl.core.simulator import Simulator, States
from mtrl.files.layout import Layout

_SAMPLE = 256


def observation_dtype(simulator: Simulator) -> torch.dtype:
    """float64 if the simulator's observations have that precision, and otherwise float32."""
    is_exact = _draw(simulator, 1).dtype == torch.float64
    return torch.float64 if is_exact else torch.float32


def simulator_layout(simulator: Simulator) -> Layout:
    """Plain arrays, with the origin of some states that cost no query and that no seed changes."""
    spec = simulator.spec
    layout = Layout.plain(spec.observation_shape, spec.num_actions, spec.box)
    if observation_dtype(simulator) == torch.float32:
        return layout
    return layout.centred_on(_draw(simulator, _SAMPLE).numpy(force=True))


def centre(states: States, layout: Layout | None) -> States:
    """`states` with their observations `Layout.prepared`."""
    return replace(states, observations=prepare(states.observations, layout))


def prepare(observations: Tensor, layout: Layout | None) -> Tensor:
    """`Layout.prepared` of a tensor `[B, ...]`, on its device."""
    if layout is not None and layout.ranges:
        return layout.preparation.of_tensor(observations)
    return observations.float() if observations.dtype == torch.float64 else observations


def _draw(simulator: Simulator, count: int) -> Tensor:
    return simulator.states(count, 1, stream("origin", device=simulator.device)).observations
