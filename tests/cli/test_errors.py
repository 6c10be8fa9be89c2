import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from mtrl.cli.compose import compose
from mtrl.experiment.schema import Config, LoggedConfig
from tests.fixtures.commands import (
    MDP,
    MDP_ENV,
    MDP_SOURCE,
    MLP,
    PAPER,
    in_new_process,
    read,
    refusal,
)

LOGGED = "env=logged env.source=log.csv env.horizon=3"
MISTAKES = {
    "svd": (f"{PAPER} representation.dim=7", "representation.dim is 7", "at most 6"),
    "wide": (f"{MDP} representation.dim=100", "representation.dim is 100", "at most D = 24"),
    "zero": ("source.samples=0", "source.samples is 0", "at least 1"),
    "negative": ("env.horizon=-2", "env.horizon is -2", "at least 1"),
    "budget": ("transfer.queries=[10,0]", "transfer.queries is 0", "at least 1"),
    "absurd": (f"{MDP_SOURCE} transfer.queries=100000000000", "transfer.queries", "GiB"),
    "misspelt": ("source.sample=3", "source.sample is not", "Did you mean source.samples?"),
    "added": ("+trainer.sweps=3", "trainer.sweps is not", "sweeps"),
    "env key": (f"{MDP} +env.size=3", "env.size is not", "input_dim"),
    "option": ("env=grid", "env/grid", "noisy_grid"),
    "nan": ("env.noise=nan", "env.noise is nan", "finite"),
    "no horizon": ("env=tabular env.path=t.npz", "env.horizon is not set", "env.horizon=VALUE"),
    "no file": (LOGGED, "log.csv", "does not exist"),
    "sampler": ("env=cartpole sampler=balanced", "'balanced'", "uniform"),
    "source sampler": ("env=cartpole source.sampler=balanced", "'balanced'", "uniform"),
    "no sampler": (f"{MDP} sampler._target_=builtins.dict", "sampler._target_", "Design"),
    "no fitter": (f"{MDP} fitter._target_=builtins.dict", "fitter._target_", "callable"),
    "oracle": ("env=cartpole baselines=[oracle]", "oracle", "scratch and zero_shot"),
    "baseline": ("baselines=[greedy]", "'greedy'", "scratch, oracle, zero_shot"),
    "gpu": (f"device=cuda:{torch.cuda.device_count()}", "device is 'cuda:", "auto, cpu"),
    "section": (f"{MLP} fitter.optimizer=Adam", "fitter.optimizer is 'Adam'", ".KEY=VALUE"),
    "columns": (f"{LOGGED} env.columns=3", "env.columns is 3", "env.columns.KEY=VALUE"),
    "study": ("study=figure1", "study is 'figure1'", "experiment=NAME"),
    "kind": ("trust=1", "trust is 1", "true or false"),
    "either": ("trainer.ridge=big", "trainer.ridge is 'big'", "a number, or auto"),
    "workers": ("experiment=theory study.workers=-1", "study.workers is -1", "at least 1"),
    "no source": ("env=logged", "env.source is not set", "pretrained="),
    "removed": ("~fitter", "fitter cannot be removed", "seed"),
    "accent": ("label=Zürich", "label=Zürich", "KEY='VALUE'"),
    "subcommand": ("reprot", "reprot is neither KEY=VALUE", "report, suggest, collect"),
    "no run": ("resume=nowhere", "nowhere/run.json", "run folder"),
}
IGNORED = {
    "representation": f"{MDP_ENV} pretrained=old representation=mlp",
    "seed": "resume=old seed=3",
    "sampler": f"{LOGGED} env.target=new.csv sampler=uniform",
    "transfer.prior": f"{LOGGED} transfer.prior=false",
    "baselines": f"{LOGGED} baselines=[scratch]",
    "trainer.sweeps": "experiment=paper trainer.sweeps=5",
    "source.aggregate": "source.aggregate=false",
    "source.samples": "source.tasks=0 baselines=[scratch] source.samples=5",
    "fitter.iterations": f"{MDP_ENV} source.tasks=0 baselines=[scratch] fitter.iterations=5",
    "evaluation.episodes": f"{MDP} evaluation.episodes=5",
}


