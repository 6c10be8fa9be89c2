from functools import cache

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import mtrl
from mtrl.methods import Online
from tests.fixtures.tables import Ladder, Sticky

HORIZON = 8


@cache
def _knowledge(make):
    return mtrl.explore(mtrl.LiveTasks(make, range(4), horizon=HORIZON), 200)


def _solve(make, goal, budget):
    targets = mtrl.LiveTasks(make, [100], horizon=HORIZON)
    (solution,) = mtrl.transfer(_knowledge(make), targets, budget, Online(goal=goal))
    assert targets.queries == [HORIZON * len(solution.returns)]
    return solution


@pytest.mark.parametrize(("make", "optimum"), [(Ladder, 5.0), (Sticky, 4.0)])
@pytest.mark.slow
def test_a_goal_is_proved_and_stops_the_target_even_where_the_model_is_wrong(make, optimum):
    solution = _solve(make, goal=2.5, budget=60)
    assert solution.verdict == "good"
    assert 2.5 <= solution.value_low < optimum
    assert len(solution.returns) < 40
    assert "none can return less than" in solution.reason


@pytest.mark.slow
def test_a_goal_above_the_optimum_is_never_proved():
    solution = _solve(Ladder, goal=5.2, budget=30)
    assert solution.verdict == "unsure"
    assert len(solution.returns) == 30
    assert "lower transfer.goal" in solution.reason


class Coin(gymnasium.Env):
    """One step, which pays 1 with probability 0.8 whatever the action."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def __init__(self, task):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 1, float(self.np_random.random() < 0.8), True, False, {}


@pytest.mark.slow
def test_a_goal_just_above_the_true_mean_is_proved_at_most_one_time_in_ten():
    knowledge = mtrl.explore(mtrl.LiveTasks(Coin, range(2), horizon=1), 50)
    targets = mtrl.LiveTasks(Coin, range(10, 70), horizon=1)
    solutions = mtrl.transfer(knowledge, targets, 40, Online(goal=0.801))
    assert np.mean([each.verdict == "good" for each in solutions]) <= 0.1
    easier = mtrl.transfer(knowledge, targets, 40, Online(goal=0.5))
    assert np.mean([each.verdict == "good" for each in easier]) >= 0.8


def _play(agent, env, episodes, choose=None):
    for _ in range(episodes):
        observation, _ = env.reset(seed=0)
        for _ in range(HORIZON):
            action = agent.act(observation) if choose is None else choose
            following, reward, *_ = env.step(action)
            agent.observe(observation, action, reward, following, False)
            observation = following


def test_a_saved_agent_goes_on_with_its_proof(tmp_path):
    agent = mtrl.Agent(_knowledge(Ladder), method=Online(goal=3.0))
    _play(agent, Ladder(100), 4)
    agent.save(tmp_path / "agent")
    reopened = mtrl.load(tmp_path / "agent").agent()
    assert reopened.solution().verdict == "unsure"
    for each in (agent, reopened):
        _play(each, Ladder(100), 15)
    assert reopened.solution().verdict == "good"
    assert reopened.solution().value_low == agent.solution().value_low


def test_episodes_that_someone_else_played_prove_nothing_of_the_policy():
    agent = mtrl.Agent(_knowledge(Ladder), method=Online(goal=3.0))
    _play(agent, Ladder(100), 4)
    before = agent.solution().value_low
    _play(agent, Ladder(100), 3, choose=0)
    assert (agent.solution().value_low or 0) <= before


class Omen(Coin):
    """The first of two steps shows whether the second will pay, which it does half of the time."""

    def step(self, action):
        self.time += 1
        return (
            int(self.lucky),
            float(self.lucky and self.time == 2) * self.price,
            self.time == 2,
            False,
            {},
        )

    def reset(self, **options):
        answer = super().reset(**options)
        self.time, self.lucky = 0, self.np_random.random() < 0.5
        return answer

    price = 1.0


@cache
def _omens():
    return mtrl.explore(mtrl.LiveTasks(Omen, range(2), horizon=2), 40)


def _play_omens(agent, env, episodes, give_up=False):
    for episode in range(episodes):
        observation, _ = env.reset(seed=episode)
        for _ in range(2):
            action = agent.act(observation)
            following, reward, terminated, *_ = env.step(action)
            agent.observe(observation, action, reward, following, terminated)
            observation = following
            if give_up and not env.lucky:
                agent.reset()
                break


def test_giving_up_the_unlucky_episodes_proves_no_more_than_the_true_mean():
    agent = mtrl.Agent(_omens(), method=Online(goal=0.7))
    _play_omens(agent, Omen(5), 100, give_up=True)
    assert agent.solution().verdict == "unsure"


def test_a_proof_is_withdrawn_when_later_episodes_refute_it():
    agent, env = mtrl.Agent(_omens(), method=Online(goal=0.25)), Omen(5)
    _play_omens(agent, env, 100)
    assert agent.solution().verdict == "good"
    assert sum(agent.solution().returns) == pytest.approx(50, abs=15)
    env.price = 0.0
    _play_omens(agent, env, 40)
    assert agent.solution().verdict == "unsure"


def test_a_goal_and_a_tolerance_together_are_refused():
    with pytest.raises(mtrl.InputError, match="Give one"):
        Online(goal=1.0, tolerance=0.1)
