import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from mtrl.core.errors import InputError
from mtrl.envs.digit_maze import DigitMaze
from mtrl.envs.noisy_grid import NoisyGrid
from tests.envs.table_oracles import generator, outcomes, q_values


@given(seed=st.integers(0, 10**6), permute=st.booleans(), deviation=st.floats(0.01, 1))
def test_tables_follow_the_drawn_map(seed, permute, deviation):
    env = NoisyGrid(
        num_sources=0, num_targets=1, seed=seed, permute_target=permute, target_deviation=deviation
    )
    maze, tables = env.maze(0), env.tables(0, 1)
    assert sorted(maze.marks.values()) == ["fire", "fire", "fire", "goal"]
    for state, (row, column) in enumerate(maze.cells):
        at_goal = maze.marks.get(state) == "goal"
        assert float(tables.initial[state]) == (0 if at_goal else 1 / 18)
        for action in range(4):
            expected = {}
            for move, (down, right) in enumerate(maze.moves):
                cell = (row + down, column + right)
                entered = maze.cells.index(cell) if cell in maze.cells else state
                mark = maze.marks.get(entered)
                outcome = (entered, {"goal": 100, "fire": -10, None: -1}[mark], mark == "goal")
                chance = deviation / 4 + (1 - deviation) * (move == action)
                expected[outcome] = expected.get(outcome, 0) + chance
            expected = {(state, 0, True): 1} if at_goal else expected
            assert outcomes(tables, state, action) == pytest.approx(expected)


def test_a_corridor_has_the_values_worked_out_on_paper():
    env = NoisyGrid(num_sources=4, num_targets=0, maze=["...."], fires=0, source_deviation=[0, 0])
    task = [task.destination for task in env.tasks].index(0)
    assert q_values(env, task)[0].max(1).tolist() == [0, 100, 99, 98]


def test_sources_cover_all_destinations_but_the_unseen_ones():
    env = NoisyGrid(num_sources=16, num_targets=30, unseen_destinations=3)
    sources, targets = ({t.destination for t in part} for part in (env.tasks[:16], env.tasks[16:]))
    assert (len(sources), len(targets), len(sources | targets)) == (16, 3, 19)


def test_the_grid_hides_a_one_hot_cell_among_noise():
    env = NoisyGrid(num_sources=1, num_targets=0, noise=0.3)
    states = env.states(1000, 1, generator())
    cells = torch.eye(19)[states.handles]
    assert torch.equal(states.observations[:, :19], cells)
    assert float(states.observations[:, 19:].std()) == pytest.approx(0.3, rel=0.02)
    assert torch.equal(env.true_features()(states.observations), cells)


@pytest.mark.parametrize(("name", "kappa"), [("balanced", 80), ("unbalanced", 400)])
def test_the_grids_bases_are_fixed_span_the_observations_and_give_the_known_kappa(name, kappa):
    env = NoisyGrid(num_sources=1, num_targets=0)
    observations = env.basis(name, 1).observations
    assert torch.equal(observations, env.basis(name, 7).observations)
    assert np.linalg.matrix_rank(observations.double()) == 100
    features = np.kron(np.eye(4), env.true_features()(observations).detach())
    assert 1 / np.linalg.eigvalsh(features.T @ features / 400)[0] == pytest.approx(kappa)


def test_digits_name_the_cell_and_the_evaluation_has_its_own_images():
    data = load_digits()
    label = {
        image.astype("f4").tobytes(): digit
        for image, digit in zip(data.images / 16, data.target, strict=True)
    }
    env = DigitMaze(num_sources=1, num_targets=0, maze=["." * 10] * 10)

    def images(hidden, observations):
        halves = observations.numpy()[:, 0].reshape(-1, 8, 2, 8).swapaxes(1, 2).reshape(-1, 8, 8)
        keys = [half.tobytes() for half in halves]
        assert [label[key] for key in keys] == [d for s in hidden.tolist() for d in divmod(s, 10)]
        return set(keys)

    states = env.states(12_000, 1, generator())
    seen = images(states.handles, states.observations)
    unseen = images(states.handles, env.observe(states.handles, 1, generator(), unseen=True))
    assert not seen & unseen
    assert seen | unseen == set(label)
    assert len(unseen) / len(label) == pytest.approx(0.25, abs=0.005)


def test_the_digit_maze_says_how_to_get_scikit_learn(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    with pytest.raises(InputError, match="pip install scikit-learn"):
        DigitMaze(num_sources=1, num_targets=0)
