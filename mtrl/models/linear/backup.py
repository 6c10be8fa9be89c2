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

# Under caution the sources count as at most so many of the target's rows, for each weight that they
# determine. However many rows they have, they are other tasks.
_BORROWED = 40


class ExpectedBackup:
    """Q = E[r + γ·V(s′)], which is `Belief.expectation` of the target's own labels.

    Where the sources apply, its prior mean is the backup of the pool, which is relabelled with the
    target's reward and termination. Where they do not, it is pessimistic: a pair without data pays
    the reward's posterior mean, and leads to the worst state that the target has shown.

    Args:
        rows: The transitions that `belief` is conditioned on.
        following: The hypotheses of the next level, whose features V has.
        caution: Every pair gets so many imagined rows with the worst label, and Q loses so many
            standard errors. A rare action must thus prove better than the usual one, and a fit
            cannot extrapolate into profit.

    Attributes:
        seen: The target's rewards, and the least and the greatest of the sources'.
    """

    def __init__(
        self,
        belief: Belief,
        rows: Transitions,
        following: Hypotheses,
        discount: float,
        caution: float = 0.0,
    ) -> None:
        self.belief, self.rows, self._caution = belief, rows, caution
        model, states = belief.hypotheses, belief.hypotheses.features(rows.observations)
        self._inputs = inputs_of(states, rows.actions, states.of_states(), None)
        means = [belief.posterior.mean(view) for view in (REWARD, TERMINATION)]
        weights = torch.cat(means, dim=1) * model.units
        self.seen = seen = torch.cat(
            [rows.rewards, *([model.prior.rewards] if model.prior else [])]
        )
        self._precisions, self._pool = {False: torch.ones_like(rows.rewards)}, None
        if True in belief.kinds:
            self._precisions[True] = model.precision_root(NEXT_STATE, self._inputs).square()
            self._pool = _PoolBackup(belief, weights, seen, following, discount)
        self._rewards = weights.new_zeros(states.num_blocks, states.width)
        if False in belief.kinds and len(seen):
            pairs = states.actions.pairs(len(model.states.values), weights.device)
            rewards = belief.expected_inputs(model.states, *pairs).times(weights[:, :1])
            rewards = rewards.clamp(*seen.aminmax()).view(len(model.bases.rows), -1)
            self._rewards = (model.projection @ rewards).T

    def __call__(self, labels: Labels, previous: Fit, seed: int) -> Fit:
        model, own = self.belief.hypotheses, labels.values
        worst = (own[:, 0] - self.rows.rewards).min() if len(own) else 0.0
        means, seen = {False: self._rewards[:, :, None] + worst * model.bases.constant}, own
        if self._pool is not None:
            imagined, means[True] = self._pool(labels.next_value)
            seen = torch.cat([own, imagined])
        moments = {key: self._inputs.moments(own, w) for key, w in self._precisions.items()}
        heads = self.belief.expectation(means, moments)
        if not len(seen):
            return Fit(model.features, heads[None])
        bounds, caution = torch.stack(seen.aminmax())[None], None
        if self._caution:
            caution, worst = self._standard_errors(heads, seen), seen.min() * model.bases.constant
            heads = worst + self._trust @ (heads - worst)
        return Fit(model.features, heads[None], bounds=bounds, caution=caution)

    def kernel(self, own: Tensor, pooled: Tensor | None, count: int) -> Tensor:
        """The weights `[C, k, count]` of the chance that a pair goes on to each of `count` cells.

        `own [n]` are the cells that the rows entered, and `pooled [M]` those that the pool's did.
        Where the sources do not apply, a pair without data leads to any cell alike.
        """
        belief, model, going = self.belief, self.belief.hypotheses, ~self.rows.terminated
        means = {False: model.bases.constant.expand(self._inputs.num_blocks, -1, count) / count}
        if self._pool is not None and pooled is not None:
            weights = belief.pool_weights * self._pool.surviving
            centre = torch.bincount(pooled, weights, count) / belief.pool_weights.sum()
            ones = model.pool.moments(torch.ones_like(weights[:, None]), belief.pool_weights)
            means[True] = belief.pool_fit(
                model.pool.totals(pooled, count, weights) - ones * centre, centre
            )
        moments = {
            key: self._inputs.totals(own, count, w * going) for key, w in self._precisions.items()
        }
        return belief.expectation(means, moments)

    @cached_property
    def _support(self) -> Tensor:
        """XᵀX `[C, k, k]` of the pool, on all features."""
        model = self.belief.hypotheses
        lift = _lift(model, model)
        return lift.T @ model.support @ lift

    @cached_property
    def _pool_share(self) -> float:
        """What one of the pool's rows counts for, beside one of the target's."""
        weights = float(self._kept(self._support, 1.0).diagonal(dim1=1, dim2=2).sum())
        share = min(_BORROWED * weights / float(self.belief.pool_weights.sum()), 1)
        return self.belief.probability(NEXT_STATE) * share

    @cached_property
    def _trust(self) -> Tensor:
        """What is left `[C, k, k]` of the heads beside `caution` worst cases at every pair."""
        gram = self._inputs.moments(self._inputs.values)
        if self._pool is not None:
            gram = gram + self._pool_share * self._support
        return self._kept(gram, self._caution)

    def _kept(self, gram: Tensor, ridge: float) -> Tensor:
        return ridge_inverse(gram, self.belief.hypotheses.widest, ridge) @ gram

    def _standard_errors(self, heads: Tensor, labels: Tensor) -> Tensor:
        """See `caution_matrix`."""
        belief, model, own = self.belief, self.belief.hypotheses, self._inputs
        width = model.bases.narrow if model.prior is None else len(model.prior.basis)
        gram, rows = own.moments(own.values[:, :width])[:, :width], float(len(own.values))
        squares = (labels[: len(own.values)] - own.times(heads.flatten(0, 1))).square().sum()
        if self._pool is not None:
            share, imagined = self._pool_share, labels[len(own.values) :]
            errors = imagined - model.pool.times(
                belief.pool_mean(imagined)[:, :width].flatten(0, 1)
            )
            squares = squares + share * belief.pool_weights @ errors[:, 0].square()
            gram, rows = (
                gram + share * model.support,
                rows + share * float(belief.pool_weights.sum()),
            )
        matrix = caution_matrix(gram, max(round(rows), 1), squares / rows, labels, self._caution)
        return pad(matrix, (0, heads.shape[1] - width) * 2)


