"""Labels from transitions that are kept, whether they were queried or logged."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from mtrl.access.generative import TYPICAL, Draw, Tasks
from mtrl.access.interaction import Learns, Paths, Snapshot
from mtrl.access.journal import Key, Record
from mtrl.core.batches import Labels, Pairs, Transitions
from mtrl.core.errors import InputError
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import Plan
from mtrl.core.seeding import derive_seed, stream
from mtrl.core.simulator import Spec, Step
from mtrl.core.values import QFunction, TaskStates
from mtrl.linalg.distinct import fingerprints
from mtrl.linalg.sizes import affordable, spaced


class Reused:
    """One set of transitions for every level, or one for each where the dynamics depend on it.

    Args:
        spec: The family.
        transitions: The set, or a set for each level from 1 to H.
        plans: The plan behind each level's pairs.
        remainder: Queries further transitions of a level that would not fit in memory as
            observations, and returns them as the given features.
        descriptors: `[T, p]`, what the user knows about each task, if anything.
    """

    def __init__(
        self,
        spec: Spec,
        transitions: Transitions | Mapping[int, Transitions],
        plans: Mapping[int, Plan] | None = None,
        remainder: Callable[[int, FeatureMap], Transitions] | None = None,
        descriptors: Tensor | None = None,
    ) -> None:
        self._stages = (
            {1: transitions} if isinstance(transitions, Transitions) else dict(transitions)
        )
        if sorted(self._stages) != list(spec.stages):
            raise InputError(
                f"There are transitions for levels {sorted(self._stages)}; these dynamics need "
                f"one set for each level from 1 to {spec.stages[-1]}."
            )
        self.spec, self.num_tasks = spec, self._stages[1].num_tasks
        self.plans, self._remainder = dict(plans or {}), remainder
        self.descriptors = descriptors
        self._encoded: tuple[FeatureMap, Transitions, TaskStates] | None = None

    @property
    def partial(self) -> bool:
        """Whether some transitions wait for the features."""
        return self._remainder is not None

    @property
    def queries(self) -> list[int]:
        """How many transitions each task has."""
        tasks = torch.cat([rows.tasks for rows in self._stages.values()])
        return torch.bincount(tasks, minlength=self.num_tasks).tolist()

    def interact(self, learner: Learns, stops: Sequence[int] = ()) -> Paths:
        """Show `learner` each task's transitions, all at once."""
        for data in self.split():
            descriptor = None if data.descriptors is None else data.descriptors[0]
            belief = learner.described(descriptor).belief(derive_seed(0, "agent", 0), data.typical)
            yield iter([Snapshot(belief.condition(data), sum(data.queries), data)])

    def typical(self) -> dict[int, Tensor]:
        """Each stage's states, or a part of them that does not depend on the order of the rows."""
        most = affordable(TYPICAL, self.spec.observation_shape)
        seen = {}
        for stage, rows in self._stages.items():
            states = rows.observations
            if not self.spec.level_dependent:
                states = torch.cat([states, rows.next_observations])
            if len(states):
                seen[stage] = states[spaced(fingerprints(states).argsort(), most)]
        # A stage without rows takes those of the others.
        return {h: seen[h] if h in seen else torch.cat([*seen.values()]) for h in self.spec.stages}

    def transitions(self, level: int) -> Transitions:
        return self._stages[self.spec.stage(level)]

    def pairs(self, level: int) -> Pairs:
        return self.transitions(level).pairs

    def labels(self, level: int, next_value: QFunction | None) -> Labels:
        rows = self.transitions(level)
        values = rows.rewards
        if next_value is not None:
            ahead = self._next_states(next_value.features, level).values(next_value)
            values = values + self.spec.discount * ahead * ~rows.terminated
        return Labels(rows.pairs, values[:, None], torch.tensor(level), next_value, rows)

    def of_tasks(self, first: int, count: int = 1) -> "Reused":
        """The transitions of `count` tasks from `first`."""
        stages = {stage: rows.of_tasks(first, count) for stage, rows in self._stages.items()}
        return self._with(stages, slice(first, first + count))

    def _with(self, stages: Mapping[int, Transitions], tasks: slice = slice(None)) -> "Reused":
        """Other rows of these `tasks`."""
        known = None if self.descriptors is None else self.descriptors[tasks]
        return Reused(self.spec, stages, self.plans, descriptors=known)

    def shard(self, tasks: range) -> "Reused":
        """Those of these `tasks`, with their part of the remainder."""
        if len(tasks) == self.num_tasks:
            return self
        found, rest = self.of_tasks(tasks.start, len(tasks)), self._remainder
        if rest is not None:
            found._remainder = lambda h, f: rest(h, f).of_tasks(tasks.start, len(tasks))
        return found

    def thinned(self, most: int) -> "Reused":
        """A fixed random part, in which no task has many more than the `most` rows."""
        if max(counts := self.queries) <= most:
            return self
        stages = {}
        for stage, rows in self._stages.items():
            lots = torch.rand(len(rows), generator=stream("thinned", stage)).to(rows.tasks.device)
            stages[stage] = rows[lots * lots.new_tensor(counts)[rows.tasks] < most]
        return self._with(stages)

    def split(self) -> list["Reused"]:
        """Each task's transitions on their own."""
        parts = zip(*map(_by_task, self._stages.values()), strict=True)
        stages = (dict(zip(self._stages, own, strict=True)) for own in parts)
        return [self._with(own, slice(task, task + 1)) for task, own in enumerate(stages)]

    def encoded(self, features: FeatureMap, whole: bool) -> "Reused":
        """The transitions with features in place of observations. `whole` adds the remainder."""
        stages = {stage: rows.encoded(features) for stage, rows in self._stages.items()}
        if whole and self._remainder is not None:
            for stage, rows in stages.items():
                stages[stage] = Transitions.join([rows, self._remainder(stage, features)])
        return self._with(stages)

    def _next_states(self, features: FeatureMap, level: int) -> TaskStates:
        rows = self.transitions(level)
        # Frozen features meet the same next observations at every level.
        if self._encoded is None or self._encoded[:2] != (features, rows):
            states = features(rows.next_observations)
            if rows.next_legal is not None:
                states = replace(states, legal=rows.next_legal)
            self._encoded = (features, rows, TaskStates(states, rows.tasks, rows.num_tasks))
        return self._encoded[2]


