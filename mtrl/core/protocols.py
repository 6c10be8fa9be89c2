"""What the trainer asks of samplers, data sources and fitters. See `simulator` for the fourth."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from mtrl.core.batches import Labels, Pairs, Transitions
from mtrl.core.features import FeatureMap
from mtrl.core.reprs import brief
from mtrl.core.simulator import Spec, States
from mtrl.core.values import QFunction
from mtrl.linalg.regression import Inputs

# Is told what is under way, how much of it is done, and how much there is.
Advance = Callable[[str, int, int], None]


def silent(work: str, done: int, total: int) -> None:
    """The `Advance` that shows nothing."""


class StateSource(Protocol):
    """The part of a simulator that costs no query."""

    spec: Spec

    def states(self, count: int, level: int, generator: torch.Generator) -> States: ...

    def all_states(self, level: int) -> States | None: ...

    def basis(self, name: str, level: int) -> States: ...


@dataclass(frozen=True)
class Request:
    """What a sampler is told.

    Attributes:
        source: Offers states.
        level: The level at which the queries will be made.
        budget: How many pairs to choose.
        features: Maps observations `[B, ...]` to `[B, A, p]`, scaled as signal to noise.
        generator: For every random choice, `source.states` included.
        answers: The task's transitions from earlier rounds, if there were any.
        conditioned: Whether `features` already allow for those, as a posterior's do.
        relevance: Maps observations to weights `[B, A]`: how much each pair matters to the plan.
        weights: `[C]`, those of a design's candidates, which `Design.choose` is given.
        rows: Gives conditioned `features` as one row for each pair, without their blocks of zeros.
    """

    source: StateSource
    level: int
    budget: int
    features: Callable[[Tensor], Tensor]
    generator: torch.Generator
    answers: Transitions | None = None
    conditioned: bool = False
    relevance: Callable[[Tensor], Tensor] | None = None
    weights: Tensor | None = None
    rows: Callable[[Tensor], Inputs] | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    """Where to query: a distribution over pairs and, from a design, the exact choice.

    Attributes:
        states: The S candidate states. None means fresh states and uniform actions.
        weights: `[S, A]`, summing to 1. None means uniform.
        counts: `[S, A]`, summing to the budget. None means independent draws from `weights`.
        efficiency: A lower bound on how good the weights are, where 1 is optimal.
        order: `[budget]`, the numbers of the counted pairs, the most useful first.
    """

    states: States | None = None
    weights: Tensor | None = None
    counts: Tensor | None = None
    efficiency: float | None = None
    order: Tensor | None = None

    __repr__ = brief


class Sampler(Protocol):
    """Decides which state-action pairs to query.

    One with the attribute `sequential = True` may be asked for a budget in many small rounds.
    """

    def __call__(self, request: Request) -> Plan: ...


class DataSource(Protocol):
    """Supplies each level's labels for `num_tasks` tasks.

    Attributes:
        plans: The plan behind the pairs of each level so far. Logged data has none.
    """

    spec: Spec
    num_tasks: int
    plans: dict[int, Plan]

    def labels(self, level: int, next_value: QFunction | None) -> Labels:
        """r + γ·V(s′) for this level's pairs. None stands for V = 0."""
        ...

    def pairs(self, level: int) -> Pairs:
        """The pairs that `labels` is about. They cost no query."""
        ...

    def transitions(self, level: int) -> Transitions:
        """Single transitions that hold at this level. They cost no further query."""
        ...


@dataclass(frozen=True, eq=False)
class Fit:
    """Features and the heads on them.

    Attributes:
        heads: `[T, C, k, K]`, float64, for K label columns. None before any fit.
        losses: Named figures to log.
        state: What the fitter wants back at its next call, such as an optimiser's moments.
        bounds: See `QFunction`.
        caution: See `QFunction`.
    """

    features: FeatureMap
    heads: Tensor | None = None
    losses: dict[str, float] = field(default_factory=dict)
    state: dict[str, Tensor] = field(default_factory=dict)
    bounds: Tensor | None = None
    caution: Tensor | None = None

    __repr__ = brief


class Fitter(Protocol):
    """Finds features and heads for labels, starting from the previous fit."""

    def __call__(self, labels: Labels, previous: Fit, seed: int) -> Fit: ...
