"""The neural model: the return of a new task's episodes, beside the baselines and SAC or DQN.

Each result is kept under outputs/bench/neural, and a later call makes only those that are
missing. Delete that folder after a change to the method.
"""

import argparse
import json
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import mtrl
from mtrl.access.controller import ControllerActor
from mtrl.core.experience import RandomActor, return_of, transitions_of
from mtrl.evaluation.live import Greedy
from mtrl.experiment.family import build_family
from mtrl.methods import Online
from mtrl.models.neural.networks import training_discount
from mtrl.models.neural.planner import Controller, ControllerLevel
from tests.benchmarks.measure import ROOT, count
from tests.benchmarks.online import interval, kept, learn
from tests.benchmarks.stock import CurrentLoop

FOLDER = ROOT / "outputs/bench/neural"


def outside(make, horizon, steps, *overrides, sources=20):
    """A family of this folder, with so many `sources`, which get so many `steps` in all."""
    family = f"env=episodic env.make=tests.benchmarks.{make} env.horizon={horizon}"
    return [
        *family.split(),
        f"source.tasks={sources}",
        f"source.samples={steps // sources}",
        *overrides,
    ]


# Each is a family and its overrides.
BENCHMARKS = {
    "pendulum": ["env=pendulum"],
    "point_robot": ["env=point_robot"],
    "cheetah_vel": ["env=cheetah_vel"],
    "cheetah_vel_300k": ["env=cheetah_vel", "source.samples=7500"],
    "pendulum_described": ["env=pendulum", "env.describe=tests.benchmarks.stock.pendulum_body"],
    "acrobot": outside("stock.acrobot", 200, 60_000),
    "mountain_car": outside("stock.mountain_car", 200, 100_000),
    "lander": outside("stock.lander", 400, 200_000),
    "lava": outside(
        "stock.lava", 40, 200_000, "evaluation.source_tasks=20", "evaluation.episodes=2"
    ),
    "motor": outside("stock.motor", 200, 200_000),
    "motor_taught": outside(
        "stock.motor", 200, 200_000, "env.controller=tests.benchmarks.stock.CurrentLoop"
    ),
    "pixels": outside("pixels.Courier", 30, 60_000, sources=60),
}
# Each of these also gets a log of random actions, as long as a fifth of its sources' steps.
LOGGED = {f"{name}_logged": name for name in ("pendulum", "acrobot", "point_robot")}
BENCHMARKS |= {name: BENCHMARKS[plain] for name, plain in LOGGED.items()}
# How many targets and episodes each method gets. Those that train on a target get fewer targets.
METHODS = {"learned": (20, 2), "zero_shot": (20, 1), "random": (20, 1), "true_model": (20, 1)}
METHODS |= {"expert": (20, 2), "controller": (20, 1)}
# The families that have these three.
ONLY = {"true_model": "pendulum", "expert": "pixels", "controller": "motor"}
# Where the learned agent gets others. A search makes an episode slow, and there are few layouts.
LEARNED = {"lava": (10, 20), "motor": (10, 1), "cheetah_vel": (20, 1), "lander": (40, 1)}
LEARNED["motor_taught"] = LEARNED["motor"]
PEERS = {"scratch": (3, 10), "peer": (3, 10), "peer_pooled": (3, 10)}


