"""Hold a change to the figures of the last release: one short command for each way through mtrl.

Every figure is a mean over a run's rows at one seed, on one thread. A change that keeps the method
keeps them to rounding on the processor that recorded them. `--record` renews pinned.json.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import chdir
from pathlib import Path
from statistics import fmean

ROOT = Path(__file__).resolve().parents[2]
PINNED = Path(__file__).with_suffix(".json")
_LOG = (
    "env=logged env.source=export.csv env.target_tasks=[New] env.horizon=10 "
    "env.columns.task=Machine env.columns.episode=Week env.columns.time=Shift "
    "env.columns.obs=[Wear] env.columns.action=Job env.columns.reward=Profit "
    "env.columns.propensity=Chance env.episode_end=cutoff env.missing=[-999]"
)
COMMANDS = {
    "bare": "",
    "paper": "experiment=paper",
    "lake": "env=frozen_lake target.tasks=4 transfer.queries=100 transfer.tolerance=0.1",
    "maze": "env=digit_maze representation=mlp target.tasks=2 rehearsal.tasks=0 baselines=[]",
    "log": _LOG,
    "grid_navi": "env=grid_navi seed=4",
    "mountain_car": "env=mountain_car transfer=online source.tasks=4 source.samples=1000 "
    "target.tasks=1 transfer.episodes=2 evaluation.episodes=4 rehearsal.tasks=2",
    "pendulum": "env=pendulum",
}
_FIGURES = ("normalized_gap", "value", "estimated_value", "total_return", "gap_bound", "queries")


def figures_of(results):
    """The mean of each known figure for each method and budget, and the forecast."""
    values = defaultdict(list)
    for row in results["rows"]:
        for name in _FIGURES:
            if row.get(name) is not None:
                values[f"{row['method']}/{row['budget']}/{name}"].append(row[name])
    for point in results["forecast"] or ():
        if point["normalized_gap"] is not None:
            values[f"forecast/{point['budget']}"].append(point["normalized_gap"])
    return {name: fmean(each) for name, each in values.items()}


def measure(command):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        runpy.run_path(str(ROOT / "examples/untidy_export.py"))
        before = os.times()
        subprocess.run(
            [sys.executable, "-m", "mtrl", *command.split(), "hydra.run.dir=run"],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        after = os.times()
        figures = figures_of(json.loads(Path("run/results.json").read_text()))
    seconds = sum(after[2:4]) - sum(before[2:4])
    return {"cpu_seconds": round(seconds, 1), "figures": figures}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--record", action="store_true")
    options = parser.parse_args()
    pinned = json.loads(PINNED.read_text()) if PINNED.exists() else {}
    for name in options.only:
        now = measure(COMMANDS[name])
        if options.record:
            pinned[name] = now
            PINNED.write_text(json.dumps(pinned, indent=1) + "\n")
        then = pinned[name]
        moved = {
            figure: (value, now["figures"].get(figure))
            for figure, value in then["figures"].items()
            if not abs(now["figures"].get(figure, float("nan")) - value) <= 1e-6 * (1 + abs(value))
        }
        print(
            f"{name}: {len(moved)} of {len(then['figures'])} figures moved; "
            f"{now['cpu_seconds']} CPU s, and {then['cpu_seconds']} when pinned",
            flush=True,
        )
        for figure, (before, after) in moved.items():
            print(f"  {figure}: {before:.6g} -> {after}")


if __name__ == "__main__":
    main()
