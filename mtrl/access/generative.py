"""The learner's only door to a simulator, which counts the queries of each use."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mtrl.access.interaction import Learns, Paths
from mtrl.access.journal import Journal, Key, Record, checksum
from mtrl.access.meter import Meter
from mtrl.access.origin import centre, prepare, simulator_layout
from mtrl.access.task_set import TaskSet
from mtrl.core.errors import InputError
from mtrl.core.protocols import Plan
from mtrl.core.seeding import stream
from mtrl.core.simulator import Aggregates, Simulator, States, Step
from mtrl.files.layout import Layout
from mtrl.linalg.sampling import multinomial
from mtrl.linalg.sizes import affordable

_CHUNK_NUMBERS = 1 << 22
# How many observations, which cost no query, stand for the states of all levels, and of each.
TYPICAL = 6000
_LEAST_TYPICAL = 500


@dataclass(frozen=True)
class Draw:
    """P pairs of one task: `states`, `actions [P]`, and how often each was drawn, `counts [P]`."""

    states: States
    actions: Tensor
    counts: Tensor

    def __getitem__(self, index: slice) -> "Draw":
        return Draw(self.states[index], self.actions[index], self.counts[index])

    def record(self) -> Record:
        return {**vars(self.states), "actions": self.actions, "counts": self.counts}

    @classmethod
    def of(cls, record: Record) -> "Draw":
        states = States(record["handles"], record["observations"])
        return cls(states, record["actions"], record["counts"])


class Tasks(TaskSet):
    """Some tasks of a simulator, numbered from 0, which offer states and answer queries.

    Args:
        simulator: The family.
        indices: Its tasks that these are.
        seed: With `purpose`, decides every random draw.
        purpose: Keeps the draws of, say, sources and targets apart.
        device: Where observations and answers go. By default they stay with the simulator.
        journal: Records the answers as they arrive.
        meter: Is charged for each call that reaches the simulator, and may refuse it.
        describe: Gives the numbers that you know about a task, such as its masses, in any units.

    Attributes:
        queries: How many queries each task has answered.
        places: The number of each task in the keys of random draws and of the journal.
        layout: Has the origin that is subtracted from float64 observations with a large offset.

    Example:
        >>> from mtrl.envs import NoisyGrid
        >>> len(Tasks(NoisyGrid(num_sources=80, num_targets=10), range(80)))
        80
    """

    unit = "queries"

    def __init__(
        self,
        simulator: Simulator,
        indices: Iterable[int],
        seed: int = 0,
        purpose: str = "source",
        device: torch.device | str | None = None,
        journal: Journal | None = None,
        meter: Meter | None = None,
        describe: Callable[[int], Any] | None = None,
    ) -> None:
        last = simulator.num_tasks - 1
        super().__init__(indices, last, seed, purpose, journal, meter, describe)
        self.spec = simulator.spec
        self.device = simulator.device if device is None else torch.device(device)
        self._simulator = simulator
        self.layout = simulator_layout(simulator)
        size = math.prod(self.spec.observation_shape)
        self._chunk = max(min(simulator.max_batch, _CHUNK_NUMBERS // size), 1)

    @property
    def aggregates(self) -> bool:
        return isinstance(self._simulator, Aggregates)

    @property
    def episode_length(self) -> int | None:
        """See `Simulator`."""
        return self._simulator.episode_length

    def use_origin(self, layout: Layout | None) -> None:
        """Centre observations as `layout` does."""
        self.layout = self.layout.centred_like(layout)

    def interact(self, learner: Learns, stops: Sequence[int]) -> Paths:
        """Answer the queries that `learner` chooses, with a snapshot after each of `stops`."""
        return learner.acquire(self, stops)

    def limited(self, queries: int) -> "Tasks":
        """The same tasks, each of which refuses a call that would take it past so many more."""
        view = self.open()
        view._limit = queries
        return view

    def some(self, tasks: Sequence[int], purpose: str) -> "Tasks":
        """Those at these positions, with the random draws of another `purpose`."""
        view = self.part(tasks)
        view._purpose = purpose
        view.places = list(range(len(tasks)))
        return view

    def split(self) -> list["Tasks"]:
        """Each task on its own, with its own random draws."""
        return [self.some([task], f"{self._purpose} {n}") for task, n in enumerate(self.places)]

    def fingerprints(self) -> list[str | None]:
        return [self._simulator.task_id(index) for index in self.indices]

    def observations(self, levels: Sequence[int], count: int) -> Tensor:
        count = affordable(count, self.spec.observation_shape)
        each, home = -(-count // len(levels)), self._simulator.device
        generators = {h: stream(self.seed, "typical", h, device=home) for h in levels}
        return torch.cat([self.states(each, h, generators[h]).observations for h in levels])

    def typical(self) -> dict[int, Tensor]:
        """Observations `[S, ...]` that stand for each stage's states. They cost no query."""
        count = max(TYPICAL // len(self.spec.stages), _LEAST_TYPICAL)
        listed = {stage: self.all_states(stage) for stage in self.spec.stages}
        return {
            stage: self.observations([stage], count) if states is None else states.observations
            for stage, states in listed.items()
        }

    def generator(self, *key: int | str) -> torch.Generator:
        return stream(self.seed, self._purpose, *key, device=self._simulator.device)

    def states(self, count: int, level: int, generator: torch.Generator) -> States:
        return self._see(self._simulator.states(count, level, generator))

    def all_states(self, level: int) -> States | None:
        states = self._simulator.all_states(level)
        return None if states is None else self._see(states)

    def basis(self, name: str, level: int) -> States:
        return self._see(self._simulator.basis(name, level))

    def draw(self, task: int, plan: Plan, budget: int, level: int, key: Key) -> Draw:
        """`budget` pairs as the plan says. This costs no query."""
        draw = self._draw(task, plan, budget, level, key)
        if plan.counts is None:
            return draw
        # Rounding can change a design, and a resumed run needs the pairs that it has paid for.
        return Draw.of(self.remember(("design", self.places[task], level, *key), draw.record))

    def ask(
        self,
        task: int,
        draw: Draw,
        level: int,
        key: Key,
        keep: Callable[[Step], Record],
        limit: float = math.inf,
    ) -> Iterator[tuple[Tensor, Record]]:
        """Query each pair as often as its count, in chunks of bounded memory.

        Only the first `limit` queries are made. A journal that has more of them gives just those,
        and with one that has fewer the rest are asked.

        Yields:
            The pair `[B]` behind each query of a chunk, and what `keep` made of the answers.
        """
        ends, total = draw.counts.cumsum(0), int(min(int(draw.counts.sum()), limit))
        asked = self._fingerprint([draw])
        self._count(task, total)
        start = 0
        while start < total:
            positions = torch.arange(start, min(start + self._chunk, total), device=self.device)
            pairs = torch.searchsorted(ends, positions, right=True)
            name = ("step", self.places[task], level, *key, start)
            query = partial(self._step, task, draw, pairs, level, name, keep)
            record = self.remember((*name, asked), query)
            size = min(len(pairs), *map(len, record.values()))
            yield pairs[:size], {column: values[:size] for column, values in record.items()}
            start += size

    def starts(self, task: int, count: int) -> States:
        """The first states of a task's `count` episodes. This costs no query."""
        generator = self.generator("starts", self.places[task])
        return self._see(self._simulator.starts(self.indices[task], count, generator))

    def aggregate(
        self, draws: Sequence[Draw], value: Callable[[Tensor], Tensor] | None, level: int
    ) -> list[Tensor]:
        """For each task's draw, the sums `[P]` of r + γ·V(s′) over each pair's queries."""
        simulator, home = self._simulator, self._simulator.device
        assert isinstance(simulator, Aggregates)

        def value_at(batch: Tensor) -> Tensor:
            assert value is not None
            return value(prepare(batch, self.layout).to(self.device)).to(home)

        def query() -> Record:
            self._meter.charge(dict(zip(self.indices, totals, strict=True)))
            sums = simulator.aggregate(
                self.indices,
                [draw.states.handles.to(home) for draw in draws],
                [draw.actions.to(home) for draw in draws],
                [draw.counts.to(home) for draw in draws],
                None if value is None else value_at,
                level,
                [self.generator("aggregate", place, level) for place in self.places],
                self.generator("pool", level),
            )
            return {"sums": torch.cat(sums)}

        totals = [int(draw.counts.sum()) for draw in draws]
        for task, total in enumerate(totals):
            self._count(task, total)
        sums = self.remember(("aggregate", level, self._fingerprint(draws)), query)["sums"]
        return list(sums.split([len(draw.actions) for draw in draws]))

    def _see(self, states: States) -> States:
        return centre(states, self.layout).to(self.device)

    def _draw(self, task: int, plan: Plan, budget: int, level: int, key: Key) -> Draw:
        generator = self.generator("draw", self.places[task], level, *key)
        if plan.states is None:
            states = self.states(budget, level, generator)
            actions = self.spec.space.sample(budget, generator).to(self.device)
            return Draw(states, actions, torch.ones(budget, dtype=torch.int64, device=self.device))
        counts, space = plan.counts, self.spec.actions
        if counts is None:
            uniform = torch.ones(len(plan.states), space.count)
            weights = (uniform if plan.weights is None else plan.weights).to(generator.device)
            trials = torch.tensor([budget], device=generator.device)
            counts = multinomial(trials, weights.reshape(1, -1), generator)
        counts = counts.flatten().long().to(self.device)
        if (
            len(counts) != len(plan.states) * space.count
            or counts.sum() != budget
            or counts.min() < 0
        ):
            raise InputError(
                f"The sampler's counts must have shape [{len(plan.states)}, {space.count}], not be "
                f"negative, and sum to the budget of {budget}; they sum to {int(counts.sum())}."
            )
        pairs = counts.nonzero()[:, 0]
        rows, actions = space.split(pairs)
        return Draw(plan.states[rows], actions, counts[pairs])

    def _step(
        self,
        task: int,
        draw: Draw,
        pairs: Tensor,
        level: int,
        key: Key,
        keep: Callable[[Step], Record],
    ) -> Record:
        home = self._simulator.device
        handles, actions = draw.states.handles[pairs].to(home), draw.actions[pairs].to(home)
        self._meter.charge({self.indices[task]: len(pairs)})
        step = self._simulator.step(
            self.indices[task], handles, actions, level, self.generator(*key)
        )
        if step.rewards.shape != pairs.shape or step.terminated.shape != pairs.shape:
            raise InputError(
                f"step returned rewards {list(step.rewards.shape)} and terminated "
                f"{list(step.terminated.shape)}; both must be [{len(pairs)}]."
            )
        if not (step.rewards.sum() + step.next_states.observations.sum()).isfinite():
            raise InputError(f"Task {self.indices[task]} answered a query with NaN or infinity.")
        rewards, terminated = step.rewards.to(self.device).double(), step.terminated.to(self.device)
        return keep(Step(rewards, self._see(step.next_states), terminated.bool()))

    def _fingerprint(self, draws: Sequence[Draw]) -> int:
        """Part of a journal's key, so that no answer is ever attached to another question."""
        if self._journal is None:
            return 0
        return checksum(x for d in draws for x in (d.states.handles, d.actions, d.counts))
