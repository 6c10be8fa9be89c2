"""How often the interval from a log covers the truth, and how often the verdict is right.

Each family has sources under a narrow and a broad logging rule, and new tasks with a small and a
large log. Some have propensities, and the rest are declared unconfounded. Results are kept under
outputs/bench/logs, and a later call makes only those that are missing. Delete that folder after a
change to the method.
"""

import argparse
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import mtrl
from mtrl.envs import CarOnHill
from mtrl.files import read_log
from tests.benchmarks.broken_logs import BROKEN
from tests.benchmarks.continuous_logs import CONTINUOUS
from tests.benchmarks.log_families import FAMILIES, log_of
from tests.benchmarks.measure import ROOT, count
from tests.benchmarks.online import kept

FOLDER = ROOT / "outputs/bench/logs"
ALL = FAMILIES | BROKEN | CONTINUOUS
RULES = {"narrow": 0.1, "broad": 0.6}  # The share of random actions, or the noise on them.
ROWS = {"small": 400, "large": 4000}
SOURCES, SOURCE_ROWS = 12, 1200


def trials(name, rule, logs, seed):
    """What is said of so many `logs` of each size, beside the truth."""
    family, epsilon, first = ALL[name], RULES[rule], 1000 * seed
    rng, found = np.random.default_rng([seed, *name.encode(), *rule.encode()]), []
    sources = log_of(
        family, range(first, first + SOURCES), SOURCE_ROWS // family.horizon, epsilon, rng
    )
    advisor = mtrl.Advisor.fit(sources, family.horizon, seed=seed)
    for task, size in enumerate([*ROWS] * logs, first + SOURCES):
        episodes, truth = ROWS[size] // family.horizon, family(task)
        propensities = name not in CONTINUOUS and (task % 4 < 2 or name in BROKEN)
        log = log_of(family, [task], episodes, epsilon, rng, propensities, advisor.layout)
        (advice,) = advisor.advise(log, seed=seed).values()
        values = {
            "truth": truth.value_of(advice.policy),
            "logged": truth.value(truth.logger(epsilon, rng)),
            "spread": float(log.episode_returns()[1].std()),
        }
        grounds = "propensities" if propensities else "declared"
        labels = {"family": name, "rule": rule, "size": size, "grounds": grounds}
        found.append(labels | values | asdict(advice.estimate))
    return found


def car_on_hill(path, seed):
    """The mean Q error and return of the source policies from the logs of D'Eramo et al."""
    knowledge, env = (
        mtrl.Advisor.fit(read_log(path), 50, 0.95, seed=seed).knowledge,
        CarOnHill(8, 1),
    )
    errors, returns = [], []
    for task in range(8):
        policy, (grid, optimal) = knowledge.source_policy(task), env.optimal_q(task)
        errors.append(float((policy.q_values(grid) - optimal).abs().mean()))
        returns.append(mtrl.evaluate(env, task, policy, episodes=2).value)
    return {
        "features": type(policy.levels[0].module).__name__,
        "errors": errors,
        "returns": returns,
    }


def share(hits, interval=False):
    if not len(hits):
        return "none"
    low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return f"{np.mean(hits):.0%} of {len(hits)}" + f" [{low:.0%}, {high:.0%}]" * interval


def summary(name, rows):
    given = [row for row in rows if row["thin"] is None]
    better = [row for row in rows if row["truth"] > row["logged"]]
    gains = [(row["improvement_low"], row["truth"] - row["logged"], row) for row in given]
    widths = [(row["improvement_high"] - low) / row["spread"] for low, _, row in gains]
    shown = partial(share, interval=name == "all")
    cells = [
        name,
        len(rows),
        shown([row["low"] <= row["truth"] <= row["high"] for row in given]),
        shown([low <= gain <= row["improvement_high"] for low, gain, row in gains]),
        f"{np.median(widths):.2f}",
        shown([row["truth"] > row["logged"] for row in rows if row["verdict"] == "better"]),
        shown([row["verdict"] == "better" for row in better]),
        len(rows) - len(better),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=ALL)
    parser.add_argument("--broken", action="store_true", help="logs that break an assumption")
    parser.add_argument("--continuous", action="store_true", help="logs of continuous actions")
    parser.add_argument("--logs", type=count, default=9, help="of each family, rule and size")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--car-on-hill", metavar="FILE", help="learn from those logs instead")
    options = parser.parse_args()
    if options.car_on_hill:
        found = kept(
            FOLDER / f"car-{options.seed}", partial(car_on_hill, options.car_on_hill, options.seed)
        )
        error, value = np.mean(found["errors"]), np.mean(found["returns"])
        return print(f"{found['features']} features: Q error {error:.3f}, return {value:.3f}")
    rows = []
    usual = BROKEN if options.broken else CONTINUOUS if options.continuous else FAMILIES
    for name in options.families or usual:
        for rule in ["broad"] if name in BROKEN else RULES:
            stem = FOLDER / f"{name}-{rule}-{options.logs}-{options.seed}"
            rows += kept(stem, partial(trials, name, rule, options.logs, options.seed))
    print(
        "| logs | count | value covered | improvement covered | width | `better` is right | "
        "better and called so | truly worse |\n" + "|---" * 8 + "|"
    )
    for key in ("family", "rule", "size", "grounds"):
        for value in dict.fromkeys(row[key] for row in rows):
            print(summary(value, [row for row in rows if row[key] == value]))
    return print(summary("all", rows))


if __name__ == "__main__":
    main()
