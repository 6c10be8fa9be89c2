"""The same work on a GPU. These tests skip without one."""

import pytest
import torch

import mtrl
from mtrl.cli.compose import compose
from mtrl.experiment.run import run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SMALL = "source.tasks=38 env.observation_dim=30 target.tasks=3"
NETWORK = "fitter.steps=300 trainer.sweeps=2"


def finished(folder, overrides, device="cuda"):
    run(compose([*overrides.split(), f"device={device}"]), folder, quiet=True)
    return mtrl.load(folder, device=device)


def gap(opened):
    rows = [row["normalized_gap"] for row in opened.results["rows"] if row["method"] == "learned"]
    return sum(rows) / len(rows)


@pytest.mark.parametrize(
    "overrides",
    [
        f"{SMALL} transfer.queries=100",
        f"{SMALL} transfer.queries=100 sampler=g_optimal baselines=[oracle]",
        f"{SMALL} transfer.queries=100 sampler=e_optimal sampler.candidates=100 baselines=[]",
        f"{SMALL} {NETWORK} representation=mlp transfer.queries=100 transfer.rounds=2",
        f"{NETWORK} env=digit_maze representation=cnn target.tasks=2 baselines=[]",
        "experiment=paper env.horizon=4 transfer.samples=2000 target.tasks=3",
        f"{SMALL} transfer.queries=200 transfer.tolerance=0.1 representation=linear",
        "env=linear_mdp target.tasks=3",
        "env=frozen_lake env.size=5 source.tasks=60 target.tasks=3",
    ],
)
def test_a_run_learns_and_stays_on_the_gpu(tmp_path, overrides):
    opened = finished(tmp_path, overrides)
    assert gap(opened) < 0.1
    assert opened.knowledge.priors["linear"].stages[1].pool.states.is_cuda
    assert opened.policy().levels[0].heads.is_cuda


@pytest.mark.parametrize("env", ["cartpole", "car_on_hill", "combination_lock"])
def test_simulators_on_either_device_serve_a_learner_on_the_gpu(tmp_path, env):
    settings = (
        "representation=mlp fitter.steps=20 trainer.sweeps=1 source.samples=300 env.horizon=6"
    )
    opened = finished(tmp_path, f"env={env} {settings} target.tasks=1")
    assert opened.results["rows"][0]["queries"] == 300
    assert opened.policy().levels[0].heads.is_cuda


def test_logged_data_trains_on_the_gpu(tmp_path):
    from mtrl.cli.collect import main as collect

    family = ["env.observation_dim=24", "source.tasks=20", "target.tasks=1", "--episodes", "200"]
    collect([*family, "--out", str(tmp_path / "old.npz")])
    collect([*family, "--targets", "--out", str(tmp_path / "new.npz")])
    files = f"env.source={tmp_path / 'old.npz'} env.target={tmp_path / 'new.npz'}"
    row = finished(tmp_path / "run", f"env=logged env.horizon=10 {files}").results["rows"][0]
    assert row["estimated_value"] > row["logged_return"]


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_checkpoint_moves_between_devices(tmp_path, first, second):
    trained = finished(
        tmp_path / "first", f"{SMALL} {NETWORK} representation=mlp baselines=[]", first
    )
    moved, observations = mtrl.load(tmp_path / "first", device=second), torch.eye(30)[:19]
    torch.testing.assert_close(
        moved.policy().q_values(observations),
        trained.policy().q_values(observations),
        atol=0.05,
        rtol=0,
    )
    again = (
        f"pretrained={tmp_path / 'first'} env.observation_dim=30 transfer.queries=100 baselines=[]"
    )
    assert gap(finished(tmp_path / "second", again, second)) < 0.1


def test_continuous_actions_train_and_search_on_the_gpu(tmp_path):
    settings = "source.tasks=12 source.samples=1000 target.tasks=2 baselines=[scratch]"
    opened = finished(tmp_path, f"env=pendulum {settings}")
    assert opened.knowledge.priors["neural"].control.prior.vectors.is_cuda
    assert min(row["value"] for row in opened.results["rows"] if row["method"] == "learned") > -600
