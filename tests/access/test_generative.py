"""The meter of `Tasks`, through its views."""

import pytest
import torch

from mtrl import InputError, Tasks
from mtrl.data.reused import record_transitions
from mtrl.envs import NoisyGrid
from mtrl.learning.episodes import returns_of
from mtrl.samplers import Plan
from tests.fixtures.rooms import Room, calls, value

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


def right_then_up(observations, level):
    return torch.where(observations[:, 0] < 1, 1, 3 if level < 3 else 0)


@pytest.mark.parametrize("room", [{"ending": True}, {"discount": 0.5}, {"level_dependent": True}])
def test_played_episodes_have_the_value_that_the_tables_give_and_are_counted(room):
    env = Room(horizon=4, slip=0.3, **room)
    tasks, before = Tasks(env, [5, 2]), calls[2]
    returns = returns_of(tasks, 1, right_then_up, tasks.starts(1, 20_000))
    error = float(returns.std()) / len(returns) ** 0.5
    assert float(returns.mean()) == pytest.approx(value(env, 2, right_then_up), abs=4 * error)
    assert 0 < 20 * error < returns.mean()
    assert tasks.queries == [0, calls[2] - before]


def test_an_episode_has_the_same_noise_although_another_policy_ends_others_sooner():
    def idle_at_the_top(observations, level):
        return torch.where(observations[:, 1] == 3, 0, toward_the_goal(observations, level))

    def toward_the_goal(observations, level):
        x, y = observations.T
        return torch.where(x != 1, 1 + (x > 1), 3 + (y > 1))

    tasks = Tasks(Room(horizon=4, discount=0.9, slip=0.5, ending=True), [0])
    starts = tasks.starts(0, 400)
    eager, idle = (returns_of(tasks, 0, act, starts) for act in (toward_the_goal, idle_at_the_top))
    top = starts.observations[:, 1] == 3
    assert eager[top].any()
    assert not idle[top].any()
    assert torch.equal(eager[~top], idle[~top])
    assert len(eager[starts.handles == 1].unique()) > 2
