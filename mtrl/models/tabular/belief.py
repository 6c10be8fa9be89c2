"""One task under the tabular model: its cells, a posterior over their table, and an explorer."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mtrl.core.belief import UNLIKE, ActingBelief, Assessment, Regret
from mtrl.core.experience import Experience, steps_in, transitions_of
from mtrl.core.policy import Policy
from mtrl.core.protocols import DataSource
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.models.tabular.cells import CellIndex, StateAggregation, nearest
from mtrl.models.tabular.checks import check_state
from mtrl.models.tabular.clustering import find_cells, no_cells
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.explorer import best_of
from mtrl.models.tabular.masks import step_mask
from mtrl.models.tabular.planning import greedy_levels
from mtrl.models.tabular.player import Exploration, Player
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.prior import TablePrior
from mtrl.models.tabular.table import MeanTable


class TabularBelief(ActingBelief):
    """Starts from the sources' `prior` or, without one, from scratch.

    From scratch, the cells are found anew whenever the steps have doubled. `doubts` are those that
    the sources' steps raised. Where a descriptor has moved the prior, `undescribed` is as it was.
    That one gives the regret, as the rehearsal's did, so no verdict rests on a descriptor.
    """

    def __init__(
        self,
        spec: Spec,
        prior: TablePrior | None,
        config: TabularConfig,
        exploration: Exploration,
        episodes: int | None = None,
        seed: int = 0,
        doubts: Sequence[str] = (),
        undescribed: TablePrior | None = None,
    ) -> None:
        super().__init__(spec, seed, episodes)
        self.prior = prior
        self.config = config
        self._exploration = exploration
        self._doubts = doubts
        self._undescribed = undescribed
        self._begin(prior.cells if prior else no_cells(math.prod(spec.observation_shape), config))

    def act(self, observation: Array, mask: Array | None = None) -> int:
        mask = step_mask(self.spec.actions, observation, mask)
        weights = self.index.weights(observation)
        values = np.zeros(self.spec.num_actions)
        if weights is not None:
            values = self.player.q_values(len(weights)) @ weights
            mask = self.player.legal(int(weights.argmax()), mask)
        return best_of(values, np.random.default_rng(derive_seed(self.seed, len(self.steps))), mask)

    def update(self, step: Experience) -> None:
        doublings, rest = divmod(len(self.steps), self.config.first_clustering)
        if self.prior is not None or rest or doublings.bit_count() != 1:
            self._count_step(step)
            return
        rows = transitions_of([self.steps])
        affordable = max((self.episodes or 0) * self.spec.horizon, len(rows))
        self._begin(find_cells(rows, self.spec.num_actions, self.config, affordable=affordable))
        for earlier in self.steps:
            self._count_step(earlier)

    def restarted(self) -> Self:
        belief = super().restarted()
        belief.player = copy.copy(self.player)
        belief.player.end_episode()
        return belief

    def condition(self, data: DataSource) -> Self:
        """Each row counts as an episode of one step."""
        belief = copy.copy(self)
        belief.steps = [*self.steps]
        belief.load_state(copy.deepcopy(self.state()))
        for stage in self.spec.stages:
            for step in steps_in(data.transitions(stage)):
                belief.observe(step)
        return belief

    def information(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The share of each pair's variance that is epistemic, which is 1 before any visit."""
        cells = self.index.cells
        model = self.player.posterior.model(len(cells))
        pairs = nearest(cells.points(observations), cells.centres) * self.spec.num_actions
        return torch.from_numpy(model.epistemic)[(pairs + actions.to(pairs)).cpu()]

    def plan(self) -> Policy:
        cells = self.index.cells
        return greedy_policy(self.spec, cells, self.player.posterior.model(len(cells)), self.config)

    def assess(self, policy: Policy[Any], draw: bool) -> Assessment:
        """There is a regret only where cells are whole states, and an episode has begun."""
        judge = self._posterior_from(self._undescribed) if self._undescribed else None
        ood_score = (judge or self.player.posterior).ood_score if self.prior else 0.0
        unlike = ood_score > self.config.ood_threshold
        drawable = draw and self.index.cells.exact and self.player.starts
        doubts = [*self.check_horizon(), *self._doubts]
        if drawable and not doubts:
            rows = transitions_of([self.steps])
            doubts = check_state(rows, self.index.cells, self.spec, self.config)
        return Assessment(
            regret=self.player.regret(self.index.size, judge) if drawable else None,
            own_regret=self._own_regret,
            doubts=doubts,
            familiar=not unlike,
            warnings=[UNLIKE] if unlike else [],
        )

    def _own_regret(self) -> Regret:
        return self.player.regret(self.index.size, self._posterior_from(None))

    def _posterior_from(self, prior: TablePrior | None) -> TablePosterior:
        """That of the same steps and cells, from another `prior`."""
        other = TabularBelief(self.spec, prior, self.config, self._exploration)
        other._begin(self.index.cells)
        for step in self.steps:
            other._count_step(step)
        return other.player.posterior

    def state(self) -> dict[str, Any]:
        return {"index": self.index.state(), "player": self.player.state()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """A `state` may also hold only the number of steps after which the last plan was made."""
        if "player" in state:
            self._begin(state["index"]["cells"])
            self.player.restore(state["player"])
            return
        steps, self.steps = self.steps, []
        for number, step in enumerate([*steps, None]):
            if number == state["planned"]:
                self.player.q_values(self.index.size)
            if step is not None:
                self.steps.append(step)
                self.update(step)

    def _begin(self, cells: StateAggregation) -> None:
        """Start from the prior, on these `cells`."""
        posterior = TablePosterior(self.prior, self.spec.num_actions, self.config)
        self.index = CellIndex(cells)
        self.player = Player(self.spec, posterior, self._exploration, self.episodes, cells.exact)

    def _count_step(self, step: Experience) -> None:
        cell, entered, shares = self.index.move(step.observation, step.entered)
        self.player.observe(
            pair=cell * self.spec.num_actions + step.action,
            entered=entered,
            shares=shares,
            reward=step.reward,
            terminated=step.terminated,
            last=step.last,
            mask=step_mask(self.spec.actions, step.observation, step.mask),
            next_mask=step_mask(self.spec.actions, step.entered, step.next_mask),
        )


def greedy_policy(
    spec: Spec, cells: StateAggregation, model: MeanTable, config: TabularConfig
) -> Policy:
    """That of a table on these `cells`. Actions that it remembers as illegal rank last."""
    features = cells.feature_map(spec.actions)
    levels = greedy_levels(model, spec, config)
    heads = (torch.from_numpy(q)[None].to(cells.metric.device) for q in levels)
    return Policy(spec, [QFunction(features, each) for each in heads])
