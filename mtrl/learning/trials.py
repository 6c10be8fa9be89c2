"""One held-out source after another: solved as a target would be, and judged by rollouts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mtrl.access.generative import Tasks
from mtrl.core import ranks
from mtrl.core.belief import Regret
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource
from mtrl.core.simulator import States
from mtrl.data.reused import Reused
from mtrl.knowledge import Knowledge
from mtrl.learning.checks import Walk, WalkRecorder
from mtrl.learning.episodes import returns_of
from mtrl.learning.script import Script
from mtrl.methods.bayes import Bayes
from mtrl.methods.method import threads_for
from mtrl.rehearsal.bound import Calibration
from mtrl.rehearsal.record import Rehearsal

# How many first states stand for those of a new task.
_STARTS = 64
_FEW_EPISODES = 16


@dataclass(frozen=True)
class Trial:
    """One held-out source, with E episodes of each policy from the same starts and noise.

    Attributes:
        returns: `[R, E]`, of the method's policy at each of the R budgets.
        regrets: What its belief said of each of those, if it has one.
        evidence: Its log evidence for each row at each of those, likewise.
        informed: `[2, E]`, of the two policies that know all of the source's own data: that of the
            belief, and that of Algorithm 1.
        promised: `[E]`, the value that the first of those gives each episode's start.
        random: `[E]`, of uniformly random actions.
        walk: The steps of those.
    """

    returns: Tensor
    regrets: Sequence[Regret | None]
    evidence: Sequence[float | None]
    informed: Tensor
    promised: Tensor
    random: Tensor
    walk: Walk | None = None


def first_states(sources: Tasks) -> Tensor:
    """Observations `[B, ...]` at which the sources' episodes start."""
    tasks = range(min(len(sources), _STARTS))
    return torch.cat([sources.starts(task, _STARTS // len(tasks)).observations for task in tasks])


def play_trials(
    knowledge: Knowledge, sources: Tasks, data: DataSource, script: Script, directed: bool
) -> Iterator[Trial]:
    """The trial of each source that `script` holds out. `knowledge` is what `data` taught."""
    pending = Rehearsal.pending({"directed": directed}, Calibration(first_states(sources)))

    def following(trials: Iterator[Trial]) -> Trial:
        with threads_for(knowledge, sources, max(script.budgets)):
            return next(trials)

    for number, fold in enumerate(script.folds):
        held = sources.some(fold, f"rehearsal {number}")
        prior = knowledge.prior_for(sources.unit).without(fold)
        prior.complete()
        others = knowledge.with_prior(prior, pending)
        # Each rank meets its own sources in turn, and makes no call before it needs the answer.
        places = range(len(fold))[ranks.rank() :: ranks.size()]
        trials = _of_fold(knowledge, others, held, fold, places, data, script)
        yield from ranks.spread(following, [trials] * len(fold))


def _of_fold(
    knowledge: Knowledge,
    others: Knowledge,
    held: Tasks,
    fold: Sequence[int],
    places: range,
    data: DataSource,
    script: Script,
) -> Iterator[Trial]:
    """The trials at these `places` of a `fold`, whose tasks are `held` out from the `others`."""
    spec, bayes = data.spec, Bayes()
    start = bayes.start(replace(others, rehearsals={}), held)
    paths = script.method.path(others, held.part(places), script.budgets, script.sampler)
    for place, path in zip(places, paths, strict=True):
        solutions, task = list(path), fold[place]
        rows = {stage: data.transitions(stage).of_tasks(task) for stage in spec.stages}
        informed = bayes.fitted(start, Reused(spec, rows))
        starts = held.starts(place, script.episodes)
        promised = informed.policy.levels[0](starts.observations)[0].cpu()
        policies = [each.policy for each in (*solutions, informed)]
        policies.append(knowledge.source_policy(task))
        returns = _returns(held, place, policies, starts).cpu()
        recorder = WalkRecorder(len(starts), held.episode_length or spec.horizon)
        random = returns_of(held, place, _at_random(held, place), starts, recorder).cpu()
        regrets = [each.regret for each in solutions]
        evidence = [each.evidence for each in solutions]
        yield Trial(
            returns[:-2], regrets, evidence, returns[-2:], promised, random, recorder.walk()
        )


def _returns(tasks: Tasks, task: int, policies: Sequence[Policy], starts: States) -> Tensor:
    """`[P, E]`. If the first few episodes show no chance at all, they stand for the others."""

    def play(some: States, part: str) -> Tensor:
        view = tasks.some([task], f"{part} episodes of {tasks.indices[task]}")
        return torch.stack([returns_of(view, 0, _greedy(policy), some) for policy in policies])

    if len(starts) <= _FEW_EPISODES or (starts.observations != starts.observations[0]).any():
        return play(starts, "all")
    first = play(starts[:_FEW_EPISODES], "first")
    if (first == first[:, :1]).all():
        return first[:, :1].expand(-1, len(starts))
    return torch.cat([first, play(starts[_FEW_EPISODES:], "later")], dim=1)


def _greedy(policy: Policy) -> Callable[[Tensor, int], Tensor]:
    """The policy on the learner's own observations, which are centred already."""
    return lambda observations, level: policy.levels[level - 1].act(observations)


def _at_random(tasks: Tasks, task: int) -> Callable[[Tensor, int], Tensor]:
    dice = tasks.generator("random policy", task)
    return lambda states, _: tasks.spec.actions.sample(len(states), dice).to(tasks.device)
