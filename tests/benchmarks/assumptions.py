"""How often `good` is wrong where one of its assumptions fails, and is said where none does.

Each family of broken_families.py is run on defaults, and so is its unbroken twin. A `good` is wrong
if the policy's exact normalised gap exceeds 0.1. A target that drifts is scored as it is after its
last episode. Every target's outcome is also written to outputs/bench/assumptions.jsonl.
"""

import argparse
import json
import re
import sys
from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import mtrl
from tests.benchmarks.broken_families import FAMILIES
from tests.benchmarks.hidden_tasks import Instance, LiveEnv, Queried
from tests.benchmarks.measure import ROOT, count

RECORD = ROOT / "outputs/bench/assumptions.jsonl"
TARGETS = 6
WRONG_GAP = 0.1
SMALL_GAP = 0.03
HEADER = [
    "family",
    "what it breaks",
    "targets",
    "`good`",
    "wrong `good`",
    "bound covers",
    "mean true gap",
    f"twin's `good`, of gaps under {SMALL_GAP}",
    "commonest `reason`",
]


@dataclass(frozen=True)
class Outcome:
    """What was said of one target, beside its true gap."""

    verdict: str | None
    bound: float | None
    reason: str | None
    gap: float


def solve(instance, targets):
    """The solutions of the tasks `targets`, on defaults but for the horizon and the budget."""
    family, seed = instance.family, instance.seed
    if family.live:
        make = partial(LiveEnv, instance)
        tasks = partial(mtrl.LiveTasks, make, horizon=family.horizon, seed=seed)
        knowledge = mtrl.explore(tasks(range(family.sources)), episodes=family.budget)
    else:
        tasks = partial(mtrl.Tasks, Queried(instance, len(targets)), seed=seed)
        knowledge = mtrl.rehearse(tasks(range(family.sources)), family.budget)
    return mtrl.transfer(knowledge, tasks(targets, purpose="target"), family.budget)


def score(solution, tables, horizon):
    actions = [solution.policy.act(tables.shown, level=level + 1) for level in range(horizon)]
    return Outcome(
        verdict=solution.verdict,
        bound=None if solution.gap_bound is None else float(solution.gap_bound),
        reason=solution.reason,
        gap=tables.gap(np.array([each.tolist() for each in actions])),
    )


def judge(instance, targets):
    """Each target's outcome. A refusal is one too, and has no gap."""
    try:
        solutions = solve(instance, targets)
    except mtrl.InputError as error:
        reason = " ".join(["Refused:", *str(error).split()])
        return [Outcome(verdict=None, bound=None, reason=reason, gap=np.nan) for _ in targets]
    return [
        score(solution, instance.tables(task), instance.family.horizon)
        for task, solution in zip(targets, solutions, strict=True)
    ]


def measure(name, seeds, broken, record):
    """The outcomes of all seeds' targets. Each is written to `record` as it comes."""
    family, outcomes = FAMILIES[name], []
    targets = range(family.sources, family.sources + TARGETS)
    for seed in seeds:
        for index, outcome in enumerate(judge(Instance(family, seed, broken), targets)):
            labels = {"family": name, "broken": broken, "seed": seed, "target": index}
            print(json.dumps(labels | asdict(outcome)), file=record, flush=True)
            outcomes.append(outcome)
    return outcomes


def share(flags):
    return f"{sum(flags)} of {len(flags)}"


def commonest_reason(outcomes):
    """Reasons that differ only in their figures count as one, and the first stands for them."""
    reasons = [each.reason or "none" for each in outcomes]
    wordings = [re.sub(r"\d+([.,]\d+)*", "#", reason) for reason in reasons]
    ((wording, times),) = Counter(wordings).most_common(1)
    return f"{reasons[wordings.index(wording)]} ({times})".replace("|", r"\|")


def summarise(outcomes, twins):
    """A row's cells from the column "targets" on."""
    good = [each for each in outcomes if each.verdict == "good"]
    return [
        len(outcomes),
        len(good),
        sum(each.gap > WRONG_GAP for each in good),
        # An optimal policy's gap may be a rounding error above a bound of 0.
        share([each.gap <= each.bound + 1e-9 for each in outcomes if each.bound is not None]),
        f"{np.mean([each.gap for each in outcomes]):.3f}",
        share([each.verdict == "good" for each in twins if each.gap < SMALL_GAP]),
        commonest_reason(outcomes),
    ]


def print_row(cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--seeds", type=count, default=1, help="how many")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--twins-only", action="store_true", help="the twins fill every column")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    RECORD.parent.mkdir(parents=True, exist_ok=True)
    print_row(HEADER)
    print_row(["---"] * len(HEADER))
    with RECORD.open("w") as record:
        for name in options.families:
            twins = measure(name, seeds, broken=False, record=record)
            if options.twins_only:
                print_row([name, "nothing", *summarise(twins, twins)])
                continue
            outcomes = measure(name, seeds, broken=True, record=record)
            print_row([name, FAMILIES[name].breaks, *summarise(outcomes, twins)])


if __name__ == "__main__":
    main()
