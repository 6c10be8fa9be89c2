import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mtrl import Spec, Transitions
from mtrl.core.actions import Discrete
from mtrl.data import Reused
from mtrl.models.tabular.clustering import find_cells
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.learning import learn_table_prior
from mtrl.models.tabular.visits import VisitCounts, count_visits
from tests.fixtures.live import Chain, Ring, rows_of

CONFIG = TabularConfig()


def walk(observe, pay=lambda cell, time: cell == 3, count=3000):
    """Random steps among six cells at random times, of which `observe` shows what it likes."""
    torch.manual_seed(0)
    cells, times, actions = (torch.randint(size, (count,)) for size in (6, 20, 2))
    entered = (cells + 2 * actions - 1) % 6
    before, after = observe(cells, times).float(), observe(entered, times + 1).float()
    ends = torch.zeros(count, dtype=torch.bool)
    rewards = pay(entered, times).double()
    return Transitions(0 * cells, before, actions, rewards, after, ends, 1), cells


def assert_recovers(rows, cells):
    found = find_cells(rows, 2, CONFIG)
    index = found(rows.observations).argmax(1)
    assert (found.exact, len(found), len((6 * index + cells).unique())) == (True, 6, 6)


@pytest.mark.parametrize(
    "observe",
    [
        lambda cell, time: cell[:, None] * 1e-8,
        lambda cell, time: torch.stack([cell, time / 20], 1),
        lambda cell, time: torch.stack([cell, 100 * torch.randn(len(cell))], 1),
        lambda cell, time: torch.eye(6, 40)[cell] + 0.08 * torch.randn(len(cell), 40),
        lambda cell, time: (255 * torch.eye(6, 108)[cell]).view(-1, 6, 6, 3),
    ],
    ids=["tiny", "clock", "noise column", "noisy code", "image"],
)
def test_cells_are_the_hidden_states(observe):
    assert_recovers(*walk(observe))


def test_a_clock_on_which_the_reward_depends_is_kept():
    rows, _ = walk(lambda *both: torch.stack(both, 1), lambda cell, time: (cell == 3) & (time > 9))
    assert len(find_cells(rows, 2, CONFIG)) == 6 * 21


def test_in_a_continuum_a_step_far_shorter_than_a_cell_keeps_its_length():
    places, actions = torch.rand(4000, 2, generator=torch.manual_seed(0)), torch.arange(4000) % 2
    moved = places + 0.01 * torch.eye(2)[actions]
    rows = Transitions(0 * actions, places, actions, moved.sum(1).double(), moved, actions < 0, 1)
    cells = find_cells(rows, 2, CONFIG)
    left, entered, shares = cells.moves(places, moved)
    steps = (shares[:, :, None] * cells.centres[entered]).sum(1) - cells.centres[left]
    inner = ((places - 0.5).abs() < 0.35).all(1)
    errors = (steps @ cells.metric.inverse() - (moved - places))[inner]
    assert not cells.exact
    assert errors.norm(dim=1).median() < 0.002


@given(
    st.integers(1, 40),
    st.sampled_from([1, 3, 20, 50]),
    st.integers(1, 3),
    st.sampled_from([0, 1, 99]),
)
def test_any_few_rows_give_a_tally_of_them_all_and_a_finite_prior(count, size, tasks, kinds):
    torch.manual_seed(count)
    seen = (kinds * torch.rand(2, count, size)).round()
    owners, actions = torch.randint(tasks, (count,)), torch.randint(2, (count,))
    rewards = kinds * torch.randn(count).double()
    rows = Transitions(owners, seen[0], actions, rewards, seen[1], rewards > 1, tasks)
    tally = VisitCounts.of(find_cells(rows, 2, CONFIG), rows, Discrete(2))
    assert float(tally.counts.sum()) == pytest.approx(count)
    assert float(tally.counts @ tally.rewards) == pytest.approx(float(rewards.sum()))
    prior = learn_table_prior(tally, CONFIG)
    for part in (*vars(prior.rewards).values(), *vars(prior.moves).values()):
        assert torch.as_tensor(part).isfinite().all()


@pytest.mark.parametrize("shown", [True, False])
def test_dynamics_that_depend_on_the_level_need_it_in_the_observation(shown):
    stages = {
        level: walk(lambda cell, _, h=level: (cell + 10 * h * shown)[:, None], count=200)[0]
        for level in (1, 2)
    }
    data = Reused(Spec((1,), 2, 2, level_dependent=True), stages)
    assert (count_visits(data, [None], CONFIG) is not None) == shown


def test_exploration_opens_a_lock_that_chance_opens_once_in_a_million_episodes():
    rows = rows_of(Chain, 3, 400, 10)
    assert rows.tasks.bincount().tolist() == [400] * 3
    assert rows.tasks[rows.rewards == 1].unique().tolist() == [0, 1, 2]


def test_each_source_tries_every_pair_in_few_more_steps_than_there_are_pairs():
    rows = rows_of(Ring, 6, 24, 8)
    pairs = 18 * rows.tasks + 3 * rows.observations.argmax(1) + rows.actions
    assert len(pairs.unique()) >= 0.95 * 6 * 18