class TrueSearch(Controller):
    """mtrl's search, with the pendulum's own equations in place of the model."""

    def __init__(self, control, vector, env):
        super().__init__(control, vector)
        self.env = env

    def estimate_returns(self, states, offsets, steps_left):
        env, units, discount = self.env, self.model.normalizer, self.actor_critic.discount
        cos, sin, speed = (states * units.observation_std + units.observation_mean).T
        angle, total = torch.atan2(sin, cos), 0.0
        for step, offset in enumerate(offsets):
            action = self.actor_critic.act(states, self.embedding, offsets=offset)
            torque = 2 * env.sign * action[:, 0]
            upright = (angle + np.pi) % (2 * np.pi) - np.pi
            cost = upright**2 + 0.1 * speed**2 + 0.001 * torque**2
            reward = (-cost - units.reward_mean) / units.reward_std
            total += discount**step * reward * (steps_left > step)
            pull = 15 / env.l * angle.sin() + 3 / (env.m * env.l**2) * torque
            speed = (speed + 0.05 * pull).clamp(-8, 8)
            angle = angle + 0.05 * speed
            states = units.states(torch.stack([angle.cos(), angle.sin(), speed], 1).float())
        ahead = self.actor_critic.value(states, self.embedding)
        return (total + discount ** len(offsets) * ahead * (steps_left > len(offsets))).float()


class Expert:
    """Asks the env, which knows its state and its task, for the best action."""

    def __init__(self, env):
        self.env = env

    def act(self, observation):
        return self.env.best_action()

    def observe(self, step):
        pass


def belief_of(knowledge, seed, prior=True, descriptor=None):
    learner = Online(prior=prior).learner(knowledge, knowledge.spec, "episodes")
    return learner.described(descriptor).belief(seed)


def told_the_truth(knowledge, tasks, task, env):
    """The deepest search on the true model. Its actor has the vector from an earlier episode."""
    agent = belief_of(knowledge, seed=0)
    tasks.episode(task, ("before",), agent)
    vector = agent.plan().levels[0].controller.vector
    search = TrueSearch(replace(knowledge.priors["neural"].control, depth=8), vector, env)
    return Greedy([ControllerLevel(search, left) for left in range(tasks.spec.horizon, 0, -1)])


def learn_from_sources(name, seed):
    folder, overrides = FOLDER / f"{name}-{seed}", BENCHMARKS[name]
    if name in LOGGED:
        plain = FOLDER / f"{LOGGED[name]}-{seed}"
        kept(plain, partial(learn_from_sources, LOGGED[name], seed))
        config, log = (
            json.loads((plain / "run.json").read_text())["config"],
            folder.with_suffix(".npz"),
        )
        np.savez(log, **random_log(config))
        overrides = [*overrides, f"source.logs={log}"]
    return learn(folder, overrides, seed)


def random_log(config):
    count, horizon = config["source"]["tasks"], config["env"]["horizon"]
    tasks = mtrl.LiveTasks(build_family(config), range(count), horizon, seed=config["seed"] + 1)
    steps = [[] for _ in range(count)]
    for task, own in enumerate(steps):
        while 5 * len(own) < config["source"]["samples"]:
            own += tasks.episode(
                task, (len(own),), RandomActor(tasks.spec, count * len(own) + task)
            )
    rows = transitions_of(steps)
    columns = {"task": rows.tasks, "episode": rows.episodes(horizon)[0], "obs": rows.observations}
    columns |= {"action": rows.actions, "reward": rows.rewards, "next_obs": rows.next_observations}
    return {
        name: each.numpy() for name, each in (columns | {"terminated": rows.terminated}).items()
    }


