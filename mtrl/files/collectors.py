"""The habits of programs that collect logs, each of which leaves rows that are no transitions.

- A last row holds only the final observation, with neither an action nor a reward.
- A termination's flag stays set until the time limit.
- Under next-step autoreset, a row of reward 0 leads from an episode's end to the next start.
- Under same-step autoreset, a cut-off row's next observation is the next episode's first.
- An env overwrites one array, so that each observation equals its own next one.
- A replay buffer that is not full ends in rows of zeros.
"""

from dataclasses import dataclass

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.cells import Cells
from mtrl.files.episodes import Episodes, find_episodes

# A habit shows in at least so many episodes, and in this share of those where it could.
_FEWEST, _MOST = 5, 0.8
# A reset is so many times as long as nearly all ordinary steps.
_JUMP = 3.0
# The numbers that a row of padding has as 0.
_BLOCKS = ("reward", "action", "obs", "next_obs")
# Steps are compared in at most so many rows and numbers.
_ROWS, _NUMBERS = 2000, 1000


@dataclass(frozen=True)
class Steps:
    """M rows in the order of time: their `tasks`, `rewards` and flags `[M]`, and observations.

    Attributes:
        before: `[M, n]`. So is `after`, which in a log without next observations is derived.
    """

    tasks: np.ndarray
    episodes: Episodes
    before: np.ndarray
    after: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    @property
    def ended(self) -> np.ndarray:
        ended: np.ndarray = self.terminated | self.truncated
        return ended

    @property
    def openings(self) -> np.ndarray:
        """The first row of each task, before which no episode can have ended."""
        return np.unique(self.tasks, return_index=True)[1]


