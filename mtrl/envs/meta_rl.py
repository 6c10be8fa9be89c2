"""Gymnasium task families from the literature on meta-reinforcement learning.

Each function makes one task from its number, as `env.make` asks. The `seed` redraws all tasks.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from mtrl.core.errors import check_int
from mtrl.core.seeding import derive_seed
from mtrl.envs.combination_lock import CombinationLock
from mtrl.envs.gymnasium_adapter import as_gymnasium

Answer = tuple[Any, float, bool, bool, dict[str, Any]]

_MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0), (0, 0)])


def grid_navi(task: int, seed: int = 0) -> "GoalRoom":
    """GridNavi (Zintgraf et al., 2020): a 5×5 room with a goal outside the corner of the start.

    There are 21 such goals. A step that ends at the goal pays 1, and any other −0.1.
    """
    goals = [(x, y) for x in range(5) for y in range(5) if max(x, y) > 1]
    return GoalRoom(5, goals[task_rng(seed, task).integers(len(goals))], elsewhere=-0.1)


def dark_room(task: int, seed: int = 0) -> "GoalRoom":
    """DarkRoom (Lee et al., 2023): a 10×10 room. Each of its 100 tasks has a goal of its own.

    Only a step that ends there pays.
    """
    cell = task_rng(seed, "goals").permutation(100)[check_int("A dark room's task", task, 0, 99)]
    return GoalRoom(10, divmod(int(cell), 10), elsewhere=0.0)


def key_to_door(task: int, seed: int = 0) -> "KeyToDoor":
    """Key-to-Door (Grigsby et al., 2024): an 8×8 room with a start, a key and a door.

    The key pays 1. The door then pays 1, and ends the episode.
    """
    return KeyToDoor(task_rng(seed, task).integers(8, size=(3, 2)))


def random_mdp(task: int, seed: int = 0) -> "RandomMDP":
    """A random MDP (Duan et al., 2016) with 10 states and 5 actions.

    Mean rewards are N(1, 1) under unit noise, and transitions are flat Dirichlet.
    """
    rng = task_rng(seed, task)
    return RandomMDP(rng.dirichlet(np.ones(10), (10, 5)), rng.normal(1, 1, (10, 5)))


def episodic_lock(task: int, seed: int = 0) -> gymnasium.Env[Any, Any]:
    """A task of `CombinationLock` with its defaults. The first five are its sources."""
    return as_gymnasium(CombinationLock(num_targets=max(task - 4, 1), seed=seed), task)


def task_rng(seed: int, task: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, "task", task))


class GoalRoom(gymnasium.Env[Any, Any]):
    """Each step that ends at the hidden `goal` pays 1, and any other pays `elsewhere`."""

    def __init__(self, size: int, goal: tuple[int, int], elsewhere: float) -> None:
        self.size = size
        self.goal = goal
        self._elsewhere = elsewhere
        self.observation_space = spaces.Box(0, size - 1, (2,), np.float32)
        self.action_space = spaces.Discrete(len(_MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = np.zeros(2, np.float32)
        return self._place.copy(), {}

    def step(self, action: Any) -> Answer:
        self._place = (self._place + _MOVES[action]).clip(0, self.size - 1).astype(np.float32)
        reward = 1.0 if tuple(self._place) == self.goal else self._elsewhere
        return self._place.copy(), reward, False, False, {}


class KeyToDoor(gymnasium.Env[Any, Any]):
    """The hidden key pays 1. The hidden door then pays 1, and ends the episode.

    `places [3, 2]` are those of the start, the key and the door. The observation is x/8, y/8,
    whether the key is held, and t/50. An episode is truncated after 50 steps.
    """

    def __init__(self, places: np.ndarray) -> None:
        self.places = places
        self.observation_space = spaces.Box(0, 1, (4,), np.float32)
        self.action_space = spaces.Discrete(len(_MOVES))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = self.places[0]
        self._held = False
        self._time = 0
        return self._observation(), {}

    def step(self, action: Any) -> Answer:
        self._place = (self._place + _MOVES[action]).clip(0, 7)
        self._time += 1
        reached = bool((self._place == self.places[2 if self._held else 1]).all())
        opened = reached and self._held
        self._held |= reached
        return self._observation(), float(reached), opened, self._time == 50 and not opened, {}

    def _observation(self) -> np.ndarray:
        return np.array([*self._place / 8, self._held, self._time / 50], np.float32)


class RandomMDP(gymnasium.Env[Any, Any]):
    """A table with `transitions [S, A, S]`, and `rewards [S, A]` under noise of variance 1."""

    def __init__(self, transitions: np.ndarray, rewards: np.ndarray) -> None:
        self.transitions = transitions
        self.rewards = rewards
        self.observation_space = spaces.Discrete(len(rewards))
        self.action_space = spaces.Discrete(rewards.shape[1])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = 0
        return self._state, {}

    def step(self, action: Any) -> Answer:
        pair = (self._state, action)
        self._state = int(self.np_random.choice(len(self.rewards), p=self.transitions[pair]))
        return self._state, float(self.np_random.normal(self.rewards[pair], 1)), False, False, {}
