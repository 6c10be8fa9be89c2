"""Logs of uniformly random actions, by queries or by playing episodes."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import gymnasium
import numpy as np
import torch

from mtrl.access.episodic import LiveTasks
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError, check_int
from mtrl.core.experience import RandomActor, transitions_of
from mtrl.core.seeding import derive_seed
from mtrl.data import Schedule, Tasks
from mtrl.envs import as_gymnasium
from mtrl.experiment.config import Job
from mtrl.experiment.family import build_simulator, split_tasks
from mtrl.files import Log
from mtrl.samplers import Uniform

_MAX_STEPS = 1000


def from_family(
    job: Job, targets: bool, samples: int | None, episodes: int | None, max_steps: int | None
) -> Log:
    """The source tasks of the job's simulator, or its `targets`."""
    if job.access != "simulator":
        raise InputError("collect needs a simulator. Use --gymnasium to log an env.")
    simulator, seed = build_simulator(job.config, torch.device("cpu")), job.config["seed"]
    indices, spec = split_tasks(job.config, simulator)[targets], simulator.spec
    if not indices:
        key = "target.tasks" if targets else "source.tasks"
        raise InputError(f"{key} is 0; there must be at least 1 task to collect from.")
    names, purpose = tuple(map(str, indices)), f"collect {'target' if targets else 'source'}"
    if episodes is not None:
        limit = max_steps or simulator.episode_length or spec.horizon
        make = partial(as_gymnasium, simulator)
        with LiveTasks(make, indices, limit, 1.0, seed, purpose) as live:
            return play(live, episodes, spec.level_dependent)
    tasks = Tasks(simulator, indices, seed, purpose)
    data = Schedule().query(tasks, check_int("--samples", samples), Uniform(), source=True)
    stages = [data.transitions(stage) for stage in spec.stages]
    rows = Transitions.join(stages)
    levels = np.repeat(spec.stages, [len(stage) for stage in stages])
    restore = tasks.layout.preparation.restore
    return Log(
        rows.tasks.numpy(),
        names,
        restore(rows.observations.numpy()),
        rows.actions.numpy(),
        rows.rewards.numpy(),
        restore(rows.next_observations.numpy()),
        rows.terminated.numpy(),
        np.zeros(len(rows), bool),
        tasks.layout.centred_like(None),
        levels=levels if spec.level_dependent else None,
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
    with LiveTasks(envs.__getitem__, range(len(envs)), limit, 1.0, seed, "collect") as live:
        return play(live, episodes, levels=False)


def play(tasks: LiveTasks, episodes: int, levels: bool) -> Log:
    """So many `episodes` of each task, under random legal actions, numbered as the env does."""
    actors = [RandomActor(tasks.spec, derive_seed(tasks.seed, index)) for index in tasks.indices]
    played = [
        [tasks.episode(task, (episode,), actor) for episode in range(episodes)]
        for task, actor in enumerate(actors)
    ]
    rows = transitions_of([[*chain(*of_task)] for of_task in played])
    lengths = [len(steps) for steps in chain(*played)]
    last = np.array([step.last for steps in chain(*played) for step in steps])
    restore = tasks.layout.preparation.restore
    layout = tasks.layout.centred_like(None)
    return Log(
        tasks=rows.tasks.numpy(),
        task_names=tuple(map(str, tasks.indices)),
        observations=restore(rows.observations.numpy()),
        actions=rows.actions.numpy() + layout.first_action,
        rewards=rows.rewards.numpy(),
        next_observations=restore(rows.next_observations.numpy()),
        terminated=rows.terminated.numpy(),
        truncated=last & ~rows.terminated.numpy(),
        layout=layout,
        episodes=np.repeat(np.arange(len(lengths)), lengths),
        levels=np.concatenate([np.arange(1, n + 1) for n in lengths]) if levels else None,
    )
