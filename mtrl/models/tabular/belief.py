"""The online agent, on encoded observations. `mtrl.Agent` is its face toward a user's loop."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mtrl.access.episodic import Experience, record_of, steps_of, transitions_of
from mtrl.core.policy import Policy
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.models.linear.regret import Regret
from mtrl.models.tabular.cells import CellIndex, StateAggregation
from mtrl.models.tabular.clustering import find_cells, no_cells
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.explorer import best_of
from mtrl.models.tabular.learning import learn_table_prior
from mtrl.models.tabular.masks import step_mask
from mtrl.models.tabular.planning import greedy_levels, table_regret
from mtrl.models.tabular.player import Exploration, Player
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.prior import TablePrior


class Learner:
    """Learns one task while acting, from the sources' `prior` or, without one, from scratch.

    From scratch, the cells are found anew whenever the steps have doubled.

    Attributes:
        steps: All that it has observed.
    """

    def __init__(
        self,
        spec: Spec,
        prior: TablePrior | None,
        config: TabularConfig,
        exploration: Exploration,
        episodes: int | None = None,
        seed: int = 0,
    ) -> None:
        self.spec = spec
        self.prior = prior
        self.config = config
        self.seed = seed
        self.steps: list[Experience] = []
        # Each step's masks before and after it.
        self._masks: list[tuple[Array | None, Array | None]] = []
        self._exploration = exploration
        self._episodes = episodes
        self._begin(prior.cells if prior else no_cells(math.prod(spec.observation_shape), config))

    @property
    def informed(self) -> bool:
        return self.prior is not None

    @property
    def out_of_distribution(self) -> bool:
        """Whether the task is unlike the sources."""
        return self.informed and self.player.posterior.ood_score > self.config.ood_threshold

    def act(self, observation: Array, mask: Array | None = None) -> int:
        """The same observation and `mask [A]` get the same action until the next `observe`."""
        mask = step_mask(self.spec.actions, observation, mask)
        weights = self.index.weights(observation)
        values = np.zeros(self.spec.num_actions)
        if weights is not None:
            values = self.player.q_values(len(weights)) @ weights
            mask = self.player.legal(int(weights.argmax()), mask)
        rng = np.random.default_rng(derive_seed(self.seed, self.player.steps))
        return best_of(values, rng, mask)

    def observe(
        self, step: Experience, mask: Array | None = None, next_mask: Array | None = None
    ) -> None:
        mask = step_mask(self.spec.actions, step.observation, mask)
        next_mask = step_mask(self.spec.actions, step.entered, next_mask)
        self.steps.append(step)
        self._masks.append((mask, next_mask))
        doublings, rest = divmod(len(self.steps), self.config.first_clustering)
        if self.informed or rest or doublings.bit_count() != 1:
            self._condition(step, mask, next_mask)
            return
        rows = transitions_of([self.steps])
        affordable = max((self._episodes or 0) * self.spec.horizon, len(rows))
        self._begin(find_cells(rows, self.spec.num_actions, self.config, affordable=affordable))
        for earlier, masks in zip(self.steps, self._masks, strict=True):
            self._condition(earlier, *masks)

    def state(self) -> dict[str, Any]:
        """All that it has learned, as values that an archive takes.

        The steps are part of it only without a prior, where later cells are found from them.
        """
        state = {"index": self.index.state(), "player": self.player.state()}
        if self.informed or not self.steps:
            return state
        return state | {"steps": record_of(self.steps), "masks": _pack(self._masks, self.spec)}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from the `state` of a learner that was built alike. No step is replayed."""
        self._begin(state["index"]["cells"])
        self.player.restore(state["player"])
        self.steps = steps_of(state["steps"]) if "steps" in state else []
        self._masks = _unpack(*state["masks"]) if "masks" in state else []

    def settings(self) -> dict[str, Any]:
        """What `restored` needs besides its other arguments."""
        return {
            "prior": self.prior,
            "config": self.config,
            "temper": [self._exploration.optimism, self._exploration.impatience],
            "episodes": self._episodes,
            "state": self.state(),
        }

    @classmethod
    def restored(
        cls, spec: Spec, settings: Mapping[str, Any], seed: int, steps: Sequence[Experience]
    ) -> "Learner":
        """One that has observed `steps`, and has made its last plan when the original did."""
        rest = (Exploration(*settings["temper"]), settings["episodes"], seed)
        if "state" in settings:
            learner = cls(spec, settings["prior"], settings["config"], *rest)
            learner.restore(settings["state"])
            learner.steps = list(steps)
            return learner
        # Format 2 stores only visit counts and steps, and its agents plan without short cuts.
        config = TabularConfig(replan_growth=0.0, cycle_tolerance=0.0)
        visits = settings["tally"]
        prior = None if visits is None else learn_table_prior(visits, config)
        learner = cls(spec, prior, config, *rest)
        for number in range(len(steps) + 1):
            if number == settings["planned"]:
                learner.player.q_values(learner.index.size)
            if number < len(steps):
                learner.observe(steps[number])
        return learner

    def policy(self) -> Policy:
        """The greedy policy of the mean model. Actions that it remembers as illegal rank last."""
        cells = self.index.cells
        features = cells.feature_map(self.spec.actions)
        levels = greedy_levels(self.player.posterior.model(len(cells)), self.spec, self.config)
        heads = (torch.from_numpy(q)[None].to(cells.metric.device) for q in levels)
        return Policy(self.spec, [QFunction(features, each) for each in heads])

    def regret(self) -> Regret | None:
        """That of `policy`, from where the episodes started. None if cells are not whole states."""
        starts = self.player.starts
        if not (self.index.cells.exact and starts):
            return None
        model = self.player.posterior.model(self.index.size)
        levels = greedy_levels(model, self.spec, self.config)
        shares = np.bincount(starts, minlength=self.index.size) / len(starts)
        return table_regret(model, levels, shares, self.spec.discount, self.config)

    def _begin(self, cells: StateAggregation) -> None:
        """Start from the prior, on these `cells`."""
        posterior = TablePosterior(self.prior, self.spec.num_actions, self.config)
        self.index = CellIndex(cells)
        self.player = Player(self.spec, posterior, self._exploration, self._episodes, cells.exact)

    def _condition(self, step: Experience, mask: Array | None, next_mask: Array | None) -> None:
        cell, entered, shares = self.index.move(step.observation, step.entered)
        pair = cell * self.spec.num_actions + step.action
        self.player.observe(
            pair, entered, shares, step.reward, step.terminated, step.last, mask, next_mask
        )


def _pack(masks: Sequence[tuple[Array | None, Array | None]], spec: Spec) -> list[Array]:
    """The masks of n steps as one array `[n, 2, A]`, and which `[n, 2]` of them were given."""
    blank = np.zeros(spec.num_actions, bool)
    values = [[blank if mask is None else mask for mask in both] for both in masks]
    return [np.array(values), np.array([[mask is not None for mask in both] for both in masks])]


def _unpack(values: Array, given: Array) -> list[tuple[Array | None, Array | None]]:
    return [
        (both[0] if before else None, both[1] if after else None)
        for both, (before, after) in zip(values, given, strict=True)
    ]
