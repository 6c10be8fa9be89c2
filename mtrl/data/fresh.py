"""Labels from new queries at every level: lines 5 to 9 of Algorithm 1, 4 to 8 of Algorithm 2."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from mtrl.access.generative import Draw, Tasks
from mtrl.access.journal import Record
from mtrl.core import ranks
from mtrl.core.batches import Labels, Pairs, Transitions
from mtrl.core.protocols import Plan
from mtrl.core.simulator import Step
from mtrl.core.values import QFunction
from mtrl.data.reused import record_transitions
from mtrl.linalg.sampling import multinomial


class Fresh:
    """Draws `samples` pairs for each task and level, and averages repeated queries of each.

    Args:
        tasks: Answer the queries.
        samples: N, or n for a target.
        plan: Gives a level's plan.
        repeats: Gives a level's m.
        aggregate: Let the simulator total a pair's queries where the plan has finitely many.
        keep: This many of each task's queries, at the last level that they hold for, are made
            one by one and kept for `transitions`. They are part of the budget.
    """

    def __init__(
        self,
        tasks: Tasks,
        samples: int,
        plan: Callable[[int], Plan],
        repeats: Callable[[int], int],
        aggregate: bool,
        keep: int,
    ) -> None:
        self.spec, self.num_tasks = tasks.spec, len(tasks)
        self.plans: dict[int, Plan] = {}
        self._tasks, self._samples, self._plan, self._repeats = tasks, samples, plan, repeats
        self._aggregate, self._keep = aggregate and tasks.aggregates, keep
        self._kept: dict[int, tuple[list[Tensor], list[Transitions]]] = {}

    def labels(self, level: int, next_value: QFunction | None) -> Labels:
        draws, repeats = self._draws(level), self._repeats(level)
        counts = [draw.counts * repeats for draw in draws]
        sums = [torch.zeros_like(count, dtype=torch.float64) for count in counts]
        if self._keep and level == self._keeping_level(level):
            for task, (taken, rows) in enumerate(zip(*self._keep_some(level), strict=True)):
                values = self._backup(
                    task, rows.rewards, rows.next_observations, rows.terminated, next_value
                )
                sums[task].index_add_(0, torch.repeat_interleave(taken), values)
                counts[task] = counts[task] - taken
        rest = [replace(draw, counts=count) for draw, count in zip(draws, counts, strict=True)]
        if self._aggregate and self.plans[level].states is not None:
            totals = ranks.led(partial(self._tasks.aggregate, rest, next_value, level))
        else:
            totals = [
                *ranks.spread(partial(self._stream, rest, level, next_value), range(len(rest)))
            ]

        pairs = _pairs(draws)
        means = (torch.cat(sums) + torch.cat(totals)) / (pairs.weights * repeats)
        return Labels(pairs, means[:, None], torch.tensor(level), next_value)

    def pairs(self, level: int) -> Pairs:
        return _pairs(self._draws(level))

    def transitions(self, level: int) -> Transitions:
        return Transitions.join(self._keep_some(self._keeping_level(level))[1])

    def _draws(self, level: int) -> list[Draw]:
        if level not in self.plans:
            self.plans[level] = self._plan(level)
        return [
            self._tasks.draw(task, self.plans[level], self._samples, level, ())
            for task in range(self.num_tasks)
        ]

    def _keeping_level(self, level: int) -> int:
        return level if self.spec.level_dependent else self.spec.horizon

    def _keep_some(self, level: int) -> tuple[list[Tensor], list[Transitions]]:
        """For each task, how many queries `[P]` of each pair are kept, and their answers."""
        if level not in self._kept:
            keep = partial(self._kept_of, self._draws(level), level)
            counts, answers = zip(*ranks.spread(keep, range(self.num_tasks)), strict=True)
            self._kept[level] = (list(counts), list(answers))
        return self._kept[level]

    def _kept_of(self, draws: list[Draw], level: int, task: int) -> tuple[Tensor, Transitions]:
        draw, generator = draws[task], self._tasks.generator("keep", task, level)
        wanted = torch.tensor([min(self._keep, self._samples)], device=generator.device)
        shares = multinomial(wanted, draw.counts[None].to(generator.device), generator)
        counts = torch.minimum(shares[0].long().to(draw.counts.device), draw.counts)
        some = replace(draw, counts=counts)
        return counts, record_transitions(self._tasks, task, some, level, ("keep",))

    def _stream(
        self, draws: list[Draw], level: int, next_value: QFunction | None, task: int
    ) -> Tensor:
        def keep(step: Step) -> Record:
            entered = step.next_states.observations
            return {
                "labels": self._backup(task, step.rewards, entered, step.terminated, next_value)
            }

        draw = draws[task]
        sums = torch.zeros_like(draw.counts, dtype=torch.float64)
        for pairs, record in self._tasks.ask(task, draw, level, (), keep):
            sums.index_add_(0, pairs, record["labels"])
        return sums

    def _backup(
        self,
        task: int,
        rewards: Tensor,
        entered: Tensor,
        terminated: Tensor,
        value: QFunction | None,
    ) -> Tensor:
        if value is None:
            return rewards
        ahead = value.select(slice(task, task + 1))(entered)[0]
        return rewards + self.spec.discount * ahead * ~terminated


def _pairs(draws: list[Draw]) -> Pairs:
    return Pairs(
        torch.cat([torch.full_like(draw.actions, task) for task, draw in enumerate(draws)]),
        torch.cat([draw.states.observations for draw in draws]),
        torch.cat([draw.actions for draw in draws]),
        torch.cat([draw.counts for draw in draws]).double(),
        len(draws),
    )
