"""The steps that are kept of live sources, within a stated memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.seeding import stream
from mtrl.models.neural.config import NeuralConfig


@dataclass(frozen=True, eq=False)
class Collected:
    """M `rows`. Those that are `task_agnostic [M]` come from episodes that ignored their task.

    Attributes:
        dropped: How many more steps each task has had, which gave way for lack of memory, less its
            logged rows.
        demonstrated: `[M]`, the rows of the user's logs and controller, if there are any.
    """

    rows: Transitions
    task_agnostic: Tensor
    dropped: Sequence[int] = ()
    demonstrated: Tensor | None = None

    @property
    def shown(self) -> Tensor:
        """`demonstrated`, also where there are none."""
        given = self.demonstrated
        return torch.zeros_like(self.task_agnostic) if given is None else given

    @property
    def on_policy(self) -> Tensor:
        """`[M]`: the rows that followed their own task's policy."""
        return ~(self.task_agnostic | self.shown)

    @property
    def steps(self) -> list[int]:
        """How many each task has had."""
        kept = self.rows.tasks.bincount().tolist()
        return [sum(pair) for pair in zip_longest(kept, self.dropped, fillvalue=0)]

    @classmethod
    def join(cls, parts: Sequence["Collected"]) -> "Collected":
        return cls(
            rows=Transitions.join([each.rows for each in parts]),
            task_agnostic=torch.cat([each.task_agnostic for each in parts]),
            dropped=[*map(sum, zip_longest(*(each.dropped for each in parts), fillvalue=0))],
            demonstrated=torch.cat([each.shown for each in parts]),
        )

    def of_tasks(self, chosen: Callable[[int], bool]) -> "Collected":
        """The rows of the `chosen` ones, which keep their numbers."""
        flags = self.task_agnostic.new_tensor([*map(chosen, range(self.rows.num_tasks))])
        if flags.all():
            return self
        kept = flags[self.rows.tasks]
        dropped = [count * chosen(task) for task, count in enumerate(self.dropped)]
        return Collected(self.rows[kept], self.task_agnostic[kept], dropped, self.shown[kept])

    def thinned(self, capacity: int, run: int) -> "Collected":
        """With at most `capacity` rows of each task. They give way at random, a `run` at a time."""
        tasks = self.rows.tasks
        kept = torch.ones_like(self.task_agnostic)
        for task in (tasks.bincount() > capacity).nonzero()[:, 0].tolist():
            places = (tasks == task).nonzero()[:, 0]
            runs = places.split(run)
            order = torch.randperm(len(runs), generator=stream("replay", task, self.steps[task]))
            kept[torch.cat([runs[number] for number in order])[capacity // run * run :]] = False
        if kept.all():
            return self
        left = tasks[kept].bincount().tolist()
        dropped = [steps - count for steps, count in zip(self.steps, left, strict=True)]
        return Collected(self.rows[kept], self.task_agnostic[kept], dropped, self.shown[kept])


def rows_within_memory(observation_bytes: int, sources: int, config: NeuralConfig) -> int:
    """How many of each source `replay_memory` holds. A row has two observations."""
    return int(config.replay_memory * 2**30) // (2 * observation_bytes * sources)
