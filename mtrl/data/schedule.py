"""How many queries to make at each level, and the data source that makes them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from mtrl.access.generative import Tasks
from mtrl.core import ranks
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError, check_flag, check_float, check_int, check_memory
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import DataSource, Plan, Request, Sampler
from mtrl.core.seeding import stream
from mtrl.core.simulator import Spec
from mtrl.data.fresh import Fresh
from mtrl.data.reused import Reused, record_transitions
from mtrl.linalg.sizes import affordable
from mtrl.representations.linear import RawInput

DesignFeatures = Callable[[int, Tensor], Tensor]

# Counts are drawn in float64, which is exact up to 9·10¹⁵.
_MAX_QUERIES = 10**15
# How many single transitions, over all tasks and levels, fresh source queries keep for the prior.
_KEPT = 20_000
# Without a prior, designs assume this signal-to-noise ratio, in at most this many dimensions.
_SIGNAL = 30.0
_MAX_DESIGN_DIM = 1024


@dataclass(frozen=True)
class Schedule:
    """How each sampled pair is queried.

    Attributes:
        repeats: m, the queries of each pair, or "paper" for (H − h + 1)².
        reuse: Query once, and relabel the same transitions at every level. Where the dynamics
            depend on the level, each level still gets its own.
        aggregate: Without reuse, let a simulator that can do so total a pair's queries.
        memory: The GiB that reused source observations may take. A shared representation is
            fitted on those. The rest are queried afterwards and kept as features alone, for the
            heads and the prior.
    """

    repeats: int | str = 1
    reuse: bool = True
    aggregate: bool = True
    memory: float = math.inf

    def __post_init__(self) -> None:
        check_flag("reuse", self.reuse)
        check_flag("aggregate", self.aggregate)
        if self.memory != math.inf:
            check_float("source.memory", self.memory, open=True)
        if self.repeats != "paper":
            check_int("repeats (a number, or paper)", self.repeats)
        elif self.reuse:
            raise InputError(
                "repeats is 'paper', which differs by level, but reuse is true. "
                "Set reuse=false, or give repeats a number."
            )

    def cost(self, spec: Spec, samples: int) -> int:
        """The queries that one task is asked for `samples` pairs."""
        levels = spec.stages if self.reuse else range(1, spec.horizon + 1)
        return samples * sum(self._repeats(spec, level) for level in levels)

    def holds(self, spec: Spec, queries: int) -> bool:
        """Whether the observations of so many source queries fit in `memory`."""
        return 8 * math.prod(spec.observation_shape) * queries <= self.memory * 2**30

    def query(
        self,
        tasks: Tasks,
        samples: int,
        sampler: Sampler,
        features: DesignFeatures | None = None,
        *,
        source: bool = False,
    ) -> DataSource:
        """The data source for `samples` pairs of each task.

        Args:
            features: Maps a level and observations to what the sampler designs with. By default
                that is the raw input.
            source: Whether features and a prior will be learned from the data.
        """
        spec, design = tasks.spec, features or partial(_raw_design, tasks.spec)
        check_int("The number of queries", self.cost(spec, samples), maximum=_MAX_QUERIES)

        def plan(level: int) -> Plan:
            generator = tasks.generator("plan", level)
            return sampler(Request(tasks, level, samples, partial(design, level), generator))

        if self.reuse:
            return self._reused(tasks, samples, plan, self.memory * 2**30 if source else math.inf)
        keep = max(_KEPT // (len(tasks) * len(spec.stages)), 100) if source else 0
        fresh = Fresh(tasks, samples, plan, lambda h: self._repeats(spec, h), self.aggregate, keep)
        fresh.plans[spec.horizon] = first = plan(spec.horizon)
        rows = (
            samples if first.states is None else min(samples, len(first.states) * spec.num_actions)
        )
        _check_rows(len(tasks) * rows, 16 * math.prod(spec.observation_shape))
        return fresh

    def _repeats(self, spec: Spec, level: int) -> int:
        return (spec.horizon - level + 1) ** 2 if isinstance(self.repeats, str) else self.repeats

    def _reused(
        self, tasks: Tasks, samples: int, plan: Callable[[int], Plan], memory: float
    ) -> Reused:
        spec, repeats = tasks.spec, int(self.repeats)
        row_bytes = 8 * math.prod(spec.observation_shape)
        rows_per_sample = len(tasks) * self.cost(spec, 1)
        plans = {stage: plan(stage) for stage in spec.stages}
        # A design is one whole, so only independent draws can be split.
        divisible = all(each.counts is None for each in plans.values())
        first = (
            int(min(samples, max(memory / (row_bytes * rows_per_sample), 1)))
            if divisible
            else samples
        )
        _check_rows(rows_per_sample * first, row_bytes)
        _check_rows(rows_per_sample * samples, 0)

        def rows_of(stage: int, count: int, part: str, task: int) -> Transitions:
            draw = tasks.draw(task, plans[stage], count, stage, (part,))
            draw = replace(draw, counts=draw.counts * repeats)
            return record_transitions(tasks, task, draw, stage, (part,))

        def rest_of(stage: int, features: FeatureMap, task: int) -> Transitions:
            size = affordable(samples, spec.observation_shape)
            parts = (
                rows_of(stage, min(size, samples - start), "rest" + "+" * number, task)
                for number, start in enumerate(range(first, samples, size))
            )
            return Transitions.join([rows.encoded(features) for rows in parts])

        return Reused(
            spec,
            {h: _gather(partial(rows_of, h, first, "first"), len(tasks)) for h in spec.stages},
            {level: plans[spec.stage(level)] for level in range(1, spec.horizon + 1)},
            None if first == samples else lambda h, f: _gather(partial(rest_of, h, f), len(tasks)),
        )


def plain_design(features: FeatureMap, observations: Tensor) -> Tensor:
    """Features `[B, A, p]` for designing without a prior."""
    states = features(observations)
    width = max(_MAX_DESIGN_DIM // states.num_blocks, 1)
    if states.width > width:
        sketch = torch.randn(states.width, width, generator=stream("sketch"))
        states = replace(states, values=states.values @ sketch.to(observations.device))
    numbers = len(observations) * states.actions.count * states.dim
    check_memory("The design", 24 * numbers, "Give it fewer candidates, or use sampler=uniform.")
    table = states.table()
    return table * (_SIGNAL / table.square().sum(2).mean().clamp(min=1e-300)).sqrt()


def check_sampler(key: str, sampler: Sampler, tasks: Tasks) -> Sampler:
    """Try the sampler of a config's `key` on one pair, so that it fails before any long work."""

    def features(observations: Tensor) -> Tensor:
        shape = (len(observations), tasks.spec.num_actions, 2)
        return torch.randn(shape, generator=stream("trial"), dtype=torch.float64).to(tasks.device)

    request = Request(tasks, 1, 1, features, tasks.generator())
    plan = sampler(request) if callable(sampler) else None
    if not isinstance(plan, Plan):
        raise InputError(
            f"{key}._target_ gave a {type(sampler).__name__}; it must subclass "
            "mtrl.samplers.Design, or be callable with a Request and return a Plan."
        )
    tasks.draw(0, plan, 1, 1, ())
    return sampler


def _raw_design(spec: Spec, level: int, observations: Tensor) -> Tensor:
    return plain_design(FeatureMap(RawInput(), spec.actions), observations)


def _gather(rows_of: Callable[[int], Transitions], num_tasks: int) -> Transitions:
    """Join equally long parts without ever holding them twice."""
    for task, rows in enumerate(ranks.spread(rows_of, range(num_tasks))):
        size = len(rows)
        if not task:
            whole = rows[rows.tasks.new_zeros(size * num_tasks)]
        for name, column in rows.columns.items():
            getattr(whole, name)[task * size : (task + 1) * size] = column
    return whole


def _check_rows(rows: int, row_bytes: int) -> None:
    # Features, labels and their copies in float64 take about a kilobyte a row.
    advice = "Use fewer tasks or samples, or a sampler with a finite basis and reuse=false."
    check_memory(f"{rows:,} transitions", rows * (row_bytes + 1000), advice)
