"""Small targets are solved on one thread, and the caller keeps its own."""

import pytest
import torch

import mtrl
from mtrl.core.features import FeatureMap
from mtrl.core.threads import use_threads
from mtrl.envs import NoisyGrid
from mtrl.knowledge import Knowledge
from mtrl.methods import Bayes
from mtrl.representations import MLP


class StopError(Exception):
    pass


class Counting(Bayes):
    def solve(self, *arguments):
        raise StopError(torch.get_num_threads())


@pytest.fixture
def two_threads():
    use_threads(2)
    yield
    use_threads(1)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(
    ("numbers", "width", "budget", "threads"),
    [(100, 8, 20, 1), (100, 8, 10_000, 2), (1000, 8, 20, 2), (100, 2000, 20, 2)],
)
def test_only_a_small_target_gets_one_thread(numbers, width, budget, threads):
    env = NoisyGrid(num_sources=1, num_targets=1, observation_dim=numbers)
    features = FeatureMap(MLP((numbers,), 4, 8, [width]), env.spec.actions)
    knowledge, target = (
        Knowledge.fixed(env.spec, features),
        mtrl.Tasks(env, [1], purpose="target"),
    )
    with pytest.raises(StopError, match=str(threads)):
        mtrl.transfer(knowledge, target, budget, Counting())
    assert torch.get_num_threads() == 2
