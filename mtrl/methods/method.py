"""What the trainer asks of a transfer method, and what it returns for each target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from mtrl.core.batches import Pairs
from mtrl.core.features import FeatureMap
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource, Fitter, Plan, Sampler
from mtrl.core.seeding import stream
from mtrl.core.simulator import Spec
from mtrl.data.tasks import Tasks
from mtrl.induction import ValueRule
from mtrl.knowledge import Knowledge

# Without a prior, designs assume this signal-to-noise ratio, in at most this many dimensions.
_SIGNAL = 30.0
_MAX_DESIGN_DIM = 1024


@dataclass(frozen=True)
class Problem:
    """One backward induction, which solves the tasks of `data`."""

    data: DataSource
    fitter: Fitter
    rule: ValueRule
    warnings: Sequence[str] = ()


class Method(Protocol):
    """A way to transfer."""

    def cost(self, spec: Spec, budget: int) -> int:
        """The queries that one target is asked at this budget."""
        ...

    def query(
        self, knowledge: Knowledge, tasks: Tasks, sampler: Sampler, budget: int
    ) -> list[DataSource]:
        """The data of all `tasks` in order, in one source or in several."""
        ...

    def problems(self, knowledge: Knowledge, data: DataSource) -> Iterator[Problem]:
        """The inductions that solve the tasks of `data`, in order."""
        ...


@dataclass(frozen=True)
class Solution:
    """One solved target task.

    Attributes:
        pairs: The pairs that were queried for each level from 1 to H.
        plans: The plan behind them at each level, or None for logged data.
        warnings: What the method noticed, in plain words.
    """

    policy: Policy
    pairs: Sequence[Pairs]
    plans: Sequence[Plan | None]
    warnings: Sequence[str] = ()


def plain_design(features: FeatureMap, observations: Tensor, share: float = 0.0) -> Tensor:
    """Features `[B, A, p]` for designing without a prior. `share` couples a state's actions."""
    states = features(observations)
    width = _MAX_DESIGN_DIM // states.num_blocks
    if states.width > width:
        sketch = torch.randn(states.width, width, generator=stream("sketch")).to(
            observations.device
        )
        states = type(states)(states.values @ sketch, states.num_actions)
    table = states.table()
    table = table + share * table.mean(1, keepdim=True)
    return table * (_SIGNAL / table.square().sum(2).mean().clamp(min=1e-300)).sqrt()
