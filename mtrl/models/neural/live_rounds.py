"""Learns a family of live sources in rounds.

A round collects steps by the actor as it improves, and then fits the model anew. Some sources sit
out until the last round. Just before it the agent is rehearsed on them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor, nn

from mtrl.access.demonstrations import demonstration_steps
from mtrl.access.episodic import LiveTasks
from mtrl.core import ranks
from mtrl.core.errors import InputError, check_int, check_memory
from mtrl.core.experience import Experience
from mtrl.core.protocols import Advance, silent
from mtrl.core.seeding import seeded_globally
from mtrl.models.neural import shards
from mtrl.models.neural.collection import Collection, Quota
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.depth import choose_depth, depth_to_try
from mtrl.models.neural.encoder import is_wide
from mtrl.models.neural.family import fit_model_and_prior
from mtrl.models.neural.imitation import Imitated, worth_imitating
from mtrl.models.neural.modules import check_module
from mtrl.models.neural.poor_episodes import poor_return_and_streak
from mtrl.models.neural.replay import Collected, rows_within_memory
from mtrl.models.neural.rounds import (
    Round,
    loss_figures,
    resumed_loss,
    state_of,
    td_update_ratio,
    without_history,
)
from mtrl.models.neural.temporal_difference import TemporalDifference
from mtrl.models.neural.training import learner_of, mean_value, train_actor_critic
from mtrl.models.neural.trials import SearchTrials, held_out
from mtrl.rehearsal.driver import rehearse
from mtrl.rehearsal.record import Rehearsal

# An actor keeps habits from its first, few episodes (Nikishin et al., 2022). Where there are good
# ones to imitate, a new actor makes the last updates, if those are enough to learn it all again.
_RELEARNING = 10_000


class LiveRounds:
    """Spends `samples` steps on each of the `sources`, the rehearsal's included.

    Args:
        module: The untrained φ.
        rehearsed: How many sources to hold out for the rehearsal, or "auto".
        advance: Is told how many of all steps have been taken and learned from.
        loss: The user's own, for their module.
    """

    def __init__(
        self,
        module: nn.Module,
        sources: LiveTasks,
        samples: int,
        config: NeuralConfig,
        rehearsed: int | str = "auto",
        advance: Advance = silent,
        loss: nn.Module | None = None,
    ) -> None:
        spec = sources.spec
        check_module(module, spec, config)
        self._module = module
        self._sources = sources
        self._spec = spec
        self._samples = check_int("source.samples", samples)
        self._config = without_history(config, "a simulator") if sources.markov else config
        self._loss = loss
        self._advance = advance
        demonstration_steps(sources, samples)  # Too many are refused now.
        # Wide observations are kept once, as bytes if they can be, and copied when more are added.
        numbers = math.prod(spec.observation_shape)
        width, copies = (1, 6) if is_wide(spec, config) else (4, 60)
        capacity = rows_within_memory(width * numbers, len(sources), config)
        if capacity < min(samples, spec.horizon):
            raise InputError(
                f"model.replay_memory is {config.replay_memory} GiB, which does not hold one "
                "episode of each source. Raise it, or use fewer sources or smaller observations."
            )
        size = (copies * numbers + 30 * spec.num_actions) * min(samples, capacity) * len(sources)
        size //= ranks.size()
        check_memory("The sources' steps", size, "Lower source.samples or model.replay_memory.")
        self._held = held_out(len(sources), samples, spec.horizon, rehearsed, bool(sources.teacher))
        # Rows and vectors number the sources in this order, so that the held-out ones can join.
        self._order = [t for t in range(len(sources)) if t not in self._held] + self._held
        self._begun_at: int | None = None
        self._shown = 0

    @property
    def _rounds(self) -> int:
        config, samples = self._config, self._samples - self._begun
        total = samples * len(self._order)
        rounds = max(samples // self._spec.horizon, total // config.round_steps, config.min_rounds)
        return min(rounds, config.max_rounds, max(samples, 1))

    @property
    def _begun(self) -> int:
        """The steps of each source that come before its rounds."""
        return self._shown if self._begun_at is None else self._begun_at

    def run(self, resume: Round | None = None) -> Iterator[Round]:
        """`resume` may be the last round of fewer steps or sources. Only new steps are paid for."""
        self._loss = resumed_loss(self._loss, resume, self._sources.device)
        if resume and resume.step == resume.steps:
            resume = self._extended(resume)
        if resume and resume.begun_at is not None:
            self._held, self._order, self._begun_at = [], [*resume.order], resume.begun_at
        with ranks.sharded(len(self._order)):
            yield from self._run_from(resume)

    def _run_from(self, resume: Round | None) -> Iterator[Round]:
        config = self._config
        steps = Collection(self._sources, self._order, resume.collected if resume else None, config)
        control = replace(resume.control, config=config) if resume else None
        rehearsal = resume.rehearsal if resume else None
        if resume is None:
            first = len(self._order) - len(self._held)
            steps.demonstrate(range(first), self._samples)
        self._shown = resume.demonstrated if resume else len(steps) // first
        for step in range(resume.step + 1 if resume else 1, self._rounds + 1):
            with seeded_globally(self._sources.seed, "round", step, *shards.key()):
                if step == self._rounds and control and self._held:
                    control, rehearsal = self._rehearse(control, steps)
                elif control and len(control.prior.vectors) < len(self._order) - len(self._held):
                    control = self._join_new_sources(control, steps)
                trained, figures = self._run_round(control, steps, step)
            if control and (rehearsal or self._begun_at is not None):
                trained = replace(
                    trained, depth=control.depth, held_out_misfit=control.held_out_misfit
                )
            else:
                trained = replace(trained, depth=self._unrehearsed_depth(trained, steps))
            order = self._order[: len(trained.prior.vectors)]
            if step == self._rounds:
                trained, order = trained.in_order(np.argsort(order).tolist()), sorted(order)
            prior = replace(trained.prior, descriptors=self._descriptors(order))
            poor, streak = (control.poor_return, control.poor_streak) if control else (None, 1)
            if steps.returns:
                poor, streak = poor_return_and_streak(steps.returns.values(), poor)
            trained = replace(trained, prior=prior, poor_return=poor, poor_streak=streak)
            control = shards.leaders(trained)
            yield Round(
                step,
                self._rounds,
                control,
                steps.gathered(),
                figures,
                rehearsal,
                self._order,
                self._begun_at,
                state_of(self._loss),
                self._shown,
            )

    def _unrehearsed_depth(self, control: TrainedControl, steps: Collection) -> int:
        if not control.predicts or self._imitates(control, steps):
            return 0
        rows, horizon = steps.encoded(control), self._spec.horizon
        return choose_depth(control.model, control.prior.vectors, rows, horizon, self._config)

    def _extended(self, last: Round) -> Round:
        """The start of further rounds, unless `last` has had all steps. No source is held out."""
        assert last.collected is not None
        counts, sources = last.collected.steps, len(self._sources)
        if len(counts) > sources or max(counts) > self._samples:
            raise InputError("The checkpoint has more sources or more steps than this fit.")
        if sum(counts) == sources * self._samples:
            return last
        return Round(
            step=0,
            steps=0,
            control=last.control.in_order(last.order),
            collected=last.collected,
            figures={},
            order=[*last.order, *range(len(counts), sources)],
            begun_at=min(counts) if len(counts) == sources else 0,
        )

    def _join_new_sources(self, control: TrainedControl, steps: Collection) -> TrainedControl:
        """They have no vector to act on yet, so their first steps follow those of the others."""
        steps.demonstrate(range(len(control.prior.vectors), len(self._order)), self._samples)
        share = max(self._samples // self._rounds, 1)
        for _ in steps.collect(control, len(self._order), Quota(share, share)):
            self._advance("Learning to act", len(steps), self._samples * len(self._order))
        joined, _ = self._fit_model(control, steps.kept, self._config.min_updates)
        return replace(joined, depth=control.depth, held_out_misfit=control.held_out_misfit)

    def _descriptors(self, tasks: Sequence[int]) -> Tensor | None:
        known = self._sources.descriptors
        return None if known is None else known[[*tasks]]

    def _rehearse(
        self, control: TrainedControl, steps: Collection
    ) -> tuple[TrainedControl, Rehearsal]:
        """`control` with the better depth of search, and with the held-out sources joined."""
        rows, horizon = steps.encoded(control), self._spec.horizon
        deepest = depth_to_try(control.model, control.prior.vectors, rows, horizon, self._config)

        def try_out() -> tuple[Rehearsal, list[list[Experience]], float]:
            searching = replace(control, depth=deepest)
            trials = SearchTrials(searching, self._sources, self._held, self._samples)
            return rehearse(trials, silent), trials.steps, max(trials.misfits)

        rehearsal, played, misfit = shards.on_leader(try_out)
        first = len(self._order) - len(self._held)
        steps.add(dict(enumerate(played, first)))
        steps.demonstrate(range(first, len(self._order)), self._samples)
        joined, _ = self._fit_model(control, steps.kept, self._config.min_updates)
        depth = rehearsal.settings["depth"]
        return replace(joined, depth=depth, held_out_misfit=misfit), rehearsal

    def _run_round(
        self, control: TrainedControl | None, steps: Collection, step: int
    ) -> tuple[TrainedControl, dict[str, float]]:
        """Collect this round's steps while the critics learn from them, and fit the model anew."""
        config = self._config
        last = step == self._rounds
        before = len(steps) if control else 0
        thrift = min(config.full_ratio_steps / (self._samples * len(self._order)), 1) ** 0.5
        ratio = td_update_ratio(self._spec, config) * (thrift if self._spec.box else 1)
        learner = learner_of(control.actor_critic, config) if control else None
        guide = replace(control, actor_critic=learner.networks) if control and learner else None
        tasks = len(self._order) if last else len(self._order) - len(self._held)
        for count in steps.collect(guide, tasks, self._quota(step)):
            if control and learner:
                self._train(learner, control, steps, round(ratio * count / shards.pace()))
            self._advance("Learning to act", len(steps), self._samples * len(self._order))
        updates = round(thrift * config.model_update_ratio * (len(steps) - before) / shards.pace())
        updates = max(updates, config.min_updates)
        updates *= config.final_model_factor if last else 1
        trained, losses = self._fit_model(control, steps.kept, updates)
        if control and learner:
            learner.change_units(*trained.model.normalizer.reward_units(control.model.normalizer))
        learner = learner or learner_of(trained.actor_critic, config)
        # The first round has no actor to train while it collects, and none follows the last.
        if last or control is None:
            rows = max(len(steps), min(ranks.count(len(steps.kept.rows)), config.offline_max_steps))
            updates = round(ratio * rows * (config.annealing_share if last else 1))
            if last and updates >= _RELEARNING and self._imitates(trained, steps):
                learner.restart_actor()
            updates = max(updates // shards.pace(), config.min_updates)
            self._train(learner, trained, steps, updates, anneal=last)
        trained = replace(trained, actor_critic=learner.networks)
        figures = loss_figures(losses, learner) | _return_figures(steps.returns)
        return trained, figures | {"policy/value": mean_value(trained, steps.encoded(trained))}

    def _quota(self, step: int) -> Quota:
        """Episodes stay whole, except for the random ones and where a source's steps end."""
        begun, samples = self._begun, self._samples
        share = begun + (samples - begun) * step // self._rounds
        if step == self._rounds:
            return Quota(samples, samples)
        if step > 1 or self._begun_at is not None:
            return Quota(0, samples, share, self._longest(step))
        whole = samples - begun >= self._rounds * self._spec.horizon
        return Quota(share - self._spec.horizon // 2, samples) if whole else Quota(share, share)

    def _longest(self, step: int) -> int | None:
        """The steps of a short episode, in an early round of learning from nothing.

        A first actor soon falls into states that it cannot leave. If those filled the replay, it
        would learn to get by there, as a runner does on its back, and never learn to avoid them.
        """
        config, early = self._config, step <= self._config.short_rounds_share * self._rounds
        taught = self._begun_at is not None or self._shown or self._sources.logs
        if taught or not (early and self._spec.box):
            return None
        return round(max(config.short_episode_share * self._spec.horizon, 2 * config.min_lookahead))

    def _fit_model(
        self, control: TrainedControl | None, kept: Collected, updates: int
    ) -> tuple[TrainedControl, dict[str, float]]:
        earlier = control or self._module
        return fit_model_and_prior(
            earlier, self._spec, kept.rows, updates, self._config, kept.task_agnostic, self._loss
        )

    def _imitated(self, control: TrainedControl, steps: Collection) -> Imitated | None:
        """The rows to imitate, if any."""
        kept, latest = steps.kept, self._config.compared_episodes
        if not kept.shown.any():
            return None
        rows = steps.encoded(control)
        cloned = worth_imitating(rows, kept.shown, kept.on_policy, self._spec, latest)
        return Imitated.of(rows, cloned, self._spec) if cloned.any() else None

    def _imitates(self, control: TrainedControl, steps: Collection) -> bool:
        """Whether any rank has rows to imitate. No unrehearsed search then acts.

        A model may predict all its rows well, and still lead a search astray beyond them.
        """
        return any(shards.each(self._imitated(control, steps) is not None))

    def _train(
        self,
        learner: TemporalDifference[Any],
        control: TrainedControl,
        steps: Collection,
        updates: int,
        anneal: bool = False,
    ) -> None:
        train_actor_critic(
            learner,
            control,
            control.prior.vectors,
            steps.encoded(control),
            updates,
            anneal=anneal,
            live=True,
            on_policy=steps.kept.on_policy,
            imitated=self._imitated(control, steps),
            explored_horizon=0 if anneal else self._spec.horizon,
        )


def _return_figures(returns: Mapping[str, Sequence[float]]) -> dict[str, float]:
    if not returns:
        return {}
    each = {f"return_by_source/{task}": fmean(values) for task, values in returns.items()}
    return {"return/source": fmean(value for row in returns.values() for value in row)} | each
