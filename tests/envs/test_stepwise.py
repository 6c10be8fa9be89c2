import multiprocessing
import runpy
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from mtrl.core.errors import InputError
from mtrl.core.seeding import stream
from mtrl.envs.checks import check_env
from mtrl.envs.stepwise import StepwiseSimulator


class Walk(StepwiseSimulator):
    num_tasks, num_actions = 3, 2

    def sample_state(self, rng):
        return rng.uniform(size=2)

    def transition(self, task, state, action, rng):
        state += [action, task]
        return state, rng.normal(), action == 1


def variant(**members):
    return type("Variant", (Walk,), members)(horizon=3)


def ask(simulator, count=4, level=1):
    handles = simulator.states(count, level, stream(0)).handles
    return handles, simulator.step(2, handles, torch.arange(count) % 2, level, stream(1))


def test_answers_come_back_in_order_and_leave_the_handles_alone():
    handles, step = ask(Walk(horizon=3))
    moves = torch.tensor([[0, 2], [1, 2], [0, 2], [1, 2]], dtype=torch.float64)
    torch.testing.assert_close(step.next_states.handles - handles, moves)
    assert torch.equal(step.next_states.observations, step.next_states.handles.float())
    assert step.terminated.tolist() == [False, True, False, True]
    assert len(step.rewards.unique()) == 4


def test_an_empty_batch_has_the_right_shapes():
    assert ask(Walk(horizon=3), count=0)[1].next_states.observations.shape == (0, 2)


def test_integer_states_stay_integers_and_may_be_single_numbers():
    simulator = variant(
        sample_state=lambda self, rng: rng.integers(3),
        start=lambda self, task, rng: task,
        transition=lambda self, task, state, action, rng: ([1, 2, 0][state], 0, False),
    )
    handles, step = ask(simulator)
    assert torch.equal(step.next_states.handles, (handles + 1) % 3)
    assert simulator.starts(2, 2, stream(0)).observations.tolist() == [[2], [2]]


def test_every_method_can_read_the_level():
    simulator = variant(
        level_dependent=True,
        sample_state=lambda self, rng: self.level,
        observe=lambda self, state, rng: [state, self.level],
        transition=lambda self, task, state, action, rng: (state, 10 * self.level, False),
    )
    _, step = ask(simulator, count=1, level=2)
    assert (step.rewards.tolist(), step.next_states.observations.tolist()) == ([20], [[2, 3]])
    assert simulator.starts(0, 1, stream(0)).observations.tolist() == [[1, 1]]
    assert simulator.spec.level_dependent


def test_a_subclass_may_finish_setting_up_after_the_base_class():
    class Wide(Walk):
        def __init__(self, horizon, width):
            super().__init__(horizon)
            self.num_actions = self.width = width

        def sample_state(self, rng):
            return np.zeros(self.width)

    spec = Wide(4, width=7).spec
    assert (spec.observation_shape, spec.num_actions, spec.horizon) == ((7,), 7, 4)


def returning(*result):
    return {"transition": lambda self, task, state, action, rng: result}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (returning([0, 0], 1), r"must return \(next_state, reward, terminated\)"),
        (returning([0, 0, 0], 1, False), r"a state of shape \[3\]; it must have shape \[2\]"),
        (returning([0, [0]], 1, False), "must be a number or an array of numbers"),
        (returning([0, 0], [1], False), r"a reward of shape \[1\]; it must be a single number"),
        (returning([0, 0], np.nan, False), "a reward that is nan"),
        (returning([0, 0], False, 0.5), "returned 0.5 as terminated"),
        ({"sample_state": lambda self, rng: 0, **returning(0.5, 0, False)}, "floats from both"),
        ({"sample_state": lambda self, rng: {"x": 1}}, "sample_state returned a state that is {"),
        ({"observe": lambda self, state, rng: self.level}, "Set level_dependent = True"),
        ({"num_actions": Box(-1, 1)}, "set action_bounds"),
        ({"__init__": lambda self, horizon: None}, r"must call super\(\).__init__"),
    ],
)
def test_mistakes_are_named(members, message):
    with pytest.raises(InputError, match=message):
        check_env(variant(**members))


USER_FILE = """
import os
from mtrl.envs.stepwise import StepwiseSimulator

class Family(StepwiseSimulator):
    num_tasks, num_actions = 3, 2

    def sample_state(self, rng):
        return [rng.normal(), 0]

    def transition(self, task, state, action, rng):
        if task == 0:
            raise KeyError("mine")
        return [state[0] + rng.normal(size=1 + action).sum(), os.getpid()], rng.normal(), False
"""


@pytest.mark.slow
def test_workers_change_no_answer_and_stop_when_closed(tmp_path, monkeypatch):
    (tmp_path / "my_stepwise_sim.py").write_text(USER_FILE)
    monkeypatch.syspath_prepend(tmp_path)
    from my_stepwise_sim import Family

    others = set(multiprocessing.active_children())  # Idle workers of other tests may end.
    _, alone = ask(Family(horizon=3), count=16)
    with Family(horizon=3, workers=2) as simulator:
        assert not set(multiprocessing.active_children()) - others
        handles, shared = ask(simulator, count=16)
        workers = {process.pid for process in set(multiprocessing.active_children()) - others}
        with pytest.raises(KeyError, match="mine"):
            simulator.step(0, handles, torch.zeros(16).long(), 1, stream(0))
    assert torch.equal(shared.rewards, alone.rewards)
    assert torch.equal(shared.next_states.handles[:, 0], alone.next_states.handles[:, 0])
    assert set(shared.next_states.handles[:, 1].tolist()) <= workers
    assert not set(multiprocessing.active_children()) - others


def test_a_simulator_that_cannot_be_copied_is_refused_workers():
    simulator = Walk(horizon=3, workers=2)
    simulator.lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be copied .*lock"):
        ask(simulator)


def test_the_example_is_sound_and_an_empty_shop_earns_nothing():
    shops = runpy.run_path(Path(__file__).parents[2] / "examples" / "custom_simulator.py")["Shops"]
    simulator = shops(horizon=10)
    assert check_env(simulator) == 36
    nothing = torch.zeros(5, dtype=torch.long)
    assert simulator.step(11, nothing, nothing, 1, stream(0)).rewards.tolist() == [0] * 5
