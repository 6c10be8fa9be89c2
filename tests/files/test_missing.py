"""Only the codes that a user names are replaced, and what looks like one is asked about."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mtrl
from mtrl.files import Layout, read_log
from mtrl.files.ranges import for_learning
from tests.fixtures.commands import refusal, succeed, train, working_directory  # noqa: F401
from tests.fixtures.exported import Exported


def frame(code=-999, rows=1200):
    """Levels 0 to 4, of median 2. The best action is 1 at 2, 2 at the `code`, and otherwise 0."""
    rng = np.random.default_rng(0)
    level = np.where(np.arange(rows) % 40 == 7, code, rng.integers(5, size=rows))
    action = rng.integers(3, size=rows)
    reward = 1.0 * (action == (level == 2) + 2 * (level == code))
    columns = {"task": np.arange(rows) % 3, "episode": np.arange(rows), "obs_0": level}
    return pd.DataFrame(columns | {"action": action, "reward": reward, "terminated": True})


@pytest.mark.slow
def test_either_advice_of_the_refusal_works_up_to_the_export():
    frame().to_csv("log.csv", index=False)
    command = "env=logged env.source=log.csv env.target_tasks=[2] env.horizon=1 baselines=[]"
    message = refusal(command)
    assert "row 9, column 'obs_0': -999 is far" in message
    declared, real = re.findall(r"env\.missing=\[.*?\]", message)
    Path("states.csv").write_text("obs_0\n0\n2\n-999\n")
    states = np.float32([[0], [2], [-999]])
    for name, advice, best in (("coded", declared, [0, 1, 1]), ("real", real, [0, 1, 2])):
        train(f"{command} {advice}", name)
        assert mtrl.load(name).policy().act(states).tolist() == best
        succeed(f"predict {name} states.csv --out {name}.csv")
        assert pd.read_csv(f"{name}.csv").action.tolist() == best
        succeed(f"export {name} --out {name}.onnx")
        assert Exported(f"{name}.onnx").act(states, 1).tolist() == best


@pytest.mark.parametrize("code", [99, -999, 99999])
def test_a_suspected_code_is_refused_and_a_later_log_inherits_the_answer(code):
    with pytest.raises(mtrl.InputError, match=rf"missing=\[{code}\].*missing=\[\]"):
        read_log(frame(code))
    for missing, expected in (([code], 2), ([], code)):
        layout = for_learning(read_log(frame(code), missing=missing)).layout
        layout = Layout.from_json(layout.to_json())
        later = for_learning(read_log(frame(code, 30), layout=layout), layout)
        assert later.observations[7, 0] == expected


def test_nines_among_their_like_are_no_code():
    prices = frame().assign(obs_0=np.resize([49, 99, 499, 999], 1200))
    assert for_learning(read_log(prices)).observations.max() == 999


def test_a_code_hides_no_offset_and_touches_no_category():
    table = frame(code=0)
    table["obs_0"] = np.where(table.obs_0 == 0, 0, table.obs_0 + 1.7e9)
    table["site"] = np.resize(["a", "b"], 1200)
    table["reward"] += 1
    columns = {"obs": ["obs_0", "site"], "categorical": ["site"]}
    layout = for_learning(read_log(table, columns=columns, missing=[0])).layout
    encoded = layout.encode({"obs_0": [1.7e9 + 1, 1.7e9 + 2], "site": ["a", "b"]})
    assert encoded.tolist() == [[0, 1, 0], [1, 0, 1]]
    assert 0 <= layout.encode({"obs_0": 0, "site": "a"})[0, 0] <= 3


def test_a_target_may_name_codes_that_its_sources_lacked():
    layout = for_learning(read_log(frame(code=2))).layout
    log = for_learning(read_log(frame(), layout=layout, missing=[-999]), layout)
    assert log.observations[7, 0] == log.layout.encode([-999])[0, 0] == 2


def test_a_reward_that_looks_like_a_code_is_asked_about():
    table = frame(code=2)
    table["reward"] = np.where(np.arange(1200) % 20 == 0, -99999, 0.5 + table.reward)
    with pytest.raises(mtrl.InputError, match=r"column 'reward': -99999 is far.*missing=\[\]"):
        read_log(table)
    assert for_learning(read_log(table, missing=[])).rewards.tolist() == table.reward.tolist()
    log = read_log(table, missing=[-99999])
    assert log.rewards[0] == 0.5
    assert "'reward' is missing in 60 of 1,200 rows" in log.notes[-1]


def test_rewards_that_go_missing_after_one_action_are_refused():
    table = frame(code=2)
    table.loc[(table.action == 1) & (table.index % 5 == 0), "reward"] = -999
    with pytest.raises(mtrl.InputError, match="with the action 1, but after"):
        read_log(table, missing=[-999])


@pytest.mark.parametrize("missing", ["-999", ["NA"], [float("nan")], [True], [[1]]])
def test_codes_must_be_numbers(missing):
    with pytest.raises(mtrl.InputError, match=r"env\.missing is .* finite numbers"):
        read_log(frame(), missing=missing)
