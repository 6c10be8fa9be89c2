"""Labels and query counts, against tables and a simulator that counts for itself."""

import pytest
import torch
from scipy import stats

from mtrl import InputError, Simulator, Spec, Tasks, Trainer, Transitions
from mtrl.core.actions import Discrete
from mtrl.core.features import FeatureMap
from mtrl.core.seeding import stream
from mtrl.core.values import QFunction
from mtrl.data import Reused, Schedule
from mtrl.envs import CombinationLock, NoisyGrid
from mtrl.methods import Bayes, Ridge
from mtrl.representations import Linear, RawInput
from mtrl.samplers import Basis, Uniform, Variance
from tests.fixtures.sources import source_data


class QueriesOnly(Simulator):
    """Offers states and answers, and nothing else. Its handles are numbers that mean nothing."""

    def __init__(self, inner):
        self._inner, self.spec, self.num_tasks = inner, inner.spec, inner.num_tasks
        self.count, self.largest, self.max_batch = 0, 0, 500

    def states(self, count, level, generator):
        states = self._inner.states(count, level, generator)
        return type(states)(states.handles * 7 + 3, states.observations)

    def step(self, task, handles, actions, level, generator):
        self.count, self.largest = self.count + len(handles), max(self.largest, len(handles))
        return self._inner.step(task, (handles - 3) // 7, actions, level, generator)


def grid(**settings):
    return NoisyGrid(
        **{"num_sources": 4, "num_targets": 2, "observation_dim": 24, "horizon": 3} | settings
    )


@pytest.mark.parametrize(
    ("family", "schedule", "each"),
    [
        (grid, Schedule(), 60),
        (grid, Schedule(repeats=3), 180),
        (grid, Schedule(memory=1e-5), 60),
        (grid, Schedule("paper", reuse=False), 60 * (1 + 4 + 9)),
        (
            lambda: CombinationLock(num_sources=4, num_targets=1, horizon=3, donors=4),
            Schedule(),
            180,
        ),
    ],
)
def test_a_fit_makes_exactly_the_queries_that_it_reports(family, schedule, each):
    env = QueriesOnly(family())
    tasks, spec = Tasks(env, range(4)), env.spec
    trainer = Trainer(
        Linear(spec.observation_shape, spec.num_actions, 2 * spec.num_actions),
        shared=schedule.reuse,
        sweeps=2,
    )
    trainer.fit(tasks, 60, schedule=schedule)
    assert tasks.queries == [each] * 4
    assert env.count == 4 * each == 4 * schedule.cost(spec, 60)
    assert env.largest <= 500


@pytest.mark.parametrize(
    ("method", "each"),
    [(Bayes(), 30), (Bayes(rounds=4), 30), (Ridge(), 30 * 14), (Ridge(repeats=2, reuse=True), 60)],
)
@pytest.mark.parametrize("sampler", [Uniform(), Variance(50)])
@pytest.mark.slow
def test_a_transfer_makes_exactly_the_queries_that_it_reports(method, each, sampler):
    trainer = Trainer(Linear((24,), 4, 16), sweeps=1)
    trainer.fit(Tasks(grid(), range(4)), 100)
    env = QueriesOnly(grid())
    tasks = Tasks(env, [4, 5], purpose="target")
    trainer.transfer(tasks, 30, method, sampler)
    assert tasks.queries == [each, each]
    assert env.count == 2 * each == 2 * method.cost(env.spec, 30)


def random_value(tasks):
    heads = 10 * torch.randn(tasks, 4, 24, generator=stream(1), dtype=torch.float64)
    return QFunction(FeatureMap(RawInput(), Discrete(4)), heads)


@pytest.mark.parametrize(
    "schedule", [Schedule(repeats=400), Schedule(400, False, False), Schedule(400, False, True)]
)
def test_labels_average_to_the_bellman_backup_and_termination_stops_it(schedule):
    env, value = grid(noise=0, discount=0.5), random_value(2)
    labels = source_data(Tasks(env, range(2)), 300, Uniform(), schedule).labels(1, value)
    averaged = 1 if schedule.reuse else 400
    pairs, values = labels.pairs, value(torch.eye(19, 24))
    for task in range(2):
        tables, own = env.tables(task, 1), pairs.tasks == task
        outcomes = tables.rewards + 0.5 * values[task][tables.next_states] * ~tables.terminated
        mean = (tables.probabilities * outcomes).sum(2)
        spread = (tables.probabilities * (outcomes - mean[..., None]) ** 2).sum(2).sqrt()
        cell = pairs.observations[own].argmax(1) * 4 + pairs.actions[own]
        counts = torch.bincount(cell, pairs.weights[own], 76)
        found = torch.bincount(cell, (pairs.weights * labels.values[:, 0])[own], 76)
        assert (
            (found - counts * mean.flatten()).abs()
            <= 5 * spread.flatten() * (counts / averaged).sqrt() + 1e-6
        ).all()


def test_aggregated_labels_have_the_distribution_of_literal_ones():
    env, value = grid(noise=0.5, source_deviation=[0.3, 0.3]), random_value(1)

    def scores(aggregate):
        found = []
        for seed in range(12):
            labels = source_data(
                Tasks(env, [0], seed), 2000, Basis("balanced"), Schedule(3, False, aggregate)
            ).labels(1, value)
            found.append(torch.stack([labels.values[:, 0], labels.pairs.weights]))
        return torch.stack(found)

    literal, aggregated = scores(False), scores(True)
    centre = torch.cat([literal, aggregated])[:, 0].mean(0)
    errors = [
        ((each[:, 0] - centre) * each[:, 1].sqrt()).flatten() for each in (literal, aggregated)
    ]
    assert stats.ks_2samp(*errors).pvalue > 0.01
    assert float(errors[1].std()) == pytest.approx(float(errors[0].std()), rel=0.12)


def test_aggregated_labels_do_not_grow_with_n():
    data = source_data(Tasks(grid(), range(4)), 10**11, Basis("balanced"), Schedule("paper", False))
    pairs = data.labels(2, random_value(4)).pairs
    assert len(pairs) == 4 * 24 * 4
    assert pairs.weights.sum() == 4 * 10**11


def test_transitions_are_not_reused_across_levels_with_other_dynamics():
    env = CombinationLock(num_sources=2, num_targets=1, horizon=3, donors=2)
    data = source_data(Tasks(env, range(2)), 600)
    assert [float(data.transitions(level).rewards.max()) for level in (1, 2, 3)] == pytest.approx(
        [0.1, 0.1, 1.0]
    )


def test_a_tasks_draws_do_not_depend_on_the_other_tasks():
    few, more = (source_data(Tasks(grid(), range(n)), 20).transitions(1) for n in (2, 4))
    assert torch.equal(few.next_observations, more.next_observations[:40])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Schedule("paper", reuse=True), "reuse=false"),
        (lambda: Schedule(0), "repeats"),
        (lambda: Tasks(grid(), [6]), "from 0 to 5"),
        (lambda: source_data(Tasks(grid(), [0]), 10**11), "GiB"),
        (lambda: source_data(Tasks(grid(), [0]), 10**11, None, Schedule(reuse=False)), "GiB"),
        (
            lambda: source_data(Tasks(QueriesOnly(grid()), [0]), 5, Basis("balanced"), None),
            "no such basis",
        ),
    ],
)
def test_bad_requests_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_rewards_with_an_extra_axis_are_refused_and_not_broadcast():
    class Column(QueriesOnly):
        def step(self, *query):
            step = super().step(*query)
            return type(step)(step.rewards[:, None], step.next_states, step.terminated)

    with pytest.raises(InputError, match=r"rewards \[5, 1\]"):
        source_data(Tasks(Column(grid()), [0]), 5)


def test_splitting_interleaved_rows_gives_each_task_its_own_in_order():
    tasks, rows = torch.tensor([2, 0, 2, 0, 2]), torch.arange(5)
    states = rows[:, None].float()
    mixed = Transitions(tasks, states, 0 * rows, rows.double(), states, rows < 0, 3)
    parts = [own.transitions(1) for own in Reused(Spec((1,), 1, 1), mixed).split()]
    assert [own.rewards.tolist() for own in parts] == [[1, 3], [], [0, 2, 4]]
    assert [(own.num_tasks, int(own.tasks.sum())) for own in parts] == [(1, 0)] * 3
