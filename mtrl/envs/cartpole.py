"""Gymnasium's CartPole as a family over its physics."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from torch import Tensor

from mtrl.core.simulator import Reference, Spec, Step
from mtrl.envs.physics import PhysicsFamily, fully_observed

_FAILING_ANGLE = np.radians(12).item()


class CartPole(PhysicsFamily):
    """Poles of different lengths and masses, balanced on carts of different masses and forces.

    The state is (position, velocity, angle, angular velocity), and actions 0 and 1 push left and
    right. Every step pays 1, the one that ends the episode included. Queries reach right up to
    where it ends: 2.4 from the centre, or 12° from upright.

    Args:
        source_length: The sources' range of half the pole's length. Gymnasium's is 0.5.
        source_pole_mass: Their range of the pole's mass. Gymnasium's is 0.1.
        source_cart_mass: Their range of the cart's mass. Gymnasium's is 1.
        source_force: Their range of the force of a push. Gymnasium's is 10.
        target_length: The same for the targets, as are `target_pole_mass`, `target_cart_mass` and
            `target_force`.

    Example:
        >>> CartPole(num_sources=4, num_targets=1).reference(4)
        Reference(value=200.0, name='upper bound')
    """

    state_box = ((-2.4, 2.4), (-2.0, 2.0), (-_FAILING_ANGLE, _FAILING_ANGLE), (-2.0, 2.0))
    start_box = ((-0.05, 0.05),) * 4

    def __init__(
        self,
        num_sources: int = 16,
        num_targets: int = 3,
        *,
        seed: int = 0,
        horizon: int = 200,
        discount: float = 1.0,
        episode_length: int = 200,
        source_length: Sequence[float] = (0.25, 1.0),
        source_pole_mass: Sequence[float] = (0.05, 0.5),
        source_cart_mass: Sequence[float] = (0.5, 2.0),
        source_force: Sequence[float] = (5.0, 15.0),
        target_length: Sequence[float] = (0.25, 1.0),
        target_pole_mass: Sequence[float] = (0.05, 0.5),
        target_cart_mass: Sequence[float] = (0.5, 2.0),
        target_force: Sequence[float] = (5.0, 15.0),
        reversed_motors: float = 0.0,
    ) -> None:
        ranges = {
            "length": (source_length, target_length),
            "pole_mass": (source_pole_mass, target_pole_mass),
            "cart_mass": (source_cart_mass, target_cart_mass),
            "force": (source_force, target_force),
        }
        super().__init__(Spec((4,), 2, horizon, discount), episode_length, ranges)
        self._draw_tasks(num_sources, num_targets, seed, reversed_motors)

    def step(
        self, task: int, handles: Tensor, actions: Tensor, level: int, generator: torch.Generator
    ) -> Step:
        if not len(handles):  # Gymnasium has no vector of no environments.
            return Step(handles[:, 0], fully_observed(handles), actions.bool())
        env = _vector_env(len(handles))
        physics = self.tasks[task]
        env.length = physics["length"]
        env.force_mag = physics["force"]
        env.masspole = physics["pole_mass"]
        env.masscart = physics["cart_mass"]
        env.total_mass = env.masspole + env.masscart
        env.polemass_length = env.masspole * env.length
        # Otherwise Gymnasium would reset the slots whose last query ended an episode.
        env.prev_done[:] = False
        env.steps[:] = 0
        env.state = handles.numpy().T
        _, rewards, terminated, _, _ = env.step(actions.numpy())
        entered = fully_observed(torch.from_numpy(env.state.T.copy()))
        return Step(torch.from_numpy(rewards).double(), entered, torch.from_numpy(terminated))

    def reference(self, task: int) -> Reference:
        value = sum(self.spec.discount**step for step in range(self.episode_length))
        return Reference(float(value), "upper bound")


@lru_cache(maxsize=8)
def _vector_env(size: int) -> Any:
    """Cached, because building an environment's spaces takes longer than stepping it."""
    return CartPoleVectorEnv(size)
