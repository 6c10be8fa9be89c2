"""Rehearses the agent for continuous actions on live sources that nothing has been learned from.

Each held-out source is played from one start: once at random, and for a few episodes each by an
agent that searches and by one that does not. These steps are part of that source's samples.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from mtrl.access.episodic import Actor, Experience, LiveTasks, return_of
from mtrl.core.box import Box
from mtrl.core.errors import InputError, check_int
from mtrl.core.seeding import derive_seed, stream
from mtrl.models.neural.belief import Adapter
from mtrl.models.neural.planner import TrainedControl
from mtrl.rehearsal.folds import evenly_spaced
from mtrl.rehearsal.record import OWN, Rehearsal

_TASKS, _EPISODES = 6, 3
# A random episode, and two of each agent.
FEWEST_EPISODES = 5


def held_out(sources: int, samples: int, horizon: int, wanted: int | str) -> list[int]:
    """Evenly spaced sources. By default there are none where too few steps or sources are left."""
    affordable = samples >= FEWEST_EPISODES * horizon
    if wanted == "auto":
        wanted = min(max(round(sources / 6), 1), _TASKS) if affordable and sources > 2 else 0
    count = check_int("rehearsal.tasks (a number, or auto)", wanted, 0, sources // 2)
    if count and not affordable:
        raise InputError(
            f"A rehearsal takes {FEWEST_EPISODES} episodes of a source, so source.samples must be "
            f"at least {FEWEST_EPISODES * horizon:,}; it is {samples:,}."
        )
    return evenly_spaced(count, sources)


def rehearse_control(
    control: TrainedControl, sources: LiveTasks, held: Sequence[int], samples: int
) -> tuple[int, Rehearsal | None, list[list[Experience]]]:
    """The better depth of search, how the agent fared with it, and each source's steps.

    The return of an episode stands for the value of the policy that the earlier ones gave.
    """
    spec, depths, strange = sources.spec, (0, control.depth), 0
    assert spec.box is not None
    episodes = min((samples // spec.horizon - 1) // 2, _EPISODES)
    steps: list[list[Experience]] = [[] for _ in held]

    def play(place: int, actor: Actor, name: str) -> float:
        # A section of its own keeps the seed of the reset, and so the start, the same.
        episode = sources.open(section=f"{name}/").episode(held[place], (-1,), actor, spec.horizon)
        steps[place] += episode
        return return_of(episode, spec.discount) if episode[-1].last else np.nan

    chance, returns = np.zeros(len(held)), np.zeros((2, len(held), episodes))
    for place, task in enumerate(held):
        seed = derive_seed(sources.seed, "rehearsal", sources.indices[task])
        chance[place] = play(place, RandomActor(spec.box, seed), "chance")
        for kind, depth in enumerate(depths):
            agent = Adapter(spec, replace(control, depth=depth), seed=seed)
            returns[kind, place] = [play(place, agent, f"{kind}/{n}") for n in range(episodes)]
        strange += agent.out_of_distribution
    # An interruption may have cut off an episode, whose source then cannot be compared.
    whole = np.isfinite(chance + returns.sum((0, 2)))
    if not whole.any():
        return control.depth, None, steps
    chance, returns = chance[whole], returns[:, whole]
    best = np.maximum(returns.max((0, 2)), chance)
    unsolved = best - chance <= 1e-3 * np.maximum(abs(best), abs(chance))
    kind = int(returns.sum((1, 2)).argmax())
    gaps = (best[:, None] - returns[kind]) / np.where(unsolved, 1, best - chance)[:, None]
    gaps = np.where(unsolved[:, None], 1.0, gaps.clip(max=1))[:, 1:]
    tried = {
        f"depth {depth}": float(own.mean()) for depth, own in zip(depths, returns, strict=True)
    }
    warnings = _advice(int(unsolved.sum()), strange, len(held))
    budgets = list(range(1, episodes))
    return depths[kind], Rehearsal(budgets, torch.from_numpy(gaps), OWN, tried, warnings), steps


class RandomActor:
    """The uniformly random policy."""

    def __init__(self, box: Box, seed: int) -> None:
        self._box, self._generator = box, stream(seed)

    def act(self, observation: np.ndarray) -> np.ndarray:
        return self._box.sample(1, self._generator)[0].double().numpy()

    def observe(self, step: Experience) -> None:
        pass


def _advice(unsolved: int, strange: int, count: int) -> list[str]:
    found = []
    if 4 * unsolved >= count:
        found.append(
            f"On {unsolved} of {count} held-out sources, the agent did no better than random "
            "actions. Raise source.samples, or check that env.horizon lets it reach a reward."
        )
    if 2 * strange >= count:
        found.append(
            f"The sources say too little about each other: {strange} of {count} held-out ones were "
            "unlike all the rest. Add source tasks."
        )
    return found
