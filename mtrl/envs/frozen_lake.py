"""Gymnasium's FrozenLake on random maps."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

from mtrl.core.errors import check_choice, check_float, check_int, check_memory
from mtrl.core.simulator import Maze
from mtrl.envs.task_draws import check_held_out, task_streams
from mtrl.envs.toy_text import STARTS, ToyText, draw_grids

_MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))
_MARKS = {"H": "hole", "G": "goal"}
# Below the grid's percolation threshold, 0.593, the search for a solvable map may never end.
_LEAST_FROZEN = 0.6


class FrozenLake(ToyText):
    """Lakes that differ in their holes and in how slippery they are. Reaching the goal pays 1.

    Args:
        size: The side of the square map. Every map has a path between its corners. A larger one
            needs a longer horizon.
        frozen: The chance that a cell is not a hole.
        success_rate: The range of each task's chance that a move does not slip sideways.
        start: "anywhere" for any frozen cell, or "gymnasium" for the top left corner.

    Example:
        >>> FrozenLake(num_sources=2, num_targets=1).gymnasium_env(2).observation_space
        Discrete(64)
    """

    def __init__(
        self,
        num_sources: int = 200,
        num_targets: int = 10,
        *,
        seed: int = 0,
        horizon: int = 30,
        discount: float = 1.0,
        size: int = 8,
        frozen: float = 0.9,
        success_rate: Sequence[float] = (0.7, 0.95),
        start: str = "anywhere",
        device: torch.device | str = "cpu",
    ) -> None:
        self._size = check_int("env.size", size, 2)
        check_memory("The one-hot observations", 4 * size**4, "Lower env.size.")
        check_float("env.frozen", frozen, _LEAST_FROZEN, 1)
        self._start = check_choice("env.start", start, STARTS)
        streams = task_streams(seed, num_sources, num_targets, 320 * size**2)
        self.tasks = draw_grids(lambda rng: _draw_lake(rng, size, frozen), success_rate, streams)
        super().__init__(len(self.tasks), horizon, discount, device)
        check_held_out(self, num_sources, "Widen env.success_rate, or allow more maps.")

    def gymnasium_env(self, task: int) -> gymnasium.Env[Any, Any]:
        rows = list(self.tasks[task].layout)
        if self._start == "anywhere":
            # Gymnasium starts uniformly on the cells marked S, and treats them as frozen.
            rows = [row.replace("F", "S") for row in rows]
        return gymnasium.make(
            "FrozenLake-v1",
            max_episode_steps=self._horizon,
            desc=rows,
            success_rate=self.tasks[task].success_rate,
        )

    def maze(self, task: int) -> Maze:
        letters = "".join(self.tasks[task].layout)
        marks = {cell: _MARKS[letter] for cell, letter in enumerate(letters) if letter in _MARKS}
        return Maze([divmod(cell, self._size) for cell in range(len(letters))], _MOVES, marks)


def _draw_lake(rng: np.random.Generator, size: int, frozen: float) -> tuple[str, ...]:
    """The rows of Gymnasium's `desc`."""
    return tuple(generate_random_map(size, frozen, seed=int(rng.integers(2**62))))
