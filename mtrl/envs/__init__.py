"""Task families, and the pieces for adding one.

These arguments mean the same in every family that has them.

Args:
    num_sources: T.
    num_targets: How many held-out tasks follow the sources.
    seed: Decides the tasks.
    horizon: H.
    discount: γ.
    device: Where the tables, states and observations live.
    episode_length: The most steps in an episode of open-ended control.
    reversed_motors: The chance that a task's force points the other way, so that no one policy
        solves all tasks.
"""

from mtrl.envs.car_on_hill import CarOnHill
from mtrl.envs.cartpole import CartPole
from mtrl.envs.checks import check_env
from mtrl.envs.cliff_walking import CliffWalking
from mtrl.envs.combination_lock import CombinationLock
from mtrl.envs.continuous import cheetah_vel, pendulum, point_robot
from mtrl.envs.digit_maze import DigitMaze
from mtrl.envs.episodic import Episodic
from mtrl.envs.frozen_lake import FrozenLake
from mtrl.envs.gymnasium_adapter import as_gymnasium
from mtrl.envs.gymnasium_tables import GymnasiumTables
from mtrl.envs.linear_mdp import LinearMDP
from mtrl.envs.meta_rl import dark_room, episodic_lock, grid_navi, key_to_door, random_mdp
from mtrl.envs.metaworld import MetaWorld
from mtrl.envs.mountain_car import MountainCar
from mtrl.envs.noisy_grid import NoisyGrid
from mtrl.envs.stepwise import StepwiseSimulator
from mtrl.envs.tabular import Tabular
from mtrl.envs.taxi import Taxi

__all__ = [
    "CarOnHill",
    "CartPole",
    "CliffWalking",
    "CombinationLock",
    "DigitMaze",
    "Episodic",
    "FrozenLake",
    "GymnasiumTables",
    "LinearMDP",
    "MetaWorld",
    "MountainCar",
    "NoisyGrid",
    "StepwiseSimulator",
    "Tabular",
    "Taxi",
    "as_gymnasium",
    "check_env",
    "cheetah_vel",
    "dark_room",
    "episodic_lock",
    "grid_navi",
    "key_to_door",
    "pendulum",
    "point_robot",
    "random_mdp",
]
