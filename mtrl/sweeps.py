"""The labels that train one representation for all levels.

Training on one level would outdate the other levels' heads. So a sweep holds the features still
for a whole backward induction, and then fits them to many levels' labels at once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from mtrl.core import ranks
from mtrl.core.actions import Discrete
from mtrl.core.batches import Labels, Transitions
from mtrl.core.features import FeatureMap, Features
from mtrl.core.protocols import Fit, Fitter
from mtrl.core.seeding import stream
from mtrl.core.values import QFunction
from mtrl.data.reused import Reused
from mtrl.induction import backward_induction
from mtrl.linalg.sizes import by_chunks

# Neighbouring levels have much the same labels, so a long horizon is thinned to this many.
_MAX_LEVELS = 12


@dataclass(frozen=True)
class Sweep:
    """One backward induction on frozen features.

    Attributes:
        encoded: The data, with features in place of observations.
        levels: The Q-functions from level 1 to H.
        labels: The labels `[M, 1]` of the levels that the next fit will use.
    """

    encoded: Reused
    levels: list[QFunction]
    labels: dict[int, Tensor]

    @classmethod
    def run(
        cls, data: Reused, features: FeatureMap, heads: Fitter, clip: bool, last: bool
    ) -> "Sweep":
        spec, encoded = data.spec, data.encoded(features, whole=last)
        # Labels change fastest near the end, so the thinning is geometric from there.
        thinned = spec.horizon + 1 - np.geomspace(1, spec.horizon, _MAX_LEVELS).round()
        keep_all = spec.level_dependent or spec.horizon <= _MAX_LEVELS
        levels, labels = [], {}
        identity = Fit(FeatureMap(nn.Identity(), Discrete(spec.actions.count)))
        for level in backward_induction(encoded, heads, identity, clip=clip):
            levels.append(replace(level.q, features=features))
            if not last and (keep_all or level.number in thinned):
                labels[level.number] = level.labels.values
        return cls(encoded, levels[::-1], labels)

    @cached_property
    def of_all_shards(self) -> list[QFunction]:
        """The `levels`, with the heads of every rank's tasks."""
        if not ranks.shard():
            return self.levels
        shards, found = ranks.gathered(lambda: [(q.heads, q.bounds) for q in self.levels]), []
        for q, parts in zip(self.levels, zip(*shards, strict=True), strict=True):
            heads, bounds = zip(*parts, strict=True)
            joined = None if q.bounds is None else torch.cat(bounds)
            found.append(replace(q, heads=torch.cat(heads), bounds=joined))
        return found

    def stacked(self, data: Reused, next_targets: int, first: bool) -> Labels:
        """The sweep's labels as columns, beside `next_targets` functions of the next observation.

        In a linear MDP the expectation of any such function is linear in φ too, so they reveal
        directions of the dynamics that a few tasks' values miss. They are random projections of
        the next observation at `first`, and of its features afterwards.
        """
        spec, parts, columns, levels = data.spec, [], [], []
        for index, stage in enumerate(spec.stages):
            rows = data.transitions(stage)
            own = [level for level in self.labels if spec.stage(level) == stage]
            values = [self.labels[level] for level in own]
            if next_targets:
                encoded = Features(self.encoded.transitions(stage).next_observations, spec.actions)
                entered = rows.next_observations if first else encoded.of_states()
                mix = torch.randn(entered[0].numel(), next_targets, generator=stream("next"))
                scaled = self.levels[0].features.inputs if first else Tensor.float
                targets = by_chunks(partial(_projected, scaled, mix.to(entered.device)), entered)
                # What a level's observations have in common would only teach the level's number.
                values += [
                    rows.terminated[:, None],
                    targets - ranks.average(targets.mean(0), len(rows)),
                ]
            columns.append(torch.cat(values, dim=1))
            numbers = torch.tensor(own + [0] * (columns[-1].shape[1] - len(own)))
            levels.append(numbers.expand(len(rows) if spec.level_dependent else 1, -1))
            if index:
                rows = replace(
                    rows,
                    tasks=rows.tasks + index * data.num_tasks,
                    num_tasks=(index + 1) * data.num_tasks,
                )
            parts.append(rows)
        rows = Transitions.join(parts)
        stack = torch.cat(columns) if spec.level_dependent else columns[0]
        return Labels(rows.pairs, stack, torch.cat(levels), None, rows, len(parts))


def _projected(scaled: Callable[[Tensor], Tensor], mix: Tensor, rows: Tensor) -> Tensor:
    return scaled(rows).flatten(1) @ mix
