"""Learns a family with continuous actions in rounds, from live sources or from fixed data.

With live sources a round collects steps by the actor as it improves, and then fits the model
anew. Some sources sit out until the last round. Just before it the agent is rehearsed on them.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
from torch import nn

from mtrl.access.episodic import LiveTasks
from mtrl.core.batches import Transitions
from mtrl.core.errors import check_int, check_memory
from mtrl.core.protocols import Advance, silent
from mtrl.core.seeding import seeded_globally
from mtrl.core.simulator import Spec
from mtrl.models.neural.collection import Collected, Collection
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.planner import TrainedControl
from mtrl.models.neural.temporal_difference import TemporalDifference
from mtrl.models.neural.training import (
    choose_depth,
    fit_model_and_prior,
    learner_of,
    train_actor_critic,
)
from mtrl.models.neural.trials import SearchTrials, held_out
from mtrl.rehearsal.driver import rehearse
from mtrl.rehearsal.record import Rehearsal
from mtrl.representations.checks import check_module


@dataclass(frozen=True, eq=False)
class Round:
    """All that learning needs to go on after `step` of its `steps` rounds.

    Attributes:
        collected: The live sources' steps so far.
        figures: This round's losses and mean return, by their tags in TensorBoard.
    """

    step: int
    steps: int
    control: TrainedControl
    collected: Collected | None
    figures: Mapping[str, float]
    rehearsal: Rehearsal | None = None

    levels = ()

    @property
    def position(self) -> int:
        return len(self.collected.rows) if self.collected else self.step


def td_update_ratio(spec: Spec, config: NeuralConfig) -> float:
    """SAC's updates for each step. A larger body takes more to learn."""
    dims = math.prod(spec.observation_shape) + spec.num_actions
    ratio = config.td_update_ratio + config.td_update_ratio_per_dim * dims
    return min(ratio, config.max_td_update_ratio)


def fixed_rounds(
    module: nn.Module,
    spec: Spec,
    rows: Transitions,
    seed: int,
    config: NeuralConfig,
    resume: Round | None = None,
) -> Iterator[Round]:
    """Learn from `rows` alone. The actor keeps close to their actions, and nothing is imagined."""
    check_module(module, spec)
    rounds = config.offline_rounds
    size = min(len(rows), config.offline_max_steps) / rounds
    model_updates = max(round(config.model_update_ratio * size), config.min_updates)
    td_updates = max(round(td_update_ratio(spec, config) * size), config.min_updates)
    control = resume.control if resume else None
    for step in range(resume.step if resume else 0, rounds):
        with seeded_globally(seed, "round", step):
            earlier = control or module
            control, losses = fit_model_and_prior(earlier, spec, rows, model_updates, config)
            vectors = control.prior.vectors
            learner = learner_of(control.actor_critic, config, config.imitation_weight)
            train_actor_critic(
                learner, control, vectors, rows, td_updates, anneal=step + 1 == rounds
            )
        depth = choose_depth(control.model, vectors, rows, spec.horizon, config)
        control = replace(control, actor_critic=learner.networks, depth=depth)
        yield Round(step + 1, rounds, control, None, _loss_figures(losses, learner))


