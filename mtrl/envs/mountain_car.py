"""Gymnasium's MountainCar as a family over its physics."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium.envs.classic_control.mountain_car import MountainCarEnv
from torch import Tensor

from mtrl.core.errors import InputError
from mtrl.core.simulator import Spec, Step
from mtrl.envs.physics import Physics, PhysicsFamily, fully_observed

_CHECKED_STARTS = 41
# Starts between the checked ones can need another swing, so these must finish early.
_TIME_ALLOWED = 0.85
_MAX_DRAWS = 100


class MountainCar(PhysicsFamily):
    """Cars of different engine forces, under different gravities, that must swing out of a valley.

    The state is (position, velocity), and actions 0, 1 and 2 push left, not at all and right. Every
    step pays −1 until the position reaches 0.5. A task is drawn again unless pushing the way that
    the car moves reaches the goal within 85% of an episode, from each of 41 evenly spaced starts.

    Args:
        source_force: The sources' range of the engine's force. Gymnasium's is 0.001.
        source_gravity: Their range of gravity. Gymnasium's is 0.0025.
        target_force: The targets' range of the engine's force.
        target_gravity: The targets' range of gravity.

    Example:
        >>> MountainCar(num_sources=2, num_targets=1).num_tasks
        3
    """

    state_box = ((-1.2, 0.5), (-0.07, 0.07))
    start_box = ((-0.6, -0.4), (0.0, 0.0))

    def __init__(
        self,
        num_sources: int = 16,
        num_targets: int = 3,
        *,
        seed: int = 0,
        horizon: int = 200,
        discount: float = 1.0,
        episode_length: int = 200,
        source_force: Sequence[float] = (0.0008, 0.0015),
        source_gravity: Sequence[float] = (0.002, 0.003),
        target_force: Sequence[float] = (0.0008, 0.0015),
        target_gravity: Sequence[float] = (0.002, 0.003),
        reversed_motors: float = 0.0,
    ) -> None:
        ranges = {
            "force": (source_force, target_force),
            "gravity": (source_gravity, target_gravity),
        }
        super().__init__(Spec((2,), 3, horizon, discount), episode_length, ranges)
        self._env = MountainCarEnv()
        self._draw_tasks(num_sources, num_targets, seed, reversed_motors)

    def step(
        self, task: int, handles: Tensor, actions: Tensor, level: int, generator: torch.Generator
    ) -> Step:
        env = self._env_with(self.tasks[task])
        entered = np.empty(handles.shape)
        rewards = np.empty(len(handles))
        terminated = np.empty(len(handles), dtype=bool)
        # Gymnasium has no vector version of this task.
        for row, (state, action) in enumerate(zip(handles.tolist(), actions.tolist(), strict=True)):
            env.state = state
            _, rewards[row], terminated[row], _, _ = env.step(action)
            entered[row] = env.state
        next_states = fully_observed(torch.from_numpy(entered))
        return Step(torch.from_numpy(rewards), next_states, torch.from_numpy(terminated))

    def _env_with(self, physics: Physics) -> MountainCarEnv:
        self._env.force = physics["force"]
        self._env.gravity = physics["gravity"]
        return self._env

    def _draw(self, role: str, rng: np.random.Generator) -> Physics:
        positions = np.linspace(*self.start_box[0], _CHECKED_STARTS)
        for _ in range(_MAX_DRAWS):
            physics = super()._draw(role, rng)
            if all(self._pumping_succeeds(physics, position) for position in positions):
                return physics
        raise InputError(
            f"None of {_MAX_DRAWS} cars drawn from env.{role}_force and env.{role}_gravity reaches "
            f"the goal well within {self.episode_length} steps; the last had force "
            f"{physics['force']:g} and gravity {physics['gravity']:g}. Raise the force or "
            "env.episode_length."
        )

    def _pumping_succeeds(self, physics: Physics, position: float) -> bool:
        """Whether pushing the way that the car moves, right (2) or left (0), is fast enough."""
        env = self._env_with(physics)
        env.state = (position, 0.0)
        for _ in range(int(_TIME_ALLOWED * self.episode_length)):
            _, _, terminated, _, _ = env.step(2 if env.state[1] >= 0 else 0)
            if terminated:
                return True
        return False
