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


def distinct_states(
    rows: Transitions, kept: Tensor, encode: Encoder
) -> tuple[Features, Transitions, Tensor]:
    """The distinct states of some of the `kept` rows, those rows, and their two states `[2, n]`."""
    order = kept[torch.randperm(len(kept), generator=stream("sources")).to(kept.device)]
    order = order[rows.tasks[order].argsort(stable=True)]
    groups = order.split(torch.bincount(rows.tasks[kept]).tolist())
    groups = [group for group in groups if len(group)][:_MAX_TASKS]
    keys = torch.stack([fingerprints(rows.observations), fingerprints(rows.next_observations)])
    room, limit = _MAX_NUMBERS // encode(rows.observations[:1]).values.numel(), _ROWS_PER_TASK
    if len(keys[:, kept].unique()) > room:
        limit = min(max(room // (2 * len(groups)), 1), limit)
    order = torch.cat([group[:limit] for group in groups])
    first, index = distinct(keys[:, order].flatten())
    first, place = first.sort()
    before, after = order[first[first < len(order)]], order[first[first >= len(order)] - len(order)]
    size = affordable(len(first), rows.observations.shape[1:])
    sides = ((rows.observations, before), (rows.next_observations, after))
    parts = [encode(side[part]) for side, index in sides for part in index.split(size) if len(part)]
    legal = [each.legal for each in parts if each.legal is not None]
    values = torch.cat([each.values for each in parts])
    states = Features(values, parts[0].actions, torch.cat(legal) if legal else None)
    light = replace(rows, observations=keys[0], next_observations=keys[1])
    return states, light[order], place.argsort()[index].view(2, -1)
