"""Heads for the nearest pairs that a source task, or every one, has seldom tried."""

import math
from collections import Counter

import numpy as np

from mtrl.access.episodic import Experience
from mtrl.core.batches import Transitions
from mtrl.models.tabular.cells import Atlas, Cells
from mtrl.models.tabular.counts import Outcomes, for_pairs, grown
from mtrl.models.tabular.visits import VisitCounts

# A novelty that is one step further away counts this much. A continuum's cells take longer.
_NEARNESS = 0.96
# What the other tasks showed at a pair counts as this many of the task's own steps.
_BORROWED = 0.2
_DEEPEST = 100


class Explorer:
    """The counts of T tasks on `cells`, which begin with those of the `rows` so far."""

    def __init__(
        self, cells: Cells, num_tasks: int, num_actions: int, rows: Transitions | None = None
    ) -> None:
        self.atlas, self._actions, self._outcomes = Atlas(cells), num_actions, Outcomes()
        # The first row of each holds the counts of all tasks, and the second those of the present.
        self._shown, self._visits = np.zeros((2, 64)), np.stack([for_pairs(num_actions)] * 2)
        self._holds = not cells.exact
        self._nearness = _NEARNESS if cells.exact else _NEARNESS**4
        self._own = [Counter[int]() for _ in range(num_tasks)]
        self.turn_to(0, 0, 0)
        if rows is not None:
            tally = VisitCounts.of(cells.hard(), rows, num_actions)
            columns = (tally.tasks, tally.pairs, tally.entered, tally.terminated, tally.counts)
            for self._task, *rest in zip(*(each.tolist() for each in columns), strict=True):
                self._count(*rest)

    def turn_to(self, task: int, steps: int, seed: int) -> "Explorer":
        """Begin an episode of at most so many `steps` on a task."""
        self._task, self._left, self._rng = task, steps, np.random.default_rng(seed)
        self._longest = steps ** self._rng.uniform(0, 0.8) if self._holds else 1.0
        self._action = self._held = 0
        own, self._shown[1] = self._own[task], 0.0
        self._shown[1, list(own)] = list(own.values())
        pairs = self._outcomes.table[0]
        self._visits[1] = np.bincount(pairs, self._shown[1, : len(pairs)], self._visits.shape[1])
        return self

    def observe(self, step: Experience) -> None:
        pair = self.atlas.find(step.observation) * self._actions + step.action
        self._count(pair, self.atlas.find(step.entered), step.terminated, 1)
        self._left -= 1

    def act(self, observation: np.ndarray) -> int:
        """In a continuum one step seldom leaves its cell, so an action is held for a random time.

        Each episode has a time scale of its own.
        """
        if not self._held:
            self._action = self._most_novel(observation)
            self._held = math.ceil(self._longest * (1 - self._rng.random()))
        self._held -= 1
        return self._action

    def _most_novel(self, observation: np.ndarray) -> int:
        """The action under U(s, a) = max(novelty(s, a), γ·E[max U(s′, ·)]).

        Novelty is had only once, so U takes a maximum where a value would take a sum. The search
        goes no deeper than a novelty could still matter.
        """
        first = self.atlas.find(observation) * self._actions
        size, own = self.atlas.size * self._actions, slice(first, first + self._actions)
        pooled, visits = self._visits[:, :size]
        novelty = 1 / (1 + visits) ** 2 + 1 / (1 + pooled)
        worth, limit = novelty, novelty.max() * self._nearness
        if novelty[own].max() < limit:
            pairs, entered, ends = self._outcomes.table
            borrowed, shown = self._shown[:, : len(pairs)]
            chances = shown + _BORROWED * borrowed / pooled[pairs]
            chances *= self._nearness * (1 - ends) / (visits + _BORROWED)[pairs]
            for _ in range(min(self._left - 1, _DEEPEST)):
                best = np.maximum.reduceat(worth, np.arange(0, size, self._actions))
                worth = np.maximum(novelty, np.bincount(pairs, chances * best[entered], size))
                limit *= self._nearness
                if worth[own].max() >= limit:
                    break
        return best_of(worth[own], self._rng)

    def _count(self, pair: int, entered: int, terminated: bool, count: float) -> None:
        outcome = self._outcomes.number(pair, entered, terminated)
        self._shown = grown(self._shown, outcome + 1)
        self._shown[:, outcome] += count
        self._visits[:, pair] += count
        self._own[self._task][outcome] += int(count)


def best_of(values: np.ndarray, rng: np.random.Generator) -> int:
    """The place of the largest of `values`, with ties broken at random."""
    best = np.flatnonzero(values >= values.max() - 1e-9 * np.abs(values[values > -np.inf]).max())
    return int(best[rng.integers(len(best))])
