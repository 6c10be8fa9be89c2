"""Signals stop every process of a run, and a process that ends unasked is an error."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.fixtures.commands import ROOT, call, read

SIMULATOR = """
import os, signal, sys, time
from tests.fixtures.metered import Ring

class Faulty(Ring):
    def transition(self, task, state, action, rng):
        if task == 1:
            {fault}
        return super().transition(task, state, action, rng)
"""
FAULTY = "env=custom env._target_=faulty.Faulty env.horizon=2 target.tasks=1 hydra.run.dir=run"
WORKERS = "+env.workers=2 source.samples=20 rehearsal.tasks=0"
STUDY = (
    "experiment=figure2 study.seeds=3 study.workers=1 sampler=uniform source.sampler=uniform "
    "source.tasks=3 source.samples=8 representation.dim=2 transfer.samples=8 baselines=[]"
)


@pytest.mark.parametrize(
    ("settings", "number"),
    [(STUDY, signal.SIGINT), (WORKERS, signal.SIGTERM)],
    ids=["a study", "a simulator's workers"],
)
@pytest.mark.slow
def test_a_signal_stops_every_process_although_a_worker_hangs(settings, number):
    deaf = "[signal.signal(n, signal.SIG_IGN) for n in (2, 15)]; open('hung', 'w'); time.sleep(999)"
    Path("faulty.py").write_text(SIMULATOR.format(fault=deaf))
    command = [sys.executable, "-m", "mtrl", *FAULTY.split(), *settings.split()]
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    with psutil.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
        while not Path("hung").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        workers = [each for each in process.children() if "popen_loky" in str(each.cmdline())]
        process.send_signal(number)
        assert process.wait(60) == 128 + number
        assert workers
        assert not any(each.is_running() for each in workers)
        assert "To finish: mtrl resume=run" in process.stderr.read()


@pytest.mark.parametrize(
    ("fault", "settings", "message"),
    [
        ("sys.exit(0)", "", "called sys.exit()"),
        ("os._exit(3)", WORKERS, "A worker process died"),
    ],
)
@pytest.mark.slow
def test_a_process_that_ends_unasked_fails_the_run(fault, settings, message):
    Path("faulty.py").write_text(SIMULATOR.format(fault=fault))
    done = call(f"{FAULTY} {settings}")
    assert done.code == 1
    assert message in done.err
    assert read("run/run.json")["status"] != "finished"
