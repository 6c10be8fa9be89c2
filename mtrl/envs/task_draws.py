"""How a random family draws its tasks: one stream each, and no target that equals a source."""

import numpy as np

from mtrl.core.errors import InputError, check_int, check_memory
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Simulator

_STREAM_BYTES = 1_000


def task_streams(
    seed: int, num_sources: int, num_targets: int, task_bytes: int
) -> list[np.random.Generator]:
    """One generator for each task, sources first, so that neither count changes any task.

    `task_bytes` is about how much memory the family keeps for one task.
    """
    counts = {
        "source": check_int("source.tasks", num_sources, 0),
        "target": check_int("target.tasks", num_targets, 0),
    }
    total = check_int("source.tasks + target.tasks", sum(counts.values()))
    check_memory("The tasks", total * (task_bytes + _STREAM_BYTES), "Use fewer or smaller tasks.")
    return [
        np.random.default_rng(derive_seed(seed, role, index))
        for role, count in counts.items()
        for index in range(count)
    ]


def check_held_out(family: Simulator, num_sources: int, advice: str) -> None:
    """Refuse a family with so little variety that a target came out equal to a source."""
    sources = {family.task_id(task): task for task in range(num_sources)}
    for task in range(num_sources, family.num_tasks):
        twin = sources.get(family.task_id(task))
        if twin is not None:
            raise InputError(
                f"Target task {task - num_sources} equals source task {twin}, so it is not held "
                f"out. {advice}"
            )
