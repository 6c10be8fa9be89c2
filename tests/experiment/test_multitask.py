"""From named tasks and their demonstrations to a table by task and one exported policy."""

import csv
import json
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import mtrl
from tests.fixtures.commands import ROOT, read, refusal, succeed
from tests.fixtures.events import scalars

PAGE = (ROOT / "docs/multitask.md").read_text().replace("\\\n", "")
NAMES = ["left", "middle", "right"]
SMALL = "model=neural model.max_rounds=3 model.min_updates=150 model.td_lr=3e-3 source.samples=200"


def learn(more=""):
    Path("my_arm.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.S)[1])
    return f"{re.search(r'^mtrl (env=episodic.*)', PAGE, re.M)[1]} {SMALL} {more}"


@pytest.mark.slow
def test_the_pages_commands_lead_to_a_table_by_task_and_an_exported_policy():
    printed = succeed(learn())
    results = read(Path("outputs/arm/results.json"))
    entries = results["source"]["per_task"]
    assert [each["name"] for each in entries] == NAMES
    assert results["cost"]["source"] >= 600
    assert all(each["success"] == 1 and each["info/distance"] < 0.15 for each in entries)
    assert re.search(r"middle .* 100%", printed)
    assert "source_success/right" in scalars(Path("outputs/arm"))

    assert re.search(r"mean .* 100%", succeed("report outputs/arm"))
    table = csv.DictReader(Path("outputs/arm/report/sources.csv").read_text().splitlines())
    means = {(row["task"], row["metric"]): float(row["mean"]) for row in table}
    assert means["left", "value"] == pytest.approx(entries[0]["value"])
    assert means["", "value"] == pytest.approx(np.mean([each["value"] for each in entries]))

    succeed(re.search(r"^mtrl (export.*)", PAGE, re.M)[1])
    session, run = onnxruntime.InferenceSession("arm.onnx"), mtrl.load("outputs/arm")
    assert json.loads(session.get_modelmeta().custom_metadata_map["tasks"]) == NAMES
    seen, tasks = np.float32([[0.3, 0], [0.3, 0], [0.3, 0.5], [-1, 1]]), np.array([0, 2, 1, 0])
    each = [run.policy(NAMES[t], "source").act(seen, 1)[row] for row, t in enumerate(tasks)]
    (exported,) = session.run(None, {"observations": seen, "level": np.array(1), "task": tasks})
    assert exported == pytest.approx(torch.stack(each).numpy(), abs=1e-4)
    assert exported[0, 0] < 0 < exported[1, 0]
    policy, seen = run.multitask_policy(), torch.from_numpy(seen)
    assert policy(seen, 1, "middle")[2] == pytest.approx(exported[2], abs=1e-4)
    with pytest.raises(mtrl.InputError, match="task is 3"):
        policy(seen, 1, torch.tensor([0, 1, 2, 3]))


def test_named_targets_are_averaged_and_found_by_name():
    rings = "env=episodic env.make=tests.fixtures.live.ring env.num_tasks=4 env.horizon=12"
    rest = "env.names=[a,b,c,d] target.tasks=2 source.samples=60 transfer.episodes=1 baselines=[]"
    printed = succeed(f"{rings} {rest} evaluation.info=[sucess] hydra.run.dir=run")
    assert "evaluation.info has 'sucess', but no step" in printed
    assert len(re.findall(r"^ *learned ", printed, re.M)) == 1
    run = mtrl.load("run")
    assert (run.task_names("source"), run.task_names()) == (["a", "b"], ["c", "d"])


def test_a_file_of_demonstrations_costs_no_step():
    lines = ["Task,Episode,obs_0,obs_1,Action_0,Action_1,Reward"]
    lines += [f"Left,1,{-step / 10},0,-1,0,{step / 10 - 0.8}" for step in range(1, 6)]
    Path("shown.csv").write_text("\n".join(lines))
    brief = "source.logs=shown.csv source.samples=20 model.min_updates=5 evaluation.episodes=0"
    assert "source.episode_end" in refusal(learn(f"env.controller=null {brief}"))
    printed = succeed(learn(f"env.controller=null {brief} source.episode_end=terminal"))
    assert "source.logs gives 5 to 'left'." in printed
    assert read(Path("outputs/arm/results.json"))["cost"]["source"] == 60
    assert "source.logs" in read(Path("outputs/arm/run.json"))["inputs"]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("env.demonstrations=11", "may take 220 steps of each source"),
        ("env.demonstrations=1 env.controller=null", "env.controller, which is not set"),
        ("env.names=[a,b]", "names"),
        ("source.logs=absent.csv", "absent.csv"),
    ],
)
def test_a_mistake_is_refused(more, cause):
    assert cause in refusal(learn(more))


def test_meta_world_says_how_it_is_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "metaworld", None)
    assert "pip install 'mtrl-linear-mdp[metaworld]'" in refusal("experiment=mt10")
    assert "need env.name" in refusal("env=metaworld env.benchmark=ML1")
