"""The online agent, on encoded observations. `mtrl.Agent` is its face toward a user's loop."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mtrl.access.episodic import Experience, transitions_of
from mtrl.core.policy import Policy
from mtrl.core.seeding import derive_seed
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction
from mtrl.models.linear.regret import Regret
from mtrl.models.tabular.cells import Atlas, Cells
from mtrl.models.tabular.clustering import find_cells, no_cells
from mtrl.models.tabular.explorer import best_of
from mtrl.models.tabular.learning import learn_table_prior
from mtrl.models.tabular.planning import greedy_levels, table_regret
from mtrl.models.tabular.player import UNINFORMED, Exploration, Player
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.visits import VisitCounts

# Without sources, the cells are found anew at so many steps, and whenever those have doubled.
_FIRST_CELLS = 64


class Learner:
    """Learns one task while acting, from the sources' `tally` or, without one, from scratch.

    Attributes:
        steps: All that it has observed.
    """

    def __init__(
        self,
        spec: Spec,
        tally: VisitCounts | None,
        temper: Exploration = UNINFORMED,
        episodes: int | None = None,
        seed: int = 0,
    ) -> None:
        self.spec, self.tally, self.seed, self.steps = spec, tally, seed, list[Experience]()
        self._prior = None if tally is None else learn_table_prior(tally)
        self._temper, self._episodes = temper, episodes
        self._begin(no_cells(math.prod(spec.observation_shape)) if tally is None else tally.cells)

    @property
    def informed(self) -> bool:
        return self.tally is not None

    def act(self, observation: np.ndarray) -> int:
        """The same observation gets the same action until the next `observe`."""
        weights, count = self.atlas.weights(observation), self.spec.num_actions
        values = (
            np.zeros(count) if weights is None else self.player.q_values(len(weights)) @ weights
        )
        legal = self.spec.actions.legal(torch.from_numpy(observation)[None])
        values = values if legal is None else np.where(legal[0], values, -np.inf)
        return best_of(values, np.random.default_rng(derive_seed(self.seed, len(self.steps))))

    def observe(self, step: Experience) -> None:
        self.steps.append(step)
        if (
            not self.informed
            and len(self.steps) >= _FIRST_CELLS
            and len(self.steps).bit_count() == 1
        ):
            rows, steps = transitions_of([self.steps]), (self._episodes or 0) * self.spec.horizon
            self._begin(find_cells(rows, self.spec.num_actions, None, max(steps, len(rows))))
        else:
            self._condition(step)

    def settings(self) -> dict[str, Any]:
        """What `restored` needs besides its other arguments."""
        player = self.player
        temper = [player.temper.optimism, player.temper.impatience]
        return {
            "tally": self.tally,
            "temper": temper,
            "episodes": player.episodes,
            "planned": player.planned,
        }

    @classmethod
    def restored(
        cls, spec: Spec, settings: Mapping[str, Any], seed: int, steps: Sequence[Experience]
    ) -> "Learner":
        """One that has observed `steps`, and has made its last plan when the original did."""
        found = cls(
            spec, settings["tally"], Exploration(*settings["temper"]), settings["episodes"], seed
        )
        for number in range(len(steps) + 1):
            if number == settings["planned"]:
                found.player.q_values(found.atlas.size)
            if number < len(steps):
                found.observe(steps[number])
        return found

    def policy(self) -> Policy:
        """The greedy policy of the mean model."""
        cells = self.atlas.cells
        features, device = cells.feature_map(self.spec.actions), cells.metric.device
        levels = greedy_levels(self.player.belief.model(len(cells)), self.spec)
        heads = (torch.from_numpy(q)[None].to(device) for q in levels)
        return Policy(self.spec, [QFunction(features, each) for each in heads])

    def regret(self) -> Regret | None:
        """That of `policy`, from where the episodes started. None if cells are not whole states."""
        if not (self.atlas.cells.exact and self._starts):
            return None
        model = self.player.belief.model(self.atlas.size)
        starts = np.bincount(self._starts, minlength=self.atlas.size) / len(self._starts)
        return table_regret(model, greedy_levels(model, self.spec), starts, self.spec.discount)

    def _begin(self, cells: Cells) -> None:
        """Take all steps so far anew, on these `cells`."""
        belief, self._starts = TablePosterior(self._prior, self.spec.num_actions), list[int]()
        self.atlas = Atlas(cells)
        self.player = Player(self.spec, belief, self._temper, self._episodes, cells.exact)
        for step in self.steps:
            self._condition(step)

    def _condition(self, step: Experience) -> None:
        cell, entered, shares = self.atlas.move(step.observation, step.entered)
        if not self.player.time:
            self._starts.append(cell)
        pair = cell * self.spec.num_actions + step.action
        self.player.observe(pair, entered, shares, step.reward, step.terminated, step.last)
