"""Find the peers' settings for peers.py, on seeds from 100, which it never reports on."""

import argparse
from itertools import product
from statistics import fmean

from dqn import Online
from measure import Report, count, spread
from mushroom import Linear, Trees, dataset_of
from target import FAMILIES, GOAL, Target

DISCOUNTS = (0.9, 0.98, 1.0)
ONLINE = [Online(*each) for each in product((0.001, 0.003), (0.9, 0.98))]
LINEAR = [Linear(*each) for each in product((0.01, 1.0, 10.0), DISCOUNTS)]
TREES = [Trees(*each) for each in product((1, 5), DISCOUNTS)]
# DQN's steps and fitted Q-iteration's queries, few enough that the settings still differ.
BUDGETS = {"noisy_grid": (4000, 640), "frozen_lake": (8000, 2560), "digit_maze": (6000, 2560)}


def online(settings, target, limit):
    """The least gap on the way to the goal or the limit, and the steps that were taken."""
    steps, _, gaps = zip(*settings.curve(target, limit), strict=True)
    return min(gaps), steps[-1]


def batch(settings, target, budget):
    levels = settings.fit(target.spec, dataset_of(target.uniform_queries(budget)))
    return target.peer_gap(levels), budget


def ranked(grid, trial, targets, budget):
    """Table rows, best first: by the mean gap above the goal, and then by the mean queries."""
    rows = []
    for settings in grid:
        gaps, queries = zip(*(trial(settings, each, budget) for each in targets), strict=True)
        rank = fmean(max(gap, GOAL) for gap in gaps), fmean(queries)
        rows.append((rank, [settings, spread(gaps), spread(queries)]))
    return [row for _, row in sorted(rows, key=lambda each: each[0])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--seeds", type=count, default=2)
    options, report = parser.parse_args(), Report("tuning")
    for family in options.families:
        targets = [Target(family, 100 + seed) for seed in range(options.seeds)]
        steps, queries = BUDGETS[family]
        rows = [
            *ranked(ONLINE, online, targets, steps),
            *ranked(LINEAR, batch, targets, queries),
            *ranked(TREES, batch, targets, queries),
        ]
        report.write(f"## {family}: {options.seeds} seeds, each peer's best first")
        report.table(["settings", "gap", "queries"], rows)


if __name__ == "__main__":
    main()