class LiveRounds:
    """Spends `samples` steps on each of the `sources`, the rehearsal's included.

    Args:
        module: The untrained φ.
        rehearsed: How many sources to hold out for the rehearsal, or "auto".
        advance: Is told how many of all steps have been taken and learned from.
    """

    def __init__(
        self,
        module: nn.Module,
        sources: LiveTasks,
        samples: int,
        config: NeuralConfig,
        rehearsed: int | str = "auto",
        advance: Advance = silent,
    ) -> None:
        spec = sources.spec
        check_module(module, spec)
        self._module = module
        self._sources = sources
        self._spec = spec
        self._samples = check_int("source.samples", samples)
        self._config = config
        self._advance = advance
        size = 60 * math.prod(spec.observation_shape) + 30 * spec.num_actions
        check_memory("The sources' steps", size * samples * len(sources), "Lower source.samples.")
        self._held = held_out(len(sources), samples, spec.horizon, rehearsed)
        # Rows and vectors number the sources in this order, so that the held-out ones can join.
        self._order = [t for t in range(len(sources)) if t not in self._held] + self._held
        episodes = samples // spec.horizon
        self._rounds = min(max(episodes, config.min_rounds), config.max_rounds, samples)

    def run(self, resume: Round | None = None) -> Iterator[Round]:
        config, horizon = self._config, self._spec.horizon
        steps = Collection(self._sources, self._order, resume.collected if resume else None, config)
        control = replace(resume.control, config=config) if resume else None
        rehearsal = resume.rehearsal if resume else None
        for step in range(resume.step + 1 if resume else 1, self._rounds + 1):
            with seeded_globally(self._sources.seed, "round", step):
                if step == self._rounds and control and self._held:
                    control, rehearsal = self._rehearse(control, steps)
                trained, figures = self._run_round(control, steps, step)
            vectors = trained.prior.vectors
            if control and rehearsal:
                depth = control.depth
                trained = replace(trained, held_out_misfit=control.held_out_misfit)
            else:
                depth = choose_depth(trained.model, vectors, steps.kept.rows, horizon, config)
            if step == self._rounds:
                vectors = vectors[np.argsort(self._order)]
            control = replace(trained, prior=replace(trained.prior, vectors=vectors), depth=depth)
            yield Round(step, self._rounds, control, steps.kept, figures, rehearsal)

    def _rehearse(
        self, control: TrainedControl, steps: Collection
    ) -> tuple[TrainedControl, Rehearsal]:
        """`control` with the better depth of search, and with the held-out sources joined."""
        trials = SearchTrials(control, self._sources, self._held, self._samples)
        rehearsal = rehearse(trials, silent)
        steps.add(dict(enumerate(trials.steps, len(self._order) - len(self._held))))
        joined, _ = self._fit_model(control, steps.kept, self._config.min_updates)
        depth = rehearsal.settings["depth"]
        return replace(joined, depth=depth, held_out_misfit=max(trials.misfits)), rehearsal

    def _run_round(
        self, control: TrainedControl | None, steps: Collection, step: int
    ) -> tuple[TrainedControl, dict[str, float]]:
        """Collect this round's steps while SAC learns from them, and fit the model anew."""
        config = self._config
        last = step == self._rounds
        before = len(steps)
        ratio = td_update_ratio(self._spec, config)
        learner = learner_of(control.actor_critic, config) if control else None
        guide = replace(control, actor_critic=learner.networks) if control and learner else None
        tasks = len(self._order) if last else len(self._order) - len(self._held)
        for count in steps.collect(guide, tasks, *self._quota(step)):
            if control and learner:
                self._train(learner, control, steps.kept, round(ratio * count))
            self._advance("Learning to act", len(steps), self._samples * len(self._order))
        updates = max(round(config.model_update_ratio * (len(steps) - before)), config.min_updates)
        updates *= config.final_model_factor if last else 1
        trained, losses = self._fit_model(control, steps.kept, updates)
        if control and learner:
            learner.change_units(*trained.model.normalizer.reward_units(control.model.normalizer))
        learner = learner or learner_of(trained.actor_critic, config)
        # The first round has no actor to train while it collects, and none follows the last.
        if last or control is None:
            updates = round(ratio * len(steps) * (config.annealing_share if last else 1))
            self._train(learner, trained, steps.kept, max(updates, config.min_updates), anneal=last)
        figures = _loss_figures(losses, learner)
        if steps.returns:
            figures["return/source"] = fmean(steps.returns)
        return replace(trained, actor_critic=learner.networks), figures

    def _quota(self, step: int) -> tuple[int, int]:
        """The fewest and the most steps that a source has had at the end of this round."""
        share = self._samples * step // self._rounds
        if step < self._rounds and self._samples >= self._rounds * self._spec.horizon:
            return share - self._spec.horizon // 2, self._samples  # Episodes can stay whole.
        return share, share

    def _fit_model(
        self, control: TrainedControl | None, kept: Collected, updates: int
    ) -> tuple[TrainedControl, dict[str, float]]:
        earlier = control or self._module
        return fit_model_and_prior(
            earlier, self._spec, kept.rows, updates, self._config, kept.task_agnostic
        )

    def _train(
        self,
        learner: TemporalDifference[Any],
        control: TrainedControl,
        kept: Collected,
        updates: int,
        anneal: bool = False,
    ) -> None:
        vectors, rows, own = control.prior.vectors, kept.rows, ~kept.task_agnostic
        train_actor_critic(
            learner, control, vectors, rows, updates, anneal=anneal, live=True, on_policy=own
        )


def _loss_figures(
    losses: Mapping[str, float], learner: TemporalDifference[Any]
) -> dict[str, float]:
    return {f"loss/source/{name}": value for name, value in losses.items()} | learner.figures
