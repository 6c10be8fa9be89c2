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

import torch
from torch import Tensor

from mtrl.access.logged import Episodes
from mtrl.core.features import Scaling
from mtrl.core.policy import Policy
from mtrl.core.seeding import stream
from mtrl.core.simulator import Spec
from mtrl.linalg.distinct import distinct, fingerprints
from mtrl.linalg.spectra import eigen

# Up to so many distinct states are each their own feature, if they recur.
_TABLE = 400
# Other states have at most so many features of each kind: linear, learned and local.
_COMPONENTS, _LANDMARKS = 48, 96
# Both are in rows. Q̂ may lean on the policy's own Q, whereas the weights must not be biased.
_RIDGE, _WEIGHT_RIDGE = 1.0, 0.05
# The estimate allows for one more row at each pair. Its residual is the first share of the largest
# in the log, or the second share of a reward that only the sources have paid.
_SURPRISE, _UNSEEN_SURPRISE = 0.25, 0.5

# For a level: the probability `[S, A]` of each action, and a first guess of Q `[S, A]`.
Rule = Callable[[int], tuple[Tensor, Tensor]]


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
    """A `log` as its S distinct states, in a basis far richer than the features of the `policy`."""

    def __init__(self, spec: Spec, log: Episodes, policy: Policy) -> None:
        self._spec, self._log, rows = spec, log, log.rows
        both = torch.cat([rows.observations, rows.next_observations])
        first, index = distinct(fingerprints(both))
        self.states, (self._left, self._entered) = both[first], index.chunk(2)
        self._basis = _basis(spec, self.states, len(rows), policy).float()
        self._pairs = self._left * spec.num_actions + rows.actions
        self._alive = spec.discount * (~rows.terminated).double()
        self._rows = {stage: (log.stages == stage).nonzero()[:, 0] for stage in spec.stages}
        # How far the rewards that the sources paid lie beyond this log's, as far as it is known.
        known, (low, high) = policy.levels[-1].bounds, rows.rewards.aminmax()
        self._unseen = 0.0 if known is None else float(max(low - known.min(), known.max() - high))
        self._ridge = max(_WEIGHT_RIDGE, 1e-5 * len(rows))

    def greedy(self, policy: Policy) -> Rule:
        encoded = lru_cache(1)(lambda features: features(self.states))
        chosen: dict[int, Tensor] = {}

        def rule(level: int) -> tuple[Tensor, Tensor]:
            q = policy.levels[level - 1]
            states = encoded(q.features)
            guess = states.q_values(q.heads.float())[0].double()
            if level not in chosen:
                chosen[level] = states.actions.greedy(q.guarded(states, guess)).short()
            return states.actions.one_hot(chosen[level].long()).double(), guess

        return rule

    def logging(self) -> Rule:
        """The rule that made the log, as far as it depends on the state."""

        @lru_cache(1)
        def of(stage: int) -> tuple[Tensor, Tensor]:
            rows = self._rows[stage]
            counts = self._totals(rows, torch.ones_like(self._alive[rows]))
            shares = self._fitted(self._pooled[stage], self._moments(counts)).clamp(min=1e-9)
            return shares / shares.sum(1, keepdim=True), torch.zeros_like(shares)

        return lambda level: of(self._spec.stage(level))

    def expected(self, shares: Tensor) -> Tensor:
        """E[share | state] of each row `[M]`, by regression on the `shares [M]` of the others."""
        expected = torch.zeros_like(shares)
        for rows in self._rows.values():
            states, index = self._left[rows].unique(return_inverse=True)
            basis = self._basis[states]
            solved = basis @ self._inverse(rows, _RIDGE, pooled=True)[0].float()
            centred = shares[rows] - shares[rows].mean()
            fitted = (solved @ (index.bincount(centred).float() @ basis))[index]
            leverage = (solved * basis).sum(1)[index]
            expected[rows] = shares[rows] - (centred - fitted) / (1 - leverage).clamp(min=1e-3)
        return expected.clamp(0, 1)

    def __call__(self, rule: Rule, held: Tensor) -> Judgement:
        """The rows that are `held [M]` judge a Q̂ that is fitted on the others."""
        log, levels = self._log, range(1, self._spec.horizon + 1)
        values, residuals, spreads, bellman_error = self._backward(rule, held)
        occupancy = self._left[log.first].bincount(minlength=len(values)).double() / log.first.sum()
        corrections, exposures = self._alive.new_zeros(2, len(held))
        totals, positive, errors, followed = self._alive.new_zeros(4, len(held))
        imbalance = torch.zeros(())
        weighted = unsupported = steps = 0.0
        for level in levels:
            stage, chances = self._spec.stage(level), rule(level)[0]
            rows, visits = self._rows[stage], occupancy[:, None] * chances
            weights, left = self._weights(stage, occupancy, chances)
            judged = held[rows]
            places = rows[judged]
            held_weights = weights[judged]
            corrections[places] += held_weights * residuals[level]
            totals[places] += held_weights
            positive[places] += held_weights.clamp(min=0)
            errors[places] += held_weights.clamp(min=0) * residuals[level]
            followed[places] += chances.flatten()[self._pairs[places]]
            weighted += float(weights @ log.rows.rewards[rows])
            imbalance = imbalance + spreads[level] * left
            exposures[rows] += spreads[level] * weights
            unsupported += float((visits * self._unknown[stage]).sum())
            steps += float(visits.sum())
            # Negative weights would grow from level to level, and lost ones would end episodes.
            onward = self._entered[rows].bincount(weights * self._alive[rows], len(values))
            surviving = (onward.sum() / weights.sum().clamp(min=1e-12)).clamp(
                0, self._spec.discount
            )
            onward = onward.clamp(min=0)
            occupancy = onward * (occupancy.sum() * surviving / onward.sum().clamp(min=1e-300))
        blind = float(imbalance.square().sum() + exposures.square() @ self._leverage)
        return Judgement(
            starts=values[self._left] * (log.first & held),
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
        inverses = {h: self._inverse(own[~held[own]], _RIDGE) for h, own in self._rows.items()}
        values = guessed = self._alive.new_zeros(len(self.states))
        residuals, spreads, squares = {}, {}, 0.0
        for level in range(self._spec.horizon, 0, -1):
            stage, (chances, guess) = self._spec.stage(level), rule(level)
            rows = self._rows[stage]
            pairs, entered, judged = self._pairs[rows], self._entered[rows], held[rows]
            labels, own = (
                self._log.rows.rewards[rows] + self._alive[rows] * ahead[entered]
                for ahead in (values, guessed)
            )
            left = labels - guess.flatten()[pairs]
            centre = left[~judged].mean().nan_to_num()
            moments = self._moments(self._totals(rows, (left - centre) * ~judged))
            q_values = (guess + centre + self._fitted(inverses[stage], moments)).clamp(
                *labels.aminmax()
            )
            left = labels - q_values.flatten()[pairs]
            residuals[level] = left[judged]
            largest = float(left.abs().max())
            spreads[level] = max(_SURPRISE * largest, _UNSEEN_SURPRISE * self._unseen)
            squares += float((own - guess.flatten()[pairs])[judged].square().mean().nan_to_num())
            values, guessed = (chances * q_values).sum(1), (chances * guess).sum(1)
        return values, residuals, spreads, squares / self._spec.horizon

    def _weights(self, stage: int, occupancy: Tensor, chances: Tensor) -> tuple[Tensor, Tensor]:
        """ω of a stage's rows, and the moments `[A, k]` of the occupancy that they miss."""
        rows, visits = self._rows[stage], occupancy[:, None] * chances
        pairs, weights = self._pairs[rows], torch.zeros_like(self._alive[rows])
        if (propensities := self._log.propensities) is not None:
            ratios = self._fitted(self._pooled[stage], self._moments(occupancy[:, None]))
            weights = (ratios.clamp(min=0) * chances).flatten()[pairs] / propensities[rows]
            visits = visits - self._totals(rows, weights)
        solved = _solved(self._balancing[stage], self._moments(visits))
        return weights + self._values(solved).flatten()[pairs], self._ridge * solved

    @cached_property
    def _balancing(self) -> dict[int, Tensor]:
        return {stage: self._inverse(rows, self._ridge) for stage, rows in self._rows.items()}

    @cached_property
    def _pooled(self) -> dict[int, Tensor]:
        """The same for all actions together, `[1, k, k]`."""
        return {h: self._inverse(rows, self._ridge, pooled=True) for h, rows in self._rows.items()}

    @cached_property
    def _unknown(self) -> dict[int, Tensor]:
        """The share `[S, A]` of each pair's prior variance that a stage's rows leave."""
        basis, found = self._basis, {}
        for stage, inverses in self._balancing.items():
            left = [(basis @ each.float() * basis).sum(1) for each in self._ridge * inverses]
            found[stage] = (torch.stack(left, 1) / basis.square().sum(1, keepdim=True)).double()
        return found

    @cached_property
    def _leverage(self) -> Tensor:
        """That of each row, `[M]`, which is 1/n in a table with n rows at the pair."""
        found, sizes = torch.zeros_like(self._alive), self._basis.square().sum(1, keepdim=True)
        for stage, rows in self._rows.items():
            found[rows] = (self._unknown[stage] * sizes).flatten()[self._pairs[rows]] / self._ridge
        return found

    def _inverse(self, rows: Tensor, ridge: float, pooled: bool = False) -> Tensor:
        """(XᵀX + ridge)⁻¹ of each action's `rows`, `[A, k, k]`."""
        counts, grams = self._totals(rows, torch.ones_like(self._alive[rows])), []
        for own in (counts.sum(1, keepdim=True) if pooled else counts).T:
            seen = self._basis[own > 0].double() * own[own > 0, None].sqrt()
            grams.append(seen.T @ seen + ridge * torch.eye(seen.shape[1]).to(seen))
        return torch.cholesky_inverse(torch.linalg.cholesky(torch.stack(grams)))

    def _totals(self, rows: Tensor, amounts: Tensor) -> Tensor:
        """The sum `[S, A]` of the rows' `amounts` at each pair."""
        size = len(self.states) * self._spec.num_actions
        return self._pairs[rows].bincount(amounts, size).double().view(len(self.states), -1)

    def _moments(self, totals: Tensor) -> Tensor:
        """Xᵀy as `[A, k]`, from the `totals [S, A]` of y."""
        return (totals.T.float() @ self._basis).double()

    def _values(self, weights: Tensor) -> Tensor:
        """The functions `[S, A]` that have these `weights [A, k]`."""
        return (weights.float() @ self._basis.T).T.double().contiguous()

    def _fitted(self, inverses: Tensor, moments: Tensor) -> Tensor:
        return self._values(_solved(inverses, moments))


def _solved(inverses: Tensor, moments: Tensor) -> Tensor:
    return (inverses @ moments[:, :, None])[:, :, 0]


def _basis(spec: Spec, states: Tensor, rows: int, policy: Policy) -> Tensor:
    """Features `[S, k]` of the distinct `states`. Each kind has a mean square norm of about 1."""
    constant = states.new_ones(len(states), 1, dtype=torch.float64)
    if len(states) <= min(_TABLE, rows / 2):
        return torch.cat([0.3 * constant, torch.eye(len(states)).to(constant)], 1)
    some = torch.randperm(len(states), generator=stream("judge"))[:2000].to(states.device)
    raw = Scaling.of(states).hiding(spec.actions)(states).flatten(1)
    ends = (policy.levels[0], policy.levels[-1])
    learned = ends[0].features.learned(states).values.flatten(1)
    linear = torch.cat([_leading(each, some) for each in (raw, learned)], 1) / 2**0.5
    # Among many numbers, distances say little. The policy's Q picks out the few that matter.
    q_values = torch.cat([q.features(states).q_values(q.heads)[0] for q in ends], 1)
    local = (_local(each, some) for each in (linear, Scaling.of(q_values)(q_values).double()))
    return torch.cat([constant, linear, *local], 1)


def _local(points: Tensor, some: Tensor) -> Tensor:
    """Nyström features of a Gaussian kernel on `points [S, n]`, centred at `some` of them."""
    centres = points[some[:_LANDMARKS]]
    width = torch.cdist(centres, centres).square().median().clamp(min=1e-12) / 4
    kernel = torch.cdist(points, centres).square_().div_(-width).exp_()
    values, vectors = eigen(kernel[some[:_LANDMARKS]])
    kept = values > 1e-3
    return kernel @ (vectors[:, kept] * (2 * values[kept]).rsqrt())


def _leading(features: Tensor, some: Tensor) -> Tensor:
    """The leading principal components of `features [S, n]`, as judged by `some` rows."""
    mean = features[some].mean(0)
    _, values, axes = torch.linalg.svd(features[some] - mean, full_matrices=False)
    size = (values[:_COMPONENTS].norm() / len(some) ** 0.5).clamp(min=1e-12)
    return ((features - mean) @ axes[:_COMPONENTS].T / size).double()  # type: ignore[no-any-return]
