"""Numbers that would mislead a fit: stray values, constant columns, and values far out of range."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mtrl.core.clipping import CODES
from mtrl.files.layout import Layout, Range
from mtrl.files.log import Log
from mtrl.files.names import listing, quoted
from mtrl.files.table import Cells

# A value is stray beyond so many times the range of the middle 98% of at least so many rows.
_FAR, _FEWEST = 20, 50
# Smaller codes, such as 99 and −999, are also prices and penalties.
_CODED_REWARD = 99_999
# A column is centred if it lies so many times its range from 0, as float32 would blur it.
_OFFSET = 1000
# The numbers of a wider observation, such as pixels, are not looked at one by one.
_WIDEST = 1000


def needs_float64(observations: np.ndarray, layout: Layout) -> bool:
    """Whether float32 would blur some column of `observations [M, n]`."""
    low, high = observations.min(0), observations.max(0)
    blurred = (high > low) & (np.abs(low) > _OFFSET * (high - low))
    return bool(blurred.any()) or any(each.origin for each in layout.ranges)


def remarks(
    cells: Cells, layout: Layout, observations: np.ndarray, columns: Sequence[str], reward: str
) -> Iterator[str]:
    """Notes on `observations [M, n]`, which are from the n `columns`, and on the rewards."""
    constant = []
    for place in _measured(layout):
        column = observations[:, place]
        if len(column) >= _FEWEST and column.min() == column.max():
            constant.append(columns[place])
        stray, repaired = _strays(column)
        yield from _described(cells, columns[place], column, stray, repaired)
    if constant:
        yield f"{cells.table.path}: {listing(constant)} never changes, so nothing shows its effect."
    rewards = cells.numbers["reward"][:, 0]
    yield from _described(cells, reward, rewards, _strays(rewards)[0], _paid(rewards))


def for_learning(log: Log, earlier: Layout | None = None) -> Log:
    """`log` as a run takes it: with strays replaced, and then `Layout.prepared`.

    The first log of a run, which has no `earlier` layout, gives the layout its ranges.
    """
    first, notes, ranges = earlier is None, list(log.notes), []
    layout = replace(log.layout, ranges=earlier.ranges) if earlier else log.layout
    both = [each.reshape(len(log), -1) for each in (log.observations, log.next_observations)]
    known, copied = {each.place: each for each in layout.ranges}, False
    for place, name in _measured(layout).items():
        stray, column = _strays(np.concatenate([each[:, place] for each in both]))
        if stray.any():
            both, copied = both if copied else [each.copy() for each in both], True
            both[0][:, place], both[1][:, place] = np.split(column, 2)
        low, high = float(column.min()), float(column.max())
        if first and high > low:
            thinning = max(len(column) // 20_000, 1)
            origin = low * (abs(low) > _OFFSET * (high - low))
            ranges.append(
                Range(
                    place,
                    2 * low - high,
                    2 * high - low,
                    origin,
                    float(np.median(column[::thinning])),
                )
            )
        elif (own := known.get(place)) and (low < own.low or high > own.high):
            notes.append(
                f"{quoted(name)} is from {low:.10g} to {high:.10g} in the new task, far beyond the "
                f"sources' values. It is clipped to the range {own.low:.10g} to {own.high:.10g}."
            )
    layout = replace(layout, ranges=tuple(ranges)) if first else layout
    before, after = (layout.prepared(each).reshape(log.observations.shape) for each in both)
    changed = {"rewards": _paid(log.rewards), "layout": layout, "notes": notes}
    return replace(log, observations=before, next_observations=after, **changed)  # type: ignore[arg-type]


def _measured(layout: Layout) -> dict[int, str]:
    """The columns that are neither categories nor flags, by their places in an observation."""
    if len(layout.observation_shape) > 1 or layout.observation_shape[0] > _WIDEST:
        return {}
    return {place: name for name, place in layout.places.items() if name not in layout.legal}


def _strays(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of `column [M]` are stray, and the column without them.

    A code, which may fill a fifth of the column, becomes the median. Any other stray becomes the
    nearest ordinary value.
    """
    sample = column[:: max(len(column) // 20_000, 1)]
    coded = np.isin(sample, CODES)
    sample = np.sort(sample if coded.mean() > 0.2 else sample[~coded])
    trimmed = -(-len(sample) // 100)
    low, high = sample[trimmed - 1 + (len(sample) > 1)], sample[-trimmed - (len(sample) > 1)]
    if low == high:  # Most values are the same, so the rare ones give the scale.
        low, high = sample[0], sample[-1]
    if len(sample) < _FEWEST or low == high:
        return np.zeros(len(column), bool), column
    stray = (column < low - _FAR * (high - low)) | (column > high + _FAR * (high - low))
    if not stray.any():
        return stray, column
    clipped = column.clip(column[~stray].min(), column[~stray].max())
    return stray, np.where(stray & np.isin(column, CODES), np.median(sample), clipped)


def _paid(rewards: np.ndarray) -> np.ndarray:
    """A rare large reward may be the very point of a task, so only long codes are replaced."""
    stray, repaired = _strays(rewards)
    coded = stray & np.isin(rewards, CODES) & (np.abs(rewards) >= _CODED_REWARD)
    return np.where(coded, repaired, rewards)


def _described(
    cells: Cells, name: str, column: np.ndarray, stray: np.ndarray, repaired: np.ndarray
) -> Iterator[str]:
    changed = repaired != column
    for row in np.flatnonzero(changed if changed.any() else stray)[:1]:
        fate = f"A run takes {repaired[row]:.6g} in its place" if changed[row] else "It is kept"
        more = f" The column has {stray.sum():,} such values." * int(stray.sum() > 1)
        yield (
            f"{cells.place(row, name)}: {column[row]:.10g} is far from all ordinary values. "
            f"{fate}.{more}"
        )
