"""Puts the rows of each episode in the order of time, and checks that they follow each other."""

from collections.abc import Mapping, Sequence

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files import values
from mtrl.files.cells import Cells
from mtrl.files.episodes import Episodes, find_episodes
from mtrl.files.names import column_key, label_key, natural_order, quoted
from mtrl.files.schema import Schema
from mtrl.files.times import lacks_dates, moments

_ASK_FOR_ORDER = (
    "Name a column that gives the order, such as a step or a time, in env.columns.time."
)
# So many episodes that all begin with their last row are no accident.
_TELLING = 10
_HALF_A_DAY = 12 * 3600


def clock_of(
    schema: Schema, cells: Cells, roles: Mapping[str, str]
) -> tuple[str, np.ndarray] | None:
    """The column that orders the rows, and its numbers `[M]`."""
    named = schema.is_named("time")
    if "level" in roles and not (named and "time" in roles):
        return roles["level"], values.levels(cells, roles["level"])
    if "time" not in roles:
        return None
    try:
        return roles["time"], moments(cells, roles["time"])
    except InputError as error:
        if named:
            raise
        schema.notes.append(f"{error} So that column does not order the rows.")
        return None


def episode_labels(
    schema: Schema,
    cells: Cells,
    columns: Sequence[str],
    tasks: np.ndarray,
    times: np.ndarray | None,
) -> np.ndarray:
    """A number `[M]` for each episode's label. Files may each count theirs from the start."""
    labels, table = np.zeros(len(cells), np.int64), cells.table
    for column in columns:
        cells.require(column, bool, "the name or number of an episode")
        cells.check_thousands(column)
        keys = [label_key(value) for value in cells.texts[column].values]
        places = {key: place for place, key in enumerate(natural_order(keys))}
        labels *= len(keys)
        labels += np.array([places[key] for key in keys])[cells.texts[column].codes]
    if table.part_column is None:
        return labels
    own = labels + (labels.max() + 1) * cells.texts[table.part_column].codes
    if _count(tasks, own) == _count(tasks, labels):
        return labels
    spanning = times is not None and _count(tasks, labels, times) == len(cells)
    reading = "go on from one" if spanning else "start anew in each"
    schema.notes.append(f"{table.path}: episodes are taken to {reading} {table.part_column}.")
    return labels if spanning else own


def order_of(
    cells: Cells,
    tasks: np.ndarray,
    labels: np.ndarray,
    ended: np.ndarray,
    clock: tuple[str, np.ndarray],
) -> np.ndarray | None:
    """The rows `[M]` by task, episode and time, or None if each episode's are in order already."""
    column, times = clock
    order = np.lexsort((times, labels, tasks))
    same = (np.diff(tasks[order]) == 0) & (np.diff(labels[order]) == 0)
    if (np.diff(order)[same] > 0).all():
        return None
    tied = same & (np.diff(times[order]) == 0)
    if not tied.any():
        return order
    # A label that is used again has the same steps again, and then only the flags tell them apart.
    following = find_episodes(tasks, labels, ended).successors
    if (times[following] >= times)[following >= 0].all():
        return None
    problem = (
        "another row of the episode has the same value, and the rows are out of order. Name a "
        "finer column in env.columns.time, or the episode's in env.columns.episode."
    )
    raise cells.error(order[1:][tied][0], column, problem)