def _by_task(rows: Transitions) -> Iterator[Transitions]:
    """Each task's rows as the only task, in one pass. Rows in task order are not copied."""
    ends = torch.bincount(rows.tasks, minlength=rows.num_tasks).cumsum(0).tolist()
    if (rows.tasks.diff() < 0).any():
        rows = rows[rows.tasks.argsort(stable=True)]
    rows = replace(rows, tasks=torch.zeros_like(rows.tasks), num_tasks=1)
    return (rows[start:end] for start, end in pairwise([0, *ends]))


def record_transitions(
    tasks: Tasks, task: int, draw: Draw, level: int, key: Key, limit: float = math.inf
) -> Transitions:
    """Query each of a task's pairs as often as its count, up to `limit`, and keep the answers."""

    def keep(step: Step) -> Record:
        entered = step.next_states.observations.float()
        return {
            "rewards": step.rewards,
            "next_observations": entered,
            "terminated": step.terminated,
        }

    chunks, records = zip(*tasks.ask(task, draw, level, key, keep, limit), strict=True)
    pairs = torch.cat(chunks)
    return Transitions(
        tasks=torch.full_like(pairs, task),
        observations=draw.states.observations[pairs].float(),
        actions=draw.actions[pairs],
        **{name: torch.cat([record[name] for record in records]) for name in records[0]},
        num_tasks=len(tasks),
    )
