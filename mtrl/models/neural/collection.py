"""The steps of live sources, which are collected a share at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mtrl.access.episodic import LiveTasks
from mtrl.core.batches import Transitions
from mtrl.core.experience import Experience, return_of, transitions_of
from mtrl.core.seeding import derive_seed
from mtrl.models.neural.behaviour import ExploringActor, NoiseActor
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.encoder import LatentEncoder, is_wide
from mtrl.models.neural.planner import TrainedControl


@dataclass(frozen=True, eq=False)
class Collected:
    """M `rows`. Those that are `task_agnostic [M]` come from episodes that ignored their task."""

    rows: Transitions
    task_agnostic: Tensor


class Collection:
    """Numbers the `sources` as in `order`.

    Attributes:
        returns: For each source, those of the whole episodes in the last `collect` that did their
            best for it.
    """

    def __init__(
        self, sources: LiveTasks, order: Sequence[int], kept: Collected | None, config: NeuralConfig
    ) -> None:
        self._sources = sources
        self._order = order
        self._kept = kept
        self._config = config
        self._encoded: tuple[LatentEncoder, Transitions] | None = None
        self.returns: dict[int, list[float]] = {}

    def __len__(self) -> int:
        return len(self._kept.rows) if self._kept else 0

    @property
    def kept(self) -> Collected:
        assert self._kept is not None
        return self._kept

    def encoded(self, control: TrainedControl) -> Transitions:
        """`control.encoded` of the kept rows. No row passes through the same encoder twice."""
        rows, encoder = self.kept.rows, control.encoder
        if encoder is None:
            return rows
        done = [self._encoded[1]] if self._encoded and self._encoded[0] is encoder else []
        if len(new := rows[sum(map(len, done)) :]):
            done.append(encoder.encode(new))
        self._encoded = (encoder, Transitions.join(done))
        return self._encoded[1]

    def collect(
        self, control: TrainedControl | None, tasks: int, share: int, limit: int
    ) -> Iterator[int]:
        """Play each of the first `tasks` until it has had its `share` of steps, or at most `limit`.

        Yields the size of each chunk once it is kept. Without `control`, actions are random.
        """
        config = self._config
        counts = self.kept.rows.tasks.bincount(minlength=tasks).tolist() if self else [0] * tasks
        self.returns = {}
        chunk: list[Collected] = []
        while behind := [task for task in range(tasks) if counts[task] < share]:
            for task in behind:
                chunk.append(self._play(control, task, counts[task], limit - counts[task]))
                counts[task] += len(chunk[-1].rows)
                size = sum(len(each.rows) for each in chunk)
                interval = max(config.train_interval, int(config.train_interval_share * len(self)))
                if size >= interval or min(counts[:tasks]) >= share:
                    self._keep(chunk)
                    yield size
                    chunk = []

    def add(self, steps: Mapping[int, Sequence[Experience]]) -> None:
        """Keep steps that were taken elsewhere, by task."""
        self._keep([self._collected(steps, task_agnostic=False)])

    def _play(self, control: TrainedControl | None, task: int, taken: int, most: int) -> Collected:
        """One episode of at `most` so many steps, on a `task` that has had `taken` steps."""
        sources, spec = self._sources, self._sources.spec
        source = self._order[task]
        rng = np.random.default_rng(derive_seed(sources.seed, sources.indices[source], taken))
        guided = ExploringActor(control, task, spec.horizon, rng) if control else None
        actor = guided or NoiseActor(spec.space, self._config.random_noise_time * spec.horizon, rng)
        episode = sources.episode(source, (taken,), actor, most)
        on_task = guided is not None and guided.on_task
        if (on_task or not guided) and (episode[-1].terminated or most >= spec.horizon):
            self.returns.setdefault(sources.indices[source], []).append(
                return_of(episode, spec.discount)
            )
        return self._collected({task: episode}, task_agnostic=not on_task)

    def _collected(
        self, steps: Mapping[int, Sequence[Experience]], task_agnostic: bool
    ) -> Collected:
        rows = transitions_of([steps.get(task, ()) for task in range(max(steps) + 1)])
        if is_wide(self._sources.spec, self._config):
            rows = rows.as_bytes()
        rows = rows.to(self._sources.device)
        return Collected(rows, torch.full_like(rows.terminated, task_agnostic))

    def _keep(self, new: Sequence[Collected]) -> None:
        parts = [self._kept, *new] if self._kept else new
        rows = Transitions.join([each.rows for each in parts])
        self._kept = Collected(rows, torch.cat([each.task_agnostic for each in parts]))
