"""What the control families share: a box of states, and tasks that differ in a few constants."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from mtrl.core.errors import check_float, check_int, check_range
from mtrl.core.simulator import MAX_HORIZON, Simulator, Spec, States
from mtrl.envs.task_draws import task_streams

Physics = dict[str, float]
Bounds = Sequence[tuple[float, float]]


class PhysicsFamily(Simulator):
    """Fully observed control tasks. A handle is the state in float64.

    Args:
        ranges: For each constant, the settings `source_<name>` and `target_<name>`.

    Attributes:
        state_box: The (low, high) of each coordinate, over which `states` is uniform.
        start_box: The same for the first state of an episode.
        tasks: Each task's constants, by name.
    """

    state_box: Bounds
    start_box: Bounds
    episode_length: int

    def __init__(
        self,
        spec: Spec,
        episode_length: int,
        ranges: Mapping[str, tuple[Sequence[float], Sequence[float]]],
    ) -> None:
        self.spec = spec
        self.episode_length = check_int("env.episode_length", episode_length, maximum=MAX_HORIZON)
        self._ranges = {
            role: {
                name: check_range(f"env.{role}_{name}", pair[side], minimum=1e-6)
                for name, pair in ranges.items()
            }
            for side, role in enumerate(("source", "target"))
        }

    def states(self, count: int, level: int, generator: torch.Generator) -> States:
        return self._uniform(self.state_box, count, generator)

    def starts(self, task: int, count: int, generator: torch.Generator) -> States:
        return self._uniform(self.start_box, count, generator)

    def task_id(self, task: int) -> str:
        description = repr((type(self).__name__, sorted(self.tasks[task].items())))
        return hashlib.blake2b(description.encode(), digest_size=12).hexdigest()

    def _draw_tasks(
        self, num_sources: int, num_targets: int, seed: int, reversed_motors: float = 0.0
    ) -> None:
        """Set `tasks` and `num_tasks`."""
        check_float("env.reversed_motors", reversed_motors, maximum=1)
        self.tasks: list[Physics] = []
        for task, rng in enumerate(task_streams(seed, num_sources, num_targets, task_bytes=400)):
            physics = self._draw("source" if task < num_sources else "target", rng)
            if rng.random() < reversed_motors:
                physics["force"] *= -1
            self.tasks.append(physics)
        self.num_tasks = len(self.tasks)

    def _draw(self, role: str, rng: np.random.Generator) -> Physics:
        """Draw each constant uniformly from its range for a "source" or a "target"."""
        return {name: rng.uniform(*bounds) for name, bounds in self._ranges[role].items()}

    def _uniform(self, box: Bounds, count: int, generator: torch.Generator) -> States:
        low, high = torch.tensor(box, dtype=torch.float64, device=self.device).T
        draws = torch.rand(
            count, len(box), generator=generator, dtype=torch.float64, device=self.device
        )
        return fully_observed(low + (high - low) * draws)


def fully_observed(handles: Tensor) -> States:
    """The states `[B, k]`, each observed as itself in float32."""
    return States(handles, handles.float())
