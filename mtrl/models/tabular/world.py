"""A source task as its own data shows it, in which an agent can be rehearsed at no cost."""

from bisect import bisect
from dataclasses import replace

import numpy as np

from mtrl.core.gaps import beats_chance, normalized_gap
from mtrl.core.simulator import Spec
from mtrl.models.tabular.components import Array
from mtrl.models.tabular.masks import best_actions
from mtrl.models.tabular.planning import values_of
from mtrl.models.tabular.player import Player
from mtrl.models.tabular.posterior import TablePosterior
from mtrl.models.tabular.prior import TablePrior
from mtrl.models.tabular.table import MeanTable
from mtrl.models.tabular.visits import VisitCounts

# An estimated table cannot show a gain of less than this share of its value.
_RESOLUTION = 1e-3
# A pair that was tried so often keeps only the outcomes that it showed. The small chances that the
# prior lends it add up over an episode, and would make a long, safe way look as bad as a risky one.
_OFTEN = 10


class World:
    """The posterior mean of the one task of `visits`, under a `prior` from other tasks.

    Attributes:
        starts: `[S]`, the start distribution.
        best: The value of the best policy, and `chance` that of uniform legal actions.
        room: Their difference. The task is `solvable` if that is more than an error of the table.
    """

    def __init__(self, spec: Spec, prior: TablePrior, visits: VisitCounts) -> None:
        self.spec = spec
        self.prior = prior
        self.size = len(visits.cells)
        self._smooth = visits.cells.smooth
        posterior = TablePosterior(prior, spec.num_actions, prior.config).condition_on(visits)
        model = posterior.model(self.size)
        # An outcome that nobody has seen is left out, and a pair that nobody tried stays put.
        stays = np.flatnonzero(model.unknown > 0.999)
        loops = [stays, stays // spec.num_actions, np.zeros_like(stays)]
        outcomes = np.column_stack([model.outcomes, loops])
        pairs = outcomes[0]
        masses = np.append(model.probabilities * ~posterior.absent(_OFTEN), np.ones(len(stays)))
        chances = masses / np.bincount(pairs, masses)[pairs]
        self._model = model = replace(
            model, outcomes=outcomes, probabilities=chances, unknown=np.zeros_like(model.unknown)
        ).paying(model.payout)
        self._rewards, varies = _rewards_of(model, posterior)
        self._noise = varies * np.sqrt(prior.rewards.noise)[pairs]
        self._of_pair = np.split(pairs.argsort(kind="stable"), np.bincount(pairs).cumsum()[:-1])
        starts = (visits.pairs // spec.num_actions).bincount(visits.starts, self.size).cpu().numpy()
        self.starts = starts / starts.sum()
        anything = [np.zeros((spec.num_actions, self.size))] * spec.horizon
        self.best, _, self.chance = values_of([model], anything, self.starts, spec.discount)[0]
        self.room = self.best - self.chance
        self._error = _RESOLUTION * max(abs(self.best), abs(self.chance))
        self.solvable = bool(beats_chance(self.best, self.chance, self._error))

    def value(self, levels: list[Array]) -> float:
        """The expected return of the greedy policy of `levels`."""
        return float(values_of([self._model], levels, self.starts, self.spec.discount)[0, 1])

    def gap(self, value: float) -> float:
        """The normalised gap of a policy of that `value`."""
        return float(normalized_gap(self.best, value, self.chance, self._error))

    def episode(self, player: Player, rng: np.random.Generator) -> Array:
        """Have `player` play under the task's masks. Gives each step's reward without its noise."""
        draws = rng.random((self.spec.horizon + 1, 2))
        noises = rng.standard_normal(self.spec.horizon)
        cell = _draw(self.starts, draws[-1, 0])
        _, entered, ends = self._model.outcomes
        chances = self._model.probabilities
        rewards = []
        for (tie, draw), noise in zip(draws, noises, strict=False):
            best = best_actions(player.q_values(self.size)[:, cell], self._mask(cell))
            pair = cell * self.spec.num_actions + int(best[int(tie * len(best))])
            possible = self._of_pair[pair]
            outcome = possible[_draw(chances[possible], draw)]
            # In a continuum, a step shows the shares of all the cells that it comes near.
            shown = possible[ends[possible] == ends[outcome]] if self._smooth else outcome[None]
            terminated = bool(ends[outcome])
            rewards.append(self._rewards[outcome])
            player.observe(
                pair=pair,
                entered=entered[shown],
                shares=chances[shown] / chances[shown].sum(),
                reward=rewards[-1] + self._noise[outcome] * noise,
                terminated=terminated,
                last=terminated,
                mask=self._mask(cell),
                next_mask=self._mask(entered[outcome]),
            )
            if terminated:
                break
            cell = int(entered[outcome])
        return np.array(rewards)

    def _mask(self, cell: int) -> Array | None:
        return None if self._model.legal is None else self._model.legal[cell]


def _rewards_of(model: MeanTable, posterior: TablePosterior) -> tuple[Array, Array]:
    """Each outcome's mean reward `[O]`, and whether it varies: under a payout, only endings do."""
    (pairs, _, ends), chances = model.outcomes, model.probabilities
    paid, varies = posterior.outcome_rewards(), np.ones_like(ends)
    paid = np.pad(paid, (0, len(pairs) - len(paid)))
    if model.payout and model.payout.running is not None:
        paid, varies = np.where(ends, paid, model.payout.running), ends
    rest = model.rewards - np.bincount(pairs, chances * paid)
    shares = np.bincount(pairs, chances * varies).clip(1e-300)
    return paid + varies * (rest / shares)[pairs], varies


def _draw(probabilities: Array, uniform: float) -> int:
    return min(bisect(probabilities.cumsum(), uniform), len(probabilities) - 1)
