"""Logged transitions in memory, and writing them to a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mtrl.core.atomic import replacing
from mtrl.core.errors import InputError, check_choice
from mtrl.core.reprs import brief
from mtrl.files.csv_writer import write_csv
from mtrl.files.episodes import steps
from mtrl.files.layout import Layout
from mtrl.files.limits import MAX_COLUMNS, check_count
from mtrl.files.names import label_key, listing, quoted
from mtrl.files.typed_tables import LAYOUT_ARRAY


@dataclass(frozen=True)
class LeftOut:
    """The L last rows of episodes that have no successor: no transitions, but part of a return."""

    tasks: np.ndarray
    episodes: np.ndarray
    rewards: np.ndarray


@dataclass(frozen=True)
class Log:
    """M transitions, in their file's order unless that had to be sorted. All can be trained on.

    Attributes:
        tasks: `[M]`, int64, indices into `task_names`.
        task_names: Sorted, with "task 2" before "task 10".
        observations: `[M, *layout.observation_shape]`, float32, or float64 if that would blur them.
        actions: `[M]`, int64 as the layout numbers them, or continuous ones as `[M, m]`, float64.
        rewards: `[M]`, float64.
        next_observations: Like `observations`. A terminal row that has none repeats its own.
        terminated: `[M]`, Boolean. True where no value follows.
        truncated: `[M]`, Boolean. True where the record stops although the episode could go on.
        layout: What the observations and actions mean.
        episodes: `[M]`, int64, unique across tasks. An episode's rows are in the order of time.
        levels: `[M]`, int64, from 1.
        left_out: The rows of the file that are not among the M, if there are any.
        notes: What the user should be told about how the file was read.
        propensities: `[M]`, the probability with which each action was taken.
        has_task_column: Without one, all rows are of the task `0`.
        times: `[M]`, float64, the time column's numbers, which tell early episodes from late ones.
        unconfounded: The user's word that the actions depended on the logged observations alone.
        merges_categories: Whether categories that the layout lacks have become alike in them.
        descriptors: `[M, p]`, float64: what the user knows about each row's task.
    """

    tasks: np.ndarray
    task_names: tuple[str, ...]
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    layout: Layout
    episodes: np.ndarray | None = None
    levels: np.ndarray | None = None
    left_out: LeftOut | None = None
    notes: list[str] = field(default_factory=list)
    propensities: np.ndarray | None = None
    times: np.ndarray | None = None
    unconfounded: bool = False
    descriptors: np.ndarray | None = None
    has_task_column: bool = True
    merges_categories: bool = False

    __repr__ = brief

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def own_actions(self) -> np.ndarray:
        """`actions`, with discrete ones counted from 0."""
        return self.layout.own_action(self.actions) if self.layout.action_values else self.actions

    def rows(self, index: np.ndarray) -> "Log":
        """Some of the transitions."""
        arrays = {name: rows for name, rows in vars(self).items() if isinstance(rows, np.ndarray)}
        return replace(self, **{name: rows[index] for name, rows in arrays.items()})

    def of_tasks(self, names: Sequence[object], keep: bool = True) -> "Log":
        """The log of the tasks with these names or, without `keep`, of all the others."""
        places = {label_key(name): task for task, name in enumerate(self.task_names)}
        for name in names:
            if label_key(name) not in places:
                raise InputError(
                    f"The log has no task {quoted(str(name))}; it has {listing(self.task_names)}."
                )
        chosen = np.isin(range(len(self.task_names)), [places[label_key(n)] for n in names]) == keep
        if not chosen.any():
            raise InputError(f"No task is left of {listing(self.task_names)}.")
        numbers, rest = chosen.cumsum() - 1, self.left_out
        if rest is not None:
            own = chosen[rest.tasks]
            rest = LeftOut(numbers[rest.tasks[own]], rest.episodes[own], rest.rewards[own])
        kept = tuple(np.array(self.task_names, object)[chosen])
        renamed = replace(self, tasks=numbers[self.tasks], task_names=kept, left_out=rest)
        return renamed.rows(chosen[self.tasks])

    def all_rewards(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The task, the episode and the reward of each row, and then of each `left_out` one.

        Where episodes are unknown, each row is one.
        """
        episodes = np.arange(len(self)) if self.episodes is None else self.episodes
        if (rest := self.left_out) is None:
            return self.tasks, episodes, self.rewards
        return (
            np.concatenate([self.tasks, rest.tasks]),
            np.concatenate([episodes, rest.episodes]),
            np.concatenate([self.rewards, rest.rewards]),
        )

    def episode_returns(
        self, discount: float = 1.0, horizon: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The task `[E]` and the logged return `[E]` of each episode, in order of their numbers.

        A return counts an episode's first `horizon` rewards, those of `left_out` rows included.
        Both arrays are empty if episodes are unknown.
        """
        if self.episodes is None:
            return np.empty(0, np.int64), np.empty(0)
        tasks, episodes, rewards = self.all_rewards()
        step = steps(episodes)
        weights = float(discount) ** step * (horizon is None or step < horizon)
        _, first, index = np.unique(episodes, return_index=True, return_inverse=True)
        return tasks[first], np.bincount(index, weights * rewards)


def write_log(path: str | Path, log: Log) -> None:
    """Write the transitions of `log` to a .csv or an .npz file, atomically.

    A CSV file has the layout's column names. An .npz file has the default ones, and the layout.
    """
    path, layout = Path(path).expanduser(), log.layout
    suffix = check_choice(f"The extension of {path}", path.suffix.lower(), (".csv", ".npz"))
    names = log.task_names
    is_numbered = names == tuple(map(str, range(len(names))))
    before = {
        "task": log.tasks if is_numbered else np.array(names)[log.tasks],
        "episode": log.episodes,
        "level": log.levels,
        "propensity": log.propensities,
    }
    between = {
        "action": log.actions if layout.box else layout.name_actions(log.actions),
        "reward": log.rewards,
    }
    after = {"terminated": log.terminated, "truncated": log.truncated}
    known: dict[str, Any] = {role: array for role, array in before.items() if array is not None}
    if log.descriptors is not None:
        known |= {f"descriptor_{place}": each for place, each in enumerate(log.descriptors.T)}
    if suffix == ".npz":
        arrays: dict[str, Any] = (
            known | between | after | {LAYOUT_ARRAY: np.array(layout.to_json())}
        )
        with replacing(path) as file:
            np.savez(file, obs=log.observations, next_obs=log.next_observations, **arrays)
        return
    between = layout.action_columns(log.actions) | {layout.column("reward"): log.rewards}
    width = 2 * len(layout.columns) + len(known | between | after)
    check_count(path, "columns as CSV, so write .npz", width, MAX_COLUMNS)
    columns = {layout.column(role): array for role, array in known.items()}
    here, ahead = layout.columns, layout.next_columns
    if len(layout.observation_shape) > 1 and layout.fields[0].next_name is None:
        here = layout.fields[0].indexed
        ahead = [f"next_{name}" for name in here]
    columns |= zip(here, layout.decode(log.observations), strict=True)
    columns |= between
    columns |= zip(ahead, layout.decode(log.next_observations), strict=True)
    columns |= {layout.column(role): array.astype(np.int8) for role, array in after.items()}
    write_csv(path, columns)
