"""No run mixes the tensors of two devices. This needs no GPU, as it pretends one."""

import pytest
import torch

import mtrl
from mtrl.cli.compose import compose
from mtrl.experiment.run import run
from tests.fixtures.commands import succeed, working_directory  # noqa: F401
from tests.fixtures.pretend_gpu import MixedDevicesError, pretended

NEURAL = "model=neural model.min_updates=3 model.max_rounds=3 model.min_fine_tune_updates=3"
NEURAL += " model.td_update_ratio=0 model.td_update_ratio_per_dim=0 model.q_update_ratio=0"
NEURAL += " model.model_update_ratio=0 model.fine_tune_interval=4 model.max_fine_tune_updates=3"
LIVE = f"{NEURAL} env=episodic env.horizon=4 source.tasks=4 source.samples=24 target.tasks=1"
LIVE += " transfer.episodes=2 evaluation.episodes=2 model.fine_tune_min_steps=4"
SIMULATED = "env=linear_mdp env.horizon=3 source.tasks=6 source.samples=60 target.tasks=1"
SIMULATED += " transfer.queries=12 rehearsal.tasks=2"
DRIFTERS = "env.make=tests.fixtures.drifters"
RUNS = {
    "linear": f"{SIMULATED} representation=linear",
    "network": f"{SIMULATED} representation=mlp fitter.steps=3 trainer.sweeps=1",
    "table": "env=grid_navi source.tasks=3 source.samples=45 target.tasks=1 transfer.episodes=1",
    "masks": f"{LIVE} {DRIFTERS}.Masked",
    "images": f"{LIVE} {DRIFTERS}.Pictured",
    "continuous": f"{LIVE} {DRIFTERS}.Smooth env.controller=tests.test_devices.still",
    "units": f"{LIVE} env.make=tests.test_devices.in_units model.history=true",
}


def still(task):
    return lambda seen: 0 * seen


def in_units(task):
    from tests.fixtures.drifters import Smooth
    from tests.models.neural.test_reward_scales import paying

    return paying(Smooth)(task + 1)


def finished(folder, overrides):
    run(compose([*overrides.split(), "device=cuda"]), folder, quiet=True)
    return mtrl.load(folder, trust=True, device="cuda")


def test_the_pretended_gpu_has_the_rules_of_a_real_one(monkeypatch):
    with pretended(monkeypatch):
        here, there = torch.ones(2), torch.nn.Linear(2, 2).to("cuda")(torch.ones(2, device="cuda"))
        assert (there.is_cuda, there.cpu().is_cuda, here.to(there).is_cuda) == (True, False, True)
        assert (there[here > 0] * here[0]).is_cuda
        for mixing in (lambda: here + there, lambda: here[there > 0], there.detach().numpy):
            with pytest.raises(MixedDevicesError):
                mixing()


@pytest.mark.parametrize("overrides", RUNS.values(), ids=RUNS)
@pytest.mark.slow
def test_a_run_stays_on_its_device(tmp_path, monkeypatch, overrides):
    with pretended(monkeypatch):
        opened = finished(tmp_path / "run", overrides)
        policy, seen = opened.policy(), torch.zeros(2, *opened.layout.observation_shape)
        assert "cuda" in {prior.device.type for prior in opened.knowledge.priors.values()}
        assert not policy.act(seen, 1, **({"previous": seen} if policy.history else {})).is_cuda


@pytest.mark.parametrize(
    ("family", "model"),
    [
        ("env=linear_mdp env.horizon=2 source.tasks=3", "representation=linear"),
        ("--gymnasium Pendulum-v1 --max-steps 2 " + '--task {"g":9} ' * 3, NEURAL),
    ],
    ids=["discrete", "continuous"],
)
@pytest.mark.slow
def test_so_does_a_run_on_logs(tmp_path, monkeypatch, family, model):
    succeed(f"collect {family} --episodes 30 --out log.npz")
    logs = "env=logged env.source=log.npz env.target_tasks=[2] env.horizon=2 baselines=[]"
    with pretended(monkeypatch):
        (row,) = finished(tmp_path / "run", f"{logs} {model}").results["rows"]
    assert row["reason"]
