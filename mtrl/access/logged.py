"""Tasks that are known through a log of their transitions alone."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mtrl.access.journal import Journal
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError
from mtrl.core.simulator import Spec
from mtrl.data.reused import Reused
from mtrl.files import Layout, Log
from mtrl.files.episodes import steps
from mtrl.linalg.distinct import fingerprints
from mtrl.linalg.sizes import spaced

# An interval needs so many independent units. Fewer episodes are cut into about so many blocks.
FEWEST_UNITS, _BLOCKS = 20, 30
# A target's policy is planned on about so many rows at most. Its few weights need no more.
PLANNED_ROWS = 200_000
# Joins a task's fingerprint of format 1 to a finer one.
REFINED = " refined by "


@dataclass(frozen=True)
class Episodes:
    """Logged transitions, with the episodes and levels that they belong to.

    Attributes:
        units: `[M]`, from 0. Rows of one unit depend on each other: an episode, a long block of
            one, or a single row.
        first: `[M]`, Boolean: the rows whose states stand for the start distribution.
        stages: `[M]`, the level whose dynamics each row follows, or all 1.
        returns: `[M]`, what the next H steps paid from each of the `first` rows.
        complete: `[M]`, whether those were all seen, or the episode terminated before.
        episodes: `[M]`, each row's episode. Where they are unknown, each row is one.
        ranks: `[M]`, each row's place in time: by the time column, and else in the file.
        propensities: `[M]`, if they were logged.
        unconfounded: The user's word that the actions depended on the observations alone.
        merges_categories: Whether the rows have lost a part of those. See `Log`.
        descriptors: `[M, p]`, those of each row's task, if any.
    """

    rows: Transitions
    units: Tensor
    first: Tensor
    stages: Tensor
    returns: Tensor
    complete: Tensor
    episodes: Tensor
    ranks: Tensor
    propensities: Tensor | None = None
    unconfounded: bool = False
    descriptors: Tensor | None = None
    merges_categories: bool = False

    @classmethod
    def of(cls, log: Log, path: str | Path, spec: Spec, device: torch.device) -> "Episodes":
        log = replace(log, actions=log.own_actions)
        names = ("tasks", "observations", "actions", "rewards", "next_observations", "terminated")
        columns = {name: torch.as_tensor(getattr(log, name), device=device) for name in names}
        rows = Transitions(**columns, num_tasks=len(log.task_names))
        stages = stages_of(log.levels, len(log), path, spec).numpy()
        units, first, returns, complete = _pieces(log, spec)
        places = np.arange(len(log))
        marks = {
            "units": units,
            "first": first & (stages == 1),
            "stages": stages,
            "returns": returns,
            "complete": complete,
            "episodes": places if log.episodes is None else log.episodes,
            "ranks": places if log.times is None else log.times.argsort(kind="stable").argsort(),
        }
        if log.propensities is not None:
            marks["propensities"] = log.propensities
        if log.descriptors is not None:
            marks["descriptors"] = log.descriptors
        tensors = {name: torch.as_tensor(mark, device=device) for name, mark in marks.items()}
        merged = log.merges_categories
        return cls(rows=rows, unconfounded=log.unconfounded, merges_categories=merged, **tensors)

    def __getitem__(self, index: Tensor) -> "Episodes":
        marks = {name: mark[index] for name, mark in vars(self).items() if torch.is_tensor(mark)}
        return replace(self, rows=self.rows[index], **marks)  # type: ignore[arg-type]

    def of_task(self, task: int) -> "Episodes":
        """One task's rows, as the only task."""
        own = self[self.rows.tasks == task]
        _, units = own.units.unique(return_inverse=True)
        return replace(own, rows=own.rows.of_tasks(task), units=units)

    def data(self, spec: Spec) -> Reused:
        known = self.descriptors
        if known is not None:
            by_task = known.new_zeros(self.rows.num_tasks, known.shape[1])
            known = by_task.index_put_((self.rows.tasks,), known)
        if not spec.level_dependent:
            return Reused(spec, self.rows, descriptors=known)
        stages = {h: self.rows[self.stages == h] for h in self.stages.unique().tolist()}
        return Reused(spec, stages, descriptors=known)


