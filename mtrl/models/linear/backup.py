"""The Bellman backup under a belief's mean model, as a fitter for backward induction."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from mtrl.core.batches import Labels, Transitions
from mtrl.core.features import Features
from mtrl.core.protocols import Fit
from mtrl.core.values import QFunction
from mtrl.fitters.caution import caution_matrix
from mtrl.linalg.regression import ridge_inverse
from mtrl.models.linear.bases import inputs_of
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.hypotheses import Hypotheses
from mtrl.models.linear.prior import NEXT_STATE, REWARD, TERMINATION


class ExpectedBackup:
    """Q = E[r + γ·V(s′)], which is `Belief.expectation` of the target's labels.

    Under informed components, its prior mean is the backup of the pool, relabelled with the
    target's reward and termination. Under the others it is pessimistic: a pair without data pays
    the reward's posterior mean, and leads to the worst state that the target has shown.

    Args:
        rows: The transitions that `belief` is conditioned on.
        following: The hypotheses of the next level, whose features V has.
        caution: Every pair gets so many imagined rows with the worst label, and Q loses so many
            standard errors. A rare action must thus prove better than the usual one, and a fit
            cannot extrapolate into profit.

    Attributes:
        seen_rewards: The target's rewards, and the least and the greatest of the sources'.
    """

    def __init__(
        self,
        belief: Belief,
        rows: Transitions,
        following: Hypotheses,
        discount: float,
        caution: float = 0.0,
    ) -> None:
        self.belief = belief
        self.rows = rows
        self._caution = caution
        self._hypotheses = hypotheses = belief.hypotheses
        states = hypotheses.features(rows.observations)
        self._inputs = inputs_of(states, rows.actions, states.of_states(), None)
        means = [belief.posterior.mean(group) for group in (REWARD, TERMINATION)]
        weights = torch.cat(means, dim=1) * hypotheses.units
        self.seen_rewards = rows.rewards
        if hypotheses.prior is not None:
            self.seen_rewards = torch.cat([rows.rewards, hypotheses.prior.rewards])
        self._precisions = {False: torch.ones_like(rows.rewards)}
        self._pool = None
        if True in belief.kinds:
            self._precisions[True] = hypotheses.precision_root(NEXT_STATE, self._inputs).square()
            self._pool = _PoolBackup(belief, weights, self.seen_rewards, following, discount)
        self._reward_heads = weights.new_zeros(states.num_blocks, states.width)
        if False in belief.kinds and len(self.seen_rewards):
            pairs = states.actions.pairs(len(hypotheses.states.values), weights.device)
            rewards = belief.expected_inputs(hypotheses.states, *pairs).times(weights[:, :1])
            rewards = rewards.clamp(*self.seen_rewards.aminmax())
            self._reward_heads = (
                hypotheses.projection @ rewards.view(len(hypotheses.bases.rows), -1)
            ).T

    def __call__(self, labels: Labels, previous: Fit, seed: int) -> Fit:
        features = self._hypotheses.features
        constant = self._hypotheses.bases.constant
        seen = labels.values
        moments = {
            informed: self._inputs.moments(labels.values, precision)
            for informed, precision in self._precisions.items()
        }
        worst_next_value = (seen[:, 0] - self.rows.rewards).min() if len(seen) else 0.0
        means = {False: self._reward_heads[:, :, None] + worst_next_value * constant}
        if self._pool is not None:
            pool_labels, means[True] = self._pool(labels.next_value)
            seen = torch.cat([seen, pool_labels])
        heads = self.belief.expectation(means, moments)
        if not len(seen):
            return Fit(features, heads[None])
        caution = None
        if self._caution:
            caution = self._standard_errors(heads, seen)
            worst = seen.min() * constant
            heads = worst + self._shrinkage @ (heads - worst)
        return Fit(features, heads[None], bounds=torch.stack(seen.aminmax())[None], caution=caution)

    def kernel(self, row_cells: Tensor, pool_cells: Tensor | None, count: int) -> Tensor:
        """The weights `[C, k, count]` of the chance that a pair goes on to each of `count` cells.

        `row_cells [n]` are the cells that the rows entered, and `pool_cells [M]` the pool's. Under
        uninformed components, a pair without data leads to any cell alike.
        """
        belief = self.belief
        constant = self._hypotheses.bases.constant
        means = {False: constant.expand(self._inputs.num_blocks, -1, count) / count}
        if self._pool is not None and pool_cells is not None:
            pool = self._hypotheses.pool
            weights = belief.pool_weights * self._pool.survival
            centre = torch.bincount(pool_cells, weights, count) / belief.pool_weights.sum()
            sums = pool.moments(torch.ones_like(weights[:, None]), belief.pool_weights)
            centred = pool.totals(pool_cells, count, weights) - sums * centre
            means[True] = belief.pool_fit(centred, centre)
        moments = {
            informed: self._inputs.totals(row_cells, count, precision * ~self.rows.terminated)
            for informed, precision in self._precisions.items()
        }
        return belief.expectation(means, moments)

    @cached_property
    def _support(self) -> Tensor:
        """XᵀX `[C, k, k]` of the pool, on all features."""
        lift = _fit_lift(self._hypotheses, self._hypotheses)
        return lift.T @ self._hypotheses.support @ lift

    @cached_property
    def _pool_share(self) -> float:
        """What one of the pool's rows counts for, beside one of the target's.

        However many rows the sources have, they are other tasks. So they count as `borrowed_rows`
        at most for each degree of freedom of their fit.
        """
        freedom = float(self._smoother(self._support, 1.0).diagonal(dim1=1, dim2=2).sum())
        borrowed = self._hypotheses.config.borrowed_rows * freedom
        share = min(borrowed / float(self.belief.pool_weights.sum()), 1)
        return self.belief.probability(NEXT_STATE) * share

    @cached_property
    def _shrinkage(self) -> Tensor:
        """What is left `[C, k, k]` of the heads beside `caution` worst cases at every pair."""
        gram = self._inputs.moments(self._inputs.values)
        if self._pool is not None:
            gram = gram + self._pool_share * self._support
        return self._smoother(gram, self._caution)

    def _smoother(self, gram: Tensor, ridge: float) -> Tensor:
        """(XᵀX + ridge)⁻¹XᵀX."""
        return ridge_inverse(gram, self._hypotheses.widest, ridge) @ gram

    def _standard_errors(self, heads: Tensor, labels: Tensor) -> Tensor:
        """See `caution_matrix`. `labels [n + M, 1]` are the target's and then the pool's."""
        hypotheses = self._hypotheses
        inputs = self._inputs
        width = hypotheses.bases.narrow if hypotheses.prior is None else len(hypotheses.prior.basis)
        row_labels, pool_labels = labels.tensor_split([len(inputs.values)])
        gram = inputs.moments(inputs.values[:, :width])[:, :width]
        rows = float(len(row_labels))
        squares = (row_labels - inputs.times(heads.flatten(0, 1))).square().sum()
        if self._pool is not None:
            pool_heads = self.belief.pool_mean(pool_labels)[:, :width].flatten(0, 1)
            errors = pool_labels - hypotheses.pool.times(pool_heads)
            squares = squares + self._pool_share * self.belief.pool_weights @ errors[:, 0].square()
            gram = gram + self._pool_share * hypotheses.support
            rows += self._pool_share * float(self.belief.pool_weights.sum())
        matrix = caution_matrix(gram, max(round(rows), 1), squares / rows, labels, self._caution)
        return pad(matrix, (0, heads.shape[1] - width) * 2)


class _PoolBackup:
    """The backup of the pool, for the `weights [C·k + q, 2]` of reward and termination.

    Attributes:
        survival: `[M]`, the chance that each transition does not end the target's episode.
    """

    def __init__(
        self,
        belief: Belief,
        weights: Tensor,
        seen_rewards: Tensor,
        following: Hypotheses,
        discount: float,
    ) -> None:
        self._belief = belief
        self._discount = discount
        hypotheses = belief.hypotheses
        states = hypotheses.states
        pool = hypotheses.source_prior.pool
        self._lift = _fit_lift(hypotheses, following)
        blocks = weights[: states.dim].unflatten(0, (states.num_blocks, -1))
        narrow = (_fit_lift(hypotheses, hypotheses) @ blocks).flatten(0, 1)
        # What the pool's features cannot express goes straight to the heads.
        self._remainder = blocks - hypotheses.widen(narrow).view_as(blocks)
        outcomes = hypotheses.pool.times(torch.cat([narrow, weights[states.dim :]]))
        informed = outcomes.new_tensor(
            [belief.probability(REWARD), belief.probability(TERMINATION)]
        )
        rewards, termination = (outcomes + informed * pool.residuals).T
        # A reward beyond any that was seen is an extrapolation, which a plan would loop on.
        self._rewards = rewards.clamp(*seen_rewards.aminmax())
        self.survival = 1 - termination.clamp(0, 1)
        used, self._destinations = pool.destinations.unique(return_inverse=True)
        entered = Features(pool.states, states.actions, pool.legal)[used]
        self._entered = replace(entered, values=entered.values.double())

    def __call__(self, value: QFunction | None) -> tuple[Tensor, Tensor]:
        """The pool's labels `[M, 1]` under the next level's `value`, and their fit `[C, k, 1]`."""
        ahead = torch.zeros_like(self._rewards)
        if value is not None:
            width = len(self._lift)
            caution = None if value.caution is None else (self._lift @ value.caution)[:, :, :width]
            narrow = replace(value, heads=value.heads @ self._lift.T, caution=caution)
            ahead = self._discount * narrow.state_values(self._entered)[0, self._destinations]
        labels = (self._rewards + self.survival * ahead)[:, None]
        remainder = self._remainder[:, :, :1] - ahead.mean() * self._remainder[:, :, 1:]
        return labels, self._belief.pool_mean(labels) + remainder


def _fit_lift(hypotheses: Hypotheses, following: Hypotheses) -> Tensor:
    """The regression `[m, k]` of all features of `following` on those that a pool keeps."""
    width = len(hypotheses.source_prior.basis)
    rows = following.bases.rows
    start = torch.eye(width, rows.shape[1]).to(rows)
    if following.features is not hypotheses.features:
        assert following.observations is not None
        kept = hypotheses.features(following.observations).values.flatten(0, -2)[:, :width].double()
        gram = kept.T @ kept
        moments = kept.T @ rows
        start.zero_()
    elif width == rows.shape[1]:
        return start
    else:
        gram = following.bases.moment[:width, :width].clone()
        moments = following.bases.moment[:width] - gram @ start
    gram.diagonal().add_(1e-6 * gram.trace() / width)
    return start + torch.linalg.solve(gram, moments)  # type: ignore[no-any-return]
