import signal
from pathlib import Path

import pytest
import submitit

from mtrl.report import read_runs
from tests.fixtures import metered
from tests.fixtures.commands import MDP, METERED, ROOT, call, read, refusal, succeed, train


@pytest.mark.slow
def test_a_sweep_goes_on_after_a_failure_and_records_it():
    Path("broken.py").write_text("raise KeyError('mine')")
    samplers = "sampler=custom sampler._target_=broken.Sampler,mtrl.samplers.Uniform"
    done = call(f"{MDP} --multirun {samplers} hydra.sweep.dir=sweep")
    assert done.code == 1
    assert 'broken.py", line 1' in done.err
    assert read("sweep/0/run.json")["error"] == "KeyError: 'mine'"
    assert read("sweep/1/run.json")["status"] == "finished"
    assert "Start the run anew" in refusal("resume=sweep/0")


@pytest.mark.parametrize("launcher", ["joblib hydra.launcher.n_jobs=2", "submitit_local"])
@pytest.mark.slow
def test_one_failed_job_of_a_launcher_loses_no_other(launcher):
    done = call(f"--multirun hydra/launcher={launcher} {MDP} seed=-1,0 hydra.sweep.dir=sweep")
    assert done.code == 1
    assert "seed is -1" in done.err
    assert read("sweep/1/results.json") == train(MDP, "alone")
    runs, problems = read_runs("sweep")
    assert [run.seed for run in runs] == [0]
    assert [(each.folder.name, each.status) for each in problems] == [("0", "failed")]
    screen = succeed("report sweep")
    assert "learned" in screen
    assert "seed is -1" in screen


@pytest.mark.slow
def test_a_preempted_job_is_queued_again_and_resumes_in_its_folder(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = f"{METERED} transfer.queries=80 baselines=[]"
    expected, whole = train(command, "whole"), metered.calls()
    paid = [index for index, (task, size, _) in enumerate(whole) if (task, size) == (3, 5)]
    Path("calls").unlink()
    # Slurm announces a pre-emption with this signal. The default folder is named by the time.
    metered.set_alarm(signal.SIGUSR2, paid[9])
    succeed(f"--multirun hydra/launcher=submitit_local {command}")
    assert not Path("alarm").exists()
    [found] = map(read, Path("outputs").rglob("results.json"))
    # The batch that was cut off counts as well.
    assert found.pop("cost")["target"] == [expected.pop("cost")["target"][0] + 5]
    assert found == expected
    assert len(list(Path("outputs").rglob("run.json"))) == 1
    assert [metered.calls().count(whole[index]) for index in paid] == [1] * 16


def test_the_slurm_config_submits_jobs_that_may_be_queued_again(monkeypatch):
    def submit(executor, submissions):
        print(executor._make_submission_file_text("job", "id"), executor.max_num_timeout)
        raise SystemExit(0)

    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda cls: 2))
    monkeypatch.setattr(submitit.SlurmExecutor, "_internal_process_submissions", submit)
    script = succeed("--multirun hydra/launcher=slurm hydra.launcher.partition=cpu seed=0,1")
    for option in ("requeue", "partition=cpu", "signal=USR2@60", "time=60", "cpus-per-task=2"):
        assert f"#SBATCH --{option}\n" in script
    assert script.split()[-1] == "20"
