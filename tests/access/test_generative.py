"""The meter of `Tasks`, through its views."""

import pytest
import torch

from mtrl import InputError, Tasks
from mtrl.data.reused import record_transitions
from mtrl.envs import NoisyGrid
from mtrl.samplers import Plan

ENV = NoisyGrid(num_sources=3, num_targets=0, observation_dim=24)


def ask(tasks, task, count):
    return record_transitions(tasks, task, tasks.draw(task, Plan(), count, 1, ()), 1, ())


def test_a_view_counts_its_own_queries_and_those_count_for_the_whole():
    tasks = Tasks(ENV, range(3))
    ask(tasks, 2, 4)
    opened = tasks.open()
    last = opened.split()[2]
    ask(last, 0, 5)
    assert (last.queries, opened.queries, tasks.queries) == ([5], [0, 0, 5], [0, 0, 9])


def test_a_limit_holds_for_each_task_through_all_views_and_a_refusal_costs_nothing():
    tasks = Tasks(ENV, range(2))
    limited = tasks.limited(6)
    ask(limited, 0, 6)
    ask(limited.split()[1], 0, 4)
    with pytest.raises(InputError, match="7 queries"):
        ask(limited.split()[1], 0, 3)
    assert tasks.queries == limited.queries == [6, 4]


def test_tasks_on_their_own_draw_differently():
    first, second = (ask(own, 0, 5) for own in Tasks(ENV, range(2)).split())
    assert not torch.equal(first.observations, second.observations)