class Logged:
    """The tasks of the `log` that was read from `path`. See `Access`.

    Of `targets`, `open` gives at most about `PLANNED_ROWS` each.
    """

    def __init__(
        self, log: Log, path: str, spec: Spec, device: torch.device, targets: bool = False
    ) -> None:
        self._most = PLANNED_ROWS if targets and spec.box is None else len(log)
        self.log, self.path, self.spec, self.device = log, path, spec, device
        self.indices = list(range(len(log.task_names)))
        self.episodes = Episodes.of(log, path, spec, device)
        self.open()  # A missing level is refused now.

    def fingerprints(self) -> list[str]:
        """Two digests of each task's rows, which do not depend on their order.

        Format 1 has only the first, which cannot tell an observation from its permutations.
        """
        log, rows = self.log, self.episodes.rows
        flat = log.observations.reshape(len(log), -1)
        actions = log.actions.reshape(len(log), -1).sum(1)
        sums = flat.sum(1, dtype=np.float64) + np.pi * actions + np.e * log.rewards
        sums += np.sqrt(2) * log.next_observations.reshape(len(log), -1)[:, 0]
        columns = (rows.observations, rows.actions, rows.rewards, rows.next_observations)
        hashes = [fingerprints(each.reshape(len(rows), -1)).cpu().numpy() for each in columns]
        keys = np.stack(hashes, 1) @ np.array([1, 3, 5, 7]) ** 11
        both = _digests(sums, log.tasks), _digests(keys, rows.tasks.cpu().numpy())
        return list(map(REFINED.join, zip(*both, strict=True)))

    def observations(self, levels: Sequence[int], count: int) -> Tensor:
        """Evenly spaced rows. A log may be thin at any one level, so all of them count."""
        return spaced(self.episodes.rows.observations, count)

    def open(self, journal: Journal | None = None) -> Reused:
        data = self.episodes.data(self.spec).thinned(self._most)
        return data.shard(range(self.indices[0], self.indices[-1] + 1))

    def part(self, places: range) -> "Logged":
        view = copy.copy(self)
        view.indices = list(places)
        return view

    def untried(self) -> np.ndarray:
        """Whether each task's log lacks each action, `[T, A]`. For continuous ones A is 0."""
        if self.spec.box is not None:
            return np.ones((len(self.indices), 0), bool)
        untried = np.ones((len(self.indices), self.spec.num_actions), bool)
        untried[self.log.tasks, self.log.own_actions] = False
        return untried

    def notes(self) -> list[str]:
        """What the user should know about the file."""
        notes, names = list(self.log.notes), self.log.task_names
        notes += self._endings()
        if self.spec.box is not None:
            return notes
        if np.bincount(self.log.tasks).max() > self._most:
            notes.append(
                f"{self.path}: a policy is planned on {self._most:,} random rows of a task."
            )
        for action, untried in zip(self.log.layout.labels, self.untried().T, strict=True):
            if lacking := [names[task] for task in np.flatnonzero(untried)]:
                more = f" and {len(lacking) - 3} more" if lacking[3:] else ""
                tasks = ", ".join(lacking[:3]) + more
                notes.append(f"{self.path} never takes action {action} in task {tasks}.")
        return notes

    def starts(self) -> list[str]:
        """Notes on where an estimate starts, if not where the log's episodes do."""
        if self.log.episodes is None:
            return [
                f"{self.path} has no episodes, so the estimated value starts from all its states."
            ]
        if self.episodes.first.sum() <= len(np.unique(self.log.episodes)):
            return []
        return [
            f"{self.path} has fewer than {FEWEST_UNITS} episodes, so the estimated value and the "
            f"logged return start anew every {self.spec.horizon} steps along them."
        ]

    def _endings(self) -> list[str]:
        if self.log.episodes is None or self.spec.level_dependent:
            return []
        step = steps(self.log.episodes)
        last = (step == step.max()) & (step > 0)
        if last.sum() < FEWEST_UNITS or not self.log.terminated[last].all():
            return []
        return [
            f"{self.path}: all episodes that reach step {step.max() + 1:,} terminate there. Unless "
            "the observation shows the step, that looks like chance, and biases the estimate. Mark "
            "a time limit as truncated, or with env.episode_end=cutoff."
        ]


def spec_of(layout: Layout, horizon: int) -> Spec:
    """That of undiscounted tasks whose logs have this `layout`."""
    shape, count = layout.observation_shape, layout.num_actions
    return Spec(shape, count, horizon, box=layout.box, flags=layout.flags)


def _digests(keys: np.ndarray, tasks: np.ndarray) -> list[str]:
    parts = np.split(keys[np.lexsort((keys, tasks))], np.bincount(tasks).cumsum()[:-1])
    return [hashlib.blake2b(part.tobytes(), digest_size=12).hexdigest() for part in parts]


def _pieces(log: Log, spec: Spec) -> tuple[np.ndarray, ...]:
    """The `units`, `first`, `returns` and `complete` of `Episodes`.

    A task with too few episodes, such as one that never stops, starts anew after every H steps.
    """
    size, horizon, (tasks, episodes, rewards) = len(log), spec.horizon, log.all_rewards()
    ended = np.pad(log.terminated, (0, len(tasks) - size))
    step = steps(episodes)
    few = np.bincount(tasks, step == 0) < FEWEST_UNITS * (not spec.level_dependent)
    piece = step // horizon * few[tasks]
    step, span = step - piece * horizon, piece.max() + 1
    index = np.unique(episodes * span + piece, return_inverse=True)[1]
    within = step < horizon
    returns = np.bincount(index, rewards * within * float(spec.discount) ** step)[index]
    complete = (np.bincount(index, within & (ended | (step == horizon - 1))) > 0)[index]
    first = (step == 0) & (complete | (piece == 0))
    piece -= (piece > 0) & ~complete  # What is left at the end joins the piece before it.
    block = piece // np.maximum(np.bincount(tasks, first) // _BLOCKS, 1).astype(int)[tasks]
    units = np.unique((episodes * span + block)[:size], return_inverse=True)[1]
    return units, first[:size], returns[:size], complete[:size]


def stages_of(levels: np.ndarray | None, rows: int, path: str | Path, spec: Spec) -> Tensor:
    """The level `[rows]` whose dynamics each row of a file follows."""
    if not spec.level_dependent:
        return torch.ones(rows, dtype=torch.int64)
    if levels is None or levels.max() > spec.horizon:
        found = "no level column" if levels is None else f"levels up to {levels.max()}"
        raise InputError(
            f"{path} has {found}; level-dependent dynamics need levels from 1 to {spec.horizon}."
        )
    return torch.as_tensor(levels)
