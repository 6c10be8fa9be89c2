"""`aggregate` against the literal sums that it stands for."""

import pytest
import torch
from scipy import stats

from mtrl.core.errors import InputError
from mtrl.envs.combination_lock import CombinationLock
from mtrl.envs.frozen_lake import FrozenLake
from mtrl.envs.linear_mdp import LinearMDP
from mtrl.envs.noisy_grid import NoisyGrid
from tests.envs.table_oracles import generator

DRAWS, REPEATS = 2000, 25


def grid(**settings):
    rewards = {"destination_reward": 2.0, "fire_reward": -2.0, "source_deviation": (0.3, 0.5)}
    shape = {"maze": ["..", ".."], "fires": 1, "observation_dim": 8, "discount": 0.8}
    return NoisyGrid(num_sources=2, num_targets=0, **rewards | shape | settings)


def noisy_rewards(env):
    env.reward_noise = 2.0
    return env


@pytest.mark.parametrize(
    "env",
    [
        grid(noise=0.5),
        noisy_rewards(grid(noise=0.5, cell_noise=0.3)),
        LinearMDP(2, 0, input_dim=24, reward_noise=1.0, discount=0.5),
        CombinationLock(2, 0, horizon=4),
    ],
    ids=["observation noise", "both noises", "reward noise", "levels"],
)
@pytest.mark.parametrize("last_level", [False, True])
def test_aggregated_sums_have_the_law_of_literal_ones(env, last_level):
    heads = torch.randn(2, 3, *env.spec.observation_shape, generator=generator()).double()
    level = env.spec.horizon if last_level else 2

    def value(observations):
        return (heads @ observations.double().T).amax(1) * (not last_level)

    # The tasks are out of order, since `value` has a row for each task that is listed.
    tasks = [1, 0]
    handles = [env.starts(task, 1, generator()).handles.expand(DRAWS) for task in tasks]
    actions = [torch.full((DRAWS,), task + 1) for task in tasks]
    counts = [torch.full((DRAWS,), REPEATS)] * 2
    streams = [generator(1), generator(2)]
    sums = env.aggregate(
        tasks, handles, actions, counts, None if last_level else value, level, streams, generator(3)
    )
    for row, task in enumerate(tasks):
        pairs = (handles[row].repeat(REPEATS), actions[row].repeat(REPEATS))
        step = env.step(task, *pairs, level, generator(4))
        future = env.spec.discount * ~step.terminated * value(step.next_states.observations)[row]
        literal = (step.rewards + future).view(REPEATS, DRAWS).sum(0)
        spread = float(literal.std())
        assert float(sums[row].mean()) == pytest.approx(float(literal.mean()), abs=0.17 * spread)
        assert float(sums[row].var()) == pytest.approx(spread**2, rel=0.17)
        rounded = (sums[row].round(decimals=6), literal.round(decimals=6))
        assert stats.ks_2samp(*rounded, method="asymp").pvalue > 1e-4


def test_aggregate_is_exact_without_randomness_at_any_count():
    env = grid(noise=0.0, source_deviation=(0, 0), fires=0)
    goal = env.tasks[0].destination
    # Cell n ^ 1 is beside cell n, and n ^ 3 is diagonal to it. Action 2 + column moves there.
    handles = torch.tensor([goal ^ 1, goal ^ 3, goal ^ 3, goal])
    counts = torch.tensor([10**12, 3, 0, 5])

    def value(observations):
        return torch.full((1, len(observations)), 10.0, dtype=torch.float64)

    actions = torch.full((4,), 2 + goal % 2)
    (sums,) = env.aggregate([0], [handles], [actions], [counts], value, 1, [generator()], None)
    assert sums.tolist() == pytest.approx([2e12, 3 * (-1 + 0.8 * 10), 0, 0])


def test_reward_noise_is_uniform_and_bounded():
    env = LinearMDP(1, 0, reward_noise=0.3)
    zeros = torch.zeros(5000).long()
    noise = env.step(0, zeros, zeros, 1, generator()).rewards - env.tables(0, 1).rewards[0, 0, 0]
    assert noise.abs().max() <= 0.3
    assert stats.kstest(noise, "uniform", (-0.3, 0.6)).pvalue > 1e-3


def test_only_noiseless_families_list_their_states():
    assert torch.equal(LinearMDP(1, 0).all_states(1).observations, torch.eye(25))
    assert grid().all_states(1) is None
    with pytest.raises(InputError, match="CombinationLock has no such basis"):
        CombinationLock(1, 0).basis("balanced", 1)


@pytest.mark.parametrize(
    ("family", "name", "known"),
    [
        (FrozenLake, "unbalanced", "balanced"),
        (LinearMDP, "even", "balanced or unbalanced"),
        (NoisyGrid, "even", "balanced or unbalanced"),
    ],
)
def test_a_missing_basis_is_refused_with_those_that_exist(family, name, known):
    with pytest.raises(InputError, match=f"'{name}', but {family.__name__} .* Use {known}, or"):
        family(num_sources=1, num_targets=0).basis(name, 1)
