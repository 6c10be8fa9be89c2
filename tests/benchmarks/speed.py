"""The neural model's updates beside Stable-Baselines3's, its steps, and whole short commands."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import mtrl
from mtrl.models import NeuralModel
from mtrl.models.neural.collection import Collection, Quota
from mtrl.models.neural.training import learner_of, train_actor_critic
from tests.benchmarks import stock
from tests.benchmarks.measure import timed

FAMILIES = {"DQN": stock.acrobot, "SAC": mtrl.envs.pendulum}
HORIZON, SOURCES, UPDATES = 200, 10, 1000
COMMANDS = {
    "bare": "",
    "GridNavi": "env=grid_navi",
    "a dozen states at H = 200": "env=episodic env.make=tests.benchmarks.stock.dozen "
    "env.horizon=200 source.tasks=10 target.tasks=3",
}


def peer_update(name, env, config):
    """The CPU seconds of one, at mtrl's widths and batch."""
    import stable_baselines3
    from stable_baselines3.common.logger import Logger

    width, batch = config.actor_critic_width, config.td_batch_size
    if name == "DQN":
        width, batch = config.q_width, config.q_batch_size
    settings = {"policy_kwargs": {"net_arch": [width] * 2}, "learning_starts": 2000}
    peer = getattr(stable_baselines3, name)("MlpPolicy", env, device="cpu", **settings).learn(2000)
    peer.set_logger(Logger(None, []))
    return timed(peer.train, UPDATES, batch)[1].cpu / UPDATES


def env_step(env, steps=4000):
    actions = [env.action_space.sample() for _ in range(steps)]

    def play():
        for number, action in enumerate(actions):
            if not number % HORIZON:
                env.reset()
            env.step(action)

    return timed(play)[1].cpu / steps


def neural(name):
    make = FAMILIES[name]
    brief = NeuralModel(min_updates=50, q_update_ratio=0.0, td_update_ratio=0.0, history=False)
    sources = mtrl.LiveTasks(make, range(SOURCES), HORIZON)
    knowledge = mtrl.explore(sources, 2 * HORIZON, model=brief)
    control = replace(knowledge.priors["neural"].control, depth=0)
    config, steps = control.config, Collection(sources, range(SOURCES), None, control.config)
    _, collecting = timed(list, steps.collect(control, SOURCES, Quota(1000, 1000)))
    learner, rows = learner_of(control.actor_critic, config), steps.encoded(control)

    def train():
        followed = steps.kept.on_policy
        vectors = control.prior.vectors
        train_actor_critic(learner, control, vectors, rows, UPDATES, live=True, on_policy=followed)

    own = timed(train)[1].cpu / UPDATES
    peer = peer_update(name, gymnasium.wrappers.TimeLimit(make(0), HORIZON), config)
    knowledge.priors["neural"].control = control
    agent, env, spent = mtrl.Agent(knowledge), make(SOURCES), []
    seen, _ = env.reset(seed=0)
    for _ in range(HORIZON - 1):
        action, acting = timed(agent.act, seen)
        following, reward, *_ = env.step(action)
        spent.append((acting + timed(agent.observe, seen, action, reward, following, False)[1]).cpu)
        seen = following
    beyond = collecting.cpu / len(steps) - env_step(make(0))
    print(f"{name}: {1 / own:.0f} updates a second, and {1 / peer:.0f} in Stable-Baselines3.")
    print(f"  A source's step takes {1e3 * beyond:.2f} ms beyond the env's own time,")
    print(f"  and an agent's {1e3 * np.mean(spent):.2f} ms without a search.", flush=True)


def seconds(arguments, copies=1):
    """The wall time of so many runs side by side, with no variable set for their threads."""
    variables = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    with tempfile.TemporaryDirectory() as folder:
        command, began = [sys.executable, "-m", "mtrl", *arguments.split()], time.perf_counter()
        runs = [
            subprocess.Popen(
                [*command, f"hydra.run.dir={folder}/{n}"], env=variables, stdout=subprocess.DEVNULL
            )
            for n in range(copies)
        ]
        if any(run.wait() for run in runs):
            sys.exit(f"mtrl {arguments} failed.")
        return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["neural", "commands"])
    only = parser.parse_args().only
    torch.set_num_threads(1)
    for name in FAMILIES if only != "commands" else ():
        neural(name)
    for name, arguments in COMMANDS.items() if only != "neural" else ():
        print(f"{name}: {seconds(arguments):.1f} s", flush=True)
    if only != "neural":
        print(f"two bare runs side by side: {seconds('', copies=2):.1f} s")


if __name__ == "__main__":
    main()
