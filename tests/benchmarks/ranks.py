"""One job on one thread, and on two ranks of one thread each, with the bytes that a step sends."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from unittest import mock

import torch
from measure import ROOT, Report, count, spread

from mtrl import Tasks, Trainer
from mtrl.core import ranks
from mtrl.envs import NoisyGrid
from mtrl.fitters import Alternating, Gradient
from mtrl.representations import MLP, Linear

sys.path.append(str(ROOT))
from tests.fixtures.loopback import environments

JOBS = {
    "targets": "target.tasks=60",
    "network": "env=digit_maze representation=mlp target.tasks=4",
    "neural": "experiment=mt10 env.demonstrations=2 source.samples=3000 evaluation.episodes=2",
}


def wall(job, variables):
    """The seconds until processes with these environment `variables` have all finished `job`."""
    with tempfile.TemporaryDirectory() as folder:
        command, start = [sys.executable, "-m", "mtrl", *job.split()], time.perf_counter()
        processes = [
            subprocess.Popen(command, cwd=folder, env=os.environ | own, stdout=subprocess.DEVNULL)
            for own in variables
        ]
        if any([each.wait() for each in processes]):  # noqa: C419
            raise SystemExit(f"mtrl {job} failed.")
        return time.perf_counter() - start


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
    parser.add_argument("--jobs", nargs="*", choices=JOBS, default=JOBS)
    parser.add_argument("--repeats", type=count, default=3)
    options, report, rows = parser.parse_args(), Report("ranks"), []
    torch.set_num_threads(1)
    report.table(["T", "d", "bytes of a turn of B", "bytes of a gradient step"], traffic())
    for name in options.jobs:
        times = []
        for _ in range(options.repeats):
            with environments(2) as pair:
                times.append((wall(JOBS[name], [{"OMP_NUM_THREADS": "1"}]), wall(JOBS[name], pair)))
        columns = (*zip(*times, strict=True), [one / two for one, two in times])
        rows.append([f"`mtrl {JOBS[name]}`", *map(spread, columns)])
    report.table(["job", "one rank, s", "two ranks, s", "speed-up (target: 1.7)"], rows)


if __name__ == "__main__":
    main()
