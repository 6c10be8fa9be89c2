"""A target stays with the user's controller until the agent has shown that it is better."""

from functools import cache

import numpy as np
import pytest
import torch

import mtrl
from mtrl.core.handover import Handover
from mtrl.methods import Online
from mtrl.models import NeuralModel, TabularModel
from mtrl.rehearsal.record import Rehearsal
from tests.fixtures.controllers import shortest_way
from tests.fixtures.drifters import HORIZON, Puck, loss_of
from tests.fixtures.live import ring
from tests.models.neural.test_actions import SMALL
from tests.models.test_demonstrations import log_of

AGENT, CONTROLLER = "agent", "controller"


def idle(task):
    return lambda seen: 0


def homing(task):
    return lambda seen: -Puck(task).sign * int(np.sign(seen[0])) * int(abs(seen[0]) > 0.1)


@cache
def learned(controller, **changes):
    sources = mtrl.LiveTasks(Puck, range(9), HORIZON, controller=controller)
    return mtrl.explore(sources, 200, model=NeuralModel(**SMALL | changes))


def solved(knowledge, controller, episodes=3, **more):
    method = Online(**more.pop("method", {}))
    targets = mtrl.LiveTasks(Puck, [11], HORIZON, controller=controller, **more)
    return mtrl.transfer(knowledge, targets, budget=episodes, method=method)[0]


@pytest.mark.slow
def test_an_agent_that_was_better_in_the_rehearsal_takes_over():
    solution = solved(learned(idle), idle)
    assert solution.acting == [CONTROLLER, AGENT, AGENT, AGENT]
    assert solution.returns[0] + 2 < solution.returns[-1]
    assert not solution.warnings


@pytest.mark.slow
def test_an_agent_that_was_worse_is_never_handed_the_task_unless_the_user_says_so():
    untrained = learned(homing, td_lr=1e-9)
    solution = solved(untrained, homing)
    assert solution.acting == [CONTROLLER] * 4
    assert min(solution.returns) > -3
    assert "Keep the controller: it did at least as well on the held-out" in solution.warnings[-1]
    assert solved(untrained, homing, method={"handover": 0}).acting == [AGENT] * 4


@pytest.mark.slow
def test_an_agent_in_the_users_loop_says_who_acts_also_after_it_is_loaded(tmp_path):
    env, acting, moved = Puck(11), [], []
    agent = mtrl.Agent(learned(idle), env, controller=lambda: idle(11))
    for episode in range(2):
        seen, _ = env.reset(seed=episode)
        acting.append(agent.acting)
        start = env.place
        for _ in range(HORIZON):
            following, reward, *_ = env.step(action := agent.act(seen))
            agent.observe(seen, action, reward, following, False)
            seen = following
        moved.append(env.place != start)
        agent.save(tmp_path)
        agent = mtrl.load(tmp_path).agent(controller=lambda: idle(11))
    assert (acting, moved) == ([CONTROLLER, AGENT], [False, True])
    assert agent.solution().acting == [CONTROLLER, AGENT, AGENT]
    assert mtrl.Agent(learned(idle), env).acting == AGENT


def test_an_agents_controller_that_wants_a_task_is_named_in_the_error():
    env = Puck(11)
    agent = mtrl.Agent(learned(idle), env, controller=idle)
    with pytest.raises(mtrl.InputError, match=r"controller failed\. It gets no argument.*'task'"):
        agent.act(env.reset(seed=0)[0])


@pytest.mark.parametrize(("controller", "last"), [(shortest_way, CONTROLLER), (idle, AGENT)])
@pytest.mark.slow
def test_the_table_is_held_to_the_controller_too(controller, last):
    def tasks(indices):
        return mtrl.LiveTasks(ring, indices, 12, controller=controller)

    knowledge = mtrl.explore(tasks(range(10)), 200, episodes=3, model=TabularModel())
    (solution,) = mtrl.transfer(knowledge, tasks([12]), budget=3)
    assert (solution.acting[0], solution.acting[-1]) == (CONTROLLER, last)


@pytest.mark.slow
def test_a_targets_demonstration_conditions_its_belief_and_costs_no_step():
    def first_episode(task, **more):
        targets = mtrl.LiveTasks(Puck, [task], HORIZON, **more)
        (solution,) = mtrl.transfer(learned(homing), targets, budget=1)
        assert targets.queries == [HORIZON]
        assert loss_of(solution.policy, Puck(task)) < 1
        return solution.returns[0]

    def fleeing(task):
        return lambda seen: -homing(task)(seen)

    # One of two mirrored tasks begins with a wrong step, unless it has been shown any moves.
    blind = sum(map(first_episode, (10, 11)))
    logs = {task: log_of(Puck, fleeing, {task: task}, HORIZON, 3) for task in (10, 11)}
    assert sum(first_episode(task, logs=log) for task, log in logs.items()) > blind + 0.3


def test_the_handover_is_at_the_budget_from_which_the_agent_stays_ahead():
    def handover(*returns):
        own = torch.tensor([returns, returns], dtype=torch.float64)
        more = {"returns": own, "controller_returns": own.new_tensor([1, 3])}
        return Rehearsal([1, 2, 4, 8], own, "", {}, (), **more).handover()

    assert handover(3, 1, 2.5, 4) == Handover(4, worst=1)
    assert handover(3, 3, 3, 2).episodes is None


@pytest.mark.parametrize(
    ("returns", "acting"),
    [
        ([], CONTROLLER),
        ([5], AGENT),
        ([5, 0, 3, 0], AGENT),
        ([5, 3, 0, 0], CONTROLLER),
        ([5, 0, 0, 9, 9], CONTROLLER),
        ([-1, 0, 0], AGENT),
    ],
)
def test_a_task_is_given_back_after_two_episodes_below_the_controllers_worst(returns, acting):
    assert Handover(1, worst=2).acting(returns) == acting
