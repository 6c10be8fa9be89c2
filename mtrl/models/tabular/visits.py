"""What each source task showed at each cell and action. It is all that an online agent needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import DataSource
from mtrl.core.reprs import brief
from mtrl.linalg.distinct import distinct, fingerprints
from mtrl.models.tabular.cells import Cells, nearest
from mtrl.models.tabular.clustering import find_cells

_MAX_ROWS = 400_000


@dataclass(frozen=True, eq=False)
class VisitCounts:
    """M distinct transitions between `cells`, each of one task. Pair p is cell·A + action.

    Attributes:
        tasks: `[M]`, as are all that follow.
        entered: The next cell.
        counts: How often the task showed the transition. See `Cells.moves` for fractions.
        starts: How often it was the first of a run of consecutive rows, as of an episode.
        rewards: Their mean reward.
        squares: The sum of their rewards' squared deviations from that.
    """

    cells: Cells
    num_actions: int
    tasks: Tensor
    pairs: Tensor
    entered: Tensor
    terminated: Tensor
    counts: Tensor
    starts: Tensor
    rewards: Tensor
    squares: Tensor

    __repr__ = brief

    @classmethod
    def of(
        cls, cells: Cells, rows: Transitions, num_actions: int, early: Tensor | bool = True
    ) -> "VisitCounts":
        """Only rows that are `early [n]` can be the first of an episode."""
        follows = fingerprints(rows.observations) == fingerprints(rows.next_observations).roll(1)
        follows &= (rows.tasks == rows.tasks.roll(1)) & ~rows.terminated.roll(1)
        follows[0] = False
        left, entered, shares = cells.moves(rows.observations, rows.next_observations)
        (row, place), size = shares.nonzero().T, len(cells)
        entered, shares, paid = entered[row, place], shares[row, place], rows.rewards[row]
        tasks, pairs, ends = (
            rows.tasks[row],
            (left * num_actions + rows.actions)[row],
            rows.terminated[row],
        )
        first, index = distinct(((tasks * size * num_actions + pairs) * size + entered) * 2 + ends)
        counts, starts = index.bincount(shares), index.bincount(shares * (~follows & early)[row])
        rewards = index.bincount(shares * paid) / counts
        squares = index.bincount(shares * (paid - rewards[index]).square())
        keys = (tasks[first], pairs[first], entered[first], ends[first])
        return cls(cells, num_actions, *keys, counts, starts, rewards, squares)

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: Tensor) -> "VisitCounts":
        columns = (value[index] for value in vars(self).values() if isinstance(value, Tensor))
        return VisitCounts(self.cells, self.num_actions, *columns)

    def of_tasks(self, tasks: list[int], keep: bool = True) -> "VisitCounts":
        """The transitions of these tasks or, without `keep`, of all others."""
        return self[torch.isin(self.tasks, self.tasks.new_tensor(tasks)) == keep]

    @property
    def num_pairs(self) -> int:
        return len(self.cells) * self.num_actions


def count_visits(data: DataSource, features: Sequence[FeatureMap]) -> VisitCounts | None:
    """That of source `data`, or None if its dynamics depend on a level that is not observed."""
    spec, stages = data.spec, [data.transitions(stage) for stage in data.spec.stages]
    rows = Transitions.join(stages)
    levels = torch.cat([torch.full_like(own.tasks, h) for h, own in enumerate(stages)])
    if len(rows) > _MAX_ROWS:  # Long runs are kept, so that the starts of episodes stay known.
        kept = (
            torch.arange(len(rows), device=levels.device) // 1000 % -(-len(rows) // _MAX_ROWS) == 0
        )
        rows, levels = rows[kept], levels[kept]
    cells = find_cells(rows, spec.num_actions, features[0] if len(set(features)) == 1 else None)
    if spec.level_dependent:
        index = nearest(cells.points(rows.observations), cells.centres)
        counts = (index * spec.horizon + levels).bincount(minlength=len(cells) * spec.horizon)
        if counts.view(len(cells), -1).amax(1).sum() < 0.99 * len(rows):
            return None
    return VisitCounts.of(cells, rows, spec.num_actions, levels == 0)
