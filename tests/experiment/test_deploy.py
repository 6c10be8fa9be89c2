"""From a log to a deployed policy: legal actions, the user's labels, `predict` and `export`."""

import json
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from torch import nn

import mtrl
from mtrl.core.features import FeatureMap, Scaling
from mtrl.core.values import QFunction
from mtrl.deploy.export import export
from mtrl.deploy.predict import predictions
from mtrl.files import Layout, read_log, read_states
from mtrl.representations import CNN, MLP, Linear, OneHot, Radial
from mtrl.representations.radial import placed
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
    inputs = {"observations": np.asarray(observations, np.float32), "level": np.array(level)}
    return onnxruntime.InferenceSession(path).run(["actions"], inputs)[0]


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


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 12), nn.LayerNorm(12), nn.GELU())

    def forward(self, observations):
        return self.layers(observations).view(-1, 3, 4)


@pytest.mark.parametrize(
    ("shape", "make"),
    [
        ((4,), lambda: Linear((4,), 3, dim=9)),
        ((4,), lambda: Linear((4,), 3, dim=5, blocks=False)),
        ((4,), lambda: MLP((4,), 3, dim=12, hidden=[8])),
        ((4,), lambda: Radial((4,), landmarks=8)),
        ((4,), lambda: OneHot((4,))),
        ((8, 8, 3), lambda: CNN((8, 8, 3), 3, dim=12, find_channels=True)),
        ((4,), Own),
    ],
)
def test_the_export_acts_as_the_policy_at_every_level(tmp_path, shape, make):
    torch.manual_seed(0)
    spec, seen = mtrl.Spec(shape, 3, 3), 5 + 3 * torch.randn(60, *shape)
    maps = [placed(FeatureMap(make(), spec.actions, Scaling.of(seen), skip=2), seen) for _ in "ab"]
    levels = []
    for features in (maps[0], maps[1], maps[0]):
        states = features(seen)
        size = (states.num_blocks, states.width)
        heads, caution = torch.randn(1, *size).double(), 0.2 * torch.randn(*size, size[1]).double()
        levels.append(QFunction(features, heads, caution=caution))
    policy = mtrl.Policy(spec, levels)
    export(policy, Layout.plain(shape, 3), tmp_path / "policy.onnx")
    for level, count in ((1, 60), (2, 1), (2, 60), (3, 60)):
        found = run_onnx(tmp_path / "policy.onnx", seen[:count], level)
        assert found.tolist() == policy.act(seen[:count], level).tolist()


def test_predictions_and_the_export_give_the_envs_own_actions(tmp_path):
    layout = Layout.from_space(spaces.Box(0, 1, (3,)), spaces.Discrete(3, start=-1))
    spec, states = mtrl.Spec((3,), 3, 1), np.eye(3, dtype=np.float32)
    # Q(s, a) is the observation's number at place a.
    features = FeatureMap(nn.Unflatten(1, (3, 1)), spec.actions, None)
    level = QFunction(features, torch.ones(1, 1, 1).double())
    policy = mtrl.Policy(spec, [level]).for_users_of(layout)
    table = read_states(pd.DataFrame(states, columns=layout.columns), layout)
    assert predictions(table, layout, lambda task: policy, False)["action"].tolist() == [-1, 0, 1]
    export(policy, layout, tmp_path / "policy.onnx")
    assert run_onnx(tmp_path / "policy.onnx", states, 1).tolist() == [-1, 0, 1]
    metadata = onnxruntime.InferenceSession(tmp_path / "policy.onnx").get_modelmeta()
    assert json.loads(metadata.custom_metadata_map["actions"]) == [-1, 0, 1]


class Branching(Own):
    def forward(self, observations):
        return super().forward(observations if observations.sum() > 0 else -observations)


def test_what_cannot_be_exported_says_why(tmp_path, monkeypatch):
    spec = mtrl.Spec((4,), 3, 1)
    q = QFunction(FeatureMap(Branching(), spec.actions), torch.ones(1, 1, 4).double())
    arguments = (mtrl.Policy(spec, [q]), Layout.plain((4,), 3), tmp_path / "policy.onnx")
    with pytest.raises(mtrl.InputError, match="cannot export Branching"):
        export(*arguments)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(mtrl.InputError, match=r"mtrl-linear-mdp\[export\]"):
        export(*arguments)
    assert not [*tmp_path.glob("*.onnx")]
