"""The `Gradient` fitter against a bare PyTorch loop, on the digit maze's first sweep."""

import argparse

import bare
import torch
from measure import Report, Time, count, spread, timed, wall_and_cpu
from torch.optim.optimizer import register_optimizer_step_post_hook

from mtrl import Tasks
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import Fit
from mtrl.core.seeding import seeded_globally
from mtrl.data import Schedule
from mtrl.envs import DigitMaze
from mtrl.fitters import Frozen, Gradient
from mtrl.fitters.heads import label_scales
from mtrl.fitters.holdout import Split
from mtrl.representations import MLP
from mtrl.samplers import Uniform
from mtrl.sweeps import Sweep

TASKS, DIM, CHECKS, BATCH_SIZE, HOLDOUT = 80, 128, 5, 256, 0.1


def first_sweep(samples):
    """An untrained network and the labels that the trainer would fit it to."""
    env = DigitMaze(num_sources=TASKS, num_targets=0)
    data = Schedule().query(Tasks(env, range(TASKS)), samples, Uniform(), source=True)
    with seeded_globally("network"):
        network = MLP(env.spec.observation_shape, env.spec.num_actions, DIM)
    features = FeatureMap(network, env.spec.actions)
    sweep = Sweep.run(data, features, Frozen(), clip=True, last=False)
    return features, sweep.stacked(data, next_targets=16, first=True)


def ours(features, labels, steps, seed):
    # Neither the number of epochs nor a lack of progress may end the fit early.
    fitter = Gradient(
        steps=steps,
        epochs=steps,
        batch_size=BATCH_SIZE,
        holdout=HOLDOUT,
        checks=CHECKS,
        patience=CHECKS + 1,
    )
    return fitter(labels, Fit(features), seed).losses["held_out"]


def theirs(features, labels, steps, seed):
    held = Split.of(labels.pairs, HOLDOUT).held_out > 0
    problem = features.module, labels.pairs, labels.values / label_scales(labels.values), held
    # The same seed draws the same batches as the fitter's.
    with seeded_globally(seed):
        return bare.fit(*problem, steps, CHECKS, BATCH_SIZE, features.num_actions)[2]


def measured(fit, features, labels, steps, seed):
    """The `Time` of the whole fit, that of its steps alone, and its held-out loss."""
    ends = []
    with register_optimizer_step_post_hook(lambda *_: ends.append(Time.now())):
        loss, whole = timed(fit, features, labels, steps, seed)
    assert len(ends) == steps
    # The first step of a stretch cannot be told from the check before it, so it is left out.
    stretches = torch.arange(steps).tensor_split(CHECKS)
    alone = sum((ends[stretch[-1]] - ends[stretch[0]] for stretch in stretches), Time())
    return whole, alone, loss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=count, default=1250, help="transitions of each task")
    parser.add_argument("--steps", type=count, default=1500)
    parser.add_argument("--repeats", type=count, default=6)
    options = parser.parse_args()
    if options.steps < 2 * CHECKS:
        parser.error(f"--steps must be at least {2 * CHECKS}")
    report, problem = Report("training"), first_sweep(options.samples)
    # The first optimiser of a process takes seconds to import its parts.
    ours(*first_sweep(10), 2 * CHECKS, 0)

    runs = {ours: [], theirs: []}
    for seed in range(options.repeats):
        for fit in reversed(runs) if seed % 2 else runs:
            runs[fit].append(measured(fit, *problem, options.steps, seed))
    mine, plain = (list(zip(*each, strict=True)) for each in runs.values())

    rows = []
    for column, name in enumerate(["whole fit", "steps alone"]):
        ratios = [a / b for a, b in zip(mine[column], plain[column], strict=True)]
        rows += [
            [name, "mtrl", *wall_and_cpu(mine[column])],
            [name, "bare loop", *wall_and_cpu(plain[column])],
            [name, "ratio (target: 1.15 or less)", *wall_and_cpu(ratios)],
        ]
    report.write(
        f"A 128-128 MLP with d = {DIM} on {len(problem[1].pairs):,} rows of {TASKS} tasks, with "
        f"{problem[1].values.shape[1]} labels each: {options.steps:,} AdamW steps on {BATCH_SIZE} "
        f"rows, with a held-out check before them and {CHECKS} more; {options.repeats} repeats."
    )
    report.table(["", "", "wall, s", "CPU, s"], rows)
    report.write(f"Held-out loss: mtrl {spread(mine[2])}, bare loop {spread(plain[2])}.")


if __name__ == "__main__":
    main()
