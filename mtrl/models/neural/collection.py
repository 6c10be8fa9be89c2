"""The steps of live sources, which are collected a share at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mtrl.access.episodic import Experience, LiveTasks, return_of, transitions_of
from mtrl.core.batches import Transitions
from mtrl.core.seeding import derive_seed
from mtrl.models.neural.behaviour import Collector, Wanderer
from mtrl.models.neural.planner import Control

# Steps are handed on whenever there are so many new ones, or a fiftieth of all so far.
_CHUNK = 1000


@dataclass(frozen=True, eq=False)
class Collected:
    """M `rows`. Those that are `blind [M]` come from episodes that ignored which task they were."""

    rows: Transitions
    blind: Tensor


class Collection:
    """Numbers the `sources` as in `order`.

    Attributes:
        returns: Those of the last `collect`, of whole episodes that did their best for their task.
    """

    def __init__(self, sources: LiveTasks, order: Sequence[int], kept: Collected | None) -> None:
        self._sources, self._order, self._kept = sources, order, kept
        self.returns: list[float] = []

    def __len__(self) -> int:
        return len(self._kept.rows) if self._kept else 0

    @property
    def kept(self) -> Collected:
        assert self._kept is not None
        return self._kept

    def collect(self, control: Control | None, tasks: int, share: int, limit: int) -> Iterator[int]:
        """Play each of the first `tasks` until it has had its `share` of steps, or at most `limit`.

        Yields the size of each chunk once it is kept. Without `control`, actions are random.
        """
        sources, spec, self.returns = self._sources, self._sources.spec, []
        assert spec.box is not None
        counts = self.kept.rows.tasks.bincount(minlength=tasks).tolist() if self else [0] * tasks
        new, before = list[Collected](), len(self)
        while behind := [task for task in range(tasks) if counts[task] < share]:
            for task in behind:
                source, most = self._order[task], limit - counts[task]
                seed = derive_seed(sources.seed, sources.indices[source], counts[task])
                rng = np.random.default_rng(seed)
                guided = Collector(control, task, spec.horizon, rng) if control else None
                actor = guided or Wanderer(spec.box, spec.horizon, rng)
                episode = sources.episode(source, (counts[task],), actor, most)
                own = guided is not None and guided.own
                if (own or not guided) and (episode[-1].terminated or most >= spec.horizon):
                    self.returns.append(return_of(episode, spec.discount))
                counts[task] += len(episode)
                new.append(self._collected({task: episode}, blind=not own))
                due = sum(len(each.rows) for each in new) >= max(_CHUNK, before // 50)
                if due or min(counts[:tasks]) >= share:
                    self._keep(new)
                    yield len(self) - before
                    new, before = [], len(self)

    def add(self, steps: Mapping[int, Sequence[Experience]]) -> None:
        """Keep steps that were taken elsewhere, by task."""
        self._keep([self._collected(steps, blind=False)])

    def _collected(self, steps: Mapping[int, Sequence[Experience]], blind: bool) -> Collected:
        rows = transitions_of([steps.get(task, ()) for task in range(max(steps) + 1)])
        rows = rows.to(self._sources.device)
        return Collected(rows, torch.full_like(rows.terminated, blind))

    def _keep(self, new: Sequence[Collected]) -> None:
        parts = [self._kept, *new] if self._kept else new
        rows = Transitions.join([each.rows for each in parts])
        self._kept = Collected(rows, torch.cat([each.blind for each in parts]))
