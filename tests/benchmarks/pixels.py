"""A family that is seen only as images."""

import gymnasium
import numpy as np
from gymnasium import spaces

SIDE, HORIZON, STEP = 32, 30, 0.12
_MOVES = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)])
_AXIS = np.linspace(-1.2, 1.2, SIDE)


class Courier(gymnasium.Env):
    """Steer a ball over a patterned floor to a hidden goal. A step pays minus the distance to it.

    The goal and the angle by which the four moves are turned differ from task to task.
    """

    observation_space = spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = spaces.Discrete(5)
    floor = np.random.default_rng(0).integers(0, 80, (4, 4, 3)).repeat(8, 0).repeat(8, 1)

    def __init__(self, task, seed=0):
        rng = np.random.default_rng([seed, task])
        self.goal, angle = rng.uniform(-0.7, 0.7, 2), rng.uniform(-np.pi, np.pi)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        self.moves = STEP * _MOVES @ turn

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 2)
        return self.picture(), {}

    def step(self, action):
        self.place = np.clip(self.place + self.moves[action], -1, 1)
        return self.picture(), -np.linalg.norm(self.place - self.goal), False, False, {}

    def picture(self):
        distances = np.hypot(_AXIS[:, None] - self.place[1], _AXIS - self.place[0])
        cover = np.clip((0.22 - distances) / 0.075, 0, 1)[..., None]
        return (self.floor * (1 - cover) + cover * (255, 200, 40)).astype(np.uint8)

    def best_action(self):
        """The greedy one, for someone who knows the state and the task."""
        return int(np.linalg.norm(self.place + self.moves - self.goal, axis=1).argmin())
