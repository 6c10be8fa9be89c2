"""What the control families share: a box of states, and tasks that differ in a few constants."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mtrl.core.errors import check_float, check_range
from mtrl.core.simulator import Simulator, States
from mtrl.envs.task_draws import task_streams

Physics = dict[str, float]
Box = Sequence[tuple[float, float]]


class PhysicsFamily(Simulator):
    """Fully observed control tasks. A handle is the state in float64.

    Attributes:
        state_box: The (low, high) of each coordinate, over which `states` is uniform.
        start_box: The same for the first state of an episode.
        tasks: Each task's constants, by name.
    """

    state_box: Box
    start_box: Box
    tasks: list[Physics]

    def states(self, count: int, level: int, generator: torch.Generator) -> States:
        return self._uniform(self.state_box, count, generator)

    def starts(self, task: int, count: int, generator: torch.Generator) -> States:
        return self._uniform(self.start_box, count, generator)

    def task_id(self, task: int) -> str:
        description = repr((type(self).__name__, sorted(self.tasks[task].items())))
        return hashlib.blake2b(description.encode(), digest_size=12).hexdigest()

    def _draw_tasks(
        self,
        num_sources: int,
        num_targets: int,
        seed: int,
        draw: Callable[[str, np.random.Generator], Physics],
        reversed_motors: float = 0.0,
    ) -> None:
        """Set `tasks` and `num_tasks`. `draw` gets "source" or "target" and the task's stream."""
        check_float("env.reversed_motors", reversed_motors, maximum=1)
        self.tasks = []
        for task, rng in enumerate(task_streams(seed, num_sources, num_targets, task_bytes=400)):
            physics = draw("source" if task < num_sources else "target", rng)
            if rng.random() < reversed_motors:
                physics["force"] *= -1
            self.tasks.append(physics)
        self.num_tasks = len(self.tasks)

    def _uniform(self, box: Box, count: int, generator: torch.Generator) -> States:
        low, high = torch.tensor(box, dtype=torch.float64, device=self.device).T
        draws = torch.rand(
            count, len(box), generator=generator, dtype=torch.float64, device=self.device
        )
        return fully_observed(low + (high - low) * draws)


class Ranges:
    """The ranges of a family's constants, from the settings `source_<name>` and `target_<name>`.

    Args:
        ranges: For each constant, its range in the sources and its range in the targets.
    """

    def __init__(self, **ranges: tuple[Sequence[float], Sequence[float]]) -> None:
        self._ranges = {
            role: {
                name: check_range(f"env.{role}_{name}", pair[side], minimum=1e-6)
                for name, pair in ranges.items()
            }
            for side, role in enumerate(("source", "target"))
        }

    def draw(self, role: str, rng: np.random.Generator) -> Physics:
        """Draw each constant uniformly from its range for a "source" or a "target"."""
        return {name: rng.uniform(*bounds) for name, bounds in self._ranges[role].items()}


def fully_observed(handles: Tensor) -> States:
    """The states `[B, k]`, each observed as itself in float32."""
    return States(handles, handles.float())
