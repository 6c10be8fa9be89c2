"""What a bound on queried tasks assumes, checked on the rehearsal's episodes of random actions.

Single queries can show neither fault: they have no past, and are made only in offered states.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mtrl.access.generative import Tasks
from mtrl.core.features import Scaling
from mtrl.linalg.distinct import fingerprints
from mtrl.linalg.sizes import by_chunks, spaced
from mtrl.rehearsal.checks import Steps, check_steps, number

# An outcome is predictable from so many standard errors, and this share of its deviation, on.
_LEAST_Z, _LEAST_SHARE = 4.5, 0.05
# So many offered states stand for all, and so many of each source's visited ones are compared.
_OFFERED, _VISITED = 2048, 128
# A state is never offered if it is so many times as far from the offered ones as any further draw,
# and in a continuum also so many standard deviations.
_FARTHER, _DEVIATIONS = 2.0, 0.5
# The largest share of the steps that may be taken in such states.
_MOST_UNOFFERED = 0.05
# In standard deviations: the distances of equal observations come out below this.
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Walk:
    """One source's episodes of random actions, whose states are their observations' fingerprints.

    Attributes:
        visited: `[S, ...]`, the observations at some of the steps.
    """

    steps: Steps
    visited: Tensor


class WalkRecorder:
    """Is shown each step of E episodes that run side by side. See `returns_of`."""

    def __init__(self, episodes: int, length: int) -> None:
        self._columns: list[Tensor] = []
        self._rewards: list[Tensor] = []
        self._visited: list[Tensor] = []
        self._kept = -(-_VISITED // length)
        self._episodes = torch.arange(episodes)

    def __call__(
        self, observations: Tensor, actions: Tensor, step: dict[str, Tensor], alive: Tensor
    ) -> None:
        states, entered = fingerprints(observations), fingerprints(step["observations"])
        times = torch.full_like(self._episodes, len(self._columns))
        columns = (self._episodes, times, states, actions, entered, step["terminated"].long())
        self._columns.append(torch.stack([each.cpu() for each in columns], 1)[alive.cpu()])
        self._rewards.append(step["rewards"][alive].cpu())
        self._visited.append(observations[: self._kept][alive[: self._kept]].cpu())

    def walk(self) -> Walk:
        table = torch.cat(self._columns)
        order = table[:, 0].argsort(stable=True)
        episodes, times, states, actions, entered, ended = table[order].numpy().T
        rewards, entered = torch.cat(self._rewards)[order].numpy(), np.where(ended, -1, entered)
        steps = Steps(np.zeros_like(times), episodes, times, states, actions, rewards, entered)
        return Walk(steps, spaced(torch.cat(self._visited), _VISITED).clone())


def check_walks(walks: Sequence[Walk], sources: Tasks) -> list[str]:
    """The doubts that the `walks` of some of the `sources` raise."""
    return _check_state(walks, sources.spec.level_dependent) + _check_offered(walks, sources)


def _check_state(walks: Sequence[Walk], level_dependent: bool) -> list[str]:
    """It can tell only where observations recur exactly."""
    column = {
        name: np.concatenate([vars(w.steps)[name] for w in walks]) for name in vars(walks[0].steps)
    }
    tasks = np.repeat(np.arange(len(walks)), [len(each.steps.times) for each in walks])
    column |= {
        "tasks": tasks,
        "episodes": number(tasks, column["episodes"]),
        "states": number(column["states"], column["times"] * level_dependent),
        "entered": number(column["entered"]),
    }
    return check_steps(Steps(**column), _LEAST_Z, _LEAST_SHARE)


def _check_offered(walks: Sequence[Walk], sources: Tasks) -> list[str]:
    drawn = sources.observations(sources.spec.stages, _OFFERED).flatten(1).cpu()
    scaling = Scaling.plain(drawn)
    offered = scaling(drawn).double()

    def distances(points: Tensor, others: Tensor) -> Tensor:
        return by_chunks(lambda part: torch.cdist(part, others).amin(1), points, 256)

    # How far a further draw can be from the others is what chance alone gives.
    chance = float(distances(offered[::8], offered[torch.arange(len(offered)) % 8 > 0]).max())
    visited = scaling(torch.cat([each.visited for each in walks]).flatten(1).float()).double()
    limit = max(_FARTHER * chance, _DEVIATIONS if chance > _ROUNDING else _ROUNDING)
    share = float((distances(visited, offered) > limit).float().mean())
    if share <= _MOST_UNOFFERED:
        return []
    return [
        f"Random actions spend {share:.0%} of their steps in states at which no query can be made; "
        "have the simulator's sample_state or states offer every state that a policy can reach"
    ]
