"""Users' own code in the working directory, and when a run folder may import it."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

import mtrl
from mtrl.runs.folder import write_json
from tests.fixtures.commands import MDP, MDP_ENV, call, editing, read, refusal, succeed, train

NET = """
from torch import nn

class Net(nn.Linear):
    def __init__(self, observation_shape, width=2):
        super().__init__(observation_shape[0], width)

class Flat(Net):
    def forward(self, observations):
        return super().forward(observations).sum(1)

class Waves(Net):
    def __init__(self, observation_shape):
        super().__init__(observation_shape)
        self.phases = nn.init.normal_(self.bias.detach().clone())

    def forward(self, observations):
        return (super().forward(observations) + self.phases).sin()
"""
CUSTOM = f"{MDP} representation=custom fitter.steps=20 representation._target_"
FOREIGN = {"_target_": "foreign.Thing"}


@pytest.fixture
def foreign(monkeypatch):
    """An importable module that the test must not import."""
    Path("foreign.py").write_text("open('imported', 'w').close()\nThing = dict")
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    assert not Path("imported").exists()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins") / "run"
    train(MDP, folder)
    return folder


@pytest.mark.slow
def test_a_users_module_loads_again_only_with_trust_or_an_instance(monkeypatch):
    Path("my_net.py").write_text(NET)
    results = train(f"{CUSTOM}=my_net.Net +representation.width=3", "run")
    assert results["rows"][0]["dim"] == [12, 12, 12]
    instance = sys.modules.pop("my_net").Net((6,), width=3)
    weights = instance.weight.clone()
    monkeypatch.syspath_prepend(Path.cwd())

    with pytest.raises(mtrl.InputError, match=r"my_net\.Net.*trust=True"):
        mtrl.load("run")
    pretrained = f"{MDP_ENV} transfer.queries=[10,30] pretrained=run"
    assert "trust=true" in refusal(pretrained)
    assert "my_net.Net" in refusal("suggest run --candidates c.csv --count 1 --out t.csv")
    given = mtrl.load("run", module=instance).policy().q_values(torch.eye(6))
    assert "my_net" not in sys.modules
    assert torch.equal(instance.weight, weights)

    assert torch.equal(mtrl.load("run", trust=True).policy().q_values(torch.eye(6)), given)
    assert train(f"{pretrained} trust=true", "again")["rows"] == results["rows"]


def test_a_module_of_the_wrong_shape_or_that_would_load_wrongly_is_refused():
    Path("my_net.py").write_text(NET)
    message = refusal(f"{CUSTOM}=my_net.Flat")
    assert "Flat returned shape [7]" in message
    assert "[7, k] or [7, 4, d]" in message
    assert "Waves keeps random values outside its state_dict" in refusal(f"{CUSTOM}=my_net.Waves")


def test_a_broken_target_shows_the_real_error():
    Path("my_net.py").write_text(NET)
    Path("broken.py").write_text("import not_installed")
    assert "no module my_nett" in refusal(f"{CUSTOM}=my_nett.Net")
    assert "my_net has only Net, Flat, Waves" in refusal(f"{CUSTOM}=my_net.Nett")
    with pytest.raises(ModuleNotFoundError, match="not_installed") as caught:
        call(f"{CUSTOM}=broken.Net")
    assert caught.traceback[-1].path.name == "broken.py"


def test_an_os_error_in_a_users_code_keeps_its_traceback():
    Path("broken.py").write_text("open('weights.pt')")
    with pytest.raises(FileNotFoundError, match=r"weights\.pt"):
        call(f"{CUSTOM}=broken.Net")


@pytest.mark.parametrize(
    ("section", "change"),
    [
        ("env", FOREIGN),
        ("env", {"_target_": "mtrl.envs.GymnasiumTables", "id": "foreign:Thing-v0"}),
        ("representation", FOREIGN),
        ("fitter", {"loss": FOREIGN}),
        ("source", {"sampler": FOREIGN}),
        ("transfer", FOREIGN),
        ("sampler", {"_target_": "mtrl.cli.main.os.abort"}),
    ],
)
@pytest.mark.slow
def test_resume_imports_nothing_that_the_config_names(foreign, original, section, change):
    shutil.copytree(original, "run")
    with editing("run/run.json") as record:
        record["status"] = "interrupted"
        record["config"]["trust"] = True
        record["config"][section] |= change
    assert "trust=true" in refusal("resume=run")


def test_a_run_cannot_resume_as_a_study(foreign, original):
    shutil.copytree(original, "run")
    variants = {"a": {"overrides": ["env._target_=foreign.Thing"]}}
    with editing("run/run.json") as record:
        record["status"] = "interrupted"
        study = {"seeds": 1, "figure": "few_queries", "variants": variants}
        record["config"] |= {"dry_run": True, "study": study}
    assert "holds no config of a run" in refusal("resume=run")


def test_pretrained_imports_no_fitter_and_needs_no_trust_for_the_old_env(foreign, original):
    shutil.copytree(original, "run")
    with editing("run/run.json") as record:
        record["config"]["env"] = record["config"]["source"]["sampler"] = FOREIGN
    succeed(f"{MDP_ENV} pretrained=run dry_run=true")
    with editing("run/run.json") as record:
        record["config"]["fitter"] = FOREIGN
    assert "foreign.Thing" in refusal(f"{MDP_ENV} pretrained=run")
    assert mtrl.load("run").results == read(original / "results.json")


def write_study(*overrides):
    overrides = ["experiment=few_queries", "dry_run=true", *overrides]
    write_json(Path("study/study.json"), {"format": 1, "status": "running", "overrides": overrides})


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("env._target_=foreign.Thing", "foreign.Thing"),
        ("sampler._target_=${env.name} +env.name=foreign.Thing", "foreign.Thing"),
        ("study.variants.paper.overrides=['sampler._target_=foreign.Thing']", "foreign.Thing"),
        ("hydra.searchpath=[pkg://foreign]", "trust=true"),
        ("++hydra.searchpath=[pkg://foreign]", "trust=true"),
        ("--config-dir=study --config-name=lab", "trust=true"),
        ("study.variants.bayes.overrides=['hydra.searchpath=[pkg://foreign]']", "key of Hydra's"),
        ("+study.variants={../a:{overrides:[]}}", "a name that a folder can have"),
        ("study=null env._target_=foreign.Thing", "no study"),
    ],
)
@pytest.mark.slow
def test_resuming_a_study_imports_nothing_that_it_names(foreign, overrides, cause):
    write_study(*overrides.split())
    Path("study/lab.yaml").write_text("defaults: [config]\nhydra: {searchpath: [pkg://foreign]}")
    assert cause in refusal("resume=study")


@pytest.mark.slow
def test_a_study_that_names_no_code_resumes_without_trust():
    write_study("env.horizon=3", "env.observation_dim=24", "source.samples=${env.observation_dim}")
    assert "source queries:" in succeed("resume=study")


@pytest.mark.slow
def test_resuming_a_study_checks_the_runs_that_lend_their_features(foreign, original):
    write_study("env.horizon=3", "study.seeds=1")
    shutil.copytree(original, "study/bayes/0")
    assert "source queries:" in succeed("resume=study")
    with editing("study/bayes/0/checkpoint/manifest.json") as manifest:
        manifest["representation"] = FOREIGN
    assert "foreign.Thing" in refusal("resume=study")
