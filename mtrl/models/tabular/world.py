"""A source task as its own data shows it, in which an agent can be rehearsed at no cost."""

from bisect import bisect
from dataclasses import replace

import numpy as np

from mtrl.core.simulator import Spec
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.planning import values_of
from mtrl.models.tabular.player import Player
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.prior import TablePrior
from mtrl.models.tabular.visits import VisitCounts


class World:
    """The posterior mean of the one task of `tally`, under a `prior` from other tasks.

    Attributes:
        starts: `[S]`, the start distribution.
        best: The value of the best policy, and `chance` that of random actions.
    """

    def __init__(self, spec: Spec, prior: TablePrior, tally: VisitCounts) -> None:
        self.spec, self.size, self._smooth = spec, len(tally.cells), tally.cells.smooth
        belief = TablePosterior(prior, spec.num_actions).condition_on(tally)
        model, everywhere = belief.model(self.size), np.arange(tally.num_pairs)
        # An outcome that nobody has seen is left out, and a pair that nobody tried stays put.
        stays = everywhere[model.unknown > 0.999]
        outcomes = np.column_stack([model.outcomes, [stays, stays // spec.num_actions, 0 * stays]])
        masses = np.append(model.probabilities, np.ones(len(stays)))
        chances = masses / np.bincount(outcomes[0], masses)[outcomes[0]]
        self._model = replace(
            model, outcomes=outcomes, probabilities=chances, unknown=0 * model.unknown
        )
        paid = np.append(belief.outcome_rewards(), np.zeros(len(stays)))
        self._rewards = (
            paid + (model.rewards - np.bincount(outcomes[0], chances * paid))[outcomes[0]]
        )
        self._noise = np.sqrt(prior.rewards.noise)
        order = outcomes[0].argsort(kind="stable")
        self._of_pair = np.split(order, np.bincount(outcomes[0]).cumsum()[:-1])
        starts = (tally.pairs // spec.num_actions).bincount(tally.starts, self.size).cpu().numpy()
        self.starts = starts / starts.sum()
        anything = [np.zeros((spec.num_actions, self.size))] * spec.horizon
        self.best, _, self.chance = values_of(self._model, anything, self.starts, spec.discount)

    @property
    def solvable(self) -> bool:
        """Whether any policy beats chance."""
        return self.best - self.chance > 1e-3 * max(abs(self.best), abs(self.chance))

    def gap(self, levels: list[Array]) -> float:
        """The normalised gap of the greedy policy of `levels`, or 1 if nothing beats chance."""
        value = values_of(self._model, levels, self.starts, self.spec.discount)[1]
        return (self.best - value) / (self.best - self.chance) if self.solvable else 1.0

    def episode(self, player: Player, rng: np.random.Generator) -> tuple[int, Array]:
        """Have `player` play. Gives the first cell, and each step's reward without its noise."""
        draws = rng.random((self.spec.horizon + 1, 2))
        noises = rng.standard_normal(self.spec.horizon)
        first = cell = _drawn(self.starts, draws[-1, 0])
        rewards, (_, entered, ends) = [], self._model.outcomes
        for (tie, draw), noise in zip(draws, noises, strict=False):
            values = player.q_values(self.size)[:, cell]
            best = np.flatnonzero(values >= values.max() - 1e-9 * np.abs(values).max())
            pair = cell * self.spec.num_actions + int(best[int(tie * len(best))])
            own = self._of_pair[pair]
            outcome = own[_drawn(self._model.probabilities[own], draw)]
            # In a continuum, a step shows the shares of all the cells that it comes near.
            shown = own[ends[own] == ends[outcome]] if self._smooth else outcome[None]
            shares = self._model.probabilities[shown] / self._model.probabilities[shown].sum()
            rewards.append(self._rewards[outcome])
            reward, terminated = rewards[-1] + self._noise[pair] * noise, bool(ends[outcome])
            player.observe(pair, entered[shown], shares, reward, terminated, terminated)
            if terminated:
                break
            cell = int(entered[outcome])
        return first, np.array(rewards)


def _drawn(probabilities: Array, uniform: float) -> int:
    return min(bisect(probabilities.cumsum(), uniform), len(probabilities) - 1)
