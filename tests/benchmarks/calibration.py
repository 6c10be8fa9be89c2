"""Do the forecast, the bound, the verdicts and the tolerance hold, with no tuning?

Each run is kept under outputs/bench/calibration, and a later call makes only those that are
missing. Delete that folder after a change to the method.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# Runs name the families' modules from the repository's root.
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from mtrl.core.recipes import build
from tests.benchmarks import known, strangers
from tests.benchmarks.calibration_table import TOLERANCE, Outcome, table
from tests.benchmarks.measure import ROOT, count

FOLDER = ROOT / "outputs/bench/calibration"
SECOND_PART = [*strangers.FAMILIES, *strangers.UNRELATED]
# On those families, the default 100 rollouts leave a "true" gap as uncertain as the bound is large.
ROLLOUTS = 1000


@dataclass(frozen=True)
class Family:
    """What a user would name.

    Attributes:
        ladder: The fixed budgets that stopping is compared with, besides `budgets`.
        sources: For unrelated targets, the family whose run they take their features from.
    """

    overrides: list
    targets: int = 8
    budgets: tuple = (20, 100, 300)
    ladder: tuple = (5, 10, 15, 30, 40, 60, 80, 150, 200)
    sources: str | None = None


def custom(name, overrides):
    sources = name.removesuffix("_unrelated")
    targets = {"crossing": 5, "tutoring": 6, "dosing": 6}.get(sources, 8)
    return Family(["env=custom", *overrides], targets, sources=None if sources == name else sources)


FAMILIES = {
    "grid": Family([]),
    "permuted_grid": Family(["env.permute_target=true"], sources="grid"),
    "frozen_lake": Family(["env=frozen_lake"]),
    "cliff_walking": Family(["env=cliff_walking"]),
    "taxi": Family(["env=taxi"], 3, (1000,), (50, 100, 200, 300, 400, 600, 800)),
    "linear_mdp": Family(["env=linear_mdp"]),
    "digit_maze": Family(["env=digit_maze"]),
} | {
    name: custom(name, overrides)
    for name, overrides in (known.FAMILIES | strangers.FAMILIES | strangers.UNRELATED).items()
}


def results_of(name, seed, part, budgets, *settings):
    """The results of one command, with exact denominators where the family has them."""
    family, folder = FAMILIES[name], FOLDER / f"{name}-{seed}" / part
    if not (folder / "results.json").exists():
        print(f"Running {name}, seed {seed}: {part}", file=sys.stderr, flush=True)
        command = [sys.executable, "-m", "mtrl", *family.overrides, *settings, "baselines=[]"]
        command += [f"target.tasks={family.targets}", f"transfer.queries={list(budgets)}"]
        # The router has tables, which give exact values.
        if name in SECOND_PART and name != "router" and part in ("learned", "unrelated"):
            command += [f"evaluation.episodes={ROLLOUTS}"]
            command += ["evaluation.source_tasks=0"] if part == "learned" else []
        command += [f"seed={seed}", f"hydra.run.dir={folder.relative_to(ROOT)}"]
        subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    results = json.loads((folder / "results.json").read_text())
    normalize_exactly(results["rows"], json.loads((folder / "run.json").read_text())["config"])
    return results


def normalize_exactly(rows, config):
    """Replace the random policy's rollouts by its value, in families that can solve their tasks."""
    if not config["env"]["_target_"].startswith("tests."):
        return
    targets = config["target"]["tasks"]
    family = build("env", config["env"], seed=config["seed"], num_targets=targets)
    if isinstance(family, known.Solvable):
        solutions = [family.solve(task) for task in range(family.num_tasks)[-targets:]]
        for row in rows:
            own = solutions[row["task"]]
            row["normalized_gap"] = (own.optimal - row["value"]) / (own.optimal - own.random)


def outcomes_of(name, seed, wanted):
    """One seed of those `wanted` families that rest on the sources of `name`."""
    family, found = FAMILIES[name], {}
    learned = results_of(name, seed, "learned", family.budgets)
    chosen = learned["source"]["representation"]["chosen"]
    reuse = [f"pretrained={FOLDER.relative_to(ROOT)}/{name}-{seed}/learned", "trust=true"]
    if name in wanted:
        tolerance = f"transfer.tolerance={TOLERANCE}"
        stopped = results_of(name, seed, "stopped", family.budgets[-1:], tolerance, *reuse)
        ladder = results_of(name, seed, "ladder", family.ladder, *reuse)
        parts = learned["rows"], learned["forecast"], stopped["rows"], ladder["rows"]
        found[name] = Outcome(seed, chosen, *parts)
    for other in wanted:
        if FAMILIES[other].sources == name:
            unrelated = results_of(other, seed, "unrelated", family.budgets, *reuse)
            found[other] = Outcome(seed, chosen, unrelated["rows"])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--seeds", type=count, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--workers", type=count, default=2)
    options = parser.parse_args()
    wanted, seeds = options.families, range(options.first_seed, options.first_seed + options.seeds)
    learners = dict.fromkeys(FAMILIES[name].sources or name for name in wanted)
    with ThreadPoolExecutor(options.workers) as pool:
        jobs = [pool.submit(outcomes_of, name, seed, wanted) for seed in seeds for name in learners]
        done = [job.result() for job in jobs]
    outcomes = {name: [each[name] for each in done if name in each] for name in wanted}
    for second in (False, True):
        if part := {name: outcomes[name] for name in wanted if (name in SECOND_PART) == second}:
            print(table(part), end="\n\n")


if __name__ == "__main__":
    main()
