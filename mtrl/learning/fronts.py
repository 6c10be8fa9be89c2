"""`rehearse`, `explore` and `practise`: the source stage, from Python."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mtrl.access.episodic import LiveTasks
from mtrl.access.generative import Tasks
from mtrl.access.protocol import layout_of, unit_of
from mtrl.core.errors import InputError, check_int
from mtrl.core.protocols import Sampler
from mtrl.knowledge import Knowledge
from mtrl.learning.script import script_for
from mtrl.learning.stage import Recorder, SourceStage, rehearse_prior, trainers_for
from mtrl.methods.bayes import Bayes
from mtrl.methods.method import Method, check_method
from mtrl.models.base import Model, Sampling
from mtrl.models.choice import choose_model, named_model, reason_against_table
from mtrl.samplers import Variance
from mtrl.trainer import Trainer


def rehearse(
    sources: Tasks,
    budgets: int | Sequence[int] = 300,
    *,
    samples: int = 2000,
    trainer: Trainer | None = None,
    method: Method | None = None,
    sampler: Sampler | None = None,
    tasks: int | str = "auto",
    episodes: int | str = "auto",
    model: Model | str = "auto",
) -> Knowledge:
    """Learn from `sources`, and rehearse the transfer on some that the prior has not seen.

    With the result, `mtrl.transfer` gives each target a `gap_bound` and a `verdict`.

    Args:
        budgets: Those at which targets will be solved.
        samples: N, the pairs of each source.
        trainer: Learns the features. By default the rehearsal chooses their class.
        method: As for `mtrl.transfer`, like `sampler`.
        tasks: How many sources to hold out.
        episodes: The rollouts of each policy on each of those.
        model: As for `Trainer`, if none is given.

    Example:
        >>> import mtrl
        >>> from mtrl.envs import NoisyGrid
        >>> env = NoisyGrid(num_sources=40, num_targets=1, observation_dim=20, horizon=5)
        >>> knowledge = mtrl.rehearse(mtrl.Tasks(env, range(40)), 80, samples=400, tasks=9)
        >>> knowledge.rehearsal.forecast(80).normalized_gap < 0.1
        True
        >>> (solution,) = mtrl.transfer(knowledge, mtrl.Tasks(env, [40], purpose="target"), 80)
        >>> solution.gap_bound < 0.2
        True
    """
    if unit_of(sources) != Tasks.unit:
        raise InputError("A rehearsal queries its sources, so it needs mtrl.Tasks of a simulator.")
    spec = sources.spec
    method = check_method(method or Bayes())
    sampler = sampler or Variance()
    method.check(spec, sampler, calibrated=True)
    named = _named(model, trainer)
    chosen, _ = choose_model(named, spec, sources.unit)
    if chosen.unit != sources.unit:
        raise InputError(f"model={chosen.name} is rehearsed in episodes: use mtrl.explore.")
    queries = check_int("samples", samples) * len(spec.stages)
    script = script_for(
        sources, queries, _listed("budget", budgets), method, sampler, tasks, episodes
    )
    trainers = trainers_for(chosen, spec, trainer, sources.seed, named)
    stage = SourceStage(chosen, sources, trainers, Sampling(samples), script)
    return replace(stage.run().knowledge, layout=layout_of(sources))


def explore(
    sources: LiveTasks,
    samples: int = 2000,
    *,
    episodes: int = 10,
    trainer: Trainer | None = None,
    model: Model | str = "auto",
    on_progress: Callable[[Any], None] = lambda checkpoint: None,
) -> Knowledge:
    """Explore live `sources`, learn from their steps, and rehearse an agent on them.

    If a source raises an error, call this again with the same arguments. The episodes that the
    `sources` have finished are then not played again.

    Args:
        samples: The steps on each source. To choose a model, at most 240 more are taken in all.
        episodes: How many a new task will have. The neural model is rehearsed for two.
        trainer: Learns the features. By default their class is the cheapest that suits the steps.
            The neural model uses only its module, and the seed of the sources.
        model: As for `Trainer`, if none is given.
        on_progress: Is given each round's checkpoint, whose `figures` are its losses and returns.

    Example:
        >>> import mtrl
        >>> from mtrl.envs import grid_navi
        >>> knowledge = mtrl.explore(mtrl.LiveTasks(grid_navi, range(1), horizon=15), 300)
        >>> len(knowledge.priors["tabular"].counts.cells)
        25
    """
    if unit_of(sources) != LiveTasks.unit:
        raise InputError("The sources must be mtrl.LiveTasks. For a simulator, see mtrl.rehearse.")
    budgets = [check_int("episodes", episodes)]
    named = _named(model, trainer)
    if trainer is None:
        against = None if named else reason_against_table(sources, network=False)
        chosen, _ = choose_model(named, sources.spec, sources.unit, against)
    else:
        chosen = trainer.model_for(sources)
    trainers = trainers_for(chosen, sources.spec, trainer, sources.seed, named)
    with sources.resumable((repr(chosen), samples)) as tasks:
        stage = SourceStage(
            chosen,
            tasks,
            trainers,
            Sampling(samples),
            episodes=budgets,
            seed=sources.seed,
            recorder=Recorder(on_progress),
        )
        knowledge = replace(stage.run().knowledge, layout=sources.layout)
    if trainer is not None:
        trainer.knowledge = knowledge
        for warning in knowledge.priors[chosen.name].warnings():
            warnings.warn(warning, stacklevel=2)
    return knowledge


def practise(
    knowledge: Knowledge,
    episodes: int | Sequence[int] = 10,
    *,
    tasks: int | str = "auto",
    seed: int = 0,
    advance: Callable[[int, int], None] = lambda done, total: None,
) -> Knowledge:
    """`knowledge`, from sources of any kind, with an online agent's settings, forecast and bound.

    The neural model is rehearsed while it learns, and stays as it is.

    Args:
        episodes: The numbers of episodes that new tasks will have.
        tasks: How many sources to hold out. With only one source, nothing is rehearsed.
        advance: Is told how much of how much work is done.
    """
    budgets = _listed("episodes", episodes)
    return rehearse_prior(knowledge, budgets, tasks, seed, lambda _, *counts: advance(*counts))


def _named(model: Model | str, trainer: Trainer | None) -> Model | None:
    named = named_model(model)
    if trainer is not None and named is not None:
        raise InputError("A trainer and a model were given. Give the model to the trainer.")
    return named if trainer is None else trainer.model


def _listed(name: str, budgets: int | Sequence[int]) -> list[int]:
    listed = sorted(check_int(name, each) for each in np.atleast_1d(budgets).tolist())
    check_int("The number of budgets", len(listed))
    return listed
