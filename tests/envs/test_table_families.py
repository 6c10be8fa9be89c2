"""What every built-in family with tables promises."""

import re
from functools import cache, partial
from inspect import signature
from pathlib import Path

import numpy as np
import pytest
import torch
from mdptoolbox.mdp import FiniteHorizon
from omegaconf import OmegaConf

from mtrl.core.errors import InputError
from mtrl.envs.cliff_walking import CliffWalking
from mtrl.envs.combination_lock import CombinationLock
from mtrl.envs.digit_maze import DigitMaze
from mtrl.envs.frozen_lake import FrozenLake
from mtrl.envs.linear_mdp import LinearMDP
from mtrl.envs.noisy_grid import NoisyGrid
from mtrl.envs.taxi import Taxi
from tests.envs.table_oracles import arrays, assert_frequencies, generator, outcomes, q_values

FAMILIES = {
    "noisy_grid": NoisyGrid,
    "digit_maze": DigitMaze,
    "linear_mdp": partial(LinearMDP, reward_noise=0.0),
    "frozen_lake": FrozenLake,
    "cliff_walking": CliffWalking,
    "taxi": Taxi,
    "combination_lock": CombinationLock,
}
every_family = pytest.mark.parametrize("name", FAMILIES)


@cache
def small(name):
    return FAMILIES[name](num_sources=2, num_targets=1, discount=0.95)


def ids(env):
    return [env.task_id(task) for task in range(env.num_tasks)]


@every_family
def test_tables_are_well_formed(name):
    env = small(name)
    tables = env.tables(2, 1)
    chances, entered, rewards, ended = arrays(tables)
    assert [a.dtype for a in (chances, entered, rewards, ended)] == ["f8", "i8", "f8", bool]
    assert chances.shape == entered.shape == rewards.shape == ended.shape
    assert chances.shape[:2] == (env.num_states, env.spec.num_actions)
    assert chances.min() >= 0
    np.testing.assert_allclose(chances.sum(2), 1)
    assert float(tables.initial.sum()) == pytest.approx(1)
    assert not env.spec.standardize


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "combination_lock"])
def test_optimal_values_match_pymdptoolbox(name):
    env = small(name)
    chances, entered, rewards, ended = arrays(env.tables(2, 1))
    sink = env.num_states
    dense = np.zeros((env.spec.num_actions, sink + 1, sink + 1))
    state, action, _ = np.indices(chances.shape)
    np.add.at(dense, (action, state, np.where(ended, sink, entered)), chances)
    dense[:, sink, sink] = 1
    pay = np.pad((chances * rewards).sum(2), ((0, 1), (0, 0)))
    solver = FiniteHorizon(dense, pay, 0.95, env.spec.horizon)
    solver.run()
    np.testing.assert_allclose(q_values(env, 2).max(2), solver.V[:-1, :-1].T, atol=1e-9)


@every_family
def test_step_follows_the_tables(name):
    env, rng = small(name), generator()
    for level in (1, env.spec.horizon):
        for state in env.starts(2, 2, rng).handles.tolist():
            for action in range(env.spec.num_actions):
                handles, actions = torch.full((1000,), state), torch.full((1000,), action)
                step = env.step(2, handles, actions, level, rng)
                fields = (step.next_states.handles, step.rewards, step.terminated)
                samples = zip(*(field.tolist() for field in fields), strict=True)
                assert_frequencies(samples, outcomes(env.tables(2, level), state, action))
    assert step.next_states.observations.shape == (1000, *env.spec.observation_shape)
    assert step.next_states.observations.dtype == torch.float32


@every_family
def test_starts_follow_the_initial_distribution(name):
    env = small(name)
    initial = env.tables(2, 1).initial.tolist()
    starts = env.starts(2, 3000, generator()).handles.tolist()
    assert_frequencies(starts, {state: chance for state, chance in enumerate(initial) if chance})


@every_family
def test_all_randomness_comes_from_the_generator(name):
    env = small(name)

    def draw(seed):
        rng = generator(seed)
        states = env.states(50, 1, rng)
        return env.step(0, states.handles, torch.ones(50).long(), 1, rng).next_states.observations

    assert torch.equal(draw(1), draw(1))
    assert not torch.equal(draw(1), draw(2))


