"""Gymnasium's CliffWalking with extra pits and a chosen chance of slipping."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from scipy import ndimage

from mtrl.core.errors import check_choice, check_int
from mtrl.core.simulator import Maze
from mtrl.envs.task_draws import check_held_out, task_streams
from mtrl.envs.toy_text import STARTS, ToyText, draw_grids

_SHAPE = (4, 12)
_START = 36
_GOAL = 47
_MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
# With more pits, hardly any draw leaves a path to the goal.
_MOST_PITS = 12


class CliffWalking(ToyText):
    """Cliff walks that differ in their pits and in how slippery they are.

    A step pays −1. A fall pays −100 and leads back to the bottom left corner. Gymnasium's only
    setting is `is_slippery`, so a task changes the environment's cliff and rebuilds its `P` table,
    which `step` reads. No pits and a success rate of 1 or ⅓ give Gymnasium's two versions. A random
    policy falls often, so normalised gaps look small here. Read the plain gap too.

    Args:
        pits: How many cells above the bottom row are cliff too. A path to the goal always remains.
        success_rate: The range of each task's chance that a move does not slip sideways.
        start: "anywhere" for any cell but the cliff and the goal, or "gymnasium" for the corner.
    """

    def __init__(
        self,
        num_sources: int = 100,
        num_targets: int = 10,
        *,
        seed: int = 0,
        horizon: int = 30,
        discount: float = 1.0,
        pits: int = 3,
        success_rate: Sequence[float] = (0.9, 1.0),
        start: str = "anywhere",
        device: torch.device | str = "cpu",
    ) -> None:
        check_int("env.pits", pits, 0, _MOST_PITS)
        self._start = check_choice("env.start", start, STARTS)
        streams = task_streams(seed, num_sources, num_targets, 16_000)
        self.tasks = draw_grids(lambda rng: _draw_cliff(rng, pits), success_rate, streams)
        super().__init__(len(self.tasks), horizon, discount, device)
        check_held_out(self, num_sources, "Widen env.success_rate, or raise env.pits.")

    def gymnasium_env(self, task: int) -> gymnasium.Env[Any, Any]:
        env = gymnasium.make("CliffWalking-v1", max_episode_steps=self._horizon)
        walk: Any = env.unwrapped
        details = self.tasks[task]
        walk._cliff.flat[list(details.layout)] = True
        slip = (1 - details.success_rate) / 2
        chances = {-1: slip, 0: details.success_rate, 1: slip}
        for state in walk.P:
            cell = divmod(state, _SHAPE[1])
            sure = [walk._calculate_transition_prob(cell, move)[0][1:] for move in range(4)]
            walk.P[state] = {
                action: [(chance, *sure[(action + turn) % 4]) for turn, chance in chances.items()]
                for action in range(4)
            }
        if self._start == "anywhere":
            safe = ~walk._cliff.ravel()
            safe[_GOAL] = False
            walk.initial_state_distrib = safe / safe.sum()
        return env

    def maze(self, task: int) -> Maze:
        marks = dict.fromkeys(self.tasks[task].layout, "cliff") | {_GOAL: "goal"}
        return Maze([divmod(cell, _SHAPE[1]) for cell in range(self.num_states)], _MOVES, marks)


def _draw_cliff(rng: np.random.Generator, pits: int) -> tuple[int, ...]:
    """The numbers of the cells to fall from: the pits, and Gymnasium's ten."""
    while True:
        drawn = rng.choice(_START, pits, replace=False).tolist()
        cliff = (*sorted(drawn), *range(_START + 1, _GOAL))
        ground = np.ones(_SHAPE, dtype=bool)
        ground.flat[list(cliff)] = False
        regions = ndimage.label(ground)[0].ravel()
        if regions[_START] == regions[_GOAL]:
            return cliff
