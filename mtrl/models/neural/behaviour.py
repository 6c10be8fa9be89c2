"""How a source task acts while its steps are collected.

Some episodes follow the actor under the source's own task vector. The others are made of segments
that each follow a random source's vector or noise alone. That finds a sparse reward that others
have found elsewhere, and shows every source the states of the others, without which a difference
between their states could pass for one between the tasks.
"""

from typing import Any

import numpy as np
import torch

from mtrl.core.actions import Discrete
from mtrl.core.box import Box
from mtrl.core.experience import Experience
from mtrl.models.neural.planner import TrainedControl
from mtrl.models.neural.q_network import greedy


def one_action(actions: torch.Tensor) -> Any:
    """The first of a batch, as an actor gives it: a number from 0, or `[m]` of float64."""
    return int(actions[0]) if actions.ndim == 1 else actions[0].double().cpu().numpy()


def batch_of(mask: np.ndarray | None, like: torch.Tensor) -> torch.Tensor | None:
    """A `mask [A]` as `[1, A]`, on the device of `like`."""
    return None if mask is None else torch.tensor(mask, device=like.device)[None]


class NoiseActor:
    """Acts by tanh of Ornstein-Uhlenbeck noise: ε′ = ρ·ε + √(1 − ρ²)·N(0, I).

    Its correlation time 1 / (1 − ρ) is drawn log-uniformly from 1 to `longest_time` steps. Of
    discrete actions it takes the legal one with the largest ε, and so holds each for a while.
    """

    def __init__(
        self, space: Discrete | Box, longest_time: float, rng: np.random.Generator
    ) -> None:
        self._space = space
        self._rng = rng
        self._correlation = 1 - max(longest_time, 1) ** -rng.random()
        self._noise = rng.standard_normal(space.size)

    def next_noise(self) -> torch.Tensor:
        """ε, which is standard normal, `[1, m]`."""
        fresh = (1 - self._correlation**2) ** 0.5 * self._rng.standard_normal(self._space.size)
        self._noise = self._correlation * self._noise + fresh
        return torch.from_numpy(self._noise).float()[None]

    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> Any:
        noise = self.next_noise()
        if isinstance(self._space, Box):
            return one_action(self._space.from_unit(noise.tanh()))
        return one_action(self._space.from_unit(greedy(noise, batch_of(mask, noise))))

    def observe(self, step: Experience) -> None:
        pass


class ExploringActor:
    """Plays one episode of a `task`. It is `on_task` if it follows that task's z throughout."""

    def __init__(
        self, control: TrainedControl, task: int, horizon: int, rng: np.random.Generator
    ) -> None:
        has_vector = task < len(control.prior.vectors)
        self.on_task = rng.random() < control.config.on_task_share and has_vector
        self._control = control
        self._horizon = horizon
        self._rng = rng
        self._space = control.model.normalizer.space
        self._followed_task: int | None = task
        self._segment_left = horizon if self.on_task else 0
        self._noise = self._actor_noise()

    @torch.no_grad()
    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> Any:
        if not self._segment_left:
            self._start_segment()
        self._segment_left -= 1
        if self._followed_task is None:
            return self._noise.act(observation, mask)
        control = self._control
        vector = control.prior.vectors[self._followed_task][None]
        state = control.states(torch.from_numpy(observation)[None].to(vector))
        noise = self._noise.next_noise().to(state)
        embedding, legal = control.prior.embed(vector), batch_of(mask, state)
        action = control.actor_critic.sample(state, embedding, noise, legal)
        return one_action(self._space.from_unit(action))

    def observe(self, step: Experience) -> None:
        pass

    def _actor_noise(self) -> NoiseActor:
        """A discrete action is rarely random, and is then held as long as without an actor."""
        config = self._control.config
        held = config.random_noise_time * self._horizon
        time = config.actor_noise_time if isinstance(self._space, Box) else held
        return NoiseActor(self._space, time, self._rng)

    def _start_segment(self) -> None:
        config, rng = self._control.config, self._rng
        self._segment_left = 1 + int(rng.integers(max(self._horizon // config.min_segments, 1)))
        if rng.random() < config.guided_share:
            self._followed_task = int(rng.integers(len(self._control.prior.vectors)))
            self._noise = self._actor_noise()
        else:
            self._followed_task = None
            self._noise = NoiseActor(self._space, config.random_noise_time * self._horizon, rng)
