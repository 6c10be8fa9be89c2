"""The posterior over one task's table, updated in a fraction of a millisecond.

Each pair has two rival explanations of its rewards, and two of its moves: that it follows the
sources' prior, or that it is an exception, of which only its own data tells anything. They are
averaged by their evidence, and the share of exceptions is itself inferred. So one new wall is
learned at a touch, and an unrelated task soon ignores the sources everywhere.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaln

from mtrl.models.tabular.components import Array
from mtrl.models.tabular.counts import Outcomes, for_pairs, grown
from mtrl.models.tabular.filters import MoveFilter, RewardFilter, log_student
from mtrl.models.tabular.prior import LEAST_VARIANCE, TablePrior, beyond_rounding
from mtrl.models.tabular.visits import VisitCounts

# The shares of exceptions that a task may have, and the prior probability of each.
_SHARES = np.array([0.001, 0.01, 0.1, 0.5, 0.999])
_CHANCES = np.array([0.75, 0.22, 0.025, 0.003, 0.002])


@dataclass(frozen=True, eq=False)
class MeanTable:
    """The posterior mean of a table with N = S·A pairs and O outcomes, and its uncertainty.

    Attributes:
        outcomes: `[3, O]`. See `Outcomes.table`.
        probabilities: `[O]`.
        unknown: `[N]`, the probability that is left for outcomes that nobody has seen.
        doubt: `[N]`. The variance of E[V(s′)] is this share of that of V(s′).
        rewards: `[N]`, and `variances [N]` of that mean.
    """

    num_actions: int
    outcomes: Array
    probabilities: Array
    unknown: Array
    doubt: Array
    rewards: Array
    variances: Array


class _Exceptions:
    """Which pairs depart from the prior. At one that no source `tried [N]`, it says nothing."""

    def __init__(self, tried: Array) -> None:
        self._odds, self._evidence = np.where(tried, 0.0, -np.inf), np.log(_CHANCES)

    def weigh(self, pair: int, log_ratio: float, first: bool) -> None:
        """Take the log likelihood ratio of the prior to the exception, for a pair's new data."""
        self._odds[pair] += log_ratio
        if first:  # Later data says more of a pair's noise than of whether the sources foretold it.
            ratio = math.exp(min(max(log_ratio, -30), 30))
            self._evidence += np.log((1 - _SHARES) * ratio + _SHARES)

    @property
    def share(self) -> float:
        weights = np.exp(self._evidence - self._evidence.max())
        return float(weights @ _SHARES / weights.sum())

    def trust(self, size: int) -> Array:
        """The probability `[size]` that each pair follows the prior."""
        share = self.share
        return expit(self._odds[:size] + math.log((1 - share) / share))  # type: ignore[no-any-return]


