"""The tasks of section 7.1: reach a destination in a maze, past fires, with unreliable moves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from mtrl.core.errors import InputError, check_flag, check_float, check_int, check_range
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Maze, Tables
from mtrl.envs.finite import FiniteSimulator
from mtrl.envs.task_draws import task_streams

DEFAULT_MAZE = (".....", ".##..", "...#.", ".#.#.", "....#")
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))


@dataclass(frozen=True)
class MazeTask:
    """One task. `numbering[cell]` is the hidden state that stands for the cell."""

    destination: int
    fires: tuple[int, ...]
    deviation: float
    numbering: tuple[int, ...]


class MazeFamily(FiniteSimulator):
    """Maze tasks that differ in destination, fires and deviation. Subclasses add observations.

    The reward is paid on entering a cell. A deviation picks one of the four moves uniformly, and
    a move into a wall stays in place. The destination ends the episode and pays nothing when it is
    queried. Episodes start uniformly on the other cells.

    Args:
        num_sources: T. Their destinations cover the cells in rotation.
        maze: Rows of `.` (vacant) and `#` (wall).
        fires: How many cells of each task burn.
        ground_reward: The reward for entering a plain cell.
        fire_reward: The reward for entering a fire.
        destination_reward: The reward for entering the destination.
        source_deviation: The range from which each source's p is drawn.
        target_deviation: The targets' p.
        permute_target: Shuffle which observation stands for which cell in each target.
        unseen_destinations: Keep this many cells as destinations for the targets alone.
    """

    noisy = True

    def __init__(
        self,
        num_sources: int = 80,
        num_targets: int = 10,
        *,
        seed: int = 0,
        maze: Sequence[str] = DEFAULT_MAZE,
        fires: int = 3,
        ground_reward: float = -1.0,
        fire_reward: float = -10.0,
        destination_reward: float = 100.0,
        source_deviation: Sequence[float] = (0.0, 0.3),
        target_deviation: float = 0.05,
        permute_target: bool = False,
        unseen_destinations: int = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        self.device = torch.device(device)
        self.cells = _vacant_cells(maze)
        self.num_states = size = len(self.cells)
        streams = task_streams(seed, num_sources, num_targets, 400 * size)
        self.num_tasks = len(streams)
        check_int("env.fires", fires, 0, size - 1)
        check_int("env.unseen_destinations", unseen_destinations, 0, size - 1)
        check_flag("env.permute_target", permute_target)
        check_float("env.target_deviation", target_deviation, maximum=1)
        low, high = check_range("env.source_deviation", source_deviation, maximum=1)
        self._ground = check_float("env.ground_reward", ground_reward, -1e30)
        self._fire = check_float("env.fire_reward", fire_reward, -1e30)
        self._destination = check_float("env.destination_reward", destination_reward, -1e30)
        number = {cell: index for index, cell in enumerate(self.cells)}
        self._neighbours = torch.tensor(
            [[number.get((r + dr, c + dc), i) for dr, dc in MOVES] for (r, c), i in number.items()]
        )

        order = np.random.default_rng(derive_seed(seed, "destinations")).permutation(size)
        seen = order[unseen_destinations:]
        unseen = order[:unseen_destinations]
        self.tasks: list[MazeTask] = []
        for task, rng in enumerate(streams):
            is_source = task < num_sources
            if is_source:
                destination = seen[task % len(seen)]
                deviation = rng.uniform(low, high)
            else:
                destination = rng.choice(unseen if unseen_destinations else seen)
                deviation = target_deviation
            burning = rng.choice(np.delete(np.arange(size), destination), fires, replace=False)
            shuffled = permute_target and not is_source
            numbering = rng.permutation(size) if shuffled else np.arange(size)
            self.tasks.append(
                MazeTask(
                    int(destination), tuple(burning.tolist()), deviation, tuple(numbering.tolist())
                )
            )
        self._tables = [self._build_tables(task) for task in self.tasks]

    def tables(self, task: int, level: int) -> Tables:
        return self._tables[task]

    def maze(self, task: int) -> Maze:
        details = self.tasks[task]
        marks = {details.numbering[cell]: "fire" for cell in details.fires}
        marks[details.numbering[details.destination]] = "goal"
        return Maze([self.cells[cell] for cell in np.argsort(details.numbering)], MOVES, marks)

    def _build_tables(self, task: MazeTask) -> Tables:
        size = self.num_states
        moves = len(MOVES)
        pay = torch.full((size,), self._ground, dtype=torch.float64)
        pay[list(task.fires)] = self._fire
        pay[task.destination] = self._destination
        entered = self._neighbours.clone()
        entered[task.destination] = task.destination
        rewards = pay[entered]
        rewards[task.destination] = 0.0
        initial = torch.full((size,), 1 / (size - 1), dtype=torch.float64)
        initial[task.destination] = 0.0
        intended = torch.eye(moves, dtype=torch.float64)
        chances = (1 - task.deviation) * intended + task.deviation / moves

        numbering = torch.tensor(task.numbering)
        cell_of = numbering.argsort()

        def by_action(table: torch.Tensor) -> torch.Tensor:
            return table[cell_of].to(self.device)[:, None].expand(size, moves, moves)

        return Tables(
            probabilities=chances.to(self.device).expand(size, moves, moves),
            next_states=by_action(numbering[entered]),
            rewards=by_action(rewards),
            terminated=by_action(entered == task.destination),
            initial=initial[cell_of].to(self.device),
        )


def _vacant_cells(maze: Sequence[str]) -> list[tuple[int, int]]:
    rows = list(maze) if isinstance(maze, Sequence) and not isinstance(maze, str) else []
    valid = all(isinstance(row, str) and set(row) <= {".", "#"} for row in rows)
    if not valid or len({len(row) for row in rows}) != 1 or "".join(rows).count(".") < 2:
        raise InputError(
            f"env.maze is {maze!r}; it must be a list of equally long rows of '.' and '#', "
            "with at least two vacant cells."
        )
    return [(r, c) for r, row in enumerate(rows) for c, mark in enumerate(row) if mark == "."]
