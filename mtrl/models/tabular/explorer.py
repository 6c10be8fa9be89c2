"""Heads for the nearest legal pairs that a source task, or every one, has seldom tried."""

from collections import Counter

import numpy as np

from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.experience import Experience
from mtrl.models.tabular.cells import CellIndex, StateAggregation
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.counts import Outcomes, for_pairs, grow
from mtrl.models.tabular.masks import MaskMemory, best_actions, or_all, step_mask
from mtrl.models.tabular.visits import VisitCounts


class Explorer:
    """The counts of T tasks on `cells`, which begin with those of the `rows` so far."""

    def __init__(
        self,
        cells: StateAggregation,
        num_tasks: int,
        actions: Discrete,
        config: TabularConfig,
        rows: Transitions | None = None,
    ) -> None:
        self._index = CellIndex(cells)
        self._actions = actions
        self._config = config
        self._outcomes = Outcomes()
        # The first row of each holds the counts of all tasks, and the second those of the present.
        self._shown = np.zeros((2, 64))
        self._visits = np.stack([for_pairs(actions.count)] * 2)
        self._task_counts = [Counter[int]() for _ in range(num_tasks)]
        self._task_masks = [MaskMemory() for _ in range(num_tasks)]
        self._pooled_masks = MaskMemory()
        if rows is not None:
            self._add(VisitCounts.of(cells.hard(), rows, actions))
        self.turn_to(0, 0, 0)

    def turn_to(self, task: int, steps: int, seed: int) -> "Explorer":
        """Begin an episode of at most so many `steps` on a task."""
        self._task = task
        self._steps_left = steps
        self._rng = np.random.default_rng(seed)
        counts = self._task_counts[task]
        self._shown[1] = 0.0
        self._shown[1, list(counts)] = list(counts.values())
        pairs = self._outcomes.table[0]
        self._visits[1] = np.bincount(pairs, self._shown[1, : len(pairs)], self._visits.shape[1])
        return self

    def act(self, observation: Array, mask: Array | None = None) -> int:
        mask = step_mask(self._actions, observation, mask)
        return self._most_novel(self._index.find(observation), mask)

    def observe(self, step: Experience) -> None:
        cell = self._index.find(step.observation)
        entered = self._index.find(step.entered)
        self._count(self._task, cell * self._actions.count + step.action, entered, step.terminated)
        mask = step_mask(self._actions, step.observation, step.mask)
        next_mask = step_mask(self._actions, step.entered, step.next_mask)
        for memory in (self._task_masks[self._task], self._pooled_masks):
            memory.remember(cell, mask)
            memory.remember(entered, next_mask, acted=False)
        self._steps_left -= 1

    def _most_novel(self, cell: int, mask: Array | None) -> int:
        """The action under U(s, a) = max(novelty(s, a), γ·E[max U(s′, ·)]), or 0 if it is illegal.

        novelty = 1 / (1 + the task's count)² + 1 / (1 + all tasks' count). It is had only once, so
        U takes a maximum where a value would take a sum. The search goes no deeper than a novelty
        could still matter.
        """
        num_actions = self._actions.count
        size = self._index.size * num_actions
        here = slice(cell * num_actions, (cell + 1) * num_actions)
        legal = self._legal_pairs()
        if mask is not None:
            legal[here] = or_all(mask)
        pooled, visits = self._visits[:, :size]
        novelty = np.where(legal, 1 / (1 + visits) ** 2 + 1 / (1 + pooled), 0.0)
        values, discount = novelty, self._config.novelty_discount
        limit = novelty.max() * discount
        if novelty[here].max() < limit:
            pairs, entered, ends = self._outcomes.table
            shown_by_all, shown = self._shown[:, : len(pairs)]
            pseudocount = self._config.pooled_pseudocount
            chances = np.where(legal[pairs], shown + pseudocount * shown_by_all / pooled[pairs], 0)
            chances *= discount * (1 - ends) / (visits + pseudocount)[pairs]
            firsts = np.arange(0, size, num_actions)
            best = np.maximum.reduceat(values, firsts)
            for _ in range(min(self._steps_left - 1, self._config.novelty_depth)):
                values = np.maximum(novelty, np.bincount(pairs, chances * best[entered], size))
                best = np.maximum.reduceat(values, firsts)
                limit *= discount
                if best[cell] >= limit:
                    break
        return best_of(values[here], self._rng, legal[here])

    def _legal_pairs(self) -> Array:
        """`[N]`, for the present task."""
        legal = self._task_masks[self._task].legal(self._index.size, self._pooled_masks.seen)
        if legal is None:
            return np.ones(self._index.size * self._actions.count, bool)
        return legal.ravel()

    def _add(self, visits: VisitCounts) -> None:
        columns = (visits.tasks, visits.pairs, visits.entered, visits.terminated, visits.counts)
        for row in zip(*(each.tolist() for each in columns), strict=True):
            self._count(*row)
        if visits.legal is not None:
            self._pooled_masks = MaskMemory(visits.seen_masks())
            for task in visits.tasks.unique().tolist():
                self._task_masks[task] = MaskMemory(visits.of_tasks([task]).seen_masks())

    def _count(
        self, task: int, pair: int, entered: int, terminated: bool, count: float = 1
    ) -> None:
        outcome = self._outcomes.number(pair, entered, terminated)
        self._shown = grow(self._shown, outcome + 1)
        self._shown[:, outcome] += count
        self._visits[:, pair] += count
        self._task_counts[task][outcome] += int(count)


def best_of(values: Array, rng: np.random.Generator, mask: Array | None = None) -> int:
    """The legal action with the largest of `values [A]`, with ties broken at random."""
    best = best_actions(values, mask)
    return int(best[rng.integers(len(best))])