@every_family
def test_counts_change_no_task_and_the_seed_changes_all(name):
    first, _, target = ids(small(name))
    assert len(set(ids(small(name)))) == 3
    assert ids(FAMILIES[name](num_sources=1, num_targets=2))[:2] == [first, target]
    assert not {first, target} & set(ids(FAMILIES[name](num_sources=1, num_targets=1, seed=1)))


@every_family
def test_the_yaml_builds_the_default_family(name):
    settings = OmegaConf.load(Path(__file__).parents[2] / "conf" / "env" / f"{name}.yaml")
    family = type(small(name))
    assert settings.pop("_target_") == f"mtrl.envs.{family.__name__}"
    files = (Path(__file__).parents[2] / "conf").rglob("*.yaml")
    read = re.findall(
        r"env\.recommended\.(\w+)", "".join(file.read_text("utf-8") for file in files)
    )
    assert {"tasks", "samples"} <= set(settings.pop("recommended")) <= set(read)
    runner = {"num_sources", "num_targets", "seed", "device", "tasks"}
    assert set(signature(family).parameters) - runner <= set(settings)
    env = family(num_sources=1, num_targets=0, seed=0, device="cpu", **settings)
    assert env.task_id(0) == small(name).task_id(0)
    assert env.spec.horizon == small(name).spec.horizon


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        (FrozenLake, {"frozen": 1.0, "success_rate": [1, 1]}),
        (CliffWalking, {"pits": 0, "success_rate": [1, 1]}),
        (Taxi, {"stand_shift": 0, "success_rate": [1, 1]}),
        (CombinationLock, {"horizon": 2, "num_actions": 2, "num_sources": 200}),
    ],
)
def test_a_target_that_equals_a_source_is_refused(family, settings):
    with pytest.raises(InputError, match=r"Target task 0 equals source task \d+"):
        family(**{"num_sources": 1, "num_targets": 1} | settings)


@every_family
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_sources": -1}, "source.tasks is -1"),
        ({"num_targets": 1.5}, "target.tasks is 1.5"),
        ({"num_sources": 10**13}, "GiB of memory"),
        ({"horizon": 0}, "env.horizon is 0"),
        ({"discount": 1.5}, "env.discount is 1.5"),
    ],
)
def test_bad_common_settings_are_refused(name, settings, message):
    with pytest.raises(InputError, match=message):
        FAMILIES[name](**{"num_sources": 1, "num_targets": 0} | settings)


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        (NoisyGrid, "maze", ["..", "."]),
        (NoisyGrid, "maze", "...."),
        (NoisyGrid, "maze", [".#"]),
        (NoisyGrid, "fires", 19),
        (NoisyGrid, "observation_dim", 18),
        (NoisyGrid, "noise", float("nan")),
        (NoisyGrid, "source_deviation", [0.3, 0.1]),
        (NoisyGrid, "unseen_destinations", 19),
        (NoisyGrid, "permute_target", "yes"),
        (DigitMaze, "maze", ["." * 11]),
        (LinearMDP, "input_dim", 101),
        (LinearMDP, "input_dim", 10**8),
        (LinearMDP, "num_actions", 0),
        (LinearMDP, "dim", 101),
        (LinearMDP, "reward_noise", -1),
        (LinearMDP, "imbalance", 0),
        (FrozenLake, "size", 1),
        (FrozenLake, "size", 10**4),
        (FrozenLake, "frozen", 0.1),
        (FrozenLake, "success_rate", 0.8),
        (FrozenLake, "start", "corner"),
        (CliffWalking, "pits", 13),
        (CliffWalking, "success_rate", [0.5, 1.5]),
        (Taxi, "stand_shift", 5),
        (CombinationLock, "horizon", 1),
        (CombinationLock, "num_actions", 1),
        (CombinationLock, "donors", 1),
        (CombinationLock, "noise", -0.1),
    ],
)
def test_a_bad_setting_is_refused_by_name(family, key, value):
    with pytest.raises(InputError, match=rf"env\.{key}"):
        family(num_sources=1, num_targets=1, **{key: value})
