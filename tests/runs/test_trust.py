"""A folder that names a user's own model imports it only with trust."""

import shutil
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import mtrl
from mtrl.runs import archive
from mtrl.runs.checkpoint import KNOWLEDGE, MANIFEST
from tests.fixtures.commands import (
    MDP,
    MDP_ENV,
    ROOT,
    call,
    editing,
    read,
    refusal,
    succeed,
    train,
)
from tests.runs.test_codecs import header, rewrite
from tests.runs.test_resume import interrupting_after

STORED = ROOT / "tests/fixtures/format_2"
MODEL = "model=custom model._target_=custom_model.PolicyReuse"
RECIPES = [
    {"name": "custom", "_target_": "marker.Model"},
    {"name": "linear", "_target_": "mtrl.models.LinearModel", "x": {"_target_": "marker.Model"}},
]


@pytest.fixture(autouse=True)
def importable(working_directory, monkeypatch):
    shutil.copy(ROOT / "examples/custom_model.py", ".")
    Path("marker.py").write_text("from mtrl.models import LinearModel as Model")
    monkeypatch.syspath_prepend(Path.cwd())


@pytest.mark.slow
def test_a_users_model_needs_trust_and_then_opens_whole():
    results = train(f"{MDP} {MODEL} +model.noise=0.25 baselines=[]", "run")
    del sys.modules["custom_model"]
    for module in (None, nn.Identity()):  # A module of the user's stands for no model.
        with pytest.raises(mtrl.InputError, match=r"custom_model\.PolicyReuse.*trust"):
            mtrl.load("run", module=module)
    again = f"{MDP_ENV} transfer.queries=[10,30] baselines=[] pretrained=run"
    assert "custom_model.PolicyReuse" in refusal(again)
    assert "custom_model" not in sys.modules

    run = mtrl.load("run", trust=True)
    prior = run.knowledge.prior_for("queries")
    assert type(prior) is sys.modules["custom_model"].SourceMixture
    assert (prior.model.config.noise, prior.num_sources) == (0.25, 6)
    assert run.policy().act(torch.eye(6)).shape == (6,)
    assert train(f"{again} {MODEL} trust=true", "new")["rows"] == results["rows"]


@pytest.mark.slow
def test_a_run_that_borrows_from_a_users_model_prints_commands_with_trust():
    train(f"{MDP} {MODEL} baselines=[]", "run")
    with interrupting_after(3):
        cut = call(f"{MDP_ENV} baselines=[] pretrained=run trust=true hydra.run.dir=new")
    assert "resume=new trust=true" in cut.err
    assert "custom_model.PolicyReuse" in refusal("resume=new")
    succeed("resume=new trust=true")


@pytest.mark.slow
def test_a_run_of_a_users_model_resumes_only_with_trust():
    whole = train(f"{MDP} {MODEL} baselines=[]", "whole")
    with interrupting_after(2):
        cut = call(f"{MDP} {MODEL} baselines=[] hydra.run.dir=run")
    assert "resume=run trust=true" in cut.err
    del sys.modules["custom_model"]
    assert "custom_model.PolicyReuse" in refusal("resume=run")
    assert "custom_model" not in sys.modules
    succeed("resume=run trust=true")
    assert read("run/results.json")["rows"] == whole["rows"]


@pytest.mark.parametrize("recipe", RECIPES, ids=["class", "argument"])
def test_no_stored_recipe_of_a_model_imports_code_unasked(recipe):
    for name in ("linear", "rings_agent", "cut_queries"):
        shutil.copytree(STORED / name, name)
    for path in (Path("linear", MANIFEST), "rings_agent/agent.json"):
        with editing(path) as content:
            content["model"] = recipe
    with editing("cut_queries/run.json") as record:
        # What the record says of its own need for trust must not count.
        record["foreign"] = []
        record["config"] |= {"model": recipe, "trust": True, "env": {}}
    for name in ("linear", "rings_agent"):
        with pytest.raises(mtrl.InputError, match=r"outside mtrl: marker\.Model\."):
            mtrl.load(name)
    for command in ("resume=cut_queries", f"{MDP_ENV} pretrained=linear"):
        assert "outside mtrl: marker.Model." in refusal(command)
    assert "marker" not in sys.modules
    mtrl.load("linear", trust=True)
    assert ("marker" in sys.modules) == (recipe["_target_"] == "marker.Model")


def test_a_kind_of_a_model_that_is_not_imported_is_named():
    path = shutil.copytree(STORED / "linear", Path("run")) / KNOWLEDGE
    rewrite(path, objects=[header(path)["objects"][0] | {"kind": "marker.Model"}])
    with pytest.raises(mtrl.InputError, match=r"holds a marker\.Model.*import it first"):
        archive.load(path, nn.Identity)
    assert "marker" not in sys.modules
