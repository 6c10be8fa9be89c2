"""Gymnasium's Taxi with moved stands and a chosen amount of rain."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch

from mtrl.core.errors import check_int
from mtrl.envs.task_draws import check_held_out, task_streams
from mtrl.envs.toy_text import ToyText, draw_grids

_SIZE = 5
_STANDS = ((0, 0), (0, 4), (4, 0), (4, 3))


class Taxi(ToyText):
    """Taxi towns that differ in where their four stands are and in how slippery the roads are.

    Rain alone hardly changes the best route. So a task also moves the environment's stands and
    rebuilds its `P` table, which `step` reads.

    Args:
        stand_shift: Each stand moves by at most this many rows and this many columns.
        success_rate: The range of each task's chance that a move does not slip sideways.
    """

    def __init__(
        self,
        num_sources: int = 40,
        num_targets: int = 10,
        *,
        seed: int = 0,
        horizon: int = 30,
        discount: float = 1.0,
        stand_shift: int = 1,
        success_rate: Sequence[float] = (0.8, 1.0),
        device: torch.device | str = "cpu",
    ) -> None:
        check_int("env.stand_shift", stand_shift, 0, _SIZE - 1)
        streams = task_streams(seed, num_sources, num_targets, 230_000)
        self.tasks = draw_grids(lambda rng: _draw_stands(rng, stand_shift), success_rate, streams)
        super().__init__(len(self.tasks), horizon, discount, device)
        check_held_out(self, num_sources, "Widen env.success_rate, or raise env.stand_shift.")

    def gymnasium_env(self, task: int) -> gymnasium.Env[Any, Any]:
        details = self.tasks[task]
        # The dry table is the quicker one to build, and the loop below replaces it.
        env = gymnasium.make(
            "Taxi-v4", max_episode_steps=self._horizon, rainy_probability=details.success_rate
        )
        town: Any = env.unwrapped
        town.locs = list(details.layout)
        for state, actions in town.P.items():
            decoded = town.decode(state)
            for action, outcomes in actions.items():
                outcomes.clear()
                town._build_rainy_transitions(*decoded, action)
        return env


def _draw_stands(rng: np.random.Generator, shift: int) -> tuple[tuple[int, int], ...]:
    """The (row, column) of the four stands."""
    low = np.maximum(np.array(_STANDS) - shift, 0)
    high = np.minimum(np.array(_STANDS) + shift, _SIZE - 1)
    while True:
        stands = tuple(map(tuple, rng.integers(low, high, endpoint=True).tolist()))
        if len(set(stands)) == len(stands):
            return stands
