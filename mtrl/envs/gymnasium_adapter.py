"""Any task of any simulator as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray

from mtrl.access.origin import observation_dtype
from mtrl.core.errors import InputError, check_int
from mtrl.core.simulator import Simulator, States

Observation = NDArray[np.floating]


def as_gymnasium(simulator: Simulator, task: int) -> gymnasium.Env[Observation, Any]:
    """One task of `simulator` as an environment for ordinary agents.

    An episode is truncated after the simulator's `episode_length`, or else after H steps.
    `info["level"]` is the level at which to act on the observation that comes with it; in
    open-ended control that is always 1.

    Example:
        >>> from mtrl.envs.noisy_grid import NoisyGrid
        >>> env = as_gymnasium(NoisyGrid(num_sources=2, num_targets=1), task=2)
        >>> observation, info = env.reset(seed=0)
        >>> observation.shape, info
        ((100,), {'level': 1})
    """
    return _TaskEnv(simulator, check_int("task", task, 0, simulator.num_tasks - 1))


class _TaskEnv(gymnasium.Env[Observation, Any]):
    def __init__(self, simulator: Simulator, task: int) -> None:
        spec = simulator.spec
        # Simulators declare no bounds, and Gymnasium's checker warns of infinite ones.
        bound = float(np.finfo(np.float32).max)
        dtype = np.float64 if observation_dtype(simulator) == torch.float64 else np.float32
        self.observation_space = gymnasium.spaces.Box(-bound, bound, spec.observation_shape, dtype)
        self.action_space = gymnasium.spaces.Discrete(spec.num_actions)
        if (box := spec.box) is not None:
            low = box.for_env(box.low)
            high = box.for_env(box.high)
            self.action_space = gymnasium.spaces.Box(low, high, dtype=low.dtype.type)
        self._simulator = simulator
        self._task = task
        self._max_steps = simulator.episode_length or spec.horizon
        self._generator = torch.Generator(simulator.device)
        self._handle: torch.Tensor | None = None
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        if options:
            raise InputError(f"options is {options!r}, but this environment takes none.")
        super().reset(seed=seed)
        self._generator.manual_seed(int(self.np_random.integers(2**63)))
        self._steps = 0
        observation = self._enter(self._simulator.starts(self._task, 1, self._generator))
        return observation, {"level": self._level}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._handle is None:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset() first.")
        actions = self._simulator.spec.space.from_env(action).to(self._simulator.device)
        step = self._simulator.step(self._task, self._handle, actions, self._level, self._generator)
        self._steps += 1
        observation = self._enter(step.next_states)
        terminated = bool(step.terminated)
        truncated = self._steps == self._max_steps
        if terminated or truncated:
            self._handle = None
        return observation, float(step.rewards), terminated, truncated, {"level": self._level}

    @property
    def _level(self) -> int:
        return 1 if self._simulator.episode_length else self._steps + 1

    def _enter(self, states: States) -> Observation:
        self._handle = states.handles
        observation: Observation = states.observations.numpy(force=True)[0].copy()
        return observation
