"""Plans over a task's own steps, on random graphs that the world model knows exactly."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mtrl.core.experience import Experience
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.planner import QTable
from mtrl.models.neural.recall import Recall, states_recur

STATES, ACTIONS, GOAL, HORIZON = 12, 3, 11, 8
CELLS = np.eye(STATES, dtype=np.float32)


def controller_of(moves, generator):
    """Its model predicts the `moves [S, A]`, and its Q-values are hopeful noise."""
    entered = torch.from_numpy(CELLS[moves])
    hopes = torch.tensor(generator.uniform(0.7, 1.0, moves.shape)).float()
    model = SimpleNamespace(
        encode=lambda states, actions: entered[states.argmax(1), actions.argmax(1)],
        deltas=lambda features, vector: features,
        normalizer=SimpleNamespace(next_states=lambda states, deltas: deltas),
    )
    return SimpleNamespace(
        model=model,
        vector=torch.zeros(1, 1),
        actor_critic=SimpleNamespace(discount=0.95),
        control=SimpleNamespace(config=NeuralConfig(), states=lambda seen: seen),
        q_values=lambda seen, horizon: hopes[seen.argmax(1)],
    )


def graph(seed):
    """Action 0 leads round a ring, so every state can be reached."""
    generator = np.random.default_rng(seed)
    moves = generator.integers(STATES - 1, size=(STATES, ACTIONS))
    moves[:, 0] = (np.arange(STATES) + 1) % STATES
    return moves, generator


def step_of(moves, state, action, goal=GOAL):
    paid = moves[state, action] == goal
    return Experience(CELLS[state], action, float(paid), CELLS[moves[state, action]], paid, paid)


def choices(table):
    """The best action of each of its states."""
    return dict(
        zip(table.states.argmax(1).tolist(), table.q_values.argmax(1).tolist(), strict=True)
    )


def distances(moves):
    """The fewest steps from each state to the goal."""
    steps = np.where(np.arange(STATES) == GOAL, 0, np.inf)
    for _ in range(STATES):
        steps[:GOAL] = 1 + steps[moves[:GOAL]].min(1)
    return steps


@pytest.mark.parametrize("seed", range(8))
def test_one_walk_to_the_goal_gives_the_shortest_ways_by_actions_that_it_never_took(seed):
    moves, generator = graph(seed)
    steps = [step_of(moves, state, 0) for state in range(GOAL)]
    recall = Recall(controller_of(moves, generator), steps, HORIZON)
    table = recall.table(torch.ones(len(steps), dtype=torch.bool))
    chosen, shortest = choices(table), distances(moves)
    assert shortest[0] < GOAL
    for state in range(GOAL):
        assert shortest[moves[state, chosen[state]]] == shortest[state] - 1


def test_a_table_leaves_out_the_states_that_lead_to_nothing_and_shuns_unknown_actions():
    moves = np.full((STATES, ACTIONS), 9)
    moves[0], moves[1], moves[2] = (1, 2, 9), (GOAL, 9, 9), (2, 2, 9)
    taken = [(0, 1), (2, 0), (0, 0), (1, 0)]
    steps = [step_of(moves, *pair) for pair in taken]
    recall = Recall(controller_of(moves, np.random.default_rng(0)), steps, HORIZON)
    table = recall.table(torch.tensor([False, False, True, True]))
    assert choices(table) == {0: 0, 1: 0}


def walk(moves, controller, count):
    """The steps of a task that never pays."""
    steps = [step_of(moves, 0, 0, None)]
    while len(steps) < count:
        here = steps[-1].entered
        action = int(Recall(controller, steps, HORIZON, here).q_values().argmax())
        steps.append(step_of(moves, here.argmax(), action, None))
    return steps


@pytest.mark.parametrize("seed", range(8))
def test_every_state_is_found_in_fewer_steps_than_there_are_pairs(seed):
    moves, generator = graph(seed)
    steps = walk(moves, controller_of(moves, generator), 2 * STATES)
    assert {0} | {step.entered.argmax() for step in steps} == set(range(STATES))


def test_a_way_that_the_model_denies_is_tried_in_the_end():
    believed = np.tile([1, 0, 0], (STATES, 1))
    moves = believed.copy()
    moves[1, 2] = 5
    steps = walk(moves, controller_of(believed, np.random.default_rng(0)), 12)
    assert 5 in {step.entered.argmax() for step in steps}


def test_states_recur_in_a_loop_and_not_along_a_line():
    moves, _ = graph(0)
    line = [step_of(moves, state, 0) for state in range(6)]
    assert (states_recur(line), states_recur(line + line)) == (False, True)


def test_an_exported_table_overrules_the_network_at_its_own_states_alone():
    states = torch.tensor([[0.0, 1.0], [3.0, 1.0]])
    table = QTable(states, torch.tensor([[1.0, 2.0], [4.0, 3.0]]))
    seen, network = torch.tensor([[3.0, 1.0], [0.1, 1.0], [0.0, 1.0]]), torch.zeros(3, 2)
    exported = torch.export.export(table, (seen, network)).module()
    assert exported(seen, network).tolist() == [[4, 3], [0, 0], [1, 2]]