def play(name, method, seed):
    """The returns `[targets][episodes]`, how many terminated, and a step's mean milliseconds."""
    run = mtrl.load(FOLDER / f"{name}-{seed}", trust=True)
    knowledge, first = run.knowledge, run.config["source"]["tasks"]
    spec, (targets, episodes) = knowledge.spec, (METHODS | PEERS)[method]
    own_targets, own_episodes = LEARNED.get(name, METHODS["learned"])
    if method in METHODS:
        targets, episodes = own_targets, own_episodes if method == "learned" else episodes
    make = build_family(run.config)
    indices = range(first, first + targets)
    if method.startswith("peer"):
        from tests.benchmarks import deep_peers

        discount = training_discount(spec, knowledge.priors["neural"].model.config)
        saved, steps = None, run.results["cost"]["source"]
        if method == "peer_pooled":
            sources = [*map(make, range(first))]
            saved = deep_peers.pooled(sources, spec.horizon, steps, discount, seed)
        settings = (spec.horizon, episodes, discount, seed, saved)
        return {"returns": [deep_peers.returns(make(index), *settings) for index in indices]}
    tasks = mtrl.LiveTasks(
        make, indices, spec.horizon, seed=seed, purpose="target", describe=make.describe
    )

    def learned(task):
        return belief_of(knowledge, task, descriptor=tasks.descriptor(task))

    actor_for = {
        "learned": learned,
        "scratch": partial(belief_of, knowledge, prior=False),
        "zero_shot": lambda task: Greedy(learned(task).plan().levels),
        "random": partial(RandomActor, spec),
        "true_model": lambda task: told_the_truth(knowledge, tasks, task, make(indices[task])),
        "expert": lambda task: Expert(tasks.envs[indices[task]]),
        "controller": lambda task: ControllerActor(CurrentLoop, tasks.envs, indices[task]),
    }[method]
    found, ended, began = [], 0, time.process_time()
    for task in range(targets):
        actor = actor_for(task)
        played = [tasks.episode(task, (n,), actor) for n in range(episodes)]
        found.append([return_of(steps, 1) for steps in played])
        ended += sum(steps[-1].terminated for steps in played)
    step = 1e3 * (time.process_time() - began) / sum(tasks.queries)
    return {"returns": found, "ended": ended, "step": step}


def report(name, seeds, peer_seeds, asked):
    costs = [kept(FOLDER / f"{name}-{s}", partial(learn_from_sources, name, s)) for s in seeds]
    methods = [each for each in asked if name.startswith(ONLY.get(each, ""))]
    wanted = dict.fromkeys(methods, seeds)
    wanted |= dict.fromkeys(PEERS if peer_seeds and "300k" not in name else (), seeds[:peer_seeds])
    found = {
        method: [kept(FOLDER / f"{name}-{s}-{method}", partial(play, name, method, s)) for s in own]
        for method, own in wanted.items()
    }
    seconds, memory = (max(cost[key] for cost in costs) for key in ("seconds", "memory"))
    step = max(each["step"] for each in found["learned"])
    print(
        f"\n{name}: {costs[0]['steps']:,} source steps, at most {seconds:.0f} CPU seconds,", end=""
    )
    print(f" {memory:.1f} GB and {step:.1f} ms a step\n")
    for seed, cost, own in zip(seeds, costs, found["learned"], strict=True):
        source = json.loads((FOLDER / f"{name}-{seed}/results.json").read_text())["source"]
        means = ", ".join(f"{each:.4g}" for each in np.mean(own["returns"], 0))
        print(f"Seed {seed}: episodes {means}; ", end="")
        print(f"the sources' own policies {source['value']:.4g}, in {cost['seconds']:.0f} s\n")
    print("| method | episode 1 | episode 2 | episode 10 | terminated |\n|---|---|---|---|---|")
    for method, results in found.items():
        cells = [
            interval([{"scores": [own[n] for own in each["returns"]]} for each in results])
            if n < len(results[0]["returns"][0])
            else ""
            for n in (0, 1, 9)
        ]
        cells.append(", ".join(str(each["ended"]) for each in results if "ended" in each))
        print(f"| {' | '.join([method, *cells])} |", flush=True)
    if "true_model" in found:
        own, best, chance = (
            np.array([each["returns"] for each in found[method]])[..., 0].mean(1)
            for method in ("learned", "true_model", "random")
        )
        gaps = ((best - own) / (best - chance)).round(3)
        print(f"\nThe first episode's normalised gap, by seed: {gaps}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--benchmarks", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--seeds", type=count, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--peer-seeds", type=int, default=1, help="how many the peers get")
    parser.add_argument("--beside", nargs="*", choices=[*METHODS][1:], default=[*METHODS][1:])
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for name in options.benchmarks:
        report(name, seeds, options.peer_seeds, ["learned", *options.beside])


if __name__ == "__main__":
    main()
