"""One job on one thread, and on two ranks of one thread each, with the bytes that a step sends."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from unittest import mock

import torch
from measure import ROOT, Report, count

from mtrl import Tasks, Trainer
from mtrl.core import ranks
from mtrl.envs import NoisyGrid
from mtrl.fitters import Alternating, Gradient
from mtrl.representations import MLP, Linear

sys.path.append(str(ROOT))
from tests.fixtures.loopback import environments

STOCK = "env=episodic env.make=tests.benchmarks.stock."
BRIEF = "target.tasks=20 transfer.episodes=1 baselines=[] evaluation.episodes=0"
JOBS = {
    "targets": "target.tasks=60",
    "network": "env=digit_maze representation=mlp target.tasks=4",
    "mt10": "experiment=mt10",
    "cheetah": f"env=cheetah_vel {BRIEF}",
    "lander": f"{STOCK}lander env.horizon=400 source.tasks=20 source.samples=10000 {BRIEF}",
}


def wall(job, variables):
    """The seconds until processes with these environment `variables` end `job`, and its score."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "mtrl", *job.split(), f"hydra.run.dir={folder}/run"]
        start = time.perf_counter()
        processes = [
            subprocess.Popen(command, cwd=ROOT, env=os.environ | own, stdout=subprocess.DEVNULL)
            for own in variables
        ]
        if any([each.wait() for each in processes]):  # noqa: C419
            raise SystemExit(f"mtrl {job} failed.")
        return time.perf_counter() - start, score(Path(folder) / "run")


def score(folder):
    """The targets' mean return, in their first episodes if they are played, or else the success."""
    results = json.loads((folder / "results.json").read_text())
    rows = [row for row in results["rows"] if row["method"] == "learned"]
    if not rows:
        return results["source"]["success"]
    return fmean((row.get("returns") or [row["value"]])[0] for row in rows)


def sent(module, fitter, tasks):
    """The bytes that a rank hands to reductions in one sweep on so many `tasks`."""
    env, sizes = NoisyGrid(num_sources=tasks, num_targets=0), []

    def note(values, operation):
        sizes.append(values.nbytes)
        return values

    @contextmanager
    def alone(count):
        with mock.patch.object(ranks, "_world", ranks._World(shard=range(count))):
            yield range(count)

    with mock.patch.multiple(ranks, _reduced=note, sharded=alone):
        Trainer(module, fitter, sweeps=1).fit(Tasks(env, range(tasks)), 200, prior=False)
    return sum(sizes)


def traffic():
    """A step's bytes are what a longer fit sends more, for each further step."""
    for tasks, dim in ((10, 32), (100, 32), (10, 320)):
        linear, network = Linear((100,), 4, dim), MLP((100,), 4, dim)
        turns = [sent(linear, Alternating(iterations=n, tolerance=0), tasks) for n in (1, 2)]
        steps = [sent(network, Gradient(steps=n, checks=1), tasks) for n in (1, 2)]
        yield [tasks, dim, *(f"{more - less:,}" for less, more in (turns, steps))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="*", choices=JOBS, default=["targets", "network"])
    parser.add_argument("--seeds", type=count, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    options, report, rows = parser.parse_args(), Report("ranks"), []
    torch.set_num_threads(1)
    report.table(["T", "d", "bytes of a turn of B", "bytes of a gradient step"], traffic())
    for name in options.jobs:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            job = f"{JOBS[name]} seed={seed}"
            with environments(2) as pair:
                (one, alone), (two, shared) = wall(job, [{"OMP_NUM_THREADS": "1"}]), wall(job, pair)
            rows.append([name, seed, *(f"{x:.3g}" for x in (one, two, one / two, alone, shared))])
    columns = ["one rank, s", "two ranks, s", "speed-up", "score on one", "on two"]
    report.table(["job", "seed", *columns], rows)


if __name__ == "__main__":
    main()
