"""Action masks, from an env or a log through to the agent, on a line whose ends are walls."""

import csv
from functools import cache

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import mtrl
from mtrl import Agent, InputError, LiveTasks
from mtrl.files import read_log
from mtrl.methods import Online
from mtrl.methods.lsvi_ucb import LSVIUCB
from mtrl.runs.journal import JournalFile

HORIZON = 6


class Line(gymnasium.Env):
    """Five cells, with a start in the middle. A step costs 1 but at the goal, and none is illegal.

    Tasks from 100 on may not stay in any cell. One buffer holds all of an env's masks.
    """

    observation_space = spaces.Box(0, 4, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, task):
        self.task = task
        self.mask = np.ones(3, np.int8)

    def show(self):
        self.mask[:] = [self.cell > 0, self.task < 100, self.cell < 4]
        return np.float32([self.cell]), {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        self.cell = 2
        return self.show()

    def step(self, action):
        assert self.mask[action], "an illegal action"
        self.cell += action - 1
        observation, info = self.show()
        return observation, (self.cell == self.task % 5) - 1.0, False, False, info


class DictLine(Line):
    observation_space = spaces.Dict(
        observation=Line.observation_space, action_mask=spaces.MultiBinary(3)
    )

    def show(self):
        observation, info = super().show()
        return {"observation": observation, **info}, {}


def play(agent, env, episodes, next_masks=True):
    returns = []
    for _ in range(episodes):
        observation, info = env.reset()
        returns.append(0.0)
        for _ in range(HORIZON):
            action = agent.act(observation, info.get("action_mask"))
            entered, reward, *_, info = env.step(action)
            next_mask = info.get("action_mask") if next_masks else None
            agent.observe(observation, action, reward, entered, False, next_mask=next_mask)
            observation = entered
            returns[-1] += reward
    return returns


@cache
def explored(make):
    return mtrl.explore(LiveTasks(make, range(10), HORIZON), 48, episodes=2)


@pytest.fixture(scope="module")
def advisor(tmp_path_factory):
    """From a log of each legal pair of five tasks, with a column of flags for each action."""
    path = tmp_path_factory.mktemp("log") / "log.csv"
    flags = [f"legal_{action}" for action in range(3)]
    rows = [["task", "x", *flags, "action", "reward", "next_x", *(f"next_{f}" for f in flags)]]
    for task, cell, action, _ in np.ndindex(5, 5, 3, 4):
        if 0 <= (entered := cell + action - 1) <= 4:
            before, after = ([x, int(x > 0), 1, int(x < 4)] for x in (cell, entered))
            rows.append([task, *before, action, (entered == task) - 1, *after])
    with path.open("w") as file:
        csv.writer(file).writerows(rows)
    log = read_log(path, columns={"obs": ["x"], "legal": flags}, episode_end="cutoff")
    return mtrl.Advisor.fit(log, HORIZON)


@pytest.mark.parametrize("make", [Line, DictLine])
@pytest.mark.parametrize(
    "method", [Online(), Online(prior=False), LSVIUCB(0.1)], ids=["prior", "scratch", "lsvi_ucb"]
)
@pytest.mark.slow
def test_sources_and_targets_are_played_legally_and_well(make, method):
    solutions = mtrl.transfer(explored(make), LiveTasks(make, [10, 14], HORIZON), 12, method)
    assert [each.returns[-1] for each in solutions] == [-1, -1]


@pytest.mark.parametrize("make", [Line, DictLine])
@pytest.mark.slow
def test_a_target_with_other_masks_than_the_sources_plans_with_its_own(make):
    (solution,) = mtrl.transfer(explored(make), LiveTasks(make, [104], HORIZON), 12)
    # It cannot stay at the goal, so it is there after every other step.
    assert solution.returns[-1] == -3
    env = make(104)
    observation, _ = env.reset()
    for level in range(1, HORIZON + 1):
        batch = [observation] if make is DictLine else observation[None]
        observation, *_ = env.step(int(solution.policy.act(batch, level)))


def test_a_journal_keeps_the_masks(tmp_path):
    def solved():
        targets = LiveTasks(Line, [104], HORIZON).open(JournalFile(tmp_path / "journal"))
        return mtrl.transfer(explored(Line), targets, 3)[0].policy.q_values(np.c_[0:5], 2)

    played, replayed = solved(), solved()
    assert replayed.equal(played)
    assert replayed[2].argmin() == 1


@pytest.mark.parametrize("make", [Line, DictLine])
@pytest.mark.parametrize("prior", [True, False])
def test_a_saved_agent_keeps_its_masks(make, prior, tmp_path):
    agent = Agent(explored(make), make(104), episodes=14, method=Online(prior=prior))
    play(agent, make(104), 2)
    agent.save(tmp_path)
    returns = play(mtrl.load(tmp_path).agent(), make(104), 12)
    assert returns == play(agent, make(104), 12)
    assert returns[-1] == -3


def test_a_mask_that_only_act_was_given_is_remembered_for_a_copy_of_the_observation():
    agent = Agent(explored(Line))
    action = agent.act([2], mask=[1, 0, 0])
    agent.observe([2], action, -1.0, [1], False, True)
    assert agent.policy().act([[2]], 1).tolist() == [0]
    with pytest.raises(InputError, match="allows no action"):
        agent.act([2], mask=[0, 0, 0])


def test_a_mask_that_came_with_the_step_holds_for_the_next_action():
    agent = Agent(explored(Line))
    for _ in range(3):
        agent.observe([3], 2, 0.0, [4], False, next_mask=[1, 1, 0])
        agent.observe([4], 1, 0.0, [4], False, True)
    assert agent.act([3]) == 2
    agent.observe([2], 2, -1.0, [3], False, next_mask=[1, 0, 0])
    assert agent.act([3]) == 0


@pytest.mark.parametrize("make", [Line, DictLine])
def test_a_log_with_legal_flags_serves_a_live_target_and_an_agent(advisor, make):
    targets = LiveTasks(make, [10, 14], HORIZON, layout=advisor.layout)
    assert [each.returns[-1] for each in mtrl.transfer(advisor.knowledge, targets, 4)] == [-1, -1]
    agent = Agent(advisor.knowledge, targets.layout, episodes=4)
    assert play(agent, make(14), 4)[-1] == -1
    assert agent.solution().warnings == []


def test_a_stricter_mask_for_one_action_is_no_new_episode(advisor):
    agent = Agent(advisor.knowledge, advisor.layout)
    for cell in (0, 1):
        agent.observe([cell], 2, -1.0, [cell + 1], False, next_mask=[1, 1, 1])
    assert agent.act([2], mask=[0, 1, 0]) == 1
    agent.observe([2], 1, -1.0, [2], False, next_mask=[1, 1, 1])
    assert not any("new episode" in each for each in agent.solution().warnings)


def test_flags_that_only_a_mask_can_fill_need_the_next_mask_too(advisor):
    with pytest.raises(InputError, match="next_mask"):
        play(Agent(advisor.knowledge, advisor.layout), Line(14), 1, next_masks=False)


class LineInDict(Line):
    observation_space = spaces.Dict(cell=Line.observation_space, action_mask=spaces.MultiBinary(3))

    def show(self):
        cell, info = super().show()
        return {"cell": cell, "action_mask": info["action_mask"].copy()}, {}


def test_an_agent_refuses_a_dict_without_its_mask_and_an_env_of_other_observations():
    knowledge = mtrl.explore(LiveTasks(LineInDict, range(1), horizon=HORIZON), 60)
    agent = Agent(knowledge)
    with pytest.raises(InputError, match="lacks its 'action_mask'"):
        agent.act({"cell": np.float32([0])})
    assert agent.act({"cell": np.float32([0])}, mask=[0, 0, 1]) == 2
    with pytest.raises(InputError, match="observations"):
        Agent(knowledge, gymnasium.make("Acrobot-v1"))