def mends(
    schema: Schema,
    cells: Cells,
    clock: tuple[str, np.ndarray],
    guessed: bool,
    order: np.ndarray,
    tasks: np.ndarray,
    labels: np.ndarray,
    ended: np.ndarray,
) -> bool:
    """Whether to put the rows in the `clock`'s `order`, going by the flags and next observations.

    A `guessed` column may be a duration or a countdown, and a named one may lack the date.
    """
    column, times = clock
    if lacks_dates(cells, column):
        episodes = find_episodes(tasks, labels, ended)
        changes = (times[episodes.successors] - times)[~episodes.last]
        if (changes < -_HALF_A_DAY).any():
            problem = f"{cells.table.path}: {quoted(column)} has no date, and may pass midnight"
            if not guessed and ((changes < 0) & (changes >= -_HALF_A_DAY)).any():
                raise InputError(f"{problem}, so it cannot put these rows in order. Add the date.")
            schema.notes.append(f"{problem}, so the rows keep the file's order.")
            return False

    def faults(rows: np.ndarray) -> int:
        episodes = find_episodes(tasks[rows], labels[rows], ended[rows])
        if "next_obs" not in cells.numbers:
            return episodes.splits
        before, after = rows[~episodes.last], rows[episodes.successors[~episodes.last]]
        chained = (cells.numbers["next_obs"][before] == cells.numbers["obs"][after]).all(1)
        return episodes.splits + len(rows) - int(chained.sum())

    gain = faults(np.arange(len(order))) - faults(order)
    if gain < 0 and not guessed and "next_obs" not in cells.numbers:
        raise InputError(
            f"{cells.table.path}: in the order of {quoted(column)}, episodes go on after their "
            "end, and in the file's order they do not. Check that column, which may lack the date."
        )
    if gain < 0 or (gain == 0 and guessed and column_key(column) == "time"):
        schema.notes.append(
            f"{cells.table.path}: {quoted(column)} does not rise within episodes, but nothing else "
            "shows the rows to be out of order, so they keep the file's."
            + " To sort by it, name it in env.columns.time."
            * (gain == 0)
        )
        return False
    return True


def check_direction(cells: Cells, tasks: np.ndarray, labels: np.ndarray, ended: np.ndarray) -> None:
    """Refuse episodes whose flags show that they are newest first."""
    whole = find_episodes(tasks, labels, np.zeros_like(ended))
    first = whole.first
    if (ended & first & ~whole.last).sum() >= _TELLING and not (ended & ~first).any():
        raise _backward(cells)


def is_chained(cells: Cells, episodes: Episodes, before: np.ndarray, after: np.ndarray) -> bool:
    """Whether most rows start `before [M, n]` where their episode's last row ended `after`."""
    rows = np.flatnonzero(~episodes.last)
    rows = rows[:: max(len(rows) // 2000, 1)]
    forward, backward = (
        np.isclose(after[one], before[other], 1e-6, 0).all(1).sum()
        for one, other in ((rows, episodes.successors[rows]), (episodes.successors[rows], rows))
    )
    if backward > forward and backward >= max(0.9 * len(rows), _TELLING):
        raise _backward(cells)
    return bool(2 * forward >= len(rows))


def unchained(cells: Cells) -> str:
    """The note for a file that is not `is_chained`."""
    return (
        f"{cells.table.path}: most rows do not start where the one before them ended, so episodes "
        f"are unknown. {_ASK_FOR_ORDER} If several envs wrote them, name the column that tells "
        "those apart in env.columns.episode."
    )


def check_complete(
    schema: Schema, cells: Cells, clock: tuple[str, np.ndarray], episodes: Episodes, levels: bool
) -> None:
    """After a missing row, the next one would not hold the next observation."""
    (column, times), rows = clock, np.flatnonzero(~episodes.last)
    following = episodes.successors[rows]
    steps = times[following] - times[rows]
    if levels:
        for place in np.flatnonzero(steps != 1)[:1]:
            problem = (
                f"level {times[following[place]]} follows level {times[rows[place]]} of the same "
                "episode. To derive next observations, an episode's rows must be complete."
            )
            raise cells.error(following[place], column, problem)
    elif len(steps) and 0 < (jumps := steps > 1.5 * np.median(steps)).mean() < 0.1:
        schema.notes.append(
            f"{cells.place(following[jumps][0], column)}: {quoted(column)} jumps here, and in "
            f"{jumps.sum():,} rows in all. If rows are missing, start a new episode after each gap."
        )
    elif len(steps) and 0 < (ties := steps == 0).mean() < 0.5:
        schema.notes.append(
            f"{cells.place(following[ties][0], column)}: {quoted(column)} stands still here, and "
            f"in {ties.sum():,} rows in all. Each counts as a step, so delete any duplicates."
        )


def _backward(cells: Cells) -> InputError:
    return InputError(f"{cells.table.path} seems to have the newest rows first. {_ASK_FOR_ORDER}")


def _count(*columns: np.ndarray) -> int:
    """How many distinct rows the `columns` have."""
    order = np.lexsort(columns)
    return 1 + int(np.any([np.diff(column[order]) != 0 for column in columns], 0).sum())
