"""Spends each live source's steps, so that they show as much of the family as they can.

The sources take turns, an episode each, and go to the pairs that have been tried the least. A
continuum has too many pairs to try them all. There the second half of the steps mostly follows
each source's best policy so far, so that the cells are fine where good policies go.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from mtrl.access.episodic import LiveTasks
from mtrl.access.journal import Record, checksum
from mtrl.core.batches import Transitions, as_bytes
from mtrl.core.errors import check_int, check_memory
from mtrl.core.experience import Actor, Experience, transitions_of
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Spec
from mtrl.models.base import demonstrated_steps, with_logs
from mtrl.models.tabular.cells import CellIndex, StateAggregation
from mtrl.models.tabular.clustering import find_cells, no_cells
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.explorer import Explorer, best_of
from mtrl.models.tabular.learning import learn_table_prior
from mtrl.models.tabular.masks import step_mask
from mtrl.models.tabular.planning import greedy_levels
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.visits import VisitCounts

# Observations of more numbers are kept as bytes, where that loses nothing.
_WIDE = 4096


def collect(
    sources: LiveTasks,
    samples: int,
    config: TabularConfig,
    advance: Callable[[int, int], None] = lambda done, total: None,
) -> Transitions:
    """`samples` steps of each source. `advance` is told how many of all have been taken.

    The sources' journal keeps each set of cells too, so steps that it replays cost no clustering.
    They never cost a plan.
    """
    spec = sources.spec
    total = check_int("source.samples", samples) * len(sources)
    size = math.prod(spec.observation_shape)
    rounds = [share * total for share in config.policy_rounds]
    steps = demonstrated_steps(sources, samples)
    steps = [_as_bytes(each) if size > _WIDE and each else each for each in steps]
    explorer = Explorer(no_cells(size, config), len(sources), spec.actions, config)
    policies = None
    done, turn = sum(map(len, steps)), 0
    due = float(min(done or math.inf, config.first_clustering))
    while done < total:
        for task in (task for task, taken in enumerate(steps) if len(taken) < samples):
            if done >= due:
                rows = policies = None  # The rows would otherwise be held twice.
                rows = with_logs(transitions_of(steps), sources)
                cells = _recall_or_find_cells(sources, rows, samples, config)
                explorer = Explorer(cells, len(sources), spec.actions, config, rows)
                due = 2 * done
                if not cells.exact:
                    due = min([due, *(each for each in rounds if each > done)])
                    if any(done >= each for each in rounds):
                        policies = _SourcePolicies(spec, cells, rows, config)
            seed = derive_seed(sources.seed, task, turn)
            actor: Actor = explorer.turn_to(task, spec.horizon, seed)
            if policies is not None and (task + turn) % config.novelty_period:
                actor = _Follower(policies, task, seed)
            episode = sources.episode(task, (turn,), actor, samples - len(steps[task]))
            del actor  # A follower holds the rows too.
            steps[task] += _as_bytes(episode) if size > _WIDE else episode
            if not (turn or task):
                each = 6 * steps[task][0].entered.nbytes + 400
                check_memory("The sources' steps", total * each, "Lower source.samples.")
            done += len(episode)
            advance(done, total)
        turn += 1
    rows = policies = None
    return with_logs(transitions_of(steps), sources)


def _recall_or_find_cells(
    sources: LiveTasks, rows: Transitions, samples: int, config: TabularConfig
) -> StateAggregation:
    def cluster() -> Record:
        cells = find_cells(rows, sources.spec.num_actions, config, affordable=samples)
        # A journal gives contiguous tensors back, and the layout can change a product's last bits.
        return {
            **({} if cells.tails is None else {"tails": cells.tails}),
            "metric": cells.metric.contiguous(),
            "centres": cells.centres.contiguous(),
            "radius": torch.tensor([cells.radius], dtype=torch.float64),
            "exact": torch.tensor([cells.exact]),
        }

    # Steps that a damaged journal lost are played anew, and may differ.
    content = checksum([rows.actions, rows.rewards, *rows.next_observations.split(1024)])
    record = sources.remember(("cells", len(rows), content), cluster)
    return StateAggregation(
        features=None,
        metric=record["metric"].cpu(),
        centres=record["centres"].cpu(),
        radius=float(record["radius"]),
        exact=bool(record["exact"]),
        interpolation_dims=config.interpolation_dims,
        tails=record["tails"].cpu() if "tails" in record else None,
    )


def _as_bytes(steps: list[Experience]) -> list[Experience]:
    """Consecutive steps of an episode share the frame between them."""
    starts = [s.observation for n, s in enumerate(steps) if not n or steps[n - 1].last]
    frames = as_bytes(torch.from_numpy(np.array([*starts, *(s.entered for s in steps)]))).numpy()
    firsts, entered = iter(frames), frames[len(starts) :]
    return [
        replace(
            s,
            observation=entered[n - 1] if n and not steps[n - 1].last else next(firsts),
            entered=entered[n],
        )
        for n, s in enumerate(steps)
    ]


class _SourcePolicies:
    """Each source's greedy policy given `rows`, which is planned when it first has to act."""

    def __init__(
        self, spec: Spec, cells: StateAggregation, rows: Transitions, config: TabularConfig
    ) -> None:
        self.spec = spec
        self.config = config
        self._cells = cells
        self._rows = rows
        self._index = CellIndex(cells)
        self._levels: dict[int, list[Array]] = {}

    @cached_property
    def _visits(self) -> VisitCounts:
        return VisitCounts.of(self._cells, self._rows, self.spec.actions)

    def q_values(self, task: int, time: int, observation: Array) -> Array:
        """Q `[A]` after `time` steps of an episode."""
        if task not in self._levels:
            prior = learn_table_prior(self._visits, self.config)
            posterior = TablePosterior(prior, self.spec.num_actions, self.config)
            model = posterior.condition_on(self._visits.of_tasks([task])).model(prior.num_cells)
            self._levels[task] = greedy_levels(model, self.spec, self.config)
        values: Array = self._levels[task][time] @ self._index.weights(observation)
        return values


class _Follower:
    """Plays one episode of a source's ε-greedy policy, with a random ε."""

    def __init__(self, policies: _SourcePolicies, task: int, seed: int) -> None:
        self._policies = policies
        self._task = task
        self._rng = np.random.default_rng(seed)
        self._epsilon = policies.config.max_epsilon * self._rng.random()
        self._time = 0

    def act(self, observation: Array, mask: Array | None = None) -> int:
        actions = self._policies.spec.actions
        values = np.zeros(actions.count)
        if self._rng.random() > self._epsilon:
            values = self._policies.q_values(self._task, self._time, observation)
        return best_of(values, self._rng, step_mask(actions, observation, mask))

    def observe(self, step: Experience) -> None:
        self._time = 0 if step.last else self._time + 1
