"""The queries of any belief: each is the most informative of some random pairs."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch

from mtrl.access.generative import Draw, Tasks
from mtrl.access.interaction import Learns, Snapshot
from mtrl.access.journal import Record, step_record
from mtrl.core.batches import Transitions
from mtrl.core.belief import TaskBelief
from mtrl.core.errors import InputError
from mtrl.core.seeding import derive_seed
from mtrl.data.reused import Reused

# A round takes each of its queries from so many random pairs.
_CHOICES = 32
# Each round adds this share of the queries so far, up to a limit.
_GROWTH = 0.25
_LARGEST_ROUND = 256


def most_informative(
    learner: Learns, tasks: Tasks, task: int, stops: Sequence[int]
) -> Iterator[Snapshot]:
    """One target's snapshots. Rounds begin at fixed counts, so the budgets are nested."""
    if tasks.spec.level_dependent:
        raise InputError("Only model=linear can query dynamics that depend on the level.")
    place = tasks.places[task]
    before = belief = learner.belief(derive_seed(tasks.seed, "agent", place), tasks.typical)
    answers: list[Transitions] = []
    asked = 0
    for stop in stops:
        while asked < stop:
            # Rounding can change the choice, and a resumed run needs the pairs that it paid for.
            choose = partial(_choose, belief, tasks, place, asked)
            draw = Draw.of(tasks.remember(("design", place, asked), choose))
            for pairs, step in tasks.ask(task, draw, 1, (asked,), step_record, stops[-1] - asked):
                rows = Transitions(
                    tasks=torch.zeros_like(pairs),
                    observations=draw.states.observations[pairs],
                    actions=draw.actions[pairs],
                    rewards=step["rewards"],
                    next_observations=step["observations"],
                    terminated=step["terminated"],
                    num_tasks=1,
                )
                answers.append(rows)
                belief = belief.condition(Reused(tasks.spec, rows))
                asked += len(rows)
        data = Reused(tasks.spec, Transitions.join(answers)[:stop])
        yield Snapshot(belief if asked == stop else before.condition(data), stop, data)


def _choose(belief: TaskBelief, tasks: Tasks, place: int, asked: int) -> Record:
    size = min(1 + int(_GROWTH * asked), _LARGEST_ROUND)
    generator = tasks.generator("pairs", place, asked)
    states = tasks.states(size * _CHOICES, 1, generator)
    actions = tasks.spec.space.sample(size * _CHOICES, generator).to(tasks.device)
    gains = belief.information(states.observations, actions).view(size, _CHOICES)
    chosen = torch.arange(size, device=tasks.device) * _CHOICES + gains.argmax(1).to(tasks.device)
    return Draw(states[chosen], actions[chosen], torch.ones_like(chosen)).record()
