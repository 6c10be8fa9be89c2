"""Logs of uniformly random actions, by queries or by playing episodes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
import torch

from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError
from mtrl.core.seeding import derive_seed
from mtrl.data import Tasks
from mtrl.envs import as_gymnasium
from mtrl.experiment.config import Job
from mtrl.experiment.environment import build_simulator, split_tasks
from mtrl.files import Layout, Log
from mtrl.trainer import source_data

_MAX_STEPS = 1000


def from_family(
    job: Job, targets: bool, samples: int | None, episodes: int | None, max_steps: int | None
) -> Log:
    """The source tasks of the job's simulator, or its `targets`."""
    if job.logged:
        raise InputError("env is logged; collect needs a simulator.")
    simulator, seed = build_simulator(job.config, torch.device("cpu")), job.config["seed"]
    indices, spec = split_tasks(job.config, simulator)[targets], simulator.spec
    if not indices:
        key = "target.tasks" if targets else "source.tasks"
        raise InputError(f"{key} is 0; there must be at least 1 task to collect from.")
    names, purpose = tuple(map(str, indices)), f"collect {'target' if targets else 'source'}"
    if episodes is not None:
        envs = (as_gymnasium(simulator, task) for task in indices)
        limit = max_steps or simulator.episode_length or spec.horizon
        return play(envs, names, episodes, limit, derive_seed(seed, purpose), spec.level_dependent)
    data = source_data(Tasks(simulator, indices, seed, purpose), samples, None, None)
    stages = [data.transitions(stage) for stage in spec.stages]
    rows = Transitions.join(stages)
    return Log(
        rows.tasks.numpy(),
        names,
        rows.observations.numpy(),
        rows.actions.numpy(),
        rows.rewards.numpy(),
        rows.next_observations.numpy(),
        rows.terminated.numpy(),
        np.zeros(len(rows), bool),
        Layout.plain(spec.observation_shape, spec.num_actions, spec.box),
        levels=np.repeat(spec.stages, [len(stage) for stage in stages])
        if spec.level_dependent
        else None,
    )


def from_gymnasium(
    env_id: str, tasks: Sequence[Mapping[str, Any]], episodes: int, max_steps: int | None, seed: int
) -> Log:
    """One task for each set of keyword arguments of a registered env."""
    try:
        envs = [
            gymnasium.make(env_id, max_episode_steps=max_steps, **arguments) for arguments in tasks
        ]
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"Gymnasium cannot make {env_id} with {list(tasks)}. {cause}") from error
    limit = (envs[0].spec and envs[0].spec.max_episode_steps) or _MAX_STEPS
    return play(envs, tuple(map(str, range(len(envs)))), episodes, limit, seed, levels=False)


def play(
    envs: Iterable[gymnasium.Env[Any, Any]],
    names: tuple[str, ...],
    episodes: int,
    limit: int,
    seed: int,
    levels: bool,
) -> Log:
    """Play each env through `reset` and `step` alone, for at most `limit` steps an episode."""
    steps, layouts = [], []
    for task, env in enumerate(envs):
        layout = Layout.from_space(env.observation_space, env.action_space)
        layouts.append(layout)
        if layout != layouts[0]:
            raise InputError(
                f"Task {names[task]} has other spaces than task {names[0]}; tasks must share them."
            )
        rng = np.random.default_rng(derive_seed(seed, task))
        with closing(env):
            for episode in range(task * episodes, (task + 1) * episodes):
                observation, info = env.reset(seed=int(rng.integers(2**31)))
                state = layout.encode_one(observation)
                for level in range(1, limit + 1):
                    mask = layout.mask_of(observation, info.get("action_mask"))
                    taken = layout.env_action(_random_action(layout, mask, rng))
                    action = layout.own_action(taken) if layout.box else taken
                    observation, reward, ended, cut, info = env.step(taken)
                    entered = layout.encode_one(observation)
                    cut = (cut or level == limit) and not ended
                    outcome = (float(reward), entered, bool(ended), bool(cut))
                    steps.append((task, state, action, *outcome, episode, level))
                    state = entered
                    if ended or cut:
                        break
    tasks, *transitions, numbers, times = map(np.array, zip(*steps, strict=True))
    states, actions, rewards, entered, ended_at, cut_at = transitions
    outcomes = (rewards, entered, ended_at, cut_at)
    return Log(
        tasks, names, states, actions, *outcomes, layouts[0], numbers, times if levels else None
    )


def _random_action(layout: Layout, mask: np.ndarray | None, rng: np.random.Generator) -> Any:
    if layout.box is not None:
        return rng.uniform(layout.box.low, layout.box.high)
    legal = np.arange(layout.num_actions) if mask is None else np.flatnonzero(mask)
    if not len(legal):
        raise InputError("The env's action mask allows no action, but the episode has not ended.")
    return int(legal[rng.integers(len(legal))])
