"""What can go wrong in a user's own loop: buffers, resets, spaces, and folders."""

from dataclasses import replace
from functools import cache

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

import mtrl
from mtrl import Agent, InputError
from mtrl.core.experience import Experience
from mtrl.core.jumps import starts_anew
from mtrl.methods import Online
from mtrl.methods.lsvi_ucb import LSVIUCB
from mtrl.models.tabular import belief, model, player
from tests.fixtures.live import Ring, best_return, play, ring, unrehearsed

HORIZON = 6


class Climb(gymnasium.Env):
    """Action 0 pays 1, and the fifth action 1 pays 20. Only a timely climb earns 21."""

    observation_space = spaces.Discrete(5)
    action_space = spaces.Discrete(2)

    def __init__(self, task):
        self.height = 0

    def reset(self, *, seed=None, options=None):
        self.height = 0
        return 0, {}

    def step(self, action):
        reward = 20.0 if self.height + action == 5 else 1.0 - action
        self.height = (self.height + action) % 5
        return self.height, reward, False, False, {}


@cache
def explored(make):
    layout = mtrl.LiveTasks(make, [0], HORIZON).layout
    return replace(unrehearsed(make, 10, 120, HORIZON), layout=layout)


@pytest.mark.parametrize("kind", ["array", "tensor", "same dict", "new dict"])
def test_an_env_may_write_every_observation_into_one_buffer(kind):
    def make(task):
        buffer = torch.zeros(1) if kind == "tensor" else np.zeros(1, np.float32)
        record = {"cell": buffer}

        def show(cell):
            buffer[0] = cell
            return {"same dict": record, "new dict": {**record}}.get(kind, buffer)

        box = spaces.Box(0, 5, (1,))
        return TransformObservation(
            Ring(task), show, spaces.Dict(cell=box) if "dict" in kind else box
        )

    agent = Agent(unrehearsed(make, 10, 48, HORIZON), make(12), episodes=3)
    assert play(agent, make(12), 3, HORIZON)[-1] == best_return(12, HORIZON)
    assert agent.solution().warnings == []


@pytest.mark.parametrize("told", [True, False])
@pytest.mark.parametrize("saved", [True, False])
def test_an_episode_that_is_given_up_leaves_the_later_ones_in_phase(told, saved, tmp_path):
    agent = Agent(explored(Climb), episodes=10)
    play(agent, Climb(0), 1, 4)
    if told:
        agent.reset()
    if saved:
        agent.save(tmp_path)
        agent = mtrl.load(tmp_path).agent()
    assert play(agent, Climb(0), 4, HORIZON) == [21] * 4
    assert any("agent.reset()" in each for each in agent.solution().warnings) == (not told)


def wander(rng, stride, noise, count):
    """Steps along a line from 0, whose sensor is read anew for each, and the place they reach."""
    places = stride * np.arange(count + 1)
    before, after = places + noise * rng.normal(size=(2, count + 1))
    steps = [
        Experience(before[[time]], 0, 0.0, after[[time + 1]], False, time % 10 == 9)
        for time in range(count)
    ]
    return steps, before[[-1]]


@pytest.mark.parametrize("stride", [0.0, 0.01, 1.0])
def test_a_noisy_sensor_that_is_read_again_is_no_jump_even_at_the_start(stride):
    rng = np.random.default_rng(0)
    assert not any(starts_anew(*wander(rng, stride, 0.1, count)) for count in range(1, 200))


@pytest.mark.parametrize("noise", [0.0, 0.1])
@pytest.mark.parametrize("start", [0.05, 40.0], ids=["known start", "new start"])
def test_a_jump_is_noticed_through_noise(noise, start):
    steps, _ = wander(np.random.default_rng(0), 1.0, noise, 15)
    assert starts_anew(steps, np.array([start]))


@pytest.mark.parametrize("method", [Online(), Online(prior=False), LSVIUCB(0.1)])
def test_the_policy_of_a_transfer_speaks_the_envs_spaces(method):
    def make(task):
        space = spaces.Dict(cell=spaces.Discrete(6, start=10))
        return TransformObservation(ring(task), lambda cell: {"cell": 10 + cell}, space)

    knowledge = unrehearsed(make, 10, 48, HORIZON)
    (solution,) = mtrl.transfer(knowledge, mtrl.LiveTasks(make, [11], HORIZON), 60, method)
    # The goal is cell 2, which is shown as 12. Action 0 goes up, and −1 stays.
    assert solution.policy.act([{"cell": 11}, {"cell": 12}], 3).tolist() == [0, -1]


def test_an_agent_takes_tensors_that_numpy_cannot_read():
    agent = Agent(explored(ring))
    play(agent, ring(11), 2, HORIZON)
    cells = torch.arange(1, 4, dtype=torch.bfloat16, requires_grad=True)
    assert [agent.act(cell) for cell in cells] == [0, -1, 1]


def test_a_folder_is_kept_from_an_agent_that_lacks_its_steps(tmp_path):
    trained, fresh, other = (Agent(explored(ring)) for _ in range(3))
    for _ in range(2):
        play(trained, ring(11), 1, HORIZON)
        trained.save(tmp_path)
    play(other, ring(12), 3, HORIZON)
    for agent in (fresh, other):
        with pytest.raises(InputError, match=r"12 steps that this one lacks.*overwrite=True"):
            agent.save(tmp_path)
    cells = [*range(6)]
    assert mtrl.load(tmp_path).policy().q_values(cells).equal(trained.policy().q_values(cells))
    fresh.save(tmp_path, overwrite=True)
    assert mtrl.load(tmp_path).policy().q_values(cells).equal(fresh.policy().q_values(cells))


def test_a_save_removes_the_drafts_of_a_killed_one_and_nothing_else(tmp_path):
    (tmp_path / f".{'3a' * 16}.part").write_bytes(b"half")
    (tmp_path / ".notes.part").write_bytes(b"mine")
    Agent(explored(ring)).save(tmp_path)
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {".notes.part", "agent.json", "agent.safetensors"}


@pytest.mark.parametrize("prior", [True, False])
def test_a_saved_agent_opens_without_learning_or_planning(prior, tmp_path, monkeypatch):
    agent = Agent(explored(ring), method=Online(prior=prior))
    play(agent, ring(12), 12, HORIZON)
    action = agent.act(0)
    agent.save(tmp_path)
    monkeypatch.delattr(model, "learn_table_prior")
    monkeypatch.delattr(belief, "find_cells")
    monkeypatch.delattr(belief.TabularBelief, "update")
    monkeypatch.delattr(player, "plan_ahead")
    assert mtrl.load(tmp_path).agent().act(0) == action


def test_a_tolerance_without_a_rehearsal_is_refused():
    knowledge = unrehearsed(ring, 3, 20, HORIZON)
    with pytest.raises(InputError, match="tolerance needs a bound"):
        Agent(knowledge, method=Online(tolerance=0.1))
    targets = mtrl.LiveTasks(ring, [4], HORIZON)
    with pytest.raises(InputError, match="tolerance needs a bound"):
        mtrl.transfer(knowledge, targets, 3, Online(tolerance=0.1))
    assert targets.queries == [0]


@pytest.mark.parametrize("setting", [{"bonus": -1}, {"ridge": 0}])
def test_a_bad_setting_of_lsvi_ucb_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        LSVIUCB(**setting)