class _PoolBackup:
    """The backup of the pool, for the `weights [C·k + q, 2]` of reward and termination."""

    def __init__(
        self,
        belief: Belief,
        weights: Tensor,
        rewards: Tensor,
        following: Hypotheses,
        discount: float,
    ) -> None:
        model, states = belief.hypotheses, belief.hypotheses.states
        assert model.prior is not None
        self._belief, self._discount, pool = belief, discount, model.prior.pool
        self._lift = _lift(model, following)
        own = weights[: states.dim].unflatten(0, (states.num_blocks, -1))
        narrow = (_lift(model, model) @ own).flatten(0, 1)
        # What the pool's features cannot express goes straight to the heads.
        self._beyond = own - model.widened(narrow).view_as(own)
        outcomes = model.pool.times(torch.cat([narrow, weights[states.dim :]]))
        shares = outcomes.new_tensor([belief.probability(view) for view in (REWARD, TERMINATION)])
        paid, ending = (outcomes + shares * pool.misfit).T
        # A reward beyond any that was seen is an extrapolation, which a plan would loop on.
        self._rewards, self.surviving = paid.clamp(*rewards.aminmax()), 1 - ending.clamp(0, 1)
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
        labels = (self._rewards + self.surviving * ahead)[:, None]
        beyond = self._beyond[:, :, :1] - ahead.mean() * self._beyond[:, :, 1:]
        return labels, self._belief.pool_mean(labels) + beyond


def _lift(model: Hypotheses, following: Hypotheses) -> Tensor:
    """The regression `[m, k]` of all features of `following` on those that a pool keeps."""
    assert model.prior is not None
    width, rows = len(model.prior.basis), following.bases.rows
    start = torch.eye(width, rows.shape[1]).to(rows)
    if following.features is not model.features:
        assert following.observations is not None
        known = model.features(following.observations).values.flatten(0, -2)[:, :width].double()
        gram, moments = known.T @ known, known.T @ rows
        start.zero_()
    elif width == rows.shape[1]:
        return start
    else:
        gram = following.bases.moment[:width, :width].clone()
        moments = following.bases.moment[:width] - gram @ start
    gram.diagonal().add_(1e-6 * gram.trace() / width)
    return start + torch.linalg.solve(gram, moments)  # type: ignore[no-any-return]
