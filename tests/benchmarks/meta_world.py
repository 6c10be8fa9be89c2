"""Meta-World: mtrl's own score of each run, and for MT10 and MT50 that of `metaworld.evaluation`.

Each result is kept under outputs/bench/meta_world, and a later call makes only those that are
missing. Delete that folder after a change to the method.
"""

import argparse
import json
import sys
from functools import partial
from itertools import pairwise
from pathlib import Path

import gymnasium
import numpy as np
import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import mtrl
from mtrl.runs import archive
from mtrl.runs.checkpoint import PROGRESS
from tests.benchmarks.measure import ROOT, count
from tests.benchmarks.online import interval, kept, learn

FOLDER = ROOT / "outputs/bench/meta_world"
NONE = "env.demonstrations=0"
ALONE = f"experiment=mt10 {NONE} env.benchmark=MT1 source.samples=100000 evaluation.episodes=20"
CLASSES = ["reach", "push", "pick-place", "door-open", "drawer-open", "drawer-close"]
CLASSES += ["button-press-topdown", "peg-insert-side", "window-open", "window-close"]
ML10 = "experiment=ml1 env.benchmark=ML10 env.name=null source.tasks=100 source.samples=2500"
BENCHMARKS = {
    "mt10": "experiment=mt10",
    "mt10_none": f"experiment=mt10 {NONE} source.samples=100000",
    "mt10_none_long": f"experiment=mt10 {NONE} source.samples=200000",
    **{f"alone_{n}": f"{ALONE} env.name={n}-v3" for n in CLASSES},
    "mt50": "experiment=mt10 env.benchmark=MT50 evaluation.source_tasks=50 evaluation.episodes=2",
    **{f"ml1_{n}": f"experiment=ml1 env.name={n}-v3" for n in ("reach", "push", "pick-place")},
    "ml1_reach_none": f"experiment=ml1 {NONE}",
    "ml10": f"{ML10} transfer.episodes=10",
}


class Batched:
    """What `metaworld.evaluation` takes for an agent.

    `act` is told each row's class, from 0, and its previous observation.
    """

    def __init__(self, act, classes):
        self.act, self.classes = act, torch.tensor(classes)
        self.previous = torch.zeros(())

    @torch.no_grad()
    def eval_action(self, observations):
        seen = torch.from_numpy(observations).float()
        previous, self.previous = seen.where(self.starting[:, None], self.previous), seen
        return self.act(seen, self.classes, previous).numpy()

    def reset(self, env_mask):
        """It is called after every step, with the envs whose episodes have ended."""
        self.starting = torch.from_numpy(env_mask)


def cloned(run):
    """Plain behaviour cloning of the run's demonstrations, with the class as a one-hot input."""
    steps = archive.load(run.folder / PROGRESS, run.blank_module, "cpu")["progress"].collected
    rows = steps.rows[steps.shown]
    mean, spread = rows.observations.mean(0), rows.observations.std(0) + 1e-3
    torch.manual_seed(run.config["seed"])
    sizes = [len(mean) + rows.num_tasks, 192, 192]
    layers = [each for pair in pairwise(sizes) for each in (nn.Linear(*pair), nn.ReLU())]
    network = nn.Sequential(*layers, nn.Linear(sizes[-1], 4), nn.Tanh())

    def act(observations, classes, previous=None):
        one_hot = nn.functional.one_hot(classes, rows.num_tasks)
        return network(torch.cat([(observations - mean) / spread, one_hot], 1))

    optimizer = torch.optim.Adam(network.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates := 10_000)
    for _ in range(updates):
        batch = rows[torch.randint(len(rows), [256])]
        optimizer.zero_grad()
        (act(batch.observations, batch.tasks) - batch.actions).square().mean().backward()
        optimizer.step()
        schedule.step()
    return act


def official(folder, method):
    """Each class's success over 50 episodes, by Meta-World's own envs and loop."""
    from metaworld.evaluation import _get_task_names, evaluation

    run = mtrl.load(folder)
    suite = f"Meta-World/{run.config['env']['benchmark']}"
    envs = gymnasium.make_vec(suite, vector_strategy="sync", seed=run.config["seed"])
    classes = [*map(run.task_names("source").index, _get_task_names(envs))]
    policy = run.multitask_policy()

    def act(seen, tasks, previous):
        return policy(seen, 1, tasks, previous=previous)

    return evaluation(Batched(cloned(run) if method == "cloning" else act, classes), envs)[2]


def scores(name, seed):
    """The successes of each method, on each class or each target."""
    folder = FOLDER / f"{name}-{seed}"
    results = json.loads((folder / "results.json").read_text())
    if name.startswith("ml"):
        rows = results["rows"]
        methods = dict.fromkeys(row["method"] for row in rows)
        return {m: [row["success"] for row in rows if row["method"] == m] for m in methods}
    found = {"mtrl's score": [each["success"] for each in results["source"]["per_task"]]}
    if name.startswith("alone"):
        return found
    for method in ["official"] if "none" in name else ["official", "cloning"]:
        by_class = kept(FOLDER / f"{name}-{seed}-{method}", partial(official, folder, method))
        found[method] = [*by_class.values()]
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--benchmarks", nargs="+", choices=BENCHMARKS, default=["mt10"])
    parser.add_argument("--seeds", type=count, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for name in options.benchmarks:
        folders = {seed: FOLDER / f"{name}-{seed}" for seed in seeds}
        run = partial(learn, overrides=BENCHMARKS[name].split(), targets=True)
        costs = [kept(folder, partial(run, folder, seed=seed)) for seed, folder in folders.items()]
        seconds, memory = (max(cost[key] for cost in costs) for key in ("seconds", "memory"))
        print(f"\n{name}: at most {seconds:.0f} CPU seconds and {memory:.1f} GB\n")
        found = [scores(name, seed) for seed in seeds]
        for method in found[0]:
            percent = [{"scores": (100 * np.array(each[method])).tolist()} for each in found]
            print(f"- {method}: {interval(percent)}%", flush=True)


if __name__ == "__main__":
    main()