@pytest.mark.parametrize(("command", "found", "allowed"), MISTAKES.values(), ids=MISTAKES)
@pytest.mark.slow
def test_a_mistake_is_named_before_anything_is_written(command, found, allowed):
    message = refusal(f"{command} hydra.run.dir=run")
    assert found in message
    assert allowed in message
    assert not Path("run").exists()


@pytest.mark.parametrize("command", ["env=logged", "experiment=figure1"])
def test_the_yaml_files_and_the_models_have_the_same_keys(command):
    job = compose(command.split())
    logged = job.access == "log"
    model = (LoggedConfig if logged else Config).model_validate(job.config)
    # The classes of these sections take keys that no model lists.
    skipped = {"representation", "fitter"} | (set() if logged else {"env"})
    assert job.config | model.model_dump(exclude=skipped) == job.config


@pytest.mark.parametrize(("key", "command"), IGNORED.items(), ids=IGNORED)
@pytest.mark.slow
def test_a_setting_that_would_be_ignored_is_refused(key, command):
    assert f"{key} was set, but it has no effect" in refusal(command)


@pytest.mark.parametrize(("value", "expected"), [(0.75, "1.25"), (np.nan, "nan")])
def test_a_table_that_is_no_distribution_is_refused(value, expected):
    transitions = np.full((3, 2, 2, 2), 0.5)
    transitions[1, 0, 1, 0] = value
    np.savez("tasks.npz", transitions=transitions, rewards=np.ones((3, 2, 2)))
    message = refusal("env=tabular env.path=tasks.npz env.horizon=2")
    assert "tasks.npz" in message
    assert "transitions" in message
    assert expected in message.lower()


def test_a_file_in_the_place_of_the_run_folder_is_refused():
    Path("notes").write_text("mine")
    assert "notes cannot be used" in refusal(f"{MDP} hydra.run.dir=notes")
    assert Path("notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "where"),
    [
        (MLP, "levels 1 to 3, sweep 1"),
        (MLP.replace("trainer.sweeps=2", "trainer.shared=false"), "level 3"),
    ],
)
def test_a_diverging_loss_stops_the_run_and_names_the_level(command, where):
    assert f"diverged at {where}:" in refusal(f"{command} fitter.optimizer.lr=1e12 hydra.run.dir=r")
    assert read("r/run.json")["status"] == "failed"
    assert not Path("r/results.json").exists()


@pytest.mark.slow
def test_a_traceback_is_shown_only_on_request():
    message = "seed is -1; it must be a whole number"
    plain = in_new_process("seed=-1", HYDRA_FULL_ERROR="")
    assert (plain.code, plain.out, len(plain.err.splitlines())) == (1, "", 1)
    assert plain.err.startswith(f"Error: {message}")
    full = in_new_process("seed=-1", HYDRA_FULL_ERROR="1")
    assert full.code == 1
    assert full.err.startswith("Traceback")
    assert message in full.err


@pytest.mark.slow
def test_help_and_config_errors_import_no_torch():
    script = """
import contextlib, os, sys
from mtrl.cli.main import main
for command in sys.argv[1:]:
    os.environ.pop("HYDRA_FULL_ERROR", None)
    sys.argv = ["mtrl", *command.split()]
    with contextlib.suppress(SystemExit):
        main()
    assert "torch" not in sys.modules, command
    assert "pydantic" not in sys.modules or "--help" not in command, command
"""
    helps = ["--help", "report --help", "suggest --help", "collect --help"]
    mistakes = ["sed=1", "env=grid", "source.samples=0", "baselines=[x]", "resume=nowhere"]
    done = subprocess.run(
        [sys.executable, "-c", script, *helps, *mistakes], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for expected in ("mtrl report DIR", "noisy_grid", "--candidates", "--gymnasium"):
        assert expected in done.stdout


@pytest.mark.slow
def test_a_terminal_without_greek_letters_still_gets_the_table():
    done = in_new_process(MDP, PYTHONIOENCODING="ascii")
    assert done.code == 0
    assert "Run folder" in done.out
