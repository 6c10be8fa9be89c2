"""Chooses the source rows that a prior reads, and encodes each of their distinct states once."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.features import Features
from mtrl.core.seeding import stream
from mtrl.linalg.distinct import distinct, fingerprints
from mtrl.linalg.sizes import affordable

Encoder = Callable[[Tensor], Features]

# The prior reads at most this many tasks, rows of each, and numbers of all their distinct states.
_MAX_TASKS = 256
_ROWS_PER_TASK = 6000
_MAX_NUMBERS = 60_000_000


def encode_sources(
    rows: Transitions, kept: Tensor, encode: Encoder
) -> tuple[Features, Transitions, Tensor]:
    """Choose n of the `kept` rows, ordered by task.

    Returns:
        The features of their distinct states; the rows, with fingerprints for observations; and
        the state `[2, n]` that each left and entered.
    """
    order = kept[torch.randperm(len(kept), generator=stream("sources")).to(kept.device)]
    order = order[rows.tasks[order].argsort(stable=True)]
    by_task = order.split(torch.bincount(rows.tasks[kept]).tolist())
    by_task = [task for task in by_task if len(task)][:_MAX_TASKS]
    keys = torch.stack([fingerprints(rows.observations), fingerprints(rows.next_observations)])
    max_states = _MAX_NUMBERS // encode(rows.observations[:1]).values.numel()
    limit = _ROWS_PER_TASK
    if len(keys[:, kept].unique()) > max_states:
        limit = min(max(max_states // (2 * len(by_task)), 1), limit)
    order = torch.cat([task[:limit] for task in by_task])

    first, index = distinct(keys[:, order].flatten())
    first, place = first.sort()
    is_origin = first < len(order)
    sides = (
        (rows.observations, order[first[is_origin]]),
        (rows.next_observations, order[first[~is_origin] - len(order)]),
    )
    size = affordable(len(first), rows.observations.shape[1:])
    parts = [encode(side[part]) for side, new in sides for part in new.split(size) if len(part)]
    legal = [part.legal for part in parts if part.legal is not None]
    values = torch.cat([part.values for part in parts])
    states = Features(values, parts[0].actions, torch.cat(legal) if legal else None)
    keyed = replace(rows, observations=keys[0], next_observations=keys[1])
    return states, keyed[order], place.argsort()[index].view(2, -1)
