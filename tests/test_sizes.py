"""No tensor grows as the square of the pixels, the states or the actions."""

import gymnasium
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import mtrl
from mtrl.linalg.greedy import greedy_variance
from mtrl.linalg.regression import Inputs
from mtrl.models.linear.config import LinearConfig
from mtrl.models.linear.learning import learn_priors
from mtrl.models.tabular.collection import collect
from mtrl.models.tabular.config import TabularConfig
from mtrl.representations import CNN, MLP, Linear, Radial
from tests.fixtures.sized import Dial, Screen
from tests.fixtures.sources import source_data


class Largest(TorchDispatchMode):
    """The most numbers that any one storage has held."""

    numbers = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        found = function(*args, **(kwargs or {}))
        if isinstance(found, torch.Tensor):
            size = found.untyped_storage().nbytes() // found.element_size()
            self.numbers = max(self.numbers, size)
        return found


def largest(env, module, **settings):
    trainer = mtrl.Trainer(module, sweeps=1, **settings)
    with Largest() as watch:
        trainer.fit(mtrl.Tasks(env, range(2)), samples=100)
        trainer.transfer(mtrl.Tasks(env, [2], purpose="target"), budget=5)
    return watch.numbers


@pytest.mark.parametrize("joint", [False, True], ids=["blocks", "features of pairs"])
@pytest.mark.slow
def test_no_table_of_candidates_has_the_square_of_the_actions(joint):
    actions, candidates = 300, 128
    module = MLP((3,), actions, 2 if joint else 2 * actions, [4], blocks=not joint)
    numbers = largest(Dial(actions, horizon=1), module, fitter=mtrl.fitters.Frozen())
    assert numbers < candidates * actions**2


def test_no_matrix_has_the_square_of_the_states():
    env = Dial(2, states=8000, horizon=1)
    assert largest(env, Linear((8000,), 2, 4)) < 8000**2 / 3


@pytest.mark.slow
def test_no_matrix_has_the_square_of_the_pixels():
    module = CNN((84, 84, 3), 4, 8, channels=[2, 2], hidden=[], find_channels=True)
    fitter = mtrl.fitters.Gradient(steps=2, batch_size=8)
    assert largest(Screen(horizon=1), module, fitter=fitter) < (84 * 84 * 3) ** 2 / 10


@pytest.mark.parametrize(("scale", "kept"), [(1, torch.uint8), (0.5, torch.float32)])
def test_live_frames_are_kept_as_bytes_only_where_that_loses_nothing(scale, kept):
    shown = []

    def make(task):
        def seen(frame):
            shown.append(frame * scale)
            return shown[-1]

        env = mtrl.envs.as_gymnasium(Screen(horizon=4), task)
        return gymnasium.wrappers.TransformObservation(env, seen, env.observation_space)

    rows = collect(mtrl.LiveTasks(make, [0], horizon=4), 4, TabularConfig())
    assert rows.observations.dtype == kept
    np.testing.assert_array_equal(rows.observations, shown[:-1])
    np.testing.assert_array_equal(rows.next_observations, shown[1:])


@pytest.mark.parametrize("budget", [7, 60])
def test_a_design_on_blocks_picks_as_on_the_rows_written_out(budget):
    dice = torch.Generator().manual_seed(0)
    values, shared = torch.randn(2, 900, 3, generator=dice, dtype=torch.float64)
    rows = Inputs(values, torch.arange(900) % 3, 3, shared)
    assert torch.equal(*(greedy_variance(each, budget, run=3) for each in (rows, rows.dense())))


def test_too_many_actions_are_refused_at_once():
    with pytest.raises(mtrl.InputError, match="from 1 to 10,000"):
        Dial(100_000)


@pytest.mark.parametrize(("actions", "shared"), [(64, 9), (300, 1)])
def test_many_actions_share_fewer_inputs_as_each_keeps_their_moment(actions, shared):
    data = source_data(mtrl.Tasks(Dial(actions, horizon=1), range(2)), 100)
    knowledge = mtrl.Trainer(Radial((3,), 8), sweeps=1).fit(data, prior=False)
    priors = learn_priors(knowledge.features, data, LinearConfig(max_shared_inputs=12))
    assert min(priors[1].shared_basis.shape[1], 9) == shared
