"""A doubly robust estimate of a value, with marginalised weights (Kallus and Uehara, 2020).

    value = mean of V̂₁(s₁) + Σ_h Σ_i ω_hi·(r_i + γ·V̂_{h+1}(s′_i) − Q̂_h(s_i, a_i))

Q̂ comes from fitted Q-evaluation on the training rows, and the sums run over the held-out ones. The
weights ω carry the policy's occupancy forward through the log. They start from the inverse
propensities, if there are any, and are corrected until they reproduce that occupancy's features.
The estimate is right if either Q̂ or ω is, and no product of H ratios inflates its variance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor

from mtrl.access.logged import Episodes
from mtrl.core.policy import Policy
from mtrl.core.simulator import Spec
from mtrl.evaluation.pair_features import ByAction, Choice, Joint, Rule

# Both are in rows. Q̂ may lean on the policy's own Q, whereas the weights must not be biased.
_RIDGE, _WEIGHT_RIDGE = 1.0, 0.05
# The estimate allows for one more row at each pair. Its residual is the first share of the largest
# in the log, or the second share of a reward that only the sources have paid.
_SURPRISE, _UNSEEN_SURPRISE = 0.25, 0.5


@dataclass(frozen=True)
class Judgement:
    """What held-out rows say about one rule.

    Attributes:
        starts: V̂₁ at each held-out start, and 0 in other rows, `[M]`.
        corrections: Each held-out row's Σ_h ω·residual, and 0 in other rows, `[M]`.
        weights: Each held-out row's Σ_h ω, `[M]`. It is 0 in other rows, as are the next two.
        residuals: Its residual, averaged over the levels by ω, `[M]`.
        followed: The rule's probability of its action, averaged over the levels, `[M]`.
        weighted: Σ ω·r over all rows: a cruder value, by which similar rules can be compared.
        blind: The variance that the residuals cannot show: of outcomes that are too rare to be
            among a pair's few rows, and of the error in Q̂ that the weights leave uncorrected.
        unsupported: The share of the rule's steps at pairs about which the log says nothing.
        bellman_error: The mean square of the guess's own residuals.
    """

    starts: Tensor
    corrections: Tensor
    weights: Tensor
    residuals: Tensor
    followed: Tensor
    weighted: float
    blind: float
    unsupported: float
    bellman_error: float


class Judge:
    """Judges rules by a `log`, in features that suit the `policy`."""

    def __init__(self, spec: Spec, log: Episodes, policy: Policy[Any]) -> None:
        self._spec, self._log, rows = spec, log, log.rows
        self.features = (Joint if spec.box else ByAction)(spec, rows, policy)
        self._alive = spec.discount * (~rows.terminated).double()
        self._rows = {stage: (log.stages == stage).nonzero()[:, 0] for stage in spec.stages}
        # How far the rewards that the sources paid lie beyond this log's, as far as it is known.
        known, (low, high) = policy.levels[-1].bounds, rows.rewards.aminmax()
        self._unseen = 0.0 if known is None else float(max(low - known.min(), known.max() - high))
        self._ridge = max(_WEIGHT_RIDGE, 1e-5 * len(rows))

    def logging(self) -> Rule:
        """The rule that made the log, as far as it depends on the state."""
        of = lru_cache(1)(lambda h: self.features.logging(self._rows[h], self._pooled[h]))
        return lambda level: of(self._spec.stage(level))

    def expected(self, shares: Tensor) -> Tensor:
        """E[share | state] of each row `[M]`, by regression on the `shares [M]` of the others."""
        expected, features = torch.zeros_like(shares), self.features
        for rows in self._rows.values():
            states, index = features.left[rows].unique(return_inverse=True)
            basis = features.basis[states]
            solved = basis @ _inverse(features.state_gram(rows), _RIDGE).float()
            centred = shares[rows] - shares[rows].mean()
            fitted = (solved @ (index.bincount(centred).float() @ basis))[index]
            leverage = (solved * basis).sum(1)[index]
            expected[rows] = shares[rows] - (centred - fitted) / (1 - leverage).clamp(min=1e-3)
        return expected.clamp(0, 1)

    def __call__(self, rule: Rule, held: Tensor) -> Judgement:
        """The rows that are `held [M]` judge a Q̂ that is fitted on the others."""
        log, levels, starts = self._log, range(1, self._spec.horizon + 1), self.features.left
        values, residuals, spreads, bellman_error = self._backward(rule, held)
        occupancy = starts[log.first].bincount(minlength=len(values)).double() / log.first.sum()
        corrections, exposures = self._alive.new_zeros(2, len(held))
        totals, positive, errors, followed = self._alive.new_zeros(4, len(held))
        imbalance = self._alive.new_zeros(())
        weighted = unsupported = steps = 0.0
        for level in levels:
            stage, choice = self._spec.stage(level), rule(level)
            rows = self._rows[stage]
            weights, left = self._weights(stage, occupancy, choice)
            judged = held[rows]
            places = rows[judged]
            held_weights = weights[judged]
            corrections[places] += held_weights * residuals[level]
            totals[places] += held_weights
            positive[places] += held_weights.clamp(min=0)
            errors[places] += held_weights.clamp(min=0) * residuals[level]
            followed[places] += choice.followed[places]
            weighted += float(weights @ log.rows.rewards[rows])
            imbalance = imbalance + spreads[level] * left
            exposures[rows] += spreads[level] * weights
            unsupported += self._ridge * float(occupancy @ self._variances[stage][1](choice))
            steps += float(occupancy.sum())
            # Negative weights would grow from level to level, and lost ones would end episodes.
            onward = self.features.entered[rows].bincount(weights * self._alive[rows], len(values))
            surviving = (onward.sum() / weights.sum().clamp(min=1e-12)).clamp(
                0, self._spec.discount
            )
            onward = onward.clamp(min=0)
            occupancy = onward * (occupancy.sum() * surviving / onward.sum().clamp(min=1e-300))
        blind = float(imbalance.square().sum() + exposures.square() @ self._leverage)
        return Judgement(
            starts=values[starts] * (log.first & held),
            corrections=corrections,
            weights=totals,
            residuals=errors / positive.clamp(min=1e-300),
            followed=followed * len(self._rows) / len(levels),
            weighted=weighted,
            blind=blind,
            unsupported=unsupported / steps,
            bellman_error=bellman_error,
        )

    def _backward(
        self, rule: Rule, held: Tensor
    ) -> tuple[Tensor, dict[int, Tensor], dict[int, float], float]:
        """V̂₁ `[S]`, each level's held-out residuals and its surprise, and the guess's error."""
        features = self.features
        inverses = {
            stage: _inverse(features.gram(own[~held[own]]), _RIDGE)
            for stage, own in self._rows.items()
        }
        values = guessed = self._alive.new_zeros(len(features.states))
        residuals, spreads, squares = {}, {}, 0.0
        for level in range(self._spec.horizon, 0, -1):
            stage, choice = self._spec.stage(level), rule(level)
            rows = self._rows[stage]
            guess, entered, judged = choice.guess[rows], features.entered[rows], held[rows]
            labels, own = (
                self._log.rows.rewards[rows] + self._alive[rows] * ahead[entered]
                for ahead in (values, guessed)
            )
            centre = (labels - guess)[~judged].mean().nan_to_num()
            moments = features.moments(rows, (labels - guess - centre) * ~judged)
            at_rows, at_states = features.evaluate(_solved(inverses[stage], moments), choice)
            left = labels - (guess + centre + at_rows[rows]).clamp(*labels.aminmax())
            residuals[level] = left[judged]
            largest = float(left.abs().max())
            spreads[level] = max(_SURPRISE * largest, _UNSEEN_SURPRISE * self._unseen)
            # A policy without a Q of each level has no guess, and the fit's error stands for it.
            errors = own - guess if guess.any() else left
            squares += float(errors[judged].square().mean().nan_to_num())
            guessed = choice.guessed_values
            values = (guessed + centre + at_states).clamp(*labels.aminmax())
        return values, residuals, spreads, squares / self._spec.horizon

    def _weights(self, stage: int, occupancy: Tensor, choice: Choice) -> tuple[Tensor, Tensor]:
        """ω of a stage's rows, and the moments `[A, k]` of the occupancy that they miss."""
        features, rows = self.features, self._rows[stage]
        missed, weights = features.visited(occupancy, choice), torch.zeros_like(self._alive[rows])
        if (propensities := self._log.propensities) is not None:
            ratios = features.of_states(self._pooled[stage], occupancy[:, None]).clamp(min=0)
            weights = ratios[features.left[rows], 0] * choice.followed[rows] / propensities[rows]
            missed = missed - features.moments(rows, weights)
        solved = _solved(self._balancing[stage], missed)
        return weights + features.evaluate(solved, choice)[0][rows], self._ridge * solved

    @cached_property
    def _balancing(self) -> dict[int, Tensor]:
        gram = self.features.gram
        return {stage: _inverse(gram(rows), self._ridge) for stage, rows in self._rows.items()}

    @cached_property
    def _pooled(self) -> dict[int, Tensor]:
        """The same for the states alone."""
        gram = self.features.state_gram
        return {stage: _inverse(gram(rows), self._ridge) for stage, rows in self._rows.items()}

    @cached_property
    def _variances(self) -> dict[int, tuple[Tensor, Callable[[Choice], Tensor]]]:
        """Times the ridge, that of a choice is the share of its prior variance that is left."""
        return {stage: self.features.variances(each) for stage, each in self._balancing.items()}

    @cached_property
    def _leverage(self) -> Tensor:
        """That of each row, `[M]`, which is 1/n in a table with n rows at the pair."""
        found = torch.zeros_like(self._alive)
        for stage, rows in self._rows.items():
            found[rows] = self._variances[stage][0][rows]
        return found


def _inverse(gram: Tensor, ridge: float) -> Tensor:
    regular = gram + ridge * torch.eye(gram.shape[-1]).to(gram)
    return torch.cholesky_inverse(torch.linalg.cholesky(regular))


def _solved(inverses: Tensor, moments: Tensor) -> Tensor:
    return (inverses @ moments[:, :, None])[:, :, 0]
