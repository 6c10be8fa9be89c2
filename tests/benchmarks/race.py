"""The CPU time from nothing to a good mean return on ten new tasks, beside Stable-Baselines3.

mtrl's time is that of its sources and of its episodes on the targets. A peer learns each target
from scratch, or fine-tunes a policy that has had as many source steps as mtrl. It is scored without
its exploration noise, in no time, and keeps each target's best score. All of that favours the peer.
Results are kept under outputs/bench/neural, whose runs this shares.
"""

import argparse
import io
import sys
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import mtrl
from mtrl.core.experience import return_of
from mtrl.experiment.family import build_family
from mtrl.models.neural.networks import training_discount
from tests.benchmarks.deep_peers import Pooled, as_vectors, peer_for
from tests.benchmarks.measure import count, timed
from tests.benchmarks.neural import FOLDER, belief_of, learn_from_sources
from tests.benchmarks.online import kept

GOALS = {"lander": 200, "cheetah_vel": -40}
TARGETS, EPISODES = 10, 5
# A peer is stopped at this multiple of mtrl's time.
PATIENCE = 5
# The RL Zoo's settings for LunarLander, which have 16 envs.
PPO_SETTINGS = {"n_steps": 1024, "n_epochs": 4, "gae_lambda": 0.98, "gamma": 0.999}
PPO_SETTINGS |= {"ent_coef": 0.01, "device": "cpu"}
RECIPES = {
    "lander": ["DQN", "DQN fine-tuned", "PPO", "PPO fine-tuned"],
    "cheetah_vel": ["SAC", "SAC fine-tuned"],
}
# The envs that each steps at once, and the steps between two scores.
ENVS, STEPS = {"PPO": 16}, {"PPO": 32_768, "DQN": 10_000, "SAC": 2000}


def own_curve(run, seconds):
    """Pairs of the CPU seconds so far and the mean return, for each episode on the targets."""
    first, seed, curve = run.config["source"]["tasks"], run.config["seed"], []
    indices, horizon = range(first, first + TARGETS), run.knowledge.spec.horizon
    tasks = mtrl.LiveTasks(build_family(run.config), indices, horizon, seed=seed, purpose="target")
    beliefs = [belief_of(run.knowledge, task) for task in range(TARGETS)]
    for episode in range(EPISODES):
        played = [timed(tasks.episode, task, (episode,), own) for task, own in enumerate(beliefs)]
        seconds += sum(time.cpu for _, time in played)
        curve.append((seconds, fmean(return_of(steps, 1) for steps, _ in played)))
    return curve


def peer_curve(run, recipe, targets, goal, limit):
    """Likewise. The time on so many `targets` is scaled up to that of all ten."""
    first, seed, spec = run.config["source"]["tasks"], run.config["seed"], run.knowledge.spec
    make, name = build_family(run.config), recipe.split()[0]

    def envs_of(tasks, copies):
        def env():
            return as_vectors(Pooled([*map(make, tasks)]), spec.horizon)

        return VecMonitor(DummyVecEnv([env] * copies))

    kind, settings = PPO, PPO_SETTINGS
    if name != "PPO":
        kind, settings = peer_for(make(0))
        discount = training_discount(spec, run.knowledge.priors["neural"].model.config)
        settings = settings | {"gamma": discount, "train_freq": 2}
    copies, indices = ENVS.get(name, 1), range(first, first + targets)
    envs, seconds = [envs_of([index], copies) for index in indices], 0.0
    if recipe == name:
        peers = [kind("MlpPolicy", env, seed=seed, **settings) for env in envs]
    else:
        pooled = kind("MlpPolicy", envs_of(range(first), copies), seed=seed, **settings)
        seconds = timed(pooled.learn, run.results["cost"]["source"])[1].cpu
        pooled.save(saved := io.BytesIO())
        peers = [kind.load(io.BytesIO(saved.getvalue()), env, learning_starts=0) for env in envs]
    judges, best, curve = [envs_of([index], 5) for index in indices], -np.inf, []
    while True:
        scores = [evaluate_policy(*each, 5)[0] for each in zip(peers, judges, strict=True)]
        best = np.maximum(best, scores)
        curve.append((seconds, fmean(best)))
        if fmean(best) >= goal or seconds >= limit:
            return curve
        for peer in peers:
            learn = partial(peer.learn, STEPS[name], reset_num_timesteps=False)
            seconds += timed(learn)[1].cpu * TARGETS / targets


def finish(curve, goal):
    """The first pair that reaches the `goal`, or else the last time with the best return."""
    missed = curve[-1][0], max(score for _, score in curve)
    return next((each for each in curve if each[1] >= goal), missed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--benchmarks", nargs="+", choices=GOALS, default=list(GOALS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peer-targets", type=count, default=TARGETS, help="fewer are quicker")
    options = parser.parse_args()
    for name in options.benchmarks:
        stem, goal, targets = f"{name}-{options.seed}", GOALS[name], options.peer_targets
        cost = kept(FOLDER / stem, partial(learn_from_sources, name, options.seed))
        run = mtrl.load(FOLDER / stem, trust=True)
        curve = kept(FOLDER / f"{stem}-race", partial(own_curve, run, cost["seconds"]))
        own, score = finish(curve, goal)
        print(f"\n{name}, to a return of {goal}\n\n- mtrl: {score:.1f} in {own:.0f} s", flush=True)
        for recipe in RECIPES[name]:
            race = partial(peer_curve, run, recipe, targets, goal, PATIENCE * own)
            seconds, score = finish(kept(FOLDER / f"{stem}-race-{recipe}-{targets}", race), goal)
            print(f"- {recipe}: {score:.1f} in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
