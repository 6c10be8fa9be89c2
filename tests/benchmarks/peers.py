"""Queries and time to a normalised gap of 0.05 on a new task, for mtrl and its peers."""

import argparse
import math
from dataclasses import dataclass
from functools import partial
from statistics import median

import torch
from dqn import STRIDE, Online
from measure import Report, Time, count, number, spread, timed, wall_and_cpu
from mushroom import Linear, Trees, dataset_of
from target import FAMILIES, GOAL, Target

from mtrl.experiment.setup import prepare
from mtrl.methods import Bayes
from mtrl.samplers import Uniform

# The winners of tuning.py, but for DQN on the lake. There no setting came near the goal, and the
# winner's discount of 0.9 would miss it on most maps even with exact values.
TUNED = {
    "noisy_grid": (Online(0.003, 0.9), Linear(1.0, 1.0), Trees(1, 0.9)),
    "frozen_lake": (Online(0.001, 0.98), Linear(0.01, 1.0), Trees(1, 1.0)),
    "digit_maze": (Online(0.003, 0.9), Linear(10.0, 1.0), Trees(5, 1.0)),
}
LEAST_BUDGET = 10
# Where the search for a budget starts, with learned features and for every method without them.
STARTS = {"noisy_grid": (20, 640), "frozen_lake": (160, 2560), "digit_maze": (80, 5120)}
LEARNED = "mtrl, learned"
NEVER = Time(math.inf, math.inf)


@dataclass(frozen=True)
class Attempt:
    """One policy: its queries, the time to make them and to learn it, and its gap."""

    queries: int
    time: Time
    gap: float

    @property
    def reached(self):
        return self.gap <= GOAL


def search(attempt, start, limit):
    """Halve the budget while the goal is reached, or else double it until it is or at `limit`."""
    found = attempt(min(start, limit))
    while found.reached and found.queries // 2 >= LEAST_BUDGET:
        smaller = attempt(found.queries // 2)
        if not smaller.reached:
            break
        found = smaller
    while not found.reached and 2 * found.queries <= limit:
        found = attempt(2 * found.queries)
    return found


def attempt_mtrl(solver, target, budget):
    tasks = target.tasks()
    (solution,), time = timed(solver, tasks, budget)
    return Attempt(sum(tasks.queries), time, target.gap(solution.policy.levels))


def attempt_fqi(settings, target, budget):
    levels, time = timed(
        lambda: settings.fit(target.spec, dataset_of(target.uniform_queries(budget)))
    )
    return Attempt(budget, time, target.peer_gap(levels))


def compare(family, seed, options):
    """The sources' queries and `Time`, and each method's `Attempt` on the seed's new task."""
    target = Target(family, seed)
    setup = prepare(target.job)
    sources, sampling = setup.env.sources.access.open(), setup.env.sources.sampling
    knowledge, source_time = timed(
        setup.trainer.fit, sources, sampling.samples, sampling.sampler, sampling.schedule
    )
    (few, many), (online, linear, trees) = STARTS[family], TUNED[family]

    def solver(name):
        method, _ = setup.attempts[name]
        return partial(method.solve, knowledge, sampler=setup.sampler)

    def least(attempt, method, start):
        return search(partial(attempt, method, target), start, options.queries)

    hurried = partial(Bayes(rounds=1).solve, knowledge, sampler=Uniform())
    attempts = {
        LEARNED: least(attempt_mtrl, solver("learned"), few),
        "mtrl, one uniform round": least(attempt_mtrl, hurried, few),
        "MushroomRL, linear": least(attempt_fqi, linear, many),
    }
    if not options.linear_only:
        *_, last = online.curve(target, options.steps)
        attempts["MushroomRL, trees"] = least(attempt_fqi, trees, many)
        attempts["SB3 DQN (online)"] = Attempt(*last)
        attempts["mtrl, scratch"] = least(attempt_mtrl, solver("scratch"), many)
    return sum(sources.queries), source_time, attempts


def costs(attempts):
    """Each seed's queries and `Time` to the goal, which are infinite where it was missed."""
    return (
        [each.queries if each.reached else math.inf for each in attempts],
        [each.time if each.reached else NEVER for each in attempts],
    )


def shown(cost):
    return "not reached" if math.isinf(cost) else number(cost)


def payoff(source, ours, theirs):
    """After how many new tasks the median saving has repaid the median source cost."""
    source, ours, theirs = median(source), median(ours), median(theirs)
    if math.isinf(ours) or math.isinf(theirs):
        return "-"
    return number(math.ceil(source / (theirs - ours))) if theirs > ours else "never"


def table_rows(source_queries, source_times, seeds):
    our_queries, our_times = costs([seed[LEARNED] for seed in seeds])
    for name in seeds[0]:
        attempts = [seed[name] for seed in seeds]
        queries, times = costs(attempts)
        cpu = ([time.cpu for time in each] for each in (source_times, our_times, times))
        payoffs = [payoff(source_queries, our_queries, queries), payoff(*cpu)]
        yield [
            name,
            f"{sum(each.reached for each in attempts)} of {len(attempts)}",
            spread(queries, shown),
            *wall_and_cpu(times, shown),
            spread(each.gap for each in attempts),
            *(["", ""] if name == LEARNED else payoffs),
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--seeds", type=count, default=5)
    parser.add_argument("--queries", type=count, default=10_240, help="the most generative queries")
    parser.add_argument("--steps", type=count, default=20_000, help="the most steps of DQN")
    parser.add_argument("--linear-only", action="store_true", help="no peer but linear FQI")
    options, report = parser.parse_args(), Report("peers")
    report.write(
        f"{options.seeds} seeds from 0, with one new task each. DQN explores online and is judged "
        f"every {STRIDE} steps, up to {options.steps:,}.\nThe others query a generative model, at "
        f"budgets that double, up to {options.queries:,}. Times leave out the evaluation.\n"
        "A pay-off is the number of new tasks after which mtrl's sources are repaid against a row."
    )
    # The first optimiser of a process takes seconds to import its parts.
    torch.optim.Adam([torch.zeros(1)]).step()
    header = ["method", "reached", "queries", "wall, s", "CPU, s", "final gap"]
    for family in options.families:
        queries, times, seeds = zip(
            *(compare(family, seed, options) for seed in range(options.seeds)), strict=True
        )
        wall, cpu = wall_and_cpu(times)
        report.write(f"## {family}")
        report.write(f"mtrl's sources: {spread(queries)} queries, {wall} s, {cpu} s of CPU.")
        rows = table_rows(queries, times, seeds)
        report.table([*header, "pay-off, queries", "pay-off, CPU"], rows)


if __name__ == "__main__":
    main()
