"""What a user of Hydra expects: their own YAML, its flags, callbacks, launchers and sweepers."""

import re
import shlex
from pathlib import Path
from statistics import fmean

import pytest
from omegaconf import OmegaConf

from mtrl.cli.compose import CONFIG_FOLDER, compose
from tests.fixtures.commands import (
    MDP,
    MDP_ENV,
    METERED,
    ROOT,
    call,
    in_new_process,
    read,
    refusal,
    succeed,
    train,
)

OWN = """
defaults: [config, {{override env: linear_mdp}}, {more} _self_]
env: {{input_dim: 24, dim: 3, horizon: 2}}
target: {{tasks: 1}}
{settings}
"""


def write(name, text):
    (path := Path("mine", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.slow
def test_a_study_and_its_resumption_use_the_users_own_config():
    study = "study: {seeds: 1, workers: 1, figure: null, gap: 0.1, variants: {a: {overrides: []}}}"
    sources = "source: {tasks: 4, samples: 50}\ntransfer: {queries: 10}"
    write("lab.yaml", OWN.format(more="", settings=f"{study}\n{sources}"))
    succeed("--config-dir mine --config-name lab hydra.run.dir=study")
    config = read("study/a/0/run.json")["config"]
    assert (config["env"]["input_dim"], config["source"]["samples"]) == (24, 50)
    marker = Path("study/study.json")
    marker.write_text(marker.read_text().replace("finished", "running"))
    Path("study/a").rename("earlier")
    assert "trust=true" in refusal("resume=study")
    succeed("resume=study trust=true")
    assert read("study/a/0/results.json") == read("earlier/0/results.json")


def test_help_and_errors_know_the_users_own_options():
    write("env/pond.yaml", "defaults: [linear_mdp]\ndepth: 7\n")
    shown = succeed("-cd mine env=pond --help")
    assert re.search(r"env: .*pond", shown)
    assert "depth: 7" in shown
    assert "env.depth" in refusal("-cd mine env=pond env.dept=1")


def test_a_file_that_a_built_in_one_would_hide_gets_a_note_unless_it_comes_first():
    built_in = (CONFIG_FOLDER / "env/linear_mdp.yaml").read_text()
    write("env/linear_mdp.yaml", re.sub(r"horizon: \d+", "horizon: 7", built_in))
    assert "linear_mdp.yaml is not read" in succeed("-cd mine env=linear_mdp dry_run=true")
    assert "horizon: 7" in succeed("--config-path mine --cfg job env=linear_mdp")


def test_a_key_of_the_users_file_that_has_no_effect_gets_a_note():
    write("lab.yaml", OWN.format(more="", settings="source: {aggregate: false}"))
    shown = succeed("-cd mine -cn lab dry_run=true")
    assert "source.aggregate was set, but it has no effect" in shown
    assert "input_dim" not in shown


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ("transfer.prior=false transfer.outcomes=false", "transfer.outcomes"),
        ("representation=one_hot trainer.next_targets=3", "trainer.next_targets"),
        ("sampler.candidates=9", "sampler.candidates"),
    ],
)
def test_a_typed_key_that_another_leaves_without_effect_is_refused(settings, key):
    assert f"{key} was set, but it has no effect" in refusal(f"{MDP_ENV} {settings} dry_run=true")


@pytest.mark.slow
def test_the_fallback_switch_acts_where_the_dynamics_depend_on_the_level():
    lock = "env=combination_lock env.horizon=2 source.tasks=2 source.samples=100 target.tasks=1"
    lock += " rehearsal.tasks=0"
    train(f"{lock} transfer.queries=20 baselines=[]", "on")
    train(f"{lock} transfer.queries=20 baselines=[] transfer.fallback=false", "off")
    on, off = (Path(each, "checkpoint/policies.safetensors").read_bytes() for each in ("on", "off"))
    assert on != off


@pytest.mark.parametrize("options", ["", "representation=mlp", "env=pendulum", "experiment=theory"])
def test_the_resolved_config_can_be_printed(options):
    shown = succeed(f"--cfg job --resolve {options}")
    assert "${" not in shown
    assert "baselines" in OmegaConf.create(shown)


@pytest.mark.parametrize("prefix", ["", "+", "++"])
def test_the_sources_sampler_is_chosen_with_any_prefix(prefix):
    assert compose([f"{prefix}source.sampler=balanced"]).choices["source.sampler"] == "balanced"


