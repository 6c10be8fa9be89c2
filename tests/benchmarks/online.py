"""Learning while acting on the benchmarks of meta-RL, beside the baselines and RL².

Each result is kept under outputs/bench/online, and a later call makes only those that are missing.
Delete that folder after a change to the method.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import mtrl
from mtrl import envs
from mtrl.envs.meta_rl import GoalRoom
from mtrl.evaluation.live import Greedy
from mtrl.methods import Online
from mtrl.methods.lsvi_ucb import LSVIUCB
from mtrl.report.statistics import Bootstrap, Trial
from tests.benchmarks.measure import ROOT, count

FOLDER = ROOT / "outputs/bench/online"
METHODS = ("learned", "scratch", "zero_shot", "lsvi_ucb")


def total(episodes):
    return sum(step.reward for steps in episodes for step in steps)


def last(episodes, number=1):
    return total(episodes[-number:]) / number


def doors(episodes):
    """Those that were opened within 500 steps, where a reset counts as one."""
    ends = np.cumsum([len(steps) + 1 for steps in episodes]) - 1
    return sum(
        steps[-1].terminated for steps, end in zip(episodes, ends, strict=True) if end <= 500
    )


def every_goal(task, seed):
    goals = [(x, y) for x in range(5) for y in range(5) if max(x, y) > 1]
    return GoalRoom(5, goals[task % 21], elsewhere=-0.1)


def shuffled_room(task, seed):
    """Unrelated to DarkRoom: its moves are shuffled, and its rewards are −0.5 and 4.5."""
    order = np.random.default_rng([seed, task]).permutation(5)
    room = gymnasium.wrappers.TransformReward(envs.dark_room(task, seed), lambda r: 5 * r - 0.5)
    return gymnasium.wrappers.TransformAction(room, lambda a: order[a], room.action_space)


@dataclass(frozen=True)
class Benchmark:
    """A `score` of so many `episodes` on each of the `targets` that follow an `env`'s sources.

    Attributes:
        make: Of the targets, where it is not the env's own.
        steps: Play ends after so many, and the agent is not told how many episodes it has.
    """

    env: str
    episodes: int
    targets: int
    score: object = total
    make: object = None
    steps: int | None = None


BENCHMARKS = {
    "grid_navi": Benchmark("grid_navi", 4, 21, make=every_goal),
    "dark_room": Benchmark("dark_room", 3, 20, last),
    "dark_room_unrelated": Benchmark("dark_room", 10, 4, partial(last, number=3), shuffled_room),
    "key_to_door": Benchmark("key_to_door", 250, 12, doors, steps=500),
    "random_mdp_10": Benchmark("random_mdp", 10, 100),
    "random_mdp_25": Benchmark("random_mdp", 25, 40),
    "random_mdp_100": Benchmark("random_mdp", 100, 15),
    "lock": Benchmark("episodic_lock", 200, 1, partial(last, number=20)),
}


def kept(stem, compute):
    path = stem.with_suffix(".json")
    if not path.exists():
        print(f"Running {stem.name}", file=sys.stderr, flush=True)
        found = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(found))
    return json.loads(path.read_text())


def learn(folder, overrides, seed, targets=False):
    """The cost of a run that learns from the sources and stops, or solves its `targets`."""
    command = [sys.executable, "-m", "mtrl", *overrides, f"seed={seed}"]
    command += [] if targets else ["target.tasks=0"]
    process = subprocess.Popen([*command, f"hydra.run.dir={folder}"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{folder.name} failed.")
    results = json.loads((folder / "results.json").read_text())
    seconds, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20
    return {"steps": results["source"]["queries"], "seconds": seconds, "memory": memory}


def scores(benchmark, run, actor_for):
    """Each target's score, and the mean milliseconds of a step, the env's own included."""
    seed, first = run.config["seed"], run.config["source"]["tasks"]
    make = partial(benchmark.make or getattr(envs, benchmark.env), seed=seed)
    indices = range(first, first + benchmark.targets)
    tasks = mtrl.LiveTasks(make, indices, run.config["env"]["horizon"], seed=seed, purpose="target")
    found, seconds = [], 0.0
    for task in range(benchmark.targets):
        actor, episodes, began = actor_for(task), [], time.process_time()
        while len(episodes) < benchmark.episodes and tasks.queries[task] < (benchmark.steps or 1e9):
            episodes.append(tasks.episode(task, (len(episodes),), actor))
        seconds += time.process_time() - began
        found.append(float(benchmark.score(episodes)))
    return {"scores": found, "step": 1e3 * seconds / sum(tasks.queries)}


def play(benchmark, method, seed, multiple=1):
    run = mtrl.load(FOLDER / f"{benchmark.env}-{seed}")
    knowledge, episodes = run.knowledge, None if benchmark.steps else benchmark.episodes
    spec = knowledge.spec
    if method == "rl2":
        from tests.benchmarks.rl2 import trained

        return [
            scores(benchmark, run, actor_for) for actor_for in trained(benchmark, run, multiple)
        ]
    if method == "zero_shot":
        levels = Online().zero_shot(knowledge, spec).levels
        return scores(benchmark, run, lambda task: Greedy(levels))
    if method == "lsvi_ucb":
        return scores(benchmark, run, partial(LSVIUCB().actor, knowledge, spec))
    online = Online(prior=method == "learned")
    return scores(benchmark, run, online.learner(knowledge, spec, "episodes", episodes).belief)


def interval(results):
    """The mean of each seed's scores, with a bootstrap interval over the seeds."""
    values = {
        Trial(str(seed), seed, task): score
        for seed, result in enumerate(results)
        for task, score in enumerate(result["scores"])
    }
    bootstrap = Bootstrap(values)
    mean = bootstrap.estimate(bootstrap.means(values))
    show = "{:z,.0f}".format if abs(mean.value) > 300 else "{:z.1f}".format
    show = "{:z.2f}".format if abs(mean.value) < 2 else show
    return show(mean.value) + (
        "" if mean.low is None else f" [{show(mean.low)}, {show(mean.high)}]"
    )


