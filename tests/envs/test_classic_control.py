from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from mtrl.core.errors import InputError
from mtrl.core.seeding import stream
from mtrl.envs.car_on_hill import CarOnHill
from mtrl.envs.cartpole import CartPole
from mtrl.envs.checks import check_env
from mtrl.envs.mountain_car import MountainCar

FAMILIES = {"car_on_hill": CarOnHill, "cartpole": CartPole, "mountain_car": MountainCar}
CARTPOLE, MOUNTAIN_CAR = CartPole(2, 1), MountainCar(2, 1)


def plain_cartpole(physics):
    env = gymnasium.make("CartPole-v1").unwrapped
    env.length, env.force_mag = physics["length"], physics["force"]
    env.masspole, env.masscart = physics["pole_mass"], physics["cart_mass"]
    env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length
    return env


def plain_mountain_car(physics):
    env = gymnasium.make("MountainCar-v0").unwrapped
    env.force, env.gravity = physics["force"], physics["gravity"]
    return env


@pytest.mark.parametrize(
    ("family", "plain"), [(CARTPOLE, plain_cartpole), (MOUNTAIN_CAR, plain_mountain_car)]
)
@given(task=st.integers(0, 2), seed=st.integers(0, 1000))
def test_a_batch_matches_a_freshly_reset_gymnasium(family, plain, task, seed):
    generator, env = stream(seed), plain(family.tasks[task])
    handles = family.states(40, 1, generator).handles
    actions = torch.randint(family.spec.num_actions, (40,), generator=generator)
    result = family.step(task, handles, actions, 1, generator)
    for row in range(40):
        env.reset()
        env.state = handles[row].numpy().copy()
        observation, reward, terminated, _, _ = env.step(int(actions[row]))
        np.testing.assert_allclose(result.next_states.observations[row], observation, atol=1e-7)
        assert (result.rewards[row], result.terminated[row]) == (reward, terminated)


def test_cartpole_never_resets_a_slot_after_a_fall_or_a_time_limit():
    handles = torch.tensor([[0, 0, 0.2, 2], [0, 0, 0, 0]], dtype=torch.float64)
    for _ in range(502):
        result = CARTPOLE.step(0, handles, torch.tensor([0, 0]), 1, stream(0))
        assert result.rewards.tolist() == [1, 1]
        assert result.terminated.tolist() == [True, False]
        assert result.next_states.handles[:, 2].tolist() == pytest.approx([0.24, 0])


@pytest.mark.parametrize("family", [CARTPOLE, MOUNTAIN_CAR])
def test_uniform_queries_sometimes_end_the_episode(family):
    handles = family.states(2000, 1, stream(0)).handles
    result = family.step(0, handles, torch.ones(2000, dtype=torch.long), 1, stream(1))
    assert 0.005 < result.terminated.double().mean() < 0.1


def test_references():
    assert CARTPOLE.reference(0).value == 200
    assert CartPole(1, 0, discount=0.5, episode_length=3).reference(0).value == 1.75
    assert MOUNTAIN_CAR.reference(0) is None


def test_pumping_solves_every_mountain_car_even_where_the_ranges_hold_hopeless_ones():
    family = MountainCar(4, 0, source_force=(0.0001, 0.0012))
    for task in range(4):
        handles = family.starts(task, 20, stream(task)).handles
        for _ in range(200):
            result = family.step(task, handles, 2 * (handles[:, 1] >= 0), 1, stream(0))
            handles = result.next_states.handles[~result.terminated]
        assert len(handles) == 0


def test_ranges_without_a_solvable_mountain_car_are_refused():
    with pytest.raises(InputError, match=r"env.target_force .* within 200 steps"):
        MountainCar(0, 1, target_force=(1e-5, 2e-5))


@pytest.mark.parametrize("family", FAMILIES.values())
def test_targets_have_their_own_ranges_and_seeds(family):
    force = 0.002 if family is MountainCar else 20.0
    few, more = (family(count, 2, target_force=(force, 2 * force)) for count in (1, 2))
    assert [task["force"] >= force for task in few.tasks] == [False, True, True]
    assert [few.task_id(task) for task in (0, 1, 2)] == [more.task_id(task) for task in (0, 2, 3)]
    assert len({more.task_id(task) for task in range(4)}) == 4
    assert family(0, 1, seed=1).tasks != family(0, 1, seed=0).tasks


@pytest.mark.parametrize("family", FAMILIES.values())
@pytest.mark.parametrize("force", [(2, 1), (0, 1), 3])
def test_a_bad_range_is_refused_by_name(family, force):
    with pytest.raises(InputError, match=r"env\.source_force"):
        family(source_force=force)


@pytest.mark.parametrize("family", FAMILIES.values())
def test_more_tasks_than_fit_in_memory_are_refused_before_any_is_drawn(family):
    with pytest.raises(InputError, match="GiB of memory"):
        family(num_sources=10**13)


@pytest.mark.parametrize(("name", "family"), FAMILIES.items())
def test_the_config_builds_a_sound_simulator_with_the_defaults(name, family):
    config = dict(OmegaConf.load(Path(__file__).parents[2] / "conf" / "env" / f"{name}.yaml"))
    assert config.pop("_target_") == f"mtrl.envs.{family.__name__}"
    del config["recommended"]
    simulator, default = family(1, 1, **config), family(1, 1)
    assert (simulator.spec, simulator.tasks) == (default.spec, default.tasks)
    assert check_env(simulator) == 36
    none = simulator.states(0, 1, stream(0)).handles
    assert simulator.step(0, none, torch.zeros(0).long(), 1, stream(0)).rewards.shape == (0,)
