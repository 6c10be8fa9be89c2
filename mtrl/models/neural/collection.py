"""The steps of live sources, which are collected a share at a time."""

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest

import numpy as np
import torch

from mtrl.access.demonstrations import demonstrate, demonstration_steps
from mtrl.access.episodic import LiveTasks, Play
from mtrl.core import ranks
from mtrl.core.batches import Transitions
from mtrl.core.episodes import full_return
from mtrl.core.experience import Experience, transitions_of
from mtrl.core.memory import release_freed
from mtrl.core.seeding import derive_seed
from mtrl.models.neural import shards
from mtrl.models.neural.behaviour import ExploringActor, act_together
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.encoder import LatentEncoder, is_wide
from mtrl.models.neural.replay import Collected, rows_within_memory


@dataclass(frozen=True)
class Quota:
    """The `least` and the `most` steps of each source at a round's end, and their least `mean`.

    The episodes that may be cut off once they settle last at most `longest` steps, if that is set.
    """

    least: int
    most: int
    mean: int = 0
    longest: int | None = None

    def due(self, counts: Sequence[int], horizon: int) -> list[int]:
        """The tasks that are to play on after so many steps, those with the fewest first.

        None gets far ahead of the mean. An unsolved one has the longest episodes, and would else
        have no steps left by the time that the others have taught the policy something.
        """
        behind = sum(counts) < self.mean * len(counts)
        bar = min(self.most, self.mean + horizon) if behind else self.least
        return sorted((t for t, count in enumerate(counts) if count < bar), key=counts.__getitem__)


