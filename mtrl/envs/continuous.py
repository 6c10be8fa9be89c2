"""Gymnasium task families with continuous actions, from the literature on meta-RL.

Each function makes one task from its number, as `env.make` asks. The `seed` redraws all tasks.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control.pendulum import PendulumEnv

from mtrl.access.envs import Env
from mtrl.core.errors import InputError
from mtrl.envs.meta_rl import Answer, task_rng


def pendulum(task: int, seed: int = 0) -> "Pendulum":
    """`Pendulum-v1` with a mass in [0.5, 1.5], a length in [0.6, 1.3] and either motor sign."""
    rng = task_rng(seed, task)
    return Pendulum(rng.uniform(0.5, 1.5), rng.uniform(0.6, 1.3), rng.choice([-1.0, 1.0]))


def cheetah_vel(task: int, seed: int = 0) -> "TargetSpeed":
    """Cheetah-Vel (Finn et al., 2017): `HalfCheetah-v5` at a speed between 0 and 3.

    For that hidden speed v*, a step pays −|v − v*| − 0.05·‖a‖².
    """
    try:
        import mujoco
    except ModuleNotFoundError:
        raise InputError(
            "Cheetah-Vel needs MuJoCo: pip install 'mtrl-linear-mdp[mujoco]'"
        ) from None
    # MuJoCo warns of Gymnasium's own model file, and would write that to a file in this folder.
    earlier = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda text: None)
    try:
        cheetah = gymnasium.make("HalfCheetah-v5").unwrapped
    finally:
        mujoco.set_mju_user_warning(earlier)
    return TargetSpeed(cheetah, task_rng(seed, task).uniform(0, 3))


def point_robot(task: int, seed: int = 0) -> "PointRobot":
    """The sparse point robot (Zintgraf et al., 2020), with a goal on the upper unit half-circle.

    It moves by up to 0.1 in each coordinate. Within 0.2 of the goal it is paid 1 − distance.
    """
    angle = task_rng(seed, task).uniform(0, np.pi)
    return PointRobot(np.array([np.cos(angle), np.sin(angle)]))


class Pendulum(PendulumEnv):
    """Gymnasium's pendulum, whose torque is multiplied by `sign`."""

    def __init__(self, mass: float, length: float, sign: float) -> None:
        super().__init__()
        self.m = mass
        self.l = length
        self.sign = sign

    def step(self, u: Any) -> Any:
        return super().step(self.sign * np.asarray(u))  # type: ignore[no-untyped-call]


class TargetSpeed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Pays −|v − `speed`| − 0.05·‖a‖², where v is a MuJoCo robot's speed along x."""

    def __init__(self, env: Env, speed: float) -> None:
        super().__init__(env)
        self.speed = speed

    def step(self, action: Any) -> Answer:
        observation, _, terminated, truncated, info = self.env.step(action)
        reward = -abs(info["x_velocity"] - self.speed) - 0.05 * np.square(action).sum()
        return observation, float(reward), terminated, truncated, info


class PointRobot(gymnasium.Env[Any, Any]):
    """A point that starts at the origin. Within 0.2 of the hidden `goal`, 1 − distance is paid."""

    def __init__(self, goal: np.ndarray) -> None:
        self.goal = goal
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Box(-0.1, 0.1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = np.zeros(2, np.float32)
        return self._place.copy(), {}

    def step(self, action: Any) -> Answer:
        self._place = self._place + np.clip(action, -0.1, 0.1).astype(np.float32)
        distance = float(np.linalg.norm(self._place - self.goal))
        return self._place.copy(), (1 - distance) * (distance <= 0.2), False, False, {}
