"""Numbers that need care: codes for missing values, far-out values and large offsets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import bdtrc

from mtrl.core.bulk import FEWEST, WIDEST, bulk_of, origins_of
from mtrl.core.errors import InputError
from mtrl.core.ranges import CODES, Range, is_coded
from mtrl.files.cells import Cells
from mtrl.files.layout import Layout
from mtrl.files.log import Log
from mtrl.files.names import listing, quoted

# All nines look like a code beyond so many times the range of at least so many other values.
_APART = 5
_FEWEST_OTHERS = 10
# Missing rewards follow an action if chance would put as many there less often than this.
_BY_CHANCE = 1e-4


def with_missing(layout: Layout, missing: object) -> Layout:
    """`layout` with the codes that a user gave, if any, in place of its own."""
    if missing is None:
        return layout
    codes: list[Any] = (
        list(missing) if isinstance(missing, list | tuple | np.ndarray) else [missing]
    )
    largest = float(np.finfo(np.float32).max)
    for code in codes:
        if isinstance(code, bool) or not isinstance(code, Real) or not abs(float(code)) <= largest:
            raise InputError(
                f"env.missing is {missing!r:.80}; it must be a list of finite numbers, such as "
                "[-999], or [] for none."
            )
    return replace(layout, missing=tuple(map(float, codes)))


def refuse_codes(
    cells: Cells, layout: Layout, observations: np.ndarray, columns: Sequence[str], reward: str
) -> None:
    """Unless the `layout` says which codes there are, ask about what looks like one.

    It looks at the `reward` column, and at `observations [M, n]`, which are from the n `columns`.
    """
    if layout.missing is not None:
        return
    first, codes = None, set[int]()
    named = [(columns[place], observations[:, place]) for place in _inspected(layout)]
    for name, column in [*named, (reward, cells.numbers["reward"][:, 0])]:
        rows = _suspects(column)
        codes.update(map(int, np.unique(column[rows])))
        if first is None and len(rows):
            first = (rows[0], name, column[rows[0]])
    if first is not None:
        listed = ",".join(map(str, sorted(codes)))
        problem = (
            f"{first[2]:.10g} is far from all ordinary values, and looks like a code "
            f"for a missing one. If it is, set env.missing=[{listed}]. If it is a real value, "
            "set env.missing=[]. In Python, give read_log the same list as missing=."
        )
        raise cells.error(first[0], first[1], problem)


def filled_rewards(
    cells: Cells, layout: Layout, column: str, actions: np.ndarray | None
) -> np.ndarray:
    """The rewards `[M]`, with the median of the others for each that is declared missing.

    That would favour or wrong any of the discrete `actions [M]` after which more are missing.
    """
    rewards = cells.numbers["reward"][:, 0]
    coded = is_coded(rewards, layout.missing or ())
    if coded.all():
        raise cells.error(0, column, "every reward is one of the codes in env.missing.")
    if actions is not None and coded.any():
        counts, missing, share = np.bincount(actions), np.bincount(actions, coded), coded.mean()
        chances = bdtrc(missing - 1, counts, share)
        if chances.min() * len(counts) < _BY_CHANCE:
            action = int(chances.argmin())
            problem = (
                f"the reward is missing after {missing[action] / counts[action]:.2%} of the steps "
                f"with the action {layout.labels[action]!r}, but after {share:.2%} of all, so the "
                "median cannot stand for it. Replace the code by what such a step is worth."
            )
            raise cells.error(int((coded & (actions == action)).argmax()), column, problem)
    return np.where(coded, np.median(rewards[~coded]), rewards) if coded.any() else rewards


def needs_float64(observations: np.ndarray, layout: Layout) -> bool:
    """Whether float32 would blur some column of `observations [M, n]`."""
    if layout.has_origin or observations.dtype != np.float64:
        return layout.has_origin
    return any(each.origin for each in _ranges_of(layout, observations))


def remarks(
    cells: Cells, layout: Layout, observations: np.ndarray, columns: Sequence[str], reward: str
) -> Iterator[str]:
    """Notes on `observations [M, n]`, which are from the n `columns`, and on the rewards."""
    constant = []
    for place in _inspected(layout):
        column = observations[:, place]
        if len(column) >= FEWEST and column.min() == column.max():
            constant.append(columns[place])
        yield from _describe(cells, columns[place], column, layout)
    if constant:
        yield f"{cells.table.path}: {listing(constant)} never changes, so nothing shows its effect."
    yield from _describe(cells, reward, cells.numbers["reward"][:, 0], layout)


def for_learning(log: Log, earlier: Layout | None = None) -> Log:
    """`log` with its observations `Layout.prepared`.

    The first log of a run, which has no `earlier` layout, gives the origins and the usual values.
    """
    layout = log.layout
    if earlier is not None:
        missing = earlier.missing if layout.missing is None else layout.missing
        layout = replace(layout.centred_like(earlier), missing=missing)
    if earlier is None or layout.missing:
        both = (each.reshape(len(log), -1) for each in (log.observations, log.next_observations))
        ranges = _ranges_of(layout, *both)
        layout = replace(layout, ranges=ranges if earlier is None else _merge(layout, ranges))
    before = layout.prepared(log.observations)
    after = layout.prepared(log.next_observations)
    return replace(log, observations=before, next_observations=after, layout=layout)


def _ranges_of(layout: Layout, *parts: np.ndarray) -> tuple[Range, ...]:
    """The origin and the median of each measured column of observations `[M, n]`."""
    ranges = []
    for place in _measured(layout) if layout.missing else _inspected(layout):
        column = np.concatenate([part[:, place] for part in parts])
        if layout.missing:
            column = column[~is_coded(column, layout.missing)]
        if len(column):
            origin = float(origins_of(column[:, None], complete=True)[0])
            ranges.append(Range(place, origin=origin, usual=float(np.median(column))))
    return tuple(ranges)


def _merge(layout: Layout, ranges: Sequence[Range]) -> tuple[Range, ...]:
    """The `layout`'s ranges, with usual values from `ranges` where it has none."""
    merged = {each.place: each for each in layout.ranges}
    for each in ranges:
        known = merged.get(each.place, Range(each.place))
        merged[each.place] = known if known.usual is not None else replace(known, usual=each.usual)
    return tuple(merged.values())