class TablePosterior:
    """About one task with `num_actions`. Without a `prior`, every pair is an exception."""

    def __init__(self, prior: TablePrior | None, num_actions: int) -> None:
        self.prior, self._actions, self._outcomes = prior, num_actions, Outcomes()
        self._shown, self._visits, self._means = (for_pairs(num_actions) for _ in range(3))
        # Over the pairs that were tried: their number, and the sums of their means and its square.
        self._moments = np.zeros(3)
        # Over their repeats: the number, the rewards' squared errors, the new outcomes, and the
        # odds that an outcome would be new if α were 1.
        self._repeats = np.zeros(4)
        tried = for_pairs(num_actions, prior.moves.concentration if prior else None) > 0
        self._odd_rewards, self._odd_moves = _Exceptions(tried), _Exceptions(tried)
        self._tried = tried
        if prior is not None:
            moves = prior.moves
            self._outcomes = Outcomes(np.stack([moves.pairs, moves.entered, moves.terminated]))
            self._shown = grown(self._shown, len(self._outcomes))
            self._rewards = RewardFilter(prior.rewards, prior.num_cells, num_actions)
            self._rewards.track(moves.pairs, moves.entered)
            self._moves = MoveFilter(moves)

    @property
    def strangeness(self) -> float:
        """The share of pairs at which the task is expected to depart from the sources."""
        return 1.0 if self.prior is None else max(self._odd_rewards.share, self._odd_moves.share)

    def condition(
        self, pair: int, entered: Array, counts: Array, terminated: bool, reward: float
    ) -> float:
        """Take steps that `entered [k]` some cells so often each, with this mean reward.

        Gives how many steps the pair has had by now.
        """
        known, count = len(self._outcomes), float(counts.sum())
        outcomes = np.array([self._outcomes.number(pair, c, terminated) for c in entered.tolist()])
        self._shown = grown(self._shown, len(self._outcomes))
        visits, mean, main = self._visits[pair], self._means[pair], outcomes[counts.argmax()]
        if self.prior is not None and len(self._outcomes) > known:
            self._rewards.track(*self._outcomes.table[:2, known:])
        if self._tried[pair]:
            self._weigh_reward(pair, main, reward, count)
            self._weigh_move(pair, outcomes, counts)
        if visits:
            square, old = (
                (reward - mean) ** 2 * visits * count / (visits + count),
                self._shown[main] > 0,
            )
            self._repeats += (1, square, not old, old / visits)
        self._shown[outcomes] += counts
        self._visits[pair] += count
        self._means[pair] = after = mean + (reward - mean) * count / (visits + count)
        self._moments += (not visits, after - mean, after**2 - mean**2)
        return float(visits + count)

    def condition_on(self, tally: VisitCounts) -> "TablePosterior":
        """Take one task's `tally`, in an order that mixes its pairs."""
        pairs, entered, counts, ends, rewards = (
            getattr(tally, name).cpu().numpy()
            for name in ("pairs", "entered", "counts", "terminated", "rewards")
        )
        # The shares of a step go together.
        keys = 2 * pairs + ends if tally.cells.smooth else np.arange(len(pairs))
        order = keys.argsort()
        groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
        for rows in (groups[each] for each in np.random.default_rng(0).permutation(len(groups))):
            reward = float(np.average(rewards[rows], weights=counts[rows]))
            self.condition(
                int(pairs[rows[0]]), entered[rows], counts[rows], bool(ends[rows[0]]), reward
            )
        return self

    def model(self, num_cells: int) -> MeanTable:
        size, outcomes = num_cells * self._actions, self._outcomes.table
        pairs, visits, means = outcomes[0], self._visits[:size], self._means[:size]
        shown, (centre, spread, noise, alpha) = self._shown[: len(pairs)], self._alone()
        left = noise / (visits * spread + noise)
        rewards, variances = means + left * (centre - means), left * spread
        probabilities, unknown = shown / (visits + alpha)[pairs], alpha / (visits + alpha)
        doubt = 1 / (visits + alpha + 1)
        if self.prior is None:
            return MeanTable(
                self._actions, outcomes, probabilities, unknown, doubt, rewards, variances
            )

        def padded(values: Array, length: int = size) -> Array:
            return (
                values
                if len(values) == length
                else np.append(values, np.zeros(length - len(values)))
            )

        moves, trust = self.prior.moves, self._odd_moves.trust(size)
        alphas, novelty = padded(moves.concentration), padded(moves.novelty)
        totals = np.maximum(visits + alphas, 1e-9)
        masses = shown + padded(self._moves.base, len(pairs)) * (alphas * (1 - novelty))[pairs]
        informed = masses / totals[pairs]
        probabilities += trust[pairs] * (informed - probabilities)
        unknown += trust * (alphas * novelty / totals - unknown)
        own = 1 / (totals + 1) + padded(self._moves.doubt) * (alphas / totals) ** 2
        doubt += trust * (np.minimum(own, 1.0) - doubt)

        trust, (paid, uncertain) = self._odd_rewards.trust(size), self._rewards.outcomes()
        own, noises = padded(self.prior.rewards.own), padded(self.prior.rewards.noise)
        share = visits * own / np.maximum(visits * own + noises, 1e-300)
        weights = probabilities / np.maximum(1 - unknown, 1e-12)[pairs]
        seen = shown / np.maximum(visits, 1)[pairs]
        expected = np.bincount(pairs, (weights - share[pairs] * seen) * paid, size) + share * means
        scatter = (1 - share) * ((1 - share) * np.bincount(pairs, weights * uncertain, size) + own)
        variances += trust * (scatter - variances + (1 - trust) * (expected - rewards) ** 2)
        rewards += trust * (expected - rewards)
        return MeanTable(self._actions, outcomes, probabilities, unknown, doubt, rewards, variances)

    def untried(self, size: int) -> Array:
        """Whether the task has yet to try each of `size` pairs."""
        return self._visits[:size] == 0  # type: ignore[no-any-return]

    def outcome_rewards(self) -> Array:
        """Each outcome's mean reward `[O]` under the prior, less a constant for each pair."""
        return self._rewards.outcomes()[0]

    def _alone(self) -> tuple[float, float, float, float]:
        """For exceptions: the rewards' centre, spread and noise, and the outcomes' α.

        They come from the task's own data. Until a rare reward is found all seem alike, so the
        spread is at least the sources', or else the size of a reward.
        """
        (count, total, squares), (repeats, errors, new, odds) = self._moments, self._repeats
        mean = total / max(count, 1)
        spread = beyond_rounding(squares / max(count, 1) - mean**2, 30 * mean)
        if self.prior is None:
            spread = spread or mean**2 or 1.0
        else:
            mean = (total + self.prior.rewards.centre) / (count + 1)
            spread = max(spread, self.prior.rewards.spread)
        noise = max((errors + 0.1 * spread) / (repeats + 1), LEAST_VARIANCE * spread)
        return mean, spread, noise, min((new + 0.2) / (odds + 1), 2.0)

    def _weigh_reward(self, pair: int, outcome: int, reward: float, count: float) -> None:
        """Update the filter, and set what it foretold against what the pair's own data did."""
        visits, mean, (centre, spread, noise, _) = (
            self._visits[pair],
            self._means[pair],
            self._alone(),
        )
        left = noise / (visits * spread + noise)
        alone = log_student(reward - mean - left * (centre - mean), left * spread + noise / count)
        informed = self._rewards.condition(outcome, reward, count, visits, mean)
        self._odd_rewards.weigh(pair, informed - alone, not visits)

    def _weigh_move(self, pair: int, outcomes: Array, counts: Array) -> None:
        """The same for the moves, whose predictions are Dirichlet-multinomial."""
        assert self.prior is not None
        own, moves, cells = self._moves.of(pair), self.prior.moves, self.prior.num_cells
        visits, shown, alpha = self._visits[pair], self._shown[outcomes], self._alone()[3]
        strength, novelty, known = (
            moves.concentration[pair],
            moves.novelty[pair],
            outcomes < own.stop,
        )
        base = np.full(len(outcomes), novelty / cells)
        base[known] = self._moves.base[outcomes[known]] * (1 - novelty)
        ratio = _log_polya(shown + strength * base, visits + strength, counts)
        ratio -= _log_polya(shown + alpha / cells, visits + alpha, counts)
        self._odd_moves.weigh(pair, ratio, not visits)
        marks = np.bincount(outcomes[known] - own.start, counts[known], own.stop - own.start)
        self._moves.condition(pair, marks, self._shown[own], counts.sum(), visits)


def _log_polya(masses: Array, total: float, counts: Array) -> float:
    """The log probability of `counts [k]` of outcomes with these `masses [k]` out of a `total`.

    The shares of one step count as so many chances that it went each way.
    """
    if counts.sum() < 1.5:
        return float(counts @ np.log(masses / total))
    each = (gammaln(masses + counts) - gammaln(masses)).sum()
    return float(each - gammaln(total + counts.sum()) + gammaln(total))
