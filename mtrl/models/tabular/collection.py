"""Spends each live source's steps, so that they show as much of the family as they can.

The sources take turns, an episode each, and go to the pairs that have been tried the least.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from mtrl.access.episodic import LiveTasks
from mtrl.access.journal import Record, checksum
from mtrl.core.batches import Transitions, as_bytes
from mtrl.core.errors import check_int, check_memory
from mtrl.core.experience import Experience, transitions_of
from mtrl.core.seeding import derive_seed
from mtrl.models.base import demonstrated_steps, with_logs
from mtrl.models.tabular.cells import StateAggregation
from mtrl.models.tabular.clustering import find_cells, no_cells
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.explorer import Explorer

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
    """
    spec = sources.spec
    total = check_int("source.samples", samples) * len(sources)
    size = math.prod(spec.observation_shape)
    steps = demonstrated_steps(sources, samples)
    steps = [_as_bytes(each) if size > _WIDE and each else each for each in steps]
    explorer = Explorer(no_cells(size, config), len(sources), spec.actions, config)
    done, turn = sum(map(len, steps)), 0
    due = float(min(done or math.inf, config.first_clustering))
    while done < total:
        for task in (task for task, taken in enumerate(steps) if len(taken) < samples):
            if done >= due:
                rows = with_logs(transitions_of(steps), sources)
                cells = _recall_or_find_cells(sources, rows, samples, config)
                explorer = Explorer(cells, len(sources), spec.actions, config, rows)
                del rows  # They would otherwise be held twice.
                due = 2 * done
            actor = explorer.turn_to(task, spec.horizon, derive_seed(sources.seed, task, turn))
            episode = sources.episode(task, (turn,), actor, samples - len(steps[task]))
            steps[task] += _as_bytes(episode) if size > _WIDE else episode
            if not (turn or task):
                each = 6 * steps[task][0].entered.nbytes + 400
                check_memory("The sources' steps", total * each, "Lower source.samples.")
            done += len(episode)
            advance(done, total)
        turn += 1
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
