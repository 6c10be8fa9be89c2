"""Action masks in planning, acting, exploration and rehearsal."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from mtrl import InputError, Spec, Transitions
from mtrl.core.experience import Experience
from mtrl.models.tabular.belief import TabularBelief
from mtrl.models.tabular.clustering import find_cells, no_cells
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.explorer import Explorer
from mtrl.models.tabular.learning import learn_table_prior
from mtrl.models.tabular.planning import greedy_levels, table_regret, values_of
from mtrl.models.tabular.player import Exploration, Player
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.table import MeanTable
from mtrl.models.tabular.visits import VisitCounts
from mtrl.models.tabular.world import World

CONFIG = TabularConfig()
# Five cells in a line, on which the actions go left, stay and go right, but not off its ends.
LINE = np.array([[cell > 0, True, cell < 4] for cell in range(5)])
BESIDE = Spec((1,), 3, 6)
INSIDE = Spec((4,), 3, 6, flags=(1, 2, 3))


def show(spec, cell):
    """The observation, and the mask beside it."""
    if spec.flags:
        return np.float32([cell, *LINE[cell]]), None
    return np.float32([cell]), LINE[cell]


def play(actor, spec, steps, goal=4):
    """The cell and the action of each step, which must be legal."""
    taken = []
    for time in range(steps):
        if time % spec.horizon == 0:
            cell = 2
        observation, mask = show(spec, cell)
        action = actor.act(observation, mask)
        assert LINE[cell, action]
        taken.append((cell, action))
        cell += action - 1
        entered, next_mask = show(spec, cell)
        last = (time + 1) % spec.horizon == 0
        reward = (cell == goal) - 2.0
        actor.observe(
            Experience(observation, action, reward, entered, False, last, mask, next_mask)
        )
    return taken


def source_visits(spec):
    """Each legal pair of five tasks, thrice. Every step pays less than nothing but at the goal."""
    cases = product(range(5), range(3), np.argwhere(LINE).tolist())
    tasks, cells, actions = torch.tensor([(task, *pair) for task, _, pair in cases]).T
    entered = cells + actions - 1
    observations = torch.tensor(np.array([show(spec, cell)[0] for cell in range(5)]))
    rewards = (entered == tasks).double() - 2
    rows = Transitions(
        tasks, observations[cells], actions, rewards, observations[entered], cells < 0, 5
    )
    if not spec.flags:
        masks = torch.tensor(LINE)
        rows = replace(rows, legal=masks[cells], next_legal=masks[entered])
    return VisitCounts.of(find_cells(rows, 3, CONFIG), rows, spec.actions)


def belief_for(spec, informed):
    prior = learn_table_prior(source_visits(spec), CONFIG) if informed else None
    return TabularBelief(spec, prior, CONFIG, Exploration.scratch(CONFIG), episodes=40)


def test_values_are_those_of_the_legal_actions_alone():
    rng = np.random.default_rng(0)
    going = rng.dirichlet(np.ones(5), (5, 3))
    rewards = np.where(LINE, rng.normal(size=(5, 3)), 100.0)
    outcomes = np.array([(pair, cell, 0) for pair in range(15) for cell in range(5)]).T
    zeros = np.zeros(15)
    model = MeanTable(3, outcomes, going.ravel(), zeros, zeros + 1e-9, rewards.ravel(), zeros, LINE)
    best = chance = np.zeros(5)
    for _ in range(6):
        best = np.array([max((rewards[s] + going[s] @ best)[LINE[s]]) for s in range(5)])
        chance = np.array([np.mean((rewards[s] + going[s] @ chance)[LINE[s]]) for s in range(5)])
    levels = greedy_levels(model, BESIDE, CONFIG.with_values(tie_discount_loss=0))
    starts = np.full(5, 0.2)
    assert levels[0].max(0) == pytest.approx(best, abs=1e-3)
    assert all(q[0, 0] < q[1:, 0].min() and q[2, 4] < q[:2, 4].min() for q in levels)
    expected = (best.mean(), best.mean(), chance.mean())
    assert values_of([model], levels, starts, 1.0)[0] == pytest.approx(expected)
    assert table_regret(model, levels, starts, 1.0, CONFIG).high < 0.01


@pytest.mark.parametrize("spec", [BESIDE, INSIDE])
@pytest.mark.parametrize("informed", [True, False])
def test_an_agent_plays_legally_and_is_not_lured_by_what_it_can_never_try(spec, informed):
    belief = belief_for(spec, informed)
    taken = play(belief, spec, 120)
    assert taken[-6:] == [(2, 2), (3, 2), (4, 1), (4, 1), (4, 1), (4, 1)]
    ends = np.array([show(spec, cell)[0] for cell in (0, 4)])
    cells = [belief.index.find(end) for end in ends]
    assert not belief.player.posterior.untried(15).reshape(5, 3)[cells, [0, 2]].any()
    assert belief.plan().q_values(ends, 6).argmin(1).tolist() == [0, 2]


def test_the_present_mask_overrules_the_remembered_one_and_an_empty_one_allows_all():
    belief = belief_for(BESIDE, informed=True)
    play(belief, BESIDE, 120)
    assert belief.act(np.float32([4]), np.array([0, 0, 1])) == 2
    assert belief.act(np.float32([3]), np.array([0, 0, 0])) == 2
    assert belief.act(np.float32([3]), np.array([1, 1, 0])) == 1
    with pytest.raises(InputError, match=r"mask has shape \[2\]"):
        belief.act(np.float32([3]), np.array([1, 1]))


def test_a_tasks_own_mask_replaces_the_sources_and_a_new_cell_allows_all():
    prior = learn_table_prior(source_visits(BESIDE), CONFIG)
    cells = prior.cells(torch.arange(5.0)[:, None]).argmax(1).tolist()
    posterior = TablePosterior(prior, 3, CONFIG)
    posterior.masks.remember(cells[2], np.array([False, True, False]))
    posterior.masks.remember(cells[2], np.array([True, False, False]))
    expected = [*LINE[:2].tolist(), [True, True, False], *LINE[3:].tolist(), [True] * 3]
    assert posterior.legal(6)[[*cells, 5]].tolist() == expected


@pytest.mark.parametrize("spec", [BESIDE, INSIDE])
def test_exploration_spreads_evenly_over_the_legal_pairs(spec):
    spec = replace(spec, horizon=130)
    explorer = Explorer(no_cells(spec.observation_shape[0], CONFIG), 1, spec.actions, CONFIG)
    counts = np.zeros((5, 3))
    for pair in play(explorer.turn_to(0, 130, seed=0), spec, 130):
        counts[pair] += 1
    assert counts[LINE].min() >= 7


@pytest.mark.parametrize("spec", [BESIDE, INSIDE])
def test_a_rehearsal_keeps_to_the_sources_masks(spec):
    visits = source_visits(spec)
    prior = learn_table_prior(visits.of_tasks([4], keep=False), CONFIG)
    world = World(spec, prior, visits.of_tasks([4]))
    player = Player(spec, TablePosterior(prior, 3, CONFIG), Exploration.scratch(CONFIG), 40)
    for episode in range(40):
        world.episode(player, np.random.default_rng(episode))
    cells = visits.cells(torch.tensor(np.array([show(spec, c)[0] for c in range(5)]))).argmax(1)
    tried = player.posterior.state()["visits"][:15].reshape(5, 3)[cells] > 0
    assert tried[[0, 4]].any(1).all()
    assert not tried[~LINE].any()
