"""The steps of live sources, which are collected a share at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor

from mtrl.access.demonstrations import demonstrate, demonstration_steps
from mtrl.access.episodic import LiveTasks, Play
from mtrl.core.batches import Transitions
from mtrl.core.episodes import full_return
from mtrl.core.experience import Experience, transitions_of
from mtrl.core.memory import release_freed
from mtrl.core.seeding import derive_seed, stream
from mtrl.models.neural.behaviour import ExploringActor, act_together
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.encoder import LatentEncoder, is_wide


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


class Collection:
    """The replay buffer of the `sources`, which it numbers as in `order`.

    Attributes:
        returns: By each source's name, those of the whole episodes in the last `collect` that did
            their best for it.
    """

    def __init__(
        self, sources: LiveTasks, order: Sequence[int], kept: Collected | None, config: NeuralConfig
    ) -> None:
        self._sources = sources
        self._order = order
        self._kept = kept
        self._config = config
        self._encoded: tuple[LatentEncoder, Transitions] | None = None
        self.returns: dict[str, list[float]] = {}

    def __len__(self) -> int:
        """The steps that have been taken."""
        return sum(self._kept.steps) if self._kept else 0

    @property
    def kept(self) -> Collected:
        assert self._kept is not None
        return self._kept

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

    def collect(
        self, control: TrainedControl | None, tasks: int, share: int, limit: int
    ) -> Iterator[int]:
        """Play each of the first `tasks` until it has had its `share` of steps, or at most `limit`.

        Yields the size of each chunk once it is kept. Without `control`, actions are random.
        """
        config = self._config
        counts = self._counts(tasks)
        self.returns = {}
        chunk: list[Collected] = []
        interval = max(config.train_interval, int(config.train_interval_share * len(self)))
        width = max(interval // self._sources.spec.horizon, config.min_parallel_episodes)
        while behind := [task for task in range(tasks) if counts[task] < share]:
            for start in range(0, len(behind), width):
                wave = behind[start : start + width]
                played = self._play(control, {task: counts[task] for task in wave}, limit)
                for task, episode in zip(wave, played, strict=True):
                    counts[task] += len(episode.rows)
                chunk += played
                size = sum(len(each.rows) for each in chunk)
                if size >= interval or min(counts) >= share:
                    self._keep(chunk)
                    chunk = []
                    release_freed()
                    yield size

    def demonstrate(self, tasks: range, samples: int) -> None:
        """Keep the user's logs of these `tasks`, and their controller's episodes."""
        sources, counts = self._sources, self._counts(tasks.stop)
        most = demonstration_steps(sources, samples)
        played = {
            t: demonstrate(
                sources,
                self._order[t],
                min(most, samples - counts[t]),
                self._config.settled_share > 0,
            )
            for t in tasks
        }
        parts = [self._collected(played, task_agnostic=False)] if any(played.values()) else []
        if (logged := sources.logged([self._order[task] for task in tasks])) is not None:
            rows = replace(logged, tasks=logged.tasks + tasks.start, num_tasks=tasks.stop)
            free = (-rows.tasks.bincount()).tolist()
            parts.append(replace(self._stored(rows, task_agnostic=False), dropped=free))
        if parts:
            self._keep([replace(each, demonstrated=~each.task_agnostic) for each in parts])

    def add(self, steps: Mapping[int, Sequence[Experience]]) -> None:
        """Keep steps that were taken elsewhere, by task."""
        self._keep([self._collected(steps, task_agnostic=False)])

    def _counts(self, tasks: int) -> list[int]:
        """The steps that each of the first `tasks` has had."""
        return [*(self._kept.steps if self._kept else ()), *[0] * tasks][:tasks]

    def _play(
        self, control: TrainedControl | None, taken: Mapping[int, int], limit: int
    ) -> list[Collected]:
        """An episode of each of the tasks that have `taken` so many steps, up to the `limit`."""
        sources, spec = self._sources, self._sources.spec
        actors, plays = [], []
        for task, count in taken.items():
            source = self._order[task]
            rng = np.random.default_rng(derive_seed(sources.seed, sources.indices[source], count))
            actors.append(ExploringActor(control, task, spec, self._config, rng))
            brief = control is not None and rng.spawn(1)[0].random() < self._config.settled_share
            plays.append(Play(source, (count,), actors[-1], limit - count, brief))
        episodes = sources.episodes(plays, partial(act_together, actors))
        collected, names = [], sources.names
        for task, actor, episode in zip(taken, actors, episodes, strict=True):
            left = limit - taken[task]
            whole = episode[-1].terminated or left > len(episode) or left >= spec.horizon
            if whole and (actor.on_task or not control):
                name = names[self._order[task]]
                self.returns.setdefault(name, []).append(full_return(episode, spec))
            collected.append(self._collected({task: episode}, task_agnostic=not actor.on_task))
        return collected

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

    def _keep(self, new: Sequence[Collected]) -> None:
        parts = [self._kept, *new] if self._kept else new
        rows = Transitions.join([each.rows for each in parts])
        joined = Collected(
            rows=rows,
            task_agnostic=torch.cat([each.task_agnostic for each in parts]),
            dropped=[*map(sum, zip_longest(*(each.dropped for each in parts), fillvalue=0))],
            demonstrated=torch.cat([each.shown for each in parts]),
        )
        del parts  # The old rows would otherwise be held beside two copies.
        self._kept = joined
        run = self._sources.spec.horizon
        capacity = rows_within_memory(rows.observations[0].nbytes, len(self._order), self._config)
        self._kept = joined.thinned(max(capacity, run), run)
        if self._kept is not joined:
            self._encoded = None


def rows_within_memory(observation_bytes: int, sources: int, config: NeuralConfig) -> int:
    """How many of each source `replay_memory` holds. A row has two observations."""
    return int(config.replay_memory * 2**30) // (2 * observation_bytes * sources)
