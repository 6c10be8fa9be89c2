"""Where one observation does not show the state, the previous one is used too."""

from functools import cache

import numpy as np
import onnxruntime
import pytest
import torch

import mtrl
from mtrl.core.experience import Experience, transitions_of
from mtrl.deploy.export import export
from mtrl.models.neural.history import rows_with_history
from mtrl.runs import archive
from tests.fixtures.drifters import HORIZON, Gliding, Puck
from tests.models.neural.test_actions import encoder_for, learn, learned, solve


@cache
def gliding(history="auto", own=False):
    return learn(Gliding, encoder_for(Gliding) if own else None, samples=360, history=history)


def mean_return(policy, task):
    env, total = Gliding(task), 0
    for episode in range(8):
        seen, previous = env.reset(seed=episode)[0], None
        for level in range(1, HORIZON + 1):
            action = int(policy.act(seen[None], level, previous=previous)[0])
            previous = seen[None]
            seen, reward, *_ = env.step(action)
            total += reward
    return total / 8


def test_the_change_is_0_wherever_an_episode_or_a_task_begins():
    def step(here, there, ends=False):
        return Experience(np.float32([here]), 0, 0.0, np.float32([there]), ends, ends)

    tasks = [[step(1, 3), step(3, 4, True), step(4, 9), step(2, 5)], [step(5, 6), step(6, 8)]]
    rows = rows_with_history(transitions_of(tasks))
    assert rows.observations.tolist() == [[1, 0], [3, 2], [4, 0], [2, 0], [5, 0], [6, 1]]
    assert rows.next_observations.tolist() == [[3, 2], [4, 1], [9, 5], [5, 3], [6, 1], [8, 2]]


@pytest.mark.slow
def test_it_is_taken_only_where_it_is_needed_and_then_pays():
    assert not learned(Puck).source_policy(0).history
    found, blind = (solve(gliding(each), Gliding, 11).policy for each in ("auto", False))
    assert found.history
    assert mean_return(found, 11) > max(-4.0, mean_return(blind, 11) + 0.5)


@pytest.mark.slow
def test_a_policy_that_needs_the_previous_observation_never_acts_without_it():
    policy, seen = gliding().source_policy(0), np.zeros((2, 1))
    assert torch.equal(policy.act(seen, 1), policy.act(seen, 1, previous=seen))
    for call in (lambda: policy.act(seen), lambda: policy.act(seen, 2)):
        with pytest.raises(mtrl.InputError, match="previous="):
            call()
    with pytest.raises(mtrl.InputError, match="2 observations and 1 previous"):
        policy.act(seen, 2, previous=seen[:1])


@pytest.mark.slow
def test_a_users_encoder_is_saved_and_exported_with_it(tmp_path):
    knowledge = gliding(True, own=True)
    assert type(knowledge.priors["neural"].control.representation).__name__ == "Encoder"
    policy = knowledge.source_policy(1)
    archive.save(tmp_path / "knowledge", knowledge)
    opened = archive.load(tmp_path / "knowledge", lambda: encoder_for(Gliding))
    export(opened.source_policy(1), tmp_path / "policy.onnx")
    seen, previous = np.random.default_rng(0).uniform(-1, 1, (2, 50, 1)).astype(np.float32)
    inputs = {"observations": seen, "level": np.array(3), "previous": previous}
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)
    assert actions.tolist() == policy.act(seen, 3, previous=previous).tolist()
    assert actions.tolist() != policy.act(seen, 3, previous=seen).tolist()