@pytest.mark.parametrize("name", ["~/run", "seed=0,lr=1/a(b)", "données"])
@pytest.mark.slow
def test_a_path_needs_no_quotes_for_hydra(name, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    shown = succeed(f"{MDP} target.tasks=0 hydra.run.dir={name}")
    assert (Path(name).expanduser() / "results.json").exists()
    assert "already finished" in succeed(f"resume={name}")
    printed = shlex.split(re.search("New tasks: +mtrl (.*)", shown)[1])
    assert Path(compose(printed).config["pretrained"]).samefile(Path(name).expanduser())


@pytest.mark.slow
def test_relative_paths_and_modules_survive_a_change_of_directory():
    Path("my_sampler.py").write_text("from mtrl.samplers import Uniform")
    train(f"{MDP} target.tasks=0", "first")
    own = "sampler=custom sampler._target_=my_sampler.Uniform transfer.queries=10"
    command = f"{MDP_ENV} {own} pretrained=first"
    assert train(f"{command} hydra.job.chdir=true", "moved") == train(command, "stayed")
    succeed("collect env=linear_mdp source.tasks=2 --samples 20 --out log.csv")
    succeed("env=logged env.source=[log.csv] env.horizon=2 hydra.job.chdir=true dry_run=true")


def test_a_callback_sees_a_failed_job_as_failed():
    Path("watch.py").write_text(
        "from hydra.experimental.callback import Callback\n"
        "class Watch(Callback):\n"
        "    def on_job_end(self, config, job_return, **_): print(job_return.status.name)\n"
    )
    watched = f"{MDP} +hydra.callbacks.watch._target_=watch.Watch dry_run=true"
    assert succeed(watched).split()[-1] == "COMPLETED"
    failed = call(f"{watched} seed=-1")
    assert (failed.code, failed.out.split()[-1]) == (1, "FAILED")
    assert "Error: seed is -1" in failed.err


@pytest.mark.slow
def test_optuna_finds_the_setting_with_the_least_gap():
    sweeper = "hydra/sweeper=optuna hydra.sweeper.n_trials=4 hydra.sweeper.n_jobs=1"
    command = f"{MDP} baselines=[] transfer.prior=true,false hydra.sweeper.sampler.seed=1"
    shown = succeed(f"--multirun {sweeper} {command} hydra.sweep.dir=sweep")
    runs = [read(path) for path in Path("sweep").glob("*/results.json")]
    gaps = {fmean(row["normalized_gap"] for row in each["rows"]) for each in runs}
    assert len(gaps) == 2
    assert OmegaConf.load("sweep/optimization_results.yaml").best_value == min(gaps)
    assert "Best parameters" in shown


@pytest.mark.slow
def test_optuna_goes_on_after_a_job_that_fails():
    sweeper = "hydra/sweeper=optuna hydra.sweeper.n_trials=6 hydra.sweeper.n_jobs=1"
    command = f"{MDP} baselines=[] seed=-1,0 hydra.sweeper.sampler.seed=1 hydra.sweep.dir=sweep"
    succeed(f"--multirun {sweeper} {command}")
    statuses = [read(path)["status"] for path in Path("sweep").glob("*/run.json")]
    assert (len(statuses), set(statuses)) == (6, {"failed", "finished"})
    assert OmegaConf.load("sweep/optimization_results.yaml").best_params.seed == 0


@pytest.mark.slow
def test_a_simulators_workers_start_inside_those_of_joblib(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = f"{METERED} +env.workers=2 target.tasks=0"
    launcher = "--multirun hydra/launcher=joblib hydra.launcher.n_jobs=2 hydra.sweep.dir=sweep"
    # Joblib would keep its workers, and their working directory, for later tests.
    assert "Launching" in in_new_process(f"{launcher} {command}").out
    assert read("sweep/0/run.json")["status"] == "finished"


def test_a_family_may_recommend_just_the_names_that_the_configs_read():
    text = "".join(file.read_text("utf-8") for file in CONFIG_FOLDER.rglob("*.yaml"))
    write("env/pond.yaml", "defaults: [linear_mdp]\nrecommended: {lr: 0.1}\n")
    message = refusal("-cd mine env=pond")
    assert "env.recommended has lr" in message
    allowed = re.search(r"only ([\w, ]+)", message)[1].split(", ")
    assert set(allowed) == set(re.findall(r"env\.recommended\.(\w+)", text))
    assert compose(["++env.recommended.queries=7"]).config["transfer"]["queries"] == 7
