"""Learns a family in rounds, from live sources or from fixed data.

With live sources a round collects steps by the actor as it improves, and then fits the model
anew. Some sources sit out until the last round. Just before it the agent is rehearsed on them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from mtrl.access.episodic import LiveTasks
from mtrl.core.batches import Transitions
from mtrl.core.errors import InputError, check_int, check_memory
from mtrl.core.protocols import Advance, silent
from mtrl.core.seeding import seeded_globally
from mtrl.core.simulator import Spec
from mtrl.models.neural.collection import Collected, Collection
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.encoder import is_wide, latent_spec
from mtrl.models.neural.modules import check_module
from mtrl.models.neural.planner import TrainedControl
from mtrl.models.neural.temporal_difference import TemporalDifference
from mtrl.models.neural.training import (
    choose_depth,
    depth_to_try,
    fit_model_and_prior,
    learner_of,
    mean_value,
    train_actor_critic,
)
from mtrl.models.neural.trials import SearchTrials, held_out
from mtrl.rehearsal.driver import rehearse
from mtrl.rehearsal.record import Rehearsal


@dataclass(frozen=True, eq=False)
class Round:
    """All that learning needs to go on after `step` of its `steps` rounds.

    Attributes:
        collected: The live sources' steps so far.
        figures: This round's losses and mean return, by their tags in TensorBoard.
        order: The source that each task of the rows is.
        begun_at: If it goes on from a finished fit, the steps that every source had had by then.
    """

    step: int
    steps: int
    control: TrainedControl
    collected: Collected | None
    figures: Mapping[str, float]
    rehearsal: Rehearsal | None = None
    order: Sequence[int] = ()
    begun_at: int | None = None

    levels = ()

    @property
    def position(self) -> int:
        return len(self.collected.rows) if self.collected else self.step


def td_update_ratio(spec: Spec, config: NeuralConfig) -> float:
    """The critics' updates for each step. A larger body takes more to learn."""
    if spec.box is None:
        return config.q_update_ratio
    dims = math.prod(latent_spec(spec, config).observation_shape) + spec.num_actions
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
    check_module(module, spec, config)
    rounds = config.offline_rounds
    size = min(len(rows), config.offline_max_steps) / rounds
    model_updates = max(round(config.model_update_ratio * size), config.min_updates)
    td_updates = max(round(td_update_ratio(spec, config) * size), config.min_updates)
    control = resume.control if resume else None
    for step in range(resume.step if resume else 0, rounds):
        with seeded_globally(seed, "round", step):
            earlier = control or module
            control, losses = fit_model_and_prior(earlier, spec, rows, model_updates, config)
            vectors, encoded = control.prior.vectors, control.encoded(rows)
            learner = learner_of(control.actor_critic, config, config.imitation_weight)
            train_actor_critic(
                learner, control, vectors, encoded, td_updates, anneal=step + 1 == rounds
            )
        depth = choose_depth(control.model, vectors, encoded, spec.horizon, config)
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
        check_module(module, spec, config)
        self._module = module
        self._sources = sources
        self._spec = spec
        self._samples = check_int("source.samples", samples)
        self._config = config
        self._advance = advance
        # Wide observations are kept once, as bytes if they can be, and copied when more are added.
        copies = 6 if is_wide(spec, config) else 60
        size = copies * math.prod(spec.observation_shape) + 30 * spec.num_actions
        check_memory("The sources' steps", size * samples * len(sources), "Lower source.samples.")
        self._held = held_out(len(sources), samples, spec.horizon, rehearsed)
        # Rows and vectors number the sources in this order, so that the held-out ones can join.
        self._order = [t for t in range(len(sources)) if t not in self._held] + self._held
        self._begun_at: int | None = None

    @property
    def _rounds(self) -> int:
        config, samples = self._config, self._samples - (self._begun_at or 0)
        return min(
            max(samples // self._spec.horizon, config.min_rounds), config.max_rounds, samples
        )

    def run(self, resume: Round | None = None) -> Iterator[Round]:
        """`resume` may be the last round of fewer steps or sources. Only new steps are paid for."""
        config, horizon = self._config, self._spec.horizon
        if resume and resume.step == resume.steps:
            resume = self._extended(resume)
        if resume and resume.begun_at is not None:
            self._held, self._order, self._begun_at = [], [*resume.order], resume.begun_at
        steps = Collection(self._sources, self._order, resume.collected if resume else None, config)
        control = replace(resume.control, config=config) if resume else None
        rehearsal = resume.rehearsal if resume else None
        for step in range(resume.step + 1 if resume else 1, self._rounds + 1):
            with seeded_globally(self._sources.seed, "round", step):
                if step == self._rounds and control and self._held:
                    control, rehearsal = self._rehearse(control, steps)
                elif control and len(control.prior.vectors) < len(self._order) - len(self._held):
                    control = self._join_new_sources(control, steps)
                trained, figures = self._run_round(control, steps, step)
            vectors = trained.prior.vectors
            if control and (rehearsal or self._begun_at is not None):
                depth = control.depth
                trained = replace(trained, held_out_misfit=control.held_out_misfit)
            else:
                depth = choose_depth(
                    trained.model, vectors, steps.encoded(trained), horizon, config
                )
            order = self._order[: len(vectors)]
            if step == self._rounds:
                vectors, order = vectors[np.argsort(order)], sorted(order)
            prior = replace(trained.prior, vectors=vectors, descriptors=self._descriptors(order))
            control = replace(trained, prior=prior, depth=depth)
            yield Round(
                step,
                self._rounds,
                control,
                steps.kept,
                figures,
                rehearsal,
                self._order,
                self._begun_at,
            )

    def _extended(self, last: Round) -> Round:
        """The start of further rounds, unless `last` has had all steps. No source is held out."""
        assert last.collected is not None
        counts, sources = last.collected.rows.tasks.bincount(), len(self._sources)
        if len(counts) > sources or counts.max() > self._samples:
            raise InputError("The checkpoint has more sources or more steps than this fit.")
        if len(last.collected.rows) == sources * self._samples:
            return last
        prior = replace(last.control.prior, vectors=last.control.prior.vectors[[*last.order]])
        return Round(
            step=0,
            steps=0,
            control=replace(last.control, prior=prior),
            collected=last.collected,
            figures={},
            order=[*last.order, *range(len(counts), sources)],
            begun_at=int(counts.min()) if len(counts) == sources else 0,
        )

    def _join_new_sources(self, control: TrainedControl, steps: Collection) -> TrainedControl:
        """They have no vector to act on yet, so their first steps follow those of the others."""
        share = max(self._samples // self._rounds, 1)
        for _ in steps.collect(control, len(self._order), share, share):
            self._advance("Learning to act", len(steps), self._samples * len(self._order))
        joined, _ = self._fit_model(control, steps.kept, self._config.min_updates)
        return replace(joined, depth=control.depth, held_out_misfit=control.held_out_misfit)

    def _descriptors(self, tasks: Sequence[int]) -> Tensor | None:
        if self._sources.describe is None:
            return None
        return torch.stack([cast(Tensor, self._sources.descriptor(task)) for task in tasks])

    def _rehearse(
        self, control: TrainedControl, steps: Collection
    ) -> tuple[TrainedControl, Rehearsal]:
        """`control` with the better depth of search, and with the held-out sources joined."""
        rows, horizon = steps.encoded(control), self._spec.horizon
        deepest = depth_to_try(control.model, control.prior.vectors, rows, horizon, self._config)
        trials = SearchTrials(
            replace(control, depth=deepest), self._sources, self._held, self._samples
        )
        rehearsal = rehearse(trials, silent)
        steps.add(dict(enumerate(trials.steps, len(self._order) - len(self._held))))
        joined, _ = self._fit_model(control, steps.kept, self._config.min_updates)
        depth = rehearsal.settings["depth"]
        return replace(joined, depth=depth, held_out_misfit=max(trials.misfits)), rehearsal

    def _run_round(
        self, control: TrainedControl | None, steps: Collection, step: int
    ) -> tuple[TrainedControl, dict[str, float]]:
        """Collect this round's steps while the critics learn from them, and fit the model anew."""
        config = self._config
        last = step == self._rounds
        before = len(steps)
        ratio = td_update_ratio(self._spec, config)
        learner = learner_of(control.actor_critic, config) if control else None
        guide = replace(control, actor_critic=learner.networks) if control and learner else None
        tasks = len(self._order) if last else len(self._order) - len(self._held)
        for count in steps.collect(guide, tasks, *self._quota(step)):
            if control and learner:
                self._train(learner, control, steps, round(ratio * count))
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
            self._train(learner, trained, steps, max(updates, config.min_updates), anneal=last)
        trained = replace(trained, actor_critic=learner.networks)
        figures = _loss_figures(losses, learner) | _return_figures(steps.returns)
        return trained, figures | {"policy/value": mean_value(trained, steps.encoded(trained))}

    def _quota(self, step: int) -> tuple[int, int]:
        """The fewest and the most steps that a source has had at the end of this round."""
        begun = self._begun_at or 0
        share = begun + (self._samples - begun) * step // self._rounds
        if step < self._rounds and self._samples - begun >= self._rounds * self._spec.horizon:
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
        steps: Collection,
        updates: int,
        anneal: bool = False,
    ) -> None:
        vectors, rows, own = (
            control.prior.vectors,
            steps.encoded(control),
            ~steps.kept.task_agnostic,
        )
        train_actor_critic(
            learner, control, vectors, rows, updates, anneal=anneal, live=True, on_policy=own
        )


def _loss_figures(
    losses: Mapping[str, float], learner: TemporalDifference[Any]
) -> dict[str, float]:
    return {f"loss/source/{name}": value for name, value in losses.items()} | learner.figures


def _return_figures(returns: Mapping[int, Sequence[float]]) -> dict[str, float]:
    if not returns:
        return {}
    each = {f"return_by_source/{task}": fmean(values) for task, values in returns.items()}
    return {"return/source": fmean(value for row in returns.values() for value in row)} | each
