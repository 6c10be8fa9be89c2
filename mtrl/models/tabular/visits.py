"""What each source task showed at each cell and action. The prior is learned from this alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import DataSource
from mtrl.core.reprs import brief
from mtrl.linalg.distinct import distinct, fingerprints
from mtrl.models.tabular.cells import StateAggregation, nearest
from mtrl.models.tabular.clustering import find_cells
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.masks import row_masks

_MAX_ROWS = 400_000


@dataclass(frozen=True, eq=False)
class VisitCounts:
    """M distinct transitions between `cells`, each of one task. Pair p is cell·A + action.

    Attributes:
        tasks: `[M]`, as are all that follow but the masks.
        entered: The next cell.
        counts: How often the task showed it. See `StateAggregation.moves` for fractions.
        starts: How often it was the first of a run of consecutive rows, as of an episode.
        rewards: Their mean reward.
        squares: The sum of their rewards' squared deviations from that.
        legal: `[M, A]`, the actions that were ever legal before the transition. None without masks.
        next_legal: Likewise after it. None also in a continuum, where `entered` is only near.
    """

    cells: StateAggregation
    num_actions: int
    tasks: Tensor
    pairs: Tensor
    entered: Tensor
    terminated: Tensor
    counts: Tensor
    starts: Tensor
    rewards: Tensor
    squares: Tensor
    legal: Tensor | None = None
    next_legal: Tensor | None = None

    __repr__ = brief

    @classmethod
    def of(
        cls,
        cells: StateAggregation,
        rows: Transitions,
        actions: Discrete,
        early: Tensor | bool = True,
    ) -> "VisitCounts":
        """Only rows that are `early [n]` can be the first of an episode."""
        follows = fingerprints(rows.observations) == fingerprints(rows.next_observations).roll(1)
        follows &= (rows.tasks == rows.tasks.roll(1)) & ~rows.terminated.roll(1)
        follows[0] = False
        left, entered, shares = cells.moves(rows.observations, rows.next_observations)
        row, place = shares.nonzero().T
        entered = entered[row, place]
        shares = shares[row, place]
        tasks = rows.tasks[row]
        pairs = (left * actions.count + rows.actions)[row]
        ends = rows.terminated[row]
        size = len(cells)
        keys = ((tasks * size * actions.count + pairs) * size + entered) * 2 + ends
        first, index = distinct(keys)
        counts = index.bincount(shares)
        rewards = index.bincount(shares * rows.rewards[row]) / counts
        legal = row_masks(actions, rows.observations, rows.legal)
        if legal is not None:
            legal = _any_by(index, (legal | ~legal.any(1, keepdim=True))[row], len(first))
        next_legal = row_masks(actions, rows.next_observations, rows.next_legal)
        if next_legal is not None:
            next_legal = _any_by(index, next_legal[row], len(first))
        return cls(
            cells=cells,
            num_actions=actions.count,
            tasks=tasks[first],
            pairs=pairs[first],
            entered=entered[first],
            terminated=ends[first],
            counts=counts,
            starts=index.bincount(shares * (~follows & early)[row]),
            rewards=rewards,
            squares=index.bincount(shares * (rows.rewards[row] - rewards[index]).square()),
            legal=legal,
            next_legal=next_legal if cells.exact else None,
        )

    def __len__(self) -> int:
        return len(self.pairs)

    def of_tasks(self, tasks: list[int], keep: bool = True) -> "VisitCounts":
        """The transitions of these tasks or, without `keep`, of all others."""
        kept = torch.isin(self.tasks, self.tasks.new_tensor(tasks)) == keep
        columns: dict[str, Any] = {
            name: value[kept] for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return replace(self, **columns)

    @property
    def num_pairs(self) -> int:
        return len(self.cells) * self.num_actions

    def seen_masks(self) -> Array | None:
        """`[S, A]`: the actions that were ever legal in each cell. See `MaskMemory.seen`."""
        if self.legal is None:
            return None
        seen = _any_by(self.pairs // self.num_actions, self.legal, len(self.cells))
        if self.next_legal is not None:
            seen |= _any_by(self.entered, self.next_legal, len(self.cells))
        return seen.cpu().numpy()


def _any_by(groups: Tensor, masks: Tensor, num_groups: int) -> Tensor:
    """The union `[G, A]` of the `masks [n, A]` in each of the `groups [n]`."""
    counts = masks.new_zeros(num_groups, masks.shape[1], dtype=torch.int32)
    return counts.index_add_(0, groups, masks.int()) > 0


def count_visits(
    data: DataSource, features: Sequence[FeatureMap], config: TabularConfig
) -> VisitCounts | None:
    """Those of source `data`, or None if its dynamics depend on a level that is not observed."""
    spec = data.spec
    stages = [data.transitions(stage) for stage in spec.stages]
    rows = Transitions.join(stages)
    levels = torch.cat([torch.full_like(stage.tasks, h) for h, stage in enumerate(stages)])
    if len(rows) > _MAX_ROWS:  # Long runs are kept, so that the starts of episodes stay known.
        runs = torch.arange(len(rows), device=levels.device) // 1000
        kept = runs % -(-len(rows) // _MAX_ROWS) == 0
        rows = rows[kept]
        levels = levels[kept]
    shared = features[0] if len(set(features)) == 1 else None
    cells = find_cells(rows, spec.num_actions, config, shared)
    if spec.level_dependent:
        index = nearest(cells.points(rows.observations), cells.centres)
        counts = (index * spec.horizon + levels).bincount(minlength=len(cells) * spec.horizon)
        if counts.view(len(cells), -1).amax(1).sum() < 0.99 * len(rows):
            return None
    return VisitCounts.of(cells, rows, spec.actions, levels == 0)
