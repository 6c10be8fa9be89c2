"""Spends each live source's steps, so that they show as much of the family as they can.

The sources take turns, an episode each, and go to the pairs that have been tried the least. A
continuum has too many pairs to try them all. There the second half of the steps mostly follows
each source's best policy so far, so that the cells are fine where good policies go.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from mtrl.access.episodic import Actor, Experience, LiveTasks, transitions_of
from mtrl.core.batches import Transitions
from mtrl.core.errors import check_int, check_memory
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Spec
from mtrl.models.tabular.cells import Atlas
from mtrl.models.tabular.clustering import find_cells, no_cells
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.explorer import Explorer, best_of
from mtrl.models.tabular.learning import learn_table_prior
from mtrl.models.tabular.planning import greedy_levels
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.visits import VisitCounts

# The cells are found anew after so many steps, and whenever the steps have doubled.
_FIRST = 64
# In a continuum, the policies are renewed after these shares of all steps.
_ROUNDS = (0.4, 0.55, 0.7, 0.85)
# An episode of such a policy has up to this share of random actions.
_RANDOM = 0.5
# Observations of more numbers are kept as bytes, where that loses nothing.
_WIDE = 4096


def explored(
    sources: LiveTasks, samples: int, advance: Callable[[int, int], None] = lambda done, total: None
) -> Transitions:
    """`samples` steps of each source. `advance` is told how many of all have been taken."""
    spec, total = sources.spec, check_int("source.samples", samples) * len(sources)
    size = math.prod(spec.observation_shape)
    steps: list[list[Experience]] = [[] for _ in sources.indices]
    explorer, plans = Explorer(no_cells(size), len(sources), spec.num_actions), None
    done, due, turn, rounds = 0, float(_FIRST), 0, [share * total for share in _ROUNDS]
    while done < total:
        for task in (task for task, own in enumerate(steps) if len(own) < samples):
            if done >= due:
                rows = None  # They would otherwise be held twice.
                rows = transitions_of(steps)
                cells, due, plans = (
                    find_cells(rows, spec.num_actions, None, samples),
                    2 * done,
                    None,
                )
                explorer = Explorer(cells, len(sources), spec.num_actions, rows)
                if not cells.exact:
                    due = min([due, *(each for each in rounds if each > done)])
                if not cells.exact and done >= rounds[0]:
                    plans = cache(
                        partial(_plan, spec, VisitCounts.of(cells, rows, spec.num_actions))
                    )
            seed = derive_seed(sources.seed, task, turn)
            actor: Actor = explorer.turn_to(task, spec.horizon, seed)
            if plans is not None and (task + turn) % 4:
                actor = _Follower(Atlas(cells), plans(task), np.random.default_rng(seed))
            episode = sources.episode(task, (turn,), actor, samples - len(steps[task]))
            steps[task] += _as_bytes(episode) if size > _WIDE else episode
            if not done:
                each = 6 * steps[task][0].entered.nbytes + 400
                check_memory("The sources' steps", total * each, "Lower source.samples.")
            done += len(episode)
            advance(done, total)
        turn += 1
    rows = None
    return transitions_of(steps)


def _as_bytes(episode: list[Experience]) -> list[Experience]:
    frames = np.array([episode[0].observation, *(step.entered for step in episode)])
    small = frames.clip(0, 255).astype(np.uint8)
    if (small != frames).any():
        return episode
    return [replace(s, observation=small[t], entered=small[t + 1]) for t, s in enumerate(episode)]


def _plan(spec: Spec, tally: VisitCounts, task: int) -> list[Array]:
    belief = TablePosterior(learn_table_prior(tally), spec.num_actions)
    return greedy_levels(belief.condition_on(tally.of_tasks([task])).model(len(tally.cells)), spec)


class _Follower:
    """Plays one episode of the ε-greedy policy of `levels`, with an ε of its own."""

    def __init__(self, atlas: Atlas, levels: list[Array], rng: np.random.Generator) -> None:
        self._atlas, self._levels, self._rng = atlas, levels, rng
        self._epsilon, self._time = _RANDOM * rng.random(), 0

    def act(self, observation: np.ndarray) -> int:
        values = self._levels[self._time] @ self._atlas.weights(observation)
        return best_of(values * (self._rng.random() > self._epsilon), self._rng)

    def observe(self, step: Experience) -> None:
        self._time = 0 if step.last else self._time + 1
