"""One held-out source after another: solved as a target would be, and judged by rollouts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mtrl.access.generative import Tasks
from mtrl.core import ranks
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource, Sampler
from mtrl.core.simulator import States
from mtrl.data.reused import Reused
from mtrl.knowledge import Knowledge
from mtrl.learning.episodes import returns_of
from mtrl.learning.script import Script
from mtrl.methods.bayes import Bayes
from mtrl.methods.method import Method
from mtrl.models.linear.config import LinearConfig
from mtrl.models.linear.learning import learn_priors
from mtrl.models.linear.regret import Regret
from mtrl.rehearsal.bound import Calibration

# How many first states stand for those of a new task.
_STARTS = 64
_FEW_EPISODES = 16


@dataclass(frozen=True)
class Trial:
    """One held-out source, with E episodes of each policy from the same starts and noise.

    Attributes:
        returns: `[R, E]`, of the method's policy at each of the R budgets.
        regrets: What its belief said of each of those, if it has one.
        informed: `[2, E]`, of the two policies that know all of the source's own data: that of the
            belief, and that of Algorithm 1.
        promised: `[E]`, the value that the first of those gives each episode's start.
        random: `[E]`, of uniformly random actions.
    """

    returns: Tensor
    regrets: Sequence[Regret | None]
    informed: Tensor
    promised: Tensor
    random: Tensor


def first_states(sources: Tasks) -> Tensor:
    """Observations `[B, ...]` at which the sources' episodes start."""
    tasks = range(min(len(sources), _STARTS))
    return torch.cat([sources.starts(task, _STARTS // len(tasks)).observations for task in tasks])


def trials(
    knowledge: Knowledge,
    sources: Tasks,
    data: DataSource,
    script: Script,
    method: Method,
    sampler: Sampler,
    directed: bool = False,
) -> Iterator[Trial]:
    """The trial of each source that `script` holds out. `knowledge` is what `data` taught."""
    uncalibrated = Calibration(first_states(sources), directed)
    for number, fold in enumerate(script.folds):
        held = sources.some(fold, f"rehearsal {number}")
        rest = [task for task in range(len(sources)) if task not in fold]
        others = replace(
            knowledge,
            sources=[q.select(rest) for q in knowledge.sources],
            priors=learn_priors(knowledge.features, data, LinearConfig(), without=fold),
            calibration=uncalibrated,
        )
        # Each rank meets its own sources in turn, and makes no call before it needs the answer.
        own = range(len(fold))[ranks.rank() :: ranks.size()]
        found = _of_fold(knowledge, others, held, fold, own, data, script, method, sampler)
        yield from ranks.spread(next, [found] * len(fold))


def _of_fold(
    knowledge: Knowledge,
    others: Knowledge,
    held: Tasks,
    fold: Sequence[int],
    places: range,
    data: DataSource,
    script: Script,
    method: Method,
    sampler: Sampler,
) -> Iterator[Trial]:
    """The trials at these `places` of a `fold`, whose tasks are `held` out from the `others`."""
    spec, judge = data.spec, Bayes()
    start = judge.start(replace(others, calibration=None), held)
    paths = method.path(others, held.part(places), script.budgets, sampler)
    for place, path in zip(places, paths, strict=True):
        solutions, task = list(path), fold[place]
        own = Reused(spec, {h: data.transitions(h).of_tasks(task) for h in spec.stages})
        informed, starts = judge.fitted(start, own), held.starts(place, script.episodes)
        promised = informed.policy.levels[0](starts.observations)[0].cpu()
        policies = [each.policy for each in (*solutions, informed)]
        policies.append(knowledge.source_policy(task))
        returns = _returns(held, place, policies, starts).cpu()
        random = returns_of(held, place, _at_random(held, place), starts).cpu()
        regrets = [each.regret for each in solutions]
        yield Trial(returns[:-2], regrets, returns[-2:], promised, random)


def _returns(tasks: Tasks, task: int, policies: Sequence[Policy], starts: States) -> Tensor:
    """`[P, E]`. If the first few episodes show no chance at all, they stand for the others."""

    def play(own: States, part: str) -> Tensor:
        view = tasks.some([task], f"{part} episodes of {tasks.indices[task]}")
        return torch.stack([returns_of(view, 0, policy.act, own) for policy in policies])

    if len(starts) <= _FEW_EPISODES or (starts.observations != starts.observations[0]).any():
        return play(starts, "all")
    first = play(starts[:_FEW_EPISODES], "first")
    if (first == first[:, :1]).all():
        return first[:, :1].expand(-1, len(starts))
    return torch.cat([first, play(starts[_FEW_EPISODES:], "later")], dim=1)


def _at_random(tasks: Tasks, task: int) -> Callable[[Tensor, int], Tensor]:
    dice = tasks.generator("random policy", task)
    return lambda states, _: tasks.spec.actions.sample(len(states), dice).to(tasks.device)
