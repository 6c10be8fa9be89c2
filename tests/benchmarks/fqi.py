"""The same linear fitted Q-iteration on the same transitions, in mtrl and in MushroomRL."""

import argparse

import torch
from measure import Report, count, timed, wall_and_cpu
from mushroom import Linear, dataset_of
from threadpoolctl import threadpool_limits

from mtrl import Tasks, transfer
from mtrl.core.features import FeatureMap
from mtrl.data import Reused, Schedule
from mtrl.envs import NoisyGrid
from mtrl.knowledge import Knowledge
from mtrl.methods import Ridge
from mtrl.representations import RawInput
from mtrl.samplers import Uniform

RIDGE = 0.01
# Both solve the same equations in float64, by different factorisations.
TOLERANCE = 1e-6


def ours(spec, rows):
    knowledge = Knowledge.fixed(spec, FeatureMap(RawInput(), spec.actions))
    return transfer(knowledge, Reused(spec, rows), method=Ridge(RIDGE, repeats=1, reuse=True))


def theirs(spec, datasets):
    return [Linear(RIDGE, spec.discount).fit(spec, dataset) for dataset in datasets]


def difference(solutions, q_functions, observations):
    """The largest difference between the two Q at any level, as a share of the largest Q."""
    levels = range(1, len(q_functions[0]) + 1)
    first = torch.stack(
        [each.policy.q_values(observations, level) for each in solutions for level in levels]
    )
    second = torch.stack([torch.from_numpy(q(observations)) for each in q_functions for q in each])
    return float((first - second).abs().max() / second.abs().max())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=count, default=80)
    parser.add_argument("--samples", type=count, default=1250, help="transitions of each task")
    parser.add_argument("--repeats", type=count, default=5)
    options, report = parser.parse_args(), Report("fqi")

    env = NoisyGrid(num_sources=options.tasks, num_targets=0)
    tasks = Tasks(env, range(options.tasks))
    rows = Schedule().query(tasks, options.samples, Uniform(), source=True).transitions(1)
    datasets = [dataset_of(rows.of_tasks(task)) for task in range(options.tasks)]
    unseen = tasks.states(200, 1, tasks.generator("comparison")).observations

    table = []
    for threads in sorted({1, torch.get_num_threads()}):
        torch.set_num_threads(threads)
        our_times, their_times = [], []
        for _ in range(options.repeats):
            solutions, time = timed(ours, env.spec, rows)
            our_times.append(time)
            # More threads only slow MushroomRL's small problems down.
            with threadpool_limits(1, "blas"):
                q_functions, time = timed(theirs, env.spec, datasets)
            their_times.append(time)
        ratios = [slow / fast for slow, fast in zip(their_times, our_times, strict=True)]
        table += [
            [f"mtrl, threads: {threads}", *wall_and_cpu(our_times)],
            ["MushroomRL with scikit-learn's Ridge", *wall_and_cpu(their_times)],
            ["speed-up (target: 20 or more)", *wall_and_cpu(ratios)],
        ]
    error = difference(solutions, q_functions, unseen)

    report.write(
        f"{options.tasks} noisy-grid tasks with {options.samples:,} transitions each, "
        f"{env.spec.horizon} iterations, ridge {RIDGE}; {options.repeats} repeats."
    )
    report.table(["", "wall, s", "CPU, s"], table)
    report.write(f"On unseen states the two Q differ by at most {error:.1e} of the largest Q.")
    if not error <= TOLERANCE:
        raise SystemExit(f"The two Q must agree within {TOLERANCE}, or the times do not compare.")


if __name__ == "__main__":
    main()
