"""Finds the stream of steps that each row belongs to, where no column names the episodes.

A replay buffer has one env's steps in order, or those of k envs in turn. Next observations show
which, as each row then starts where the row k places before it ended.
"""

import numpy as np

from mtrl.core.errors import InputError
from mtrl.files.episodes import steps

_ENVS = 64  # The most that take turns.
# They are sought in about so many pairs among so many first rows, and never in fewer pairs.
_ROWS, _HEAD, _FEWEST = 1000, 20_000, 20
# Rows follow each other if they fail to at most this share as often as random pairs of them.
_BREAKS = 0.2
# A reading is continuous if it has more values than this. A calendar's fields have fewer.
_VALUES = 100
# It has moved far beyond the first share of its distance between random rows, and little within
# the second.
_FAR, _NEAR = 0.7, 0.35


def streams_of(
    groups: np.ndarray, before: np.ndarray, after: np.ndarray, ended: np.ndarray, breaks: bool
) -> np.ndarray | None:
    """A label `[M]` for each row's stream within its one of the `groups [M]`, or None.

    With `breaks`, a new stream also begins where a row does not start from the last one's end, as
    after a time limit that no flag marks.
    """

    def broken(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.asarray(~np.isclose(after[first], before[second], 1e-6, 0).all(1))

    for envs in range(1, _ENVS + 1):
        first, second = _some_pairs(groups, ended, envs)
        if len(first) < _FEWEST:
            return None
        by_chance = broken(first, np.random.default_rng(0).permutation(second)).mean()
        if broken(first, second).mean() < _BREAKS * by_chance:
            break
    else:
        return None
    labels = groups * envs + steps(groups) % envs
    begins, order = np.zeros(len(groups), bool), labels.argsort(kind="stable")
    if breaks:
        first, second = _pairs(labels, ended, 1)
        begins[second] = broken(first, second)
    labels[order] += begins[order].cumsum()
    return np.asarray(labels)


def refuse_turns(
    path: object,
    groups: np.ndarray,
    before: np.ndarray,
    ended: np.ndarray,
    times: np.ndarray | None,
) -> None:
    """Refuse to derive next observations from rows that several envs seem to have written in turn.

    A continuous reading that stays near the next row's shows that they have not. Failing that, the
    signs are a reading that is near that of a later row, and `times [M]` that rows share.
    """
    some = before[:: len(before) // _ROWS + 1]
    continuous = [place for place, each in enumerate(some.T) if len(np.unique(each)) > _VALUES]

    def moves(envs: int) -> np.ndarray:
        first, second = _some_pairs(groups, ended, envs)
        if len(first) < _VALUES:
            return np.ones(1)
        here, there = (before[rows][:, continuous] for rows in (first, second))
        by_chance = np.median(abs(here - np.random.default_rng(0).permutation(there)), 0)
        return np.asarray(np.median(abs(here - there), 0) / by_chance.clip(min=1e-30))

    if continuous and moves(1).min() < _FAR:
        return
    advice = (
        "The next row then does not hold the next observation. Name the column of each row's env "
        "or episode in env.columns.episode. If the rows do follow each other, it may be constant."
    )
    for envs in range(2, _ENVS + 1) if continuous else ():
        if moves(envs).min() < _NEAR:
            raise InputError(
                f"{path}: each row is unlike the next, and like the one {envs} rows on, as if "
                f"{envs} envs took turns. {advice}"
            )
    first, second = _pairs(groups, ended, 1)
    if times is not None and (times[first] == times[second]).sum() > max(len(first) / 3, _FEWEST):
        raise InputError(
            f"{path}: many rows have the time of the one before them, as if several episodes ran "
            f"side by side. {advice}"
        )


def _some_pairs(groups: np.ndarray, ended: np.ndarray, lag: int) -> list[np.ndarray]:
    pairs = _pairs(groups[:_HEAD], ended[:_HEAD], lag)
    return [each[:: len(each) // _ROWS + 1] for each in pairs]


def _pairs(groups: np.ndarray, ended: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row that has not `ended`, and the one so many places after it in its group."""
    order = groups.argsort(kind="stable")
    first, second = order[:-lag], order[lag:]
    kept = (groups[first] == groups[second]) & ~ended[first]
    return first[kept], second[kept]