def row(name, seeds, methods, rl2_seeds):
    benchmark = BENCHMARKS[name]
    runs = {seed: FOLDER / f"{benchmark.env}-{seed}" for seed in seeds}
    costs = [kept(run, partial(learn, run, [f"env={benchmark.env}"], s)) for s, run in runs.items()]
    found = {
        method: [
            kept(FOLDER / f"{name}-{s}-{method}", partial(play, benchmark, method, s))
            for s in seeds
        ]
        for method in methods
    }
    cells = [name, f"{costs[0]['steps']:,}", *map(interval, found.values())]
    if rl2_seeds and name not in ("dark_room_unrelated", "random_mdp_25", "random_mdp_100"):
        compute = partial(play, benchmark, "rl2", multiple=10)
        both = [kept(FOLDER / f"{name}-{s}-rl2", partial(compute, s)) for s in seeds[:rl2_seeds]]
        cells += map(interval, zip(*both, strict=True))
    else:
        cells += ["", ""]
    cells += [
        f"{max(cost[key] for cost in costs):{style}}"
        for key, style in (("seconds", ".0f"), ("memory", ".1f"))
    ]
    return [*cells, f"{max(each['step'] for each in found[methods[0]]):.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--benchmarks", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=count, default=5)
    parser.add_argument("--first-seed", type=int, default=4)
    parser.add_argument("--rl2-seeds", type=int, default=1, help="how many of them RL² gets")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    header = ["benchmark", "source steps", *options.methods, "RL²", "RL², 10 times the steps"]
    header += ["CPU seconds to learn", "GB", "ms a step"]
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for name in options.benchmarks:
        print(f"| {' | '.join(row(name, seeds, options.methods, options.rl2_seeds))} |", flush=True)


if __name__ == "__main__":
    main()