def _measured(layout: Layout) -> list[int]:
    """The places of the columns that are neither categories nor flags."""
    return [place for name, place in layout.places.items() if name not in layout.legal]


def _inspected(layout: Layout) -> list[int]:
    """The `_measured` places, unless there are too many to look at one by one."""
    return _measured(layout) if np.prod(layout.observation_shape) <= WIDEST else []


def _suspects(column: np.ndarray) -> np.ndarray:
    """The rows of `column [M]` that are all nines and far from the others."""
    nines = np.isin(column, CODES)
    others = column[~nines & ~np.isnan(column)]
    if not nines.any() or len(others) < _FEWEST_OTHERS:
        return np.empty(0, int)
    (low,), (high,) = bulk_of(others[:, None])
    reach = _APART * (high - low) if high > low else np.inf
    return np.flatnonzero(nines & ((column < low - reach) | (column > high + reach)))


def _describe(cells: Cells, name: str, column: np.ndarray, layout: Layout) -> Iterator[str]:
    coded = is_coded(column, layout.missing or ())
    if coded.any():
        yield (
            f"{cells.table.path}: {quoted(name)} is missing in {coded.sum():,} of {len(column):,} "
            "rows. A run takes the median in its place."
        )
    if coded.all():
        return
    (low,), (high,) = bulk_of(column[~coded, None])
    rows = np.flatnonzero(~coded & ((column < low) | (column > high)))
    if len(rows):
        more = f" The column has {len(rows):,} such values." if len(rows) > 1 else ""
        yield (
            f"{cells.place(rows[0], name)}: {column[rows[0]]:.10g} is far from all ordinary "
            f"values. It is kept.{more}"
        )
