"""The rival explanations of a target, before any of its data."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from mtrl.core.features import FeatureMap, Features
from mtrl.linalg.regression import Inputs, ridge_inverse
from mtrl.models.linear.bases import Bases, inputs_of
from mtrl.models.linear.factors import NOISE_FLOOR
from mtrl.models.linear.posterior import Rivals, View
from mtrl.models.linear.prior import NEXT_STATE, StagePrior, ViewPrior

# What the task vector leaves out, as a multiple of the sources' own variation, the noise as a
# multiple of theirs, and the probability of both. A target may have far less noise than they do.
_LIKE = ((0.01, 1, 0.6), (0.1, 1, 0.28), (1, 1, 0.09), (10, 1, 0.01), (0.01, 0.01, 0.02))
# The same for a residual in the raw input, whose variance is in units of an output's spread.
_UNLIKE_RESIDUALS = ((0.003, 1, 0.2), (0.03, 1, 0.2), (0.3, 1, 0.2), (3, 1, 0.2), (0.3, 0.01, 0.2))
# Without sources, the residual's variance is one of these multiples of the noise's.
_SIGNAL_TO_NOISE = (0.03, 0.3, 1.0, 3.0, 10.0, 30.0, 300.0, 1e4)
# The prior probability of each of the last two kinds, where there are sources.
_UNLIKE = 1e-3
# The sources' noise level counts as this many of the target's transitions.
_TRUST = 10.0
# This share of a pair's noise is its block's, whatever the sources showed at the pair.
_COMMON_NOISE = 0.3
# Without sources, the mean outcome has this many times the standard deviation of the rest.
_OFFSET = 3.0


@dataclass(frozen=True)
class Switches:
    """Which parts of the belief are on. See `Bayes`."""

    outcomes: bool = True
    dynamics: bool = True
    fallback: bool = True


class Hypotheses:
    """All that the beliefs about the targets of one family have in common.

    Args:
        features: With a skip connection.
        observations: `[S, ...]`, typical states, which cost no query. None takes the pool's.

    Attributes:
        roots: The bases of residuals that need no source: φ, with the raw input, and the input's
            leading principal components.
    """

    def __init__(
        self,
        features: FeatureMap,
        observations: Tensor | None,
        prior: StagePrior | None,
        switches: Switches,
    ) -> None:
        self.features, self.observations, self.prior = features, observations, prior
        self.switches = switches
        if observations is not None:
            self.states = features(observations)
        else:
            assert prior is not None
            known = prior.pool.states[:: -(-len(prior.pool.states) // 1000)]
            missing = len(prior.probes) - len(prior.basis)
            self.states = Features(pad(known, (0, missing)), features.actions)
        self.bases = bases = Bases.of(features, self.states)
        self.roots = [bases.root(False)]
        if switches.fallback and bases.has_raw:
            self.roots.append(bases.root(True))
        self.widest = self.roots[-1]
        if switches.fallback and (principal := bases.principal_root()) is not None:
            self.roots.append(principal)
        if prior is None:
            self.probes = torch.cat([bases.probes(root, 8) for root in self.roots], dim=1)
            self.units, self.shared_basis = bases.rows.new_ones(2), bases.constant
        else:
            self.probes, self.units, self.shared_basis = (
                prior.probes,
                prior.units,
                prior.shared_basis,
            )

    def inputs(self, states: Features, actions: Tensor, entered: Features) -> Inputs:
        return inputs_of(states, actions, entered.of_states(), self.shared_basis)

    def precision_root(self, view: int, inputs: Inputs) -> Tensor:
        """The factors `[n]` that give rows equal noise, going by the sources' at their pairs."""
        assert self.prior is not None
        local = inputs.times(self.widened(self.prior.views[view].scatter))[:, 0].clamp(min=0)
        return (_COMMON_NOISE + (1 - _COMMON_NOISE) * local).rsqrt()

    def widened(self, weights: Tensor) -> Tensor:
        """Weights `[C·m (+ q), ...]` on the prior's first m features, as weights on all k."""
        assert self.prior is not None
        blocks, width = self.states.num_blocks, len(self.prior.basis)
        own = weights.new_zeros(blocks, self.states.width, *weights.shape[1:])
        own[:, :width] = weights[: blocks * width].unflatten(0, (blocks, width))
        return torch.cat([own.flatten(0, 1), weights[blocks * width :]])

    @cached_property
    def views(self) -> list[View]:
        """Of reward, termination and the next state."""
        views = []
        for view, outputs in enumerate((1, 1, self.probes.shape[1])):
            learns = self.switches.dynamics if view == NEXT_STATE else self.switches.outcomes
            if self.prior is None:
                zeros = self.probes.new_zeros(self.states.dim + (view != NEXT_STATE), outputs, 1)
                # One next state moves all probes, so they count as three at most.
                fixed = (zeros[:, :, 0], zeros[:, :, :0], zeros.new_zeros(0, 0))
                views.append(View(*fixed, self._uninformed(view), min(3 / outputs, 1)))
                continue
            own = self.prior.views[view]
            mean = own.mean if view == NEXT_STATE else self.widened(own.mean)
            rivals, rank = self._informed(own, learns), len(own.mixing) * learns
            if learns and self.switches.fallback:
                rivals += self._uninformed(view)
            loadings = self.widened(own.loadings[:, :, :rank])
            views.append(View(mean, loadings, own.mixing[:rank], rivals, own.power))
        return views

    @cached_property
    def pool(self) -> Inputs:
        """The inputs of the prior's pool, on its m features."""
        assert self.prior is not None
        return self.prior.pool.inputs(self.features.actions, self.shared_basis)

    @cached_property
    def support(self) -> Tensor:
        """XᵀX `[C, m, m]` of all the transitions that the pool stands for."""
        assert self.prior is not None
        return self.pool.moments(self.pool.values, self.prior.pool.counts)

    @cached_property
    def projection(self) -> Tensor:
        """`[k, n]`: takes labels of the typical pairs, `bases.rows`, to their fitted weights."""
        rows = self.bases.rows
        return ridge_inverse(len(rows) * self.bases.moment, self.widest, 1e-4) @ rows.T

    def _informed(self, own: ViewPrior, learns: bool) -> list[Rivals]:
        """The rivals that start from the sources' mean and factors."""
        assert self.prior is not None
        basis, none = self.prior.basis, own.shared[:0]
        # Where the pool is thin, the sources' mean is itself uncertain.
        identity = torch.eye(basis.shape[1]).to(basis)
        precision = basis.T @ self.support @ basis / own.noise[:, None, None] + identity
        unknown = torch.cholesky_inverse(torch.linalg.cholesky(precision)) / _LIKE[0][0]
        root = basis @ torch.linalg.cholesky(own.own[:, None, None] * identity + unknown)
        root = pad(root, (0, 0, 0, self.states.width - len(basis)))

        def rivals(root: Tensor, shared: Tensor, table: object, share: float) -> Rivals:
            variances, levels, chances = own.noise.new_tensor(table).T
            levels, log_prior = (
                levels.clamp(min=NOISE_FLOOR / own.noise.max()),
                (share * chances).log(),
            )
            return Rivals(
                True, root, own.noise, shared, variances / levels, log_prior, levels, _TRUST, 0.1
            )

        if not learns:
            return [rivals(root, none, [(1e-12, 1, 1)], 1.0)]
        if not self.switches.fallback:
            return [rivals(root, own.shared, _LIKE, 1.0)]
        like = rivals(root, own.shared, _LIKE, 1 - 2 * _UNLIKE)
        return [like, rivals(self.widest, none, _UNLIKE_RESIDUALS, _UNLIKE)]

    def _uninformed(self, view: int) -> list[Rivals]:
        """The rivals that ignore the sources."""
        scales = self.probes.new_tensor(_SIGNAL_TO_NOISE)
        noise, share = scales.new_ones(self.states.num_blocks), _UNLIKE if self.prior else 1.0
        # Until a pair is asked twice, signal and noise look alike. The prior leans to signal.
        chances = scales / (1 + scales)
        log_prior = (share / len(self.roots) * chances / chances.sum()).log()
        constant = self.bases.rows[0, : len(self.shared_basis)] @ self.shared_basis[:, :1]
        offset = noise[:0] if view == NEXT_STATE else (_OFFSET / constant).square()
        # Until a rare reward is found, "all rewards are alike" would beat any Gaussian prior. So
        # where the sources tell how much outcomes vary, they vary at least as much here.
        known = self.prior is not None and view != NEXT_STATE
        levels, least = (1 / (1 + scales), 1.0) if known else (None, 1e-4)
        return [
            Rivals(False, root, noise, offset, scales, log_prior, levels, 1.0, least)
            for root in self.roots
        ]