class Collection:
    """The replay buffer of the `sources`, which it numbers as in `order`.

    Among several ranks each plays and keeps its own sources, and all know how many steps each has.

    Attributes:
        returns: By each source's name, those of the whole episodes in the last `collect` that did
            their best for it.
    """

    def __init__(
        self, sources: LiveTasks, order: Sequence[int], kept: Collected | None, config: NeuralConfig
    ) -> None:
        self._sources = sources
        self._order = order
        self._kept = kept and kept.of_tasks(shards.owns)
        self._steps = kept.steps if kept else []
        self._config = config
        self._encoded: tuple[LatentEncoder, Transitions] | None = None
        self.returns: dict[str, list[float]] = {}

    def __len__(self) -> int:
        """The steps that have been taken."""
        return sum(self._steps)

    @property
    def kept(self) -> Collected:
        assert self._kept is not None
        return self._kept

    def gathered(self) -> Collected:
        """On rank 0 the rows of all ranks, for a checkpoint."""
        parts = ranks.handed_in(self.kept) if shards.count() > 1 else [self.kept]
        return Collected.join(parts) if parts[1:] else self.kept

    def encoded(self, control: TrainedControl) -> Transitions:
        """The kept rows, encoded and scaled. No row passes through the same encoder twice."""
        rows, encoder = self.kept.rows, control.encoder
        if encoder is None:
            return control.scaled(control.encoded(rows))
        done = [self._encoded[1]] if self._encoded and self._encoded[0] is encoder else []
        if len(new := rows[sum(map(len, done)) :]):
            done.append(control.encoded(new))
        self._encoded = (encoder, Transitions.join(done))
        return control.scaled(self._encoded[1])

    def collect(self, control: TrainedControl | None, tasks: int, quota: Quota) -> Iterator[int]:
        """Play the first `tasks`, those with the fewest steps first, until the `quota` is met.

        Yields the size of each chunk once it is kept. Without `control`, actions are random.
        """
        config, counts = self._config, self._counts(tasks)
        self.returns = {}
        chunk: list[Collected] = []
        interval = max(config.train_interval, int(config.train_interval_share * len(self)))
        horizon = self._sources.spec.horizon
        width = max(interval // horizon, config.min_parallel_episodes)
        width = max(-(-width // shards.count()), min(width, 2))
        while due := quota.due(counts, horizon):
            own = [*filter(shards.owns, due)][:width]
            wave = {task: counts[task] for task in own}
            played = shards.on_each(partial(self._play, control, wave, quota, chunk))
            for task, (length, value) in sorted(ChainMap(*played).items()):
                counts[task] += length
                if value is not None:
                    name = self._sources.names[self._order[task]]
                    self.returns.setdefault(name, []).append(value)
            size = sum(counts) - sum(self._counts(tasks))
            if size >= interval or not quota.due(counts, horizon):
                self._keep(chunk, tasks)
                chunk = []
                release_freed()
                yield size

    def demonstrate(self, tasks: range, samples: int) -> None:
        """Keep the user's logs of these `tasks`, and their controller's episodes."""
        sources, counts = self._sources, self._counts(tasks.stop)
        most, brief = demonstration_steps(sources, samples), self._config.settled_share > 0
        played: dict[int, list[Experience]] = {}
        own = [task for task in tasks if shards.owns(task)]

        def play() -> None:
            for task in own:
                steps = min(most, samples - counts[task])
                played[task] = demonstrate(sources, self._order[task], steps, brief)

        shards.on_each(play)
        parts = [self._collected(played, task_agnostic=False)] if any(played.values()) else []
        if (logged := sources.logged([self._order[task] for task in tasks])) is not None:
            rows = replace(logged, tasks=logged.tasks + tasks.start, num_tasks=tasks.stop)
            free = (-rows.tasks.bincount()).tolist()
            stored = replace(self._stored(rows, task_agnostic=False), dropped=free)
            parts.append(stored.of_tasks(shards.owns))
        self._keep([replace(each, demonstrated=~each.task_agnostic) for each in parts], tasks.stop)

    def add(self, steps: Mapping[int, Sequence[Experience]]) -> None:
        """Keep steps that were taken elsewhere, by task."""
        self._keep(
            [self._collected(steps, task_agnostic=False).of_tasks(shards.owns)], max(steps) + 1
        )

    def _counts(self, tasks: int) -> list[int]:
        """The steps that each of the first `tasks` has had."""
        return [*self._steps, *[0] * tasks][:tasks]

    def _play(
        self,
        control: TrainedControl | None,
        taken: Mapping[int, int],
        quota: Quota,
        chunk: list[Collected],
    ) -> dict[int, tuple[int, float | None]]:
        """Add to `chunk` an episode of each of the tasks that have `taken` so many steps.

        None exceeds the `quota`. Returns each one's length, and its return if that counts.
        """
        sources, spec = self._sources, self._sources.spec
        actors, plays = [], []
        for task, count in taken.items():
            source = self._order[task]
            rng = np.random.default_rng(derive_seed(sources.seed, sources.indices[source], count))
            actors.append(ExploringActor(control, task, spec, self._config, rng))
            brief = control is not None and rng.spawn(1)[0].random() < self._config.settled_share
            most = min(quota.most - count, (brief and quota.longest) or spec.horizon)
            plays.append(Play(source, (count,), actors[-1], most, brief))
        episodes, found = sources.episodes(plays, partial(act_together, actors)), {}
        for task, actor, play, episode in zip(taken, actors, plays, episodes, strict=True):
            whole = episode[-1].terminated or play.most != len(episode) or play.most == spec.horizon
            counts = whole and (actor.on_task or not control)
            found[task] = len(episode), full_return(episode, spec) if counts else None
            chunk.append(self._collected({task: episode}, task_agnostic=not actor.on_task))
        return found

    def _collected(
        self, steps: Mapping[int, Sequence[Experience]], task_agnostic: bool
    ) -> Collected:
        rows = transitions_of([steps.get(task, ()) for task in range(max(steps) + 1)])
        return self._stored(rows, task_agnostic)

    def _stored(self, rows: Transitions, task_agnostic: bool) -> Collected:
        if is_wide(self._sources.spec, self._config):
            rows = rows.as_bytes()
        rows = rows.to(self._sources.device)
        return Collected(rows, torch.full_like(rows.terminated, task_agnostic))

    def _keep(self, new: Sequence[Collected], tasks: int) -> None:
        """There are now at least so many `tasks`. All ranks call this together."""
        if parts := [each for each in (self._kept, *new) if each is not None]:
            joined = Collected.join(parts)
            del parts  # The old rows would otherwise be held beside two copies.
            rows = replace(joined.rows, num_tasks=max(joined.rows.num_tasks, tasks))
            self._kept = joined = replace(joined, rows=rows)
            size = math.prod(rows.observations.shape[1:]) * rows.observations.itemsize
            run = self._sources.spec.horizon
            capacity = rows_within_memory(size, len(self._order), self._config)
            self._kept = joined.thinned(max(capacity, run), run)
            if self._kept is not joined:
                self._encoded = None
        counts = shards.each(self._kept.steps if self._kept else [])
        self._steps = [*map(sum, zip_longest(*counts, fillvalue=0))]
