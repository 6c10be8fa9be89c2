"""How a source task acts while its steps are collected.

Some episodes follow the actor under the source's own task vector. The others are made of segments
that each follow a random source's vector or noise alone. That finds a sparse reward that others
have found elsewhere, and shows every source the states of the others, without which a difference
between their states could pass for one between the tasks.
"""

import numpy as np
import torch

from mtrl.core.box import Box
from mtrl.core.experience import Experience
from mtrl.models.neural.planner import TrainedControl


class NoiseActor:
    """Acts by tanh of Ornstein-Uhlenbeck noise: ε′ = ρ·ε + √(1 − ρ²)·N(0, I).

    Its correlation time 1 / (1 − ρ) is drawn log-uniformly from 1 to `longest_time` steps.
    """

    def __init__(self, box: Box, longest_time: float, rng: np.random.Generator) -> None:
        self._box = box
        self._rng = rng
        self._correlation = 1 - max(longest_time, 1) ** -rng.random()
        self._noise = rng.standard_normal(box.size)

    def next_noise(self) -> torch.Tensor:
        """ε, which is standard normal, `[1, m]`."""
        fresh = (1 - self._correlation**2) ** 0.5 * self._rng.standard_normal(self._box.size)
        self._noise = self._correlation * self._noise + fresh
        return torch.from_numpy(self._noise).float()[None]

    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        return self._box.from_unit(self.next_noise().tanh())[0].double().numpy()

    def observe(self, step: Experience) -> None:
        pass


class ExploringActor:
    """Plays one episode of a `task`. It is `on_task` if it follows that task's z throughout."""

    def __init__(
        self, control: TrainedControl, task: int, horizon: int, rng: np.random.Generator
    ) -> None:
        self.on_task = rng.random() < control.config.on_task_share
        self._control = control
        self._horizon = horizon
        self._rng = rng
        self._box = control.model.normalizer.box
        self._followed_task: int | None = task
        self._segment_left = horizon if self.on_task else 0
        self._noise = NoiseActor(self._box, control.config.actor_noise_time, rng)

    @torch.no_grad()
    def act(self, observation: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        if not self._segment_left:
            self._start_segment()
        self._segment_left -= 1
        if self._followed_task is None:
            return self._noise.act(observation)
        control = self._control
        vector = control.prior.vectors[self._followed_task][None]
        state = control.model.normalizer.states(torch.from_numpy(observation)[None].to(vector))
        noise = self._noise.next_noise().to(state)
        action = control.actor_critic.sample(state, control.prior.embed(vector), noise)
        return self._box.from_unit(action)[0].double().cpu().numpy()

    def observe(self, step: Experience) -> None:
        pass

    def _start_segment(self) -> None:
        config, rng = self._control.config, self._rng
        self._segment_left = 1 + int(rng.integers(max(self._horizon // config.min_segments, 1)))
        if rng.random() < config.guided_share:
            self._followed_task = int(rng.integers(len(self._control.prior.vectors)))
            self._noise = NoiseActor(self._box, config.actor_noise_time, rng)
        else:
            self._followed_task = None
            self._noise = NoiseActor(self._box, config.random_noise_time * self._horizon, rng)
