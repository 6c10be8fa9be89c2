"""The gap at budgets from 20 to 10,000: does more data always help, and does transfer ever hurt?

Each run is kept under outputs/bench/budgets, and a later call makes only those that are missing.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
from known import RiverSwim
from measure import ROOT, count

from mtrl.report.statistics import Bootstrap, Trial

FOLDER = ROOT / "outputs/bench/budgets"
BUDGETS = (20, 50, 100, 200, 300, 1000, 3000, 10_000)
# Each family's overrides, and the targets of one seed.
FAMILIES = {
    "grid": ([], 4),
    "permuted": (["env.permute_target=true"], 4),
    "lake": (["env=frozen_lake"], 8),
    "cliff": (["env=cliff_walking"], 10),
    "river": (["env=tabular", "env.path=river.npz", "env.horizon=40"], 10),
    "taxi": (["env=taxi"], 1),
}


def rows_of(family, seed):
    folder, (overrides, targets) = FOLDER / f"{family}-{seed}", FAMILIES[family]
    if not (folder / "results.json").exists():
        settings = [f"seed={seed}", f"target.tasks={targets}", f"transfer.queries={list(BUDGETS)}"]
        command = [sys.executable, "-m", "mtrl", *overrides, *settings]
        command += ["rehearsal.tasks=0", f"hydra.run.dir={folder.name}"]
        subprocess.run(command, cwd=FOLDER, check=True, stdout=subprocess.DEVNULL)
    return json.loads((folder / "results.json").read_text())["rows"]


def print_table(family, runs):
    """Means with intervals over seeds, and the worst paired difference of each kind."""
    gaps = {}
    for seed, rows in enumerate(runs):
        for row in rows:
            trial = Trial(str(seed), seed, row["task"])
            gaps.setdefault((row["method"], row["budget"]), {})[trial] = row["normalized_gap"]
    bootstrap = Bootstrap(gaps["zero_shot", 0])
    means = {key: bootstrap.means(scores) for key, scores in gaps.items()}

    def shown(resampled):
        found = bootstrap.estimate(resampled)
        interval = "" if found.low is None else f" [{found.low:.3f}, {found.high:.3f}]"
        return f"{found.value:.3f}{interval}"

    def worst(pairs):
        first, second = max(pairs, key=lambda pair: means[pair[0]][0] - means[pair[1]][0])
        return f"{shown(means[first] - means[second])}, {first} against {second}"

    print(f"\n{family}, {len(runs)} seeds; zero-shot {shown(means['zero_shot', 0])}\n")
    print("| queries | learned | scratch |\n|---|---|---|")
    for n in BUDGETS:
        print(f"| {n:,} | {shown(means['learned', n])} | {shown(means['scratch', n])} |")
    rises = [(("learned", more), ("learned", less)) for less, more in combinations(BUDGETS, 2)]
    losses = [
        (("learned", n), other) for n in BUDGETS for other in [("scratch", n), ("zero_shot", 0)]
    ]
    print(
        f"\nLargest rise: {worst(rises)}\nLargest loss to a baseline: {worst(losses)}", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--seeds", type=count, default=5)
    parser.add_argument("--workers", type=count, default=2)
    options = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not (FOLDER / "river.npz").exists():
        np.savez(FOLDER / "river.npz", **RiverSwim.arrays())
    with ThreadPoolExecutor(options.workers) as pool:
        runs = {
            family: [pool.submit(rows_of, family, seed) for seed in range(options.seeds)]
            for family in options.families
        }
        for family, own in runs.items():
            print_table(family, [each.result() for each in own])


if __name__ == "__main__":
    main()
