"""Only tasks that start in the same states are relabelled for each other."""

import pytest
import torch

from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.seeding import stream
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.history import rows_with_history
from mtrl.models.neural.normalizer import Normalizer
from mtrl.models.neural.overlap import overlap_of


@pytest.mark.parametrize(
    ("apart", "drift", "expected"),
    [(0, 0, 1), (0, 10, 1), (1, 0, 1), (5, 0, 0.1)],
    ids=["alike", "alike at first", "one number of context", "far apart"],
)
@pytest.mark.parametrize("history", [False, True])
def test_tasks_overlap_unless_most_numbers_of_their_starts_differ(apart, drift, expected, history):
    generator, tasks = stream(0), torch.arange(6).repeat_interleave(5)
    starts = torch.randn(30, 1, 8, generator=generator)
    starts[..., :apart] += 10 * tasks[:, None, None]
    moves = torch.randn(30, 4, 8, generator=generator) + drift * tasks[:, None, None]
    states = torch.cat([starts, moves], 1).cumsum(1)
    tasks = tasks.repeat_interleave(4)
    here, there = states[:, :-1].flatten(0, 1), states[:, 1:].flatten(0, 1)
    rows = Transitions(tasks, here, 0 * tasks, tasks.double(), there, tasks < 0, 6)
    rows = rows_with_history(rows) if history else rows
    normalizer = Normalizer(Discrete(2), rows.observations.shape[1:])
    normalizer.fit(rows)
    assert overlap_of(rows, normalizer, 8, NeuralConfig()) == expected
