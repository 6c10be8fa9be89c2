"""Wall time and peak memory of whole commands, as each size grows tenfold from its default.

This process loads no torch, as the peak memory of a child starts from its parent's.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from measure import ROOT, Report, count, number, spread

MTRL = str(Path(sys.executable).with_name("mtrl"))
READ = "from mtrl.files import read_log; read_log('log.csv')"
MAZE = (".....", ".##..", "...#.", ".#.#.", "....#")


@dataclass(frozen=True)
class Case:
    """A command, which runs in an empty folder.

    Attributes:
        against: The case whose wall time this one's is divided by.
        log_rows: The folder first gets a `log.csv` of so many transitions.
        error: The command must fail with this in its output.
    """

    command: list[str]
    against: str | None = None
    target: str = ""
    log_rows: int = 0
    error: str | None = None


def cases(toy):
    """Every case by name. `toy` shrinks them, to check that they run."""
    tasks, samples, horizon, dim, rows = (4, 40, 2, 20, 500) if toy else (80, 1250, 10, 100, 10**5)
    sizes = {
        "source.tasks": tasks,
        "source.samples": samples,
        "env.horizon": horizon,
        "env.observation_dim": dim,
    }
    small = ["target.tasks=1", "transfer.queries=20", "trainer.sweeps=1"] if toy else []

    def grid(changes, *more):
        settings = (sizes if toy else {}) | changes
        return [MTRL, *(f"{key}={value}" for key, value in settings.items()), *small, *more]

    grown = {
        name: Case(grid({key: 10 * size}), "default")
        for name, (key, size) in zip("TNHD", sizes.items(), strict=True)
    }
    # Ten copies of the maze have 190 cells for 19. The number of noise coordinates stays.
    maze = ",".join(f"'{5 * row}'" for row in 2 * MAZE)
    states = grid({"env.maze": f"[{maze}]", "env.observation_dim": dim - 19 + 190})
    large = grid({"source.tasks": tasks * 25 // 2, "env.observation_dim": 10 * dim})
    sweep = grid({"seed": "0,1"}, "--multirun")
    joblib = [MTRL, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    networks = ["env=cartpole", "representation=mlp", "seed=0,1", "--multirun"]
    networks += [*small, "env.horizon=2", "fitter.steps=10"] if toy else []
    read = [sys.executable, "-c", READ]
    train = [MTRL, "env=logged", "env.source=log.csv", "env.horizon=10"]
    sized = ["env", f"PYTHONPATH={ROOT}", MTRL, "target.tasks=1", *small]
    dial = [*sized, "env=custom", "env._target_=tests.fixtures.sized.Dial", "env.horizon=5"]
    chosen = [*dial]
    # One class of features and two held-out sources, so that both sizes do the same work.
    radial = [*dial, "representation=radial", "rehearsal.tasks=2"]
    dial += ["representation=linear", "rehearsal.tasks=2"]
    # More steps of the network would take longer, but no more memory.
    cnn = [*sized, "representation=cnn", "fitter.steps=5", "trainer.sweeps=1", "env.horizon=4"]
    cnn += ["fitter.checks=1", "rehearsal.tasks=1", "evaluation.episodes=4"]
    frames = ["env=custom", "env._target_=tests.fixtures.sized.Screen", "rehearsal.episodes=4"]
    live = ["env=episodic", "env.make=tests.fixtures.sized.live_screen", "env.num_tasks=9"]
    return {
        "default": Case(grid({})),
        **grown,
        "states": Case(states, "default"),
        "large": Case(large, "default", "120 s, 4 GB"),
        "actions-30": Case([*dial, "+env.actions=30"]),
        "actions-300": Case([*dial, "+env.actions=300"], "actions-30", "10 × actions-30"),
        "auto-30": Case([*chosen, "+env.actions=30"]),
        "auto-300": Case([*chosen, "+env.actions=300"], "auto-30", "10 × auto-30"),
        "radial-30": Case([*radial, "+env.actions=30"]),
        "radial-300": Case([*radial, "+env.actions=300"], "radial-30", "10 × radial-30"),
        "one-hot-500": Case([*dial, "+env.actions=4", "+env.states=500"]),
        "one-hot-5000": Case([*dial, "+env.actions=4", "+env.states=5000"], "one-hot-500"),
        "frames": Case([*cnn, *frames], target="2.5 GB"),
        "live-frames": Case([*cnn, *live], target="2.5 GB"),
        "too-many": Case([*dial, "+env.actions=100000"], error="from 1 to 10,000"),
        "too-large": Case(
            ["prlimit", "--as=4000000000", MTRL, "source.samples=100000", "source.memory=50"],
            error="this process may have 3.7 GiB",
        ),
        "help": Case([MTRL, "--help"], target="1 s"),
        "error": Case([MTRL, "source.taks=5"], target="1 s", error="source.taks is not a setting"),
        "serial": Case(sweep),
        "serial-1": Case(["env", "OMP_NUM_THREADS=1", *sweep], "serial"),
        "joblib": Case([*joblib, *sweep[1:]], "serial", "0.625 × serial"),
        "serial-mlp": Case([MTRL, *networks]),
        "joblib-mlp": Case([*joblib, *networks], "serial-mlp", "0.625 × serial-mlp"),
        "read-100k": Case(read, log_rows=rows),
        "read-1m": Case(read, "read-100k", "5 s, 2 GB", 10 * rows),
        "train-100k": Case(train, log_rows=rows),
        "train-1m": Case(train, "train-100k", "30 s, 2 GB", 10 * rows),
        "advise-100k": Case([*train, "env.target_tasks=[19]"], log_rows=rows),
        "advise-1m": Case(
            [*train, "env.target_tasks=[19]"], "advise-100k", "60 s, 2 GB", 10 * rows
        ),
    }


def run_once(case, folder):
    """Wall seconds, CPU seconds, and the peak resident GB of the command's largest process."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(case.command, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = code = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    if not (code == 0 if case.error is None else code and case.error in text):
        raise SystemExit(f"{shlex.join(case.command)} exited with {code}:\n{text[-2000:]}")
    unit = 1 if sys.platform == "darwin" else 1024
    return wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e9


def run_case(case, repeats):
    """The wall times, CPU times and peaks of all repeats."""
    with tempfile.TemporaryDirectory() as folder:
        if case.log_rows:
            writer = Path(__file__).with_name("write_log.py")
            subprocess.check_call([sys.executable, writer, f"{folder}/log.csv", str(case.log_rows)])
        return list(zip(*(run_once(case, folder) for _ in range(repeats)), strict=True))


def main():
    names = list(cases(toy=False))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(names)}; all by default")
    parser.add_argument("--repeats", type=count, default=3)
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to check that all runs")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"{', '.join(sorted(unknown))} is not one of {', '.join(names)}")

    report, walls, rows = Report("scaling"), {}, []
    for name, case in cases(options.toy).items():
        if options.cases and name not in options.cases:
            continue
        columns = run_case(case, options.repeats)
        walls[name], figures = median(columns[0]), [spread(column) for column in columns]
        command = shlex.join([Path(case.command[0]).name, *case.command[1:]])
        report.write("{}, `{}`: {} s, {} s of CPU, {} GB".format(name, command, *figures))
        ratio = ""
        if case.against in walls:
            ratio = f"{number(walls[name] / walls[case.against])} × {case.against}"
        rows.append([name, *figures, ratio, case.target])
    report.table(["case", "wall, s", "CPU, s", "peak, GB", "wall ratio", "target"], rows)


if __name__ == "__main__":
    main()
