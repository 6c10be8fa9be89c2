"""Makes the rows of a table the steps of episodes: in order, and without a collector's extras."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files import collectors, ends, ordering, streams, values
from mtrl.files.cells import Cells, Text
from mtrl.files.collectors import Steps
from mtrl.files.episodes import Episodes, find_episodes
from mtrl.files.fields import Field
from mtrl.files.names import listing
from mtrl.files.schema import Schema

# Blocks that are added to the cells, so that they follow when rows are sorted or left out. They are
# each row's task, its episode's label, its time, and any final observation that followed it.
_TASK, _LABEL, _TIME, _FINAL = "task number", "label", "time", "final"


@dataclass(frozen=True)
class Reading:
    """The `cells` of the rows that are `steps`.

    Attributes:
        loose: `[M]`, the rows that did not terminate, and whose next observation nobody saw.
        episodic: Whether anything shows which rows form an episode.
        clock: The column that orders the rows, if any, and its `times [M]`.
    """

    cells: Cells
    steps: Steps
    loose: np.ndarray
    episodic: bool
    clock: str | None
    times: np.ndarray | None


@dataclass(frozen=True)
class StepReader:
    """Reads by the columns of some `roles`, and by the `following` ones of next observations.

    Attributes:
        single: Whether each row is an episode of its own.
    """

    schema: Schema
    roles: Mapping[str, str]
    fields: Sequence[Field]
    following: values.Sources | None
    episode_end: str | None
    single: bool

    @property
    def episodic(self) -> bool:
        return self.following is None or "episode" in self.roles or "time" in self.roles

    def read(self, cells: Cells) -> Reading:
        notes, path = self.schema.notes, self.schema.table.path
        cells, clock = self._ordered(self._without_padding(cells))
        cells = self._without_final_rows(cells)
        values.check_finite(cells, cells.numbers["reward"], [self.roles["reward"]])
        if not self.single and _FINAL not in cells.numbers:
            ends.check_divided(self.schema, cells, self.roles, self.following is None)
        if (labels := self._streams(cells)) is not None:
            cells = replace(cells, numbers={**cells.numbers, _LABEL: labels})
        flags = ends.flags_of(cells, self.roles)
        repeated = collectors.repeated_ends(cells.numbers[_TASK], cells.numbers[_LABEL], *flags)
        if repeated.any():
            cells = cells[~repeated]
            notes.append(
                f"{path}: {listing([self.roles['terminated']])} stays set after an episode's end, "
                f"so {repeated.sum():,} such rows and their rewards are left out."
            )
        earlier = len(notes)
        steps = self._steps(cells, clock)
        if (resets := collectors.reset_rows(steps, self.following is None)).any():
            del notes[earlier:]
            cells = cells[~resets]
            steps = self._steps(cells, clock)
            notes.append(
                f"{path}: {resets.sum():,} rows only lead from an episode's end to the next start, "
                "as under a vector env's next-step autoreset. They are left out."
            )
        loose, episodic = self._loose(cells, steps), self.episodic or labels is not None
        return Reading(cells, steps, loose, episodic, clock, cells.numbers.get(_TIME))

    def _without_padding(self, cells: Cells) -> Cells:
        column = self.roles.get("task")
        unfilled = collectors.padding(cells, values.tasks(cells, column)[0], column)
        if not unfilled.any():
            return cells
        self.schema.notes.append(
            f"{cells.table.path}: {unfilled.sum():,} last rows hold only zeros, as those of a "
            "replay buffer that is not full do. They are left out."
        )
        return cells[~unfilled]

    def _streams(self, cells: Cells) -> np.ndarray | None:
        """New labels `[M]`, if there is no column of episodes but the next observations join up."""
        if "episode" in self.roles or self.single:
            return None
        schema, ended = self.schema, np.any(ends.flags_of(cells, self.roles), 0)
        if ended.all():
            return None
        labels, anywhere = cells.numbers[_LABEL], np.ones_like(ended)
        groups = cells.numbers[_TASK] * (labels.max() + 1) + labels
        is_state = [field not in schema.flags for field in self.fields for _ in range(field.width)]

        def states(block: str, sources: values.Sources) -> np.ndarray:
            seen = values.observations(cells, block, self.fields, sources, anywhere)
            return collectors.some_numbers(seen if all(is_state) else seen[:, is_state])

        before = states("obs", schema.sources)
        if self.following is None:
            streams.refuse_turns(schema.table.path, groups, before, ended, cells.numbers.get(_TIME))
            return None
        after, unmarked = states("next_obs", self.following), "truncated" not in self.roles
        return streams.streams_of(groups, before, after, ended, breaks=unmarked)

    def _ordered(self, cells: Cells) -> tuple[Cells, str | None]:
        """The cells in the order of time, and the column that gives it."""
        schema, roles = self.schema, self.roles
        tasks = values.tasks(cells, roles.get("task"))[0]
        ended = np.any(ends.flags_of(cells, roles), 0)
        clock = ordering.clock_of(schema, cells, roles) if self.episodic else None
        times = clock and clock[1]
        labels = ordering.episode_labels(
            schema, cells, episode_columns(schema, roles), tasks, times
        )
        labels = np.arange(len(cells)) if self.single else labels
        try:
            order = clock and ordering.order_of(cells, tasks, labels, ended, clock)
        except InputError:
            if self.following is None:
                raise
            clock = order = None  # The next observations will show whether the rows are in order.
        if clock and order is not None:
            guessed = clock[0] == roles.get("time") and not schema.is_named("time")
            if not ordering.mends(schema, cells, clock, guessed, order, tasks, labels, ended):
                clock = order = None
        added = {_TASK: tasks, _LABEL: labels} | ({_TIME: clock[1]} if clock else {})
        cells = replace(cells, numbers={**cells.numbers, **added})
        if clock and order is not None:
            schema.notes.append(
                f"{schema.table.path}: the rows were ordered by {listing(clock[:1])}."
            )
            return cells[order], clock[0]
        if "episode" in roles:
            ordering.check_direction(cells, tasks, labels, ended)
        return cells, clock[0] if clock else None

    def _without_final_rows(self, cells: Cells) -> Cells:
        """Each gives its observation and its flags to the row before it."""
        tasks, labels = cells.numbers[_TASK], cells.numbers[_LABEL]
        final = collectors.final_rows(cells, self.roles.get("action"), tasks, labels)
        if not final.any():
            return cells
        following = find_episodes(tasks, labels, final).successors
        last = np.flatnonzero((following >= 0) & final[following])
        seen = values.observations(cells, "obs", self.fields, self.schema.sources, None)
        shown = np.full_like(seen, np.nan)
        shown[last] = seen[following[last]]
        texts = dict(cells.texts)
        for role, flags in zip(ends.FLAGS, ends.flags_of(cells, self.roles), strict=True):
            flags[last] |= flags[following[last]]
            if role in self.roles:
                texts[self.roles[role]] = Text(["0", "1"], flags.astype(int))
        self.schema.notes.append(
            f"{cells.table.path}: {final.sum():,} rows have neither an action nor a reward. Each "
            "is taken for the final observation of its episode."
        )
        return replace(cells, numbers={**cells.numbers, _FINAL: shown}, texts=texts)[~final]

    def _episodes(self, cells: Cells, clock: str | None) -> Episodes:
        schema, roles = self.schema, self.roles
        ended = np.any(ends.flags_of(cells, roles), 0) | _has_final(cells)
        episodes = find_episodes(cells.numbers[_TASK], cells.numbers[_LABEL], ended)
        if episodes.splits and "episode" in roles:
            schema.notes.append(
                f"{schema.table.path}: {episodes.splits:,} episodes go on after a row that ends "
                "them; what follows counts as a new episode."
            )
        if clock and self.following is None:
            timed = (clock, cells.numbers[_TIME])
            ordering.check_complete(schema, cells, timed, episodes, clock == roles.get("level"))
        return episodes

    def _steps(self, cells: Cells, clock: str | None) -> Steps:
        schema, roles, following = self.schema, self.roles, self.following
        episodes = self._episodes(cells, clock)
        marks_ends = self.episodic and (following is None or "terminated" not in roles)
        flags = ends.settled(schema, cells, roles, episodes, marks_ends, self.episode_end)
        before = values.observations(cells, "obs", self.fields, schema.sources, None)
        if following is None:
            after = before[np.where(episodes.last, np.arange(len(cells)), episodes.successors)]
            if (shown := _has_final(cells)).any():
                after[shown] = cells.numbers[_FINAL][shown]
        else:
            after = values.observations(cells, "next_obs", self.fields, following, flags[0])
            gaps = np.isnan(after).any(1)
            after[gaps] = before[gaps]
        rewards = cells.numbers["reward"][:, 0]
        return Steps(cells.numbers[_TASK], episodes, before, after, rewards, *flags)

    def _loose(self, cells: Cells, steps: Steps) -> np.ndarray:
        notes, path, last = self.schema.notes, self.schema.table.path, steps.episodes.last
        if self.following is not None:
            collectors.refuse_aliases(path, steps)
            loose: np.ndarray = collectors.reset_successors(steps)
            if loose.any():
                notes.append(
                    f"{path}: {loose.sum():,} cut-off rows have the next episode's first "
                    "observation as their next one, as under a vector env's same-step autoreset. "
                    "They count only towards logged returns."
                )
            return loose
        last = last & ~_has_final(cells)
        loose = last & ~steps.terminated
        if self.single:
            notes.append(f"{path} has no episodes, so each row is taken for a single decision.")
        elif not steps.terminated.all():
            notes.append(
                f"{path}: next observations were derived within episodes. {last.sum():,} of "
                f"{len(cells):,} rows had no successor: {last.sum() - loose.sum():,} are terminal, "
                f"and {loose.sum():,} were cut off and count only towards logged returns."
            )
        return np.asarray(loose)


def episode_columns(schema: Schema, roles: Mapping[str, str]) -> list[str]:
    """Those that together name a row's episode. Each env may count its own."""
    if "episode" not in roles:
        return []
    env = schema.env_column(roles["episode"])
    return [roles["episode"], *([env] if env else [])]


def _has_final(cells: Cells) -> np.ndarray:
    """`[M]`: the rows that a final observation followed."""
    if _FINAL not in cells.numbers:
        return np.zeros(len(cells), bool)
    return np.asarray(~np.isnan(cells.numbers[_FINAL][:, 0]))
