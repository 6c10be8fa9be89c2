"""From a log to a deployed policy: legal actions, the user's labels, `predict` and `export`."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import mtrl
from mtrl.files import read_log
from tests.fixtures.commands import refusal, succeed, train

DOSES = np.array([0, 250, 500])


def doses(rows, seed=0):
    """A dose of 500 pays most, but is not allowed for the frail. 250 pays if the load is high."""
    rng = np.random.default_rng(seed)
    load, frail = rng.uniform(-1, 1, rows), rng.random(rows) < 0.5
    action = rng.integers(3 - frail)
    reward = np.choose(action, [0, load, 2]) + rng.normal(0, 0.1, rows)
    frame = {"task": rng.choice(["a", "b", "c", "=new", "newer"], rows), "episode": np.arange(rows)}
    frame |= {"obs_0": load + 1.7e9, "legal_500": ~frail, "action": DOSES[action], "reward": reward}
    return pd.DataFrame(frame | {"terminated": True})


def run_onnx(path, observations, level):
    inputs = {"observations": np.asarray(observations, np.float64), "level": np.array(level)}
    return onnxruntime.InferenceSession(path).run(["actions"], inputs)[0]


@pytest.mark.slow
def test_legal_actions_and_their_numbers_hold_from_one_file_to_every_answer():
    doses(1500).to_parquet("all.parquet")
    command = "env=logged env.source=all.parquet env.horizon=1 env.columns.legal=[legal_500]"
    command += " env.unconfounded=true"
    rows = train(f"{command} env.target_tasks=['=new',newer] baselines=[]", "run")["rows"]
    assert [(row["task_name"], row["verdict"]) for row in rows] == [
        ("=new", "better"),
        ("newer", "better"),
    ]
    assert "your word" in rows[0]["reason"]
    assert rows[0]["sensitivity"] > 1
    assert rows[0]["estimated_value_low"] < 1.125 < rows[0]["estimated_value_high"]

    run, best = mtrl.load("run"), [500, 500, 0, 250]
    states = {"obs_0": 1.7e9 + np.array([-0.7, 0.7, -0.7, 0.7]), "legal_500": [1, 1, 0, 0]}
    for policy in (run.policy("=new"), run.policy("b", "source"), run.policy(method="zero_shot")):
        assert policy.act(states).tolist() == best
    agent = run.agent()
    assert agent.act({"obs_0": 1.7e9 + 0.7, "legal_500": 0}) in (0, 250)
    with pytest.raises(mtrl.InputError, match="lacks 'legal_500'"):
        run.policy().act({"obs_0": [1.7e9]})

    pd.DataFrame(states | {"id": ["=1+1", "b", "c", "d"]}).to_csv("states.csv", index=False)
    assert "Choose one with --task" in refusal("predict run states.csv --out out.csv")
    succeed("predict run states.csv --task newer --out out.csv")
    written = pd.read_csv("out.csv")
    assert (written.action.tolist(), written.id[0]) == (best, "'=1+1")
    pd.DataFrame(states | {"task": ["newer", "=new"] * 2, "episode": [*"wxyz"]}).to_csv(
        "mixed.csv", index=False
    )
    succeed("predict run mixed.csv --out mixed_out.csv")
    mixed = pd.read_csv("mixed_out.csv")
    assert (mixed.action.tolist(), "".join(mixed.episode)) == (best, "wxyz")
    assert "no policy for the task 'a'" in refusal("predict run all.parquet")

    doses(200, seed=1).to_csv("candidates.csv", index=False)
    succeed("suggest run --candidates candidates.csv --count 40 --out trials.csv")
    trials = pd.read_csv("trials.csv")
    assert set(trials.action) == {0, 250, 500}
    assert trials.legal_500[trials.action == 500].all()

    succeed("export run --task newer --out policy.onnx")
    assert run_onnx("policy.onnx", [[1.7e9, 1], [1.7e9 + 200, 0]], 1).tolist() == [500, 250]
    assert run_onnx("policy.onnx", pd.DataFrame(states), 1).tolist() == best
    failed = np.array([[-999, 0], [9999, 0]])
    assert run_onnx("policy.onnx", failed, 1).tolist() == run.policy("newer").act(failed).tolist()
    metadata = onnxruntime.InferenceSession("policy.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["inputs"]) == ["obs_0", "legal_500"]


def test_a_plan_does_not_count_on_an_action_that_will_be_illegal():
    """Action 1 pays 5 wherever it is legal. Leaving room 0 pays 1, but in room 1 it never is."""
    rng = np.random.default_rng(0)
    room = rng.random(1200) < 0.5
    action = rng.integers(3, size=1200)
    action[room & (action == 1)] = 0
    frame = {"task": np.arange(1200) % 4, "obs_0": room, "next_obs_0": room | (action == 2)}
    frame |= {"action": action, "reward": np.array([0, 5, 1])[action], "legal_1": ~room}
    # A few rows show what it would pay there, on the rare days when it is allowed.
    extra = {"task": np.arange(40) % 4, "obs_0": 1, "next_obs_0": 1, "action": 1, "reward": 5}
    frame = pd.concat([pd.DataFrame(frame), pd.DataFrame(extra | {"legal_1": 1})]).astype(int)
    frame = frame.assign(terminated=0, next_legal_1=1 - frame.next_obs_0)
    log = read_log(frame, columns={"legal": "legal_1"})
    advisor = mtrl.Advisor.fit(log.of_tasks([3], keep=False), horizon=2)
    learned = advisor.advise(log.of_tasks([3]))["3"].policy
    for policy in (learned, advisor.knowledge.source_policy(0)):
        assert policy.q_values(torch.tensor([[0.0, 1.0]]), 1)[0].tolist() == pytest.approx(
            [5, 10, 2], abs=0.5
        )
