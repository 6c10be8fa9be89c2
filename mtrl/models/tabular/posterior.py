"""The posterior over one task's table, updated in a fraction of a millisecond.

Each pair's rewards, and its moves, are a mixture of two components: the pair follows the sources'
prior, or it is an exception, of which only its own data tells anything. They are averaged by their
evidence, and the share of exceptions is itself inferred. So one new wall is learned at a touch, and
an unrelated task soon ignores the sources everywhere.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import gammaln

from mtrl.models.tabular.components import Array
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.counts import Outcomes, for_pairs, grow
from mtrl.models.tabular.exceptions import ExceptionPrior, Exceptions
from mtrl.models.tabular.filters import MoveFilter, RewardFilter, log_student
from mtrl.models.tabular.masks import MaskMemory
from mtrl.models.tabular.payout import Payout
from mtrl.models.tabular.prior import MovePrior, RewardPrior, TablePrior, beyond_rounding
from mtrl.models.tabular.table import MeanTable
from mtrl.models.tabular.visits import VisitCounts


class TablePosterior:
    """About one task with `num_actions`. Without a `prior`, every pair is an exception.

    Attributes:
        masks: Those that the task itself has shown.
    """

    def __init__(self, prior: TablePrior | None, num_actions: int, config: TabularConfig) -> None:
        self.prior = prior
        self.config = config
        self.masks = MaskMemory()
        self._payout = prior.payout if prior else Payout()
        self._actions = num_actions
        self._outcomes = Outcomes()
        # The count of each outcome, and each pair's count and mean reward.
        self._shown = for_pairs(num_actions)
        self._visits = for_pairs(num_actions)
        self._means = for_pairs(num_actions)
        # Over the pairs that were tried: their number, and the sums of their means and its square.
        self._moments = np.zeros(3)
        # Over their repeats: the number, the rewards' squared errors, the new outcomes, and the
        # odds that an outcome would be new if α were 1.
        self._repeats = np.zeros(4)
        self._tried = for_pairs(num_actions, prior.moves.concentration if prior else None) > 0
        self._reward_exceptions = Exceptions(self._tried, config)
        self._move_exceptions = Exceptions(self._tried, config)
        if prior is not None:
            moves = prior.moves
            self._outcomes = Outcomes(np.stack([moves.pairs, moves.entered, moves.terminated]))
            self._shown = grow(self._shown, len(self._outcomes))
            self._rewards = RewardFilter(prior.rewards, prior.num_cells, num_actions)
            self._rewards.track(moves.pairs, moves.entered)
            self._moves = MoveFilter(moves, config)

    @property
    def ood_score(self) -> float:
        """The share of pairs at which the task is expected to depart from the sources."""
        if self.prior is None:
            return 1.0
        return max(self._reward_exceptions.share, self._move_exceptions.share)

    @property
    def factors(self) -> tuple[Array, Array]:
        """The means of z and z′."""
        return self._rewards.factors, self._moves.factors

    def condition(
        self, pair: int, entered: Array, counts: Array, terminated: bool, reward: float
    ) -> float:
        """Take steps that `entered [k]` some cells so often each, with this mean reward.

        Gives how many steps the pair has had, these included.
        """
        known = len(self._outcomes)
        outcomes = np.array([self._outcomes.number(pair, c, terminated) for c in entered.tolist()])
        self._shown = grow(self._shown, len(self._outcomes))
        count = float(counts.sum())
        visits = self._visits[pair]
        mean = self._means[pair]
        main = outcomes[counts.argmax()]
        if self.prior is not None:
            if len(self._outcomes) > known:
                self._rewards.track(*self._outcomes.table[:2, known:])
            if self._tried[pair]:
                exception = self._exception_prior()
                self._weigh_reward(pair, main, reward, count, exception)
                self._weigh_move(self.prior, pair, outcomes, counts, exception.concentration)
        if visits:
            square = (reward - mean) ** 2 * visits * count / (visits + count)
            repeated = self._shown[main] > 0
            self._repeats += (1, square, not repeated, repeated / visits)
        self._payout = self._payout and self._payout.after(float(reward), terminated)
        self._shown[outcomes] += counts
        self._visits[pair] += count
        self._means[pair] = after = mean + (reward - mean) * count / (visits + count)
        self._moments += (not visits, after - mean, after**2 - mean**2)
        return float(visits + count)

    def condition_on(self, visits: VisitCounts) -> "TablePosterior":
        """Take one task's `visits` and masks, in an order that mixes its pairs."""
        pairs, entered, counts, ends, rewards = (
            getattr(visits, name).cpu().numpy()
            for name in ("pairs", "entered", "counts", "terminated", "rewards")
        )
        # The shares of a step go together.
        keys = 2 * pairs + ends if visits.cells.smooth else np.arange(len(pairs))
        order = keys.argsort()
        groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
        for rows in (groups[each] for each in np.random.default_rng(0).permutation(len(groups))):
            reward = float(np.average(rewards[rows], weights=counts[rows]))
            self.condition(
                int(pairs[rows[0]]), entered[rows], counts[rows], bool(ends[rows[0]]), reward
            )
        if (seen := visits.seen_masks()) is not None:
            for cell, mask in enumerate(seen):
                self.masks.remember(cell, mask, acted=False)
        return self

    def model(self, num_cells: int) -> MeanTable:
        """The mean table: that of exceptions, mixed with the prior's by each pair's trust."""
        size = num_cells * self._actions
        pairs = self._outcomes.table[0]
        visits = self._visits[:size]
        means = self._means[:size]
        centre, spread, noise, alpha = self._exception_prior()
        shrinkage = noise / (visits * spread + noise)
        table = MeanTable(
            num_actions=self._actions,
            outcomes=self._outcomes.table,
            probabilities=self._shown[: len(pairs)] / (visits + alpha)[pairs],
            unknown=alpha / (visits + alpha),
            epistemic=1 / (visits + alpha + 1),
            rewards=means + shrinkage * (centre - means),
            variances=shrinkage * spread,
            legal=self.legal(num_cells),
        )
        payout = self._payout if self._payout and self._payout.known else None
        if self.prior is None:
            return table.paying(payout)
        table = self._mix_rewards(self._mix_moves(table, self.prior.moves), self.prior.rewards)
        return replace(table.paying(payout), payout=payout)

    def legal(self, num_cells: int) -> Array | None:
        """`[S, A]`: the task's own masks, and the sources' in the cells where it has shown none."""
        return self.masks.legal(num_cells, self.prior.masks if self.prior else None)

    def untried(self, size: int) -> Array:
        """Whether each of `size` pairs is legal, and the task has yet to try it."""
        untried: Array = self._visits[:size] == 0
        legal = self.legal(size // self._actions)
        return untried if legal is None else untried & legal.ravel()

    def absent(self, tries: int) -> Array:
        """Whether each outcome `[O]` has never shown, in at least so many `tries` of its pair."""
        pairs = self._outcomes.table[0]
        absent: Array = (self._shown[: len(pairs)] == 0) & (self._visits[pairs] >= tries)
        return absent

    def outcome_rewards(self) -> Array:
        """Each outcome's mean reward `[O]` under the prior, less a constant for each pair."""
        return self._rewards.outcomes()[0]

    def state(self) -> dict[str, Any]:
        """A copy of all that it has learned, as values that an archive takes."""
        state = {
            "masks": copy(self.masks.seen),
            "outcomes": self._outcomes.table.copy(),
            "shown": self._shown.copy(),
            "visits": self._visits.copy(),
            "means": self._means.copy(),
            "moments": self._moments.copy(),
            "repeats": self._repeats.copy(),
            "payout": self._payout,
        }
        if self.prior is None:
            return state
        return state | {
            "reward_exceptions": self._reward_exceptions.state(),
            "move_exceptions": self._move_exceptions.state(),
            "rewards": self._rewards.state(),
            "moves": self._moves.state(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from the `state` of a posterior with the same prior and config."""
        self.masks = MaskMemory(state["masks"])
        self._outcomes = Outcomes(state["outcomes"].copy())
        self._shown = state["shown"].copy()
        self._visits = state["visits"].copy()
        self._means = state["means"].copy()
        self._moments = state["moments"].copy()
        self._repeats = state["repeats"].copy()
        self._payout = state["payout"]
        if self.prior is not None:
            self._reward_exceptions.restore(state["reward_exceptions"])
            self._move_exceptions.restore(state["move_exceptions"])
            self._rewards.restore(state["rewards"])
            self._moves.restore(state["moves"])

    def _mix_moves(self, table: MeanTable, prior: MovePrior) -> MeanTable:
        """Under the prior, P = (counts + α·(1 − novelty)·base) / (n + α)."""
        size = len(table.rewards)
        pairs = table.outcomes[0]
        trust = self._move_exceptions.trust(size)
        alphas = _pad(prior.concentration, size)
        novelty = _pad(prior.novelty, size)
        totals = np.maximum(self._visits[:size] + alphas, 1e-9)
        pseudocounts = _pad(self._moves.base, len(pairs)) * (alphas * (1 - novelty))[pairs]
        probabilities = (self._shown[: len(pairs)] + pseudocounts) / totals[pairs]
        epistemic = 1 / (totals + 1) + _pad(self._moves.epistemic, size) * (alphas / totals) ** 2
        return replace(
            table,
            probabilities=_lerp(table.probabilities, probabilities, trust[pairs]),
            unknown=_lerp(table.unknown, alphas * novelty / totals, trust),
            epistemic=_lerp(table.epistemic, np.minimum(epistemic, 1.0), trust),
        )

    def _mix_rewards(self, table: MeanTable, prior: RewardPrior) -> MeanTable:
        """Under the prior, r = E[x·θ] + κ·(ȳ − x̄·θ). See `RewardFilter` for κ."""
        size = len(table.rewards)
        pairs = table.outcomes[0]
        visits = self._visits[:size]
        trust = self._reward_exceptions.trust(size)
        paid, uncertain = self._rewards.outcomes()
        residual = _pad(prior.residual, size)
        kappa = visits * residual / np.maximum(visits * residual + _pad(prior.noise, size), 1e-300)
        weights = table.probabilities / np.maximum(1 - table.unknown, 1e-12)[pairs]
        frequencies = self._shown[: len(pairs)] / np.maximum(visits, 1)[pairs]
        rewards = np.bincount(pairs, (weights - kappa[pairs] * frequencies) * paid, size)
        rewards = rewards + kappa * self._means[:size]
        explained = np.bincount(pairs, weights * uncertain, size)
        variances = (1 - kappa) * ((1 - kappa) * explained + residual)
        disagreement = (1 - trust) * (rewards - table.rewards) ** 2
        return replace(
            table,
            rewards=_lerp(table.rewards, rewards, trust),
            variances=table.variances + trust * (variances - table.variances + disagreement),
        )

    def _exception_prior(self) -> ExceptionPrior:
        """Empirical Bayes on the task's own data.

        The spread is at least the sources' or, without them and without any variance, r̄². Otherwise
        it would be 0 until a rare reward is found, and nothing would be explored.
        """
        config = self.config
        count, total, squares = self._moments
        repeats, errors, new, odds = self._repeats
        centre = total / max(count, 1)
        spread = beyond_rounding(squares / max(count, 1) - centre**2, 30 * centre)
        if self.prior is None:
            spread = spread or centre**2 or 1.0
        else:
            centre = (total + self.prior.rewards.centre) / (count + 1)
            spread = max(spread, self.prior.rewards.spread)
        noise = (errors + config.initial_noise * spread) / (repeats + 1)
        alpha = (new + config.exception_concentration) / (odds + 1)
        return ExceptionPrior(
            centre=centre,
            spread=spread,
            noise=max(noise, config.min_variance * spread),
            concentration=min(alpha, config.max_exception_concentration),
        )

    def _weigh_reward(
        self, pair: int, outcome: int, reward: float, count: float, exception: ExceptionPrior
    ) -> None:
        """Update the filter, and compare its prediction with that of the pair's own data."""
        visits = self._visits[pair]
        mean = self._means[pair]
        shrinkage = exception.noise / (visits * exception.spread + exception.noise)
        error = reward - mean - shrinkage * (exception.centre - mean)
        variance = shrinkage * exception.spread + exception.noise / count
        innovation = self._rewards.condition(outcome, reward, count, visits, mean)
        degrees = self.config.student_degrees
        ratio = log_student(*innovation, degrees) - log_student(error, variance, degrees)
        self._reward_exceptions.weigh(pair, ratio, not visits)

    def _weigh_move(
        self, prior: TablePrior, pair: int, outcomes: Array, counts: Array, alpha: float
    ) -> None:
        """The same for the moves, whose predictions are Dirichlet-multinomial."""
        span = self._moves.of(pair)
        visits = self._visits[pair]
        shown = self._shown[outcomes]
        concentration = prior.moves.concentration[pair]
        novelty = prior.moves.novelty[pair]
        known = outcomes < span.stop
        base = np.full(len(outcomes), novelty / prior.num_cells)
        base[known] = self._moves.base[outcomes[known]] * (1 - novelty)
        ratio = _log_polya(shown + concentration * base, visits + concentration, counts)
        ratio -= _log_polya(shown + alpha / prior.num_cells, visits + alpha, counts)
        self._move_exceptions.weigh(pair, ratio, not visits)
        marks = np.bincount(outcomes[known] - span.start, counts[known], span.stop - span.start)
        self._moves.condition(pair, marks, self._shown[span], counts.sum(), visits)


def _pad(values: Array, length: int) -> Array:
    return values if len(values) == length else np.append(values, np.zeros(length - len(values)))


def _lerp(start: Array, end: Array, weight: Array) -> Array:
    mixed: Array = start + weight * (end - start)
    return mixed


def _log_polya(masses: Array, total: float, counts: Array) -> float:
    """The log probability of `counts [k]` of outcomes with these `masses [k]` out of a `total`.

    For the shares of one step it is Σ shareᵢ·log(massᵢ / total).
    """
    if counts.sum() < 1.5:
        return float(counts @ np.log(masses / total))
    each = (gammaln(masses + counts) - gammaln(masses)).sum()
    return float(each - gammaln(total + counts.sum()) + gammaln(total))
