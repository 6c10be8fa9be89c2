"""How a source task acts while its steps are collected.

Half of the episodes follow the pilot under the source's own task vector. The others are made of
stretches that each follow another source's vector or plain noise. That finds a sparse reward that
others have found elsewhere, and shows every source the states of the others, without which a
difference between their states could pass for one between the tasks.
"""

import numpy as np
import torch

from mtrl.access.episodic import Experience
from mtrl.core.box import Box
from mtrl.models.neural.planner import Control


class Wanderer:
    """Random actions that persist, for 1 to a quarter of `horizon` steps as it draws itself."""

    def __init__(self, box: Box, horizon: int, rng: np.random.Generator) -> None:
        self._box, self._rng = box, rng
        self._memory = 1 - max(horizon / 4, 1) ** -rng.random()
        self._noise = rng.standard_normal(box.size)

    def noise(self) -> torch.Tensor:
        """Standard normal, `[1, m]`."""
        fresh = (1 - self._memory**2) ** 0.5 * self._rng.standard_normal(self._box.size)
        self._noise = self._memory * self._noise + fresh
        return torch.from_numpy(self._noise).float()[None]

    def act(self, observation: np.ndarray) -> np.ndarray:
        return self._box.from_unit(self.noise().tanh())[0].double().numpy()

    def observe(self, step: Experience) -> None:
        pass


class Collector:
    """Plays one episode of a `task`, which is `own` if it follows that task's vector throughout."""

    def __init__(self, control: Control, task: int, horizon: int, rng: np.random.Generator) -> None:
        self._control, self._horizon, self._rng = control, horizon, rng
        self._box, self.own = control.model.units.box, rng.random() < 0.5
        self._task: int | None = task
        self._left = horizon if self.own else 0
        self._wanderer = Wanderer(self._box, 8, rng)

    @torch.no_grad()
    def act(self, observation: np.ndarray) -> np.ndarray:
        control, rng, vectors = self._control, self._rng, self._control.prior.vectors
        if not self._left:
            self._left = 1 + int(rng.integers(max(self._horizon // 3, 1)))
            self._task = int(rng.integers(len(vectors))) if rng.random() < 0.85 else None
            self._wanderer = Wanderer(self._box, self._horizon if self._task is None else 8, rng)
        self._left -= 1
        if self._task is None:
            return self._wanderer.act(observation)
        state = control.model.units.states(torch.from_numpy(observation)[None].to(vectors))
        situation = control.situations(state, vectors[self._task][None])
        action = control.pilot.sample(situation, self._wanderer.noise().to(state))[0]
        return self._box.from_unit(action)[0].double().cpu().numpy()

    def observe(self, step: Experience) -> None:
        pass