def final_rows(
    cells: Cells, action: str | None, tasks: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """`[M]`: the rows that only show where the row before them led."""
    blank: np.ndarray = np.isnan(cells.numbers["reward"][:, 0])
    if not blank.any():
        return blank
    blank &= cells.empty(action) if action else np.isnan(cells.numbers["action"]).all(1)
    final: np.ndarray = blank & ~find_episodes(tasks, labels, blank).first
    # Amid an episode with a label, such a row is a gap.
    gaps = final & ~find_episodes(tasks, labels, np.zeros_like(blank)).last
    reused = final.sum() >= _FEWEST and gaps.sum() >= _MOST * final.sum()
    return final if reused else final & ~gaps


def padding(cells: Cells, tasks: np.ndarray, skipped: str | None) -> np.ndarray:
    """`[M]`: each task's last rows, if they hold only zeros for far longer than any others do.

    The `skipped` column is that of the task.
    """
    blank = np.ones(len(cells), bool)
    for block in (cells.numbers[key] for key in _BLOCKS if key in cells.numbers):
        blank[blank] = ~block[blank].any(1)
    for column in {*cells.texts} - {skipped, cells.table.part_column} if blank.any() else ():
        blank &= cells.convert(column, lambda value: value.lower() in ("0", "false"), "")
    if not blank.any():
        return blank
    runs = find_episodes(tasks, np.zeros_like(tasks), ~blank)
    trailing = np.isin(runs.numbers, runs.numbers[runs.last & blank])
    lengths = np.bincount(runs.numbers)[runs.numbers]
    longest = max(_FEWEST, 3 * lengths[~trailing].max(initial=0))
    return np.asarray(trailing & (lengths > longest) & (lengths < np.bincount(tasks)[tasks]))


def repeated_ends(
    tasks: np.ndarray, labels: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
) -> np.ndarray:
    """`[M]`: the rows after a termination whose flag stays set until the episode is cut off."""
    whole = find_episodes(tasks, labels, truncated)
    repeated = np.zeros_like(terminated)
    repeated[whole.successors[terminated & ~whole.last]] = True
    if terminated.all() or len(np.unique(whole.numbers[repeated])) < _FEWEST:
        return np.zeros_like(repeated)
    return repeated if terminated[repeated].all() else np.zeros_like(repeated)


def reset_rows(steps: Steps, derived: bool) -> np.ndarray:
    """`[M]`: the rows in which a vector env only reset, whatever their action was."""
    openings, ended = steps.openings, steps.ended
    suspects: np.ndarray = steps.episodes.first & ~ended & (steps.rewards == 0)
    rows = np.flatnonzero(suspects)
    suspects[rows] = _after_an_end(steps, rows, derived)
    rows = np.flatnonzero(suspects)
    if len(rows) < max(_FEWEST, _MOST * (ended.sum() - len(openings))):
        return np.zeros_like(suspects)
    varied = len(np.unique(_some(steps.before[rows[:_ROWS]]), axis=0)) > 2
    seldom_zero = (steps.rewards[~suspects] == 0).mean() < 0.5 and steps.rewards[openings].all()
    if _resets(steps, rows) or (varied and seldom_zero and not derived):
        return suspects
    return np.zeros_like(suspects)


def reset_successors(steps: Steps) -> np.ndarray:
    """`[M]`: the cut-off rows whose next observation is that of a reset."""
    cut: np.ndarray = steps.truncated & ~steps.terminated
    rows = np.flatnonzero(cut)
    starts = {row.tobytes() for row in steps.before[steps.episodes.first]}
    known = sum(row.tobytes() in starts for row in steps.after[rows])
    usual = known >= max(_FEWEST, _MOST * (len(rows) - len(steps.openings)))
    return cut if usual and _resets(steps, rows) else np.zeros_like(cut)


def refuse_aliases(path: object, steps: Steps) -> None:
    """Refuse observations that never change in a step, but do from one step to the next."""
    rows = np.flatnonzero(~steps.episodes.last)
    rows = rows[:: len(rows) // _ROWS + 1]
    moved = (steps.before[steps.episodes.successors[rows]] != steps.before[rows]).any(1)
    if moved.sum() >= 2 * _FEWEST and (steps.before[rows] == steps.after[rows]).all():
        raise InputError(
            f"{path}: each observation equals its next one, although they change from row to row. "
            "That happens where an env overwrites one array, and the observation before each "
            "action is then lost. Copy it before calling step. If the rows are single decisions, "
            "mark each as terminated."
        )


def _after_an_end(steps: Steps, rows: np.ndarray, derived: bool) -> list[bool]:
    """Whether an earlier episode of the task ended and, if that is logged, where these are."""

    def key(row: int, observations: np.ndarray) -> tuple[int, bytes]:
        return steps.tasks[row], b"" if derived else observations[row].tobytes()

    ends = np.flatnonzero(steps.ended)[::-1] if len(rows) else rows
    earliest = {key(end, steps.after): end for end in ends}
    return [earliest.get(key(row, steps.before), row) < row for row in rows]


def _resets(steps: Steps, rows: np.ndarray) -> bool:
    """Whether these `rows` jump as no others do, or lead from afar to where the tasks begin."""
    others = np.setdiff1d(np.flatnonzero(~steps.episodes.last), rows)
    if not len(others):
        return False
    others, rows = (each[:: len(each) // _ROWS + 1] for each in (others, rows))
    scale = _some(steps.before[others]).std(0) + 1e-9

    def distances(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm((_some(start) - _some(end)) / scale, axis=1))

    def jumps(chosen: np.ndarray) -> np.ndarray:
        return distances(steps.before[chosen], steps.after[chosen])

    ordinary = max(np.quantile(jumps(others), 0.9), np.median(jumps(steps.openings)))
    home = steps.before[steps.openings].mean(0, keepdims=True)
    away, back = (distances(each[rows], home).mean() for each in (steps.before, steps.after))
    return bool(np.median(jumps(rows)) > _JUMP * ordinary > 0 or _JUMP * back < away)


def some_numbers(observations: np.ndarray) -> np.ndarray:
    """A view of `[M, n]` with few enough columns to compare."""
    return observations[:, :: observations.shape[1] // _NUMBERS + 1]


def _some(observations: np.ndarray) -> np.ndarray:
    return some_numbers(observations).astype(float)
