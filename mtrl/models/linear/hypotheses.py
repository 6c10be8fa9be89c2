"""The mixture prior of a target, before any of its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from mtrl.core.features import FeatureMap, Features
from mtrl.linalg.regression import Inputs, ridge_inverse
from mtrl.models.linear.bases import Bases, inputs_of, stride
from mtrl.models.linear.components import ComponentFamily, OutputGroup
from mtrl.models.linear.config import LinearConfig
from mtrl.models.linear.prior import GROUPS, NEXT_STATE, GroupPrior, StagePrior

# Without typical observations, so many of the pool's states stand in.
_TYPICAL_STATES = 1000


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
        config: None takes the prior's, or without a prior the defaults.

    Attributes:
        states: The features of the typical states.
        roots: The bases of residuals that need no source: φ, with the raw input, and the input's
            leading principal components. `widest` is the one that spans most.
    """

    def __init__(
        self,
        features: FeatureMap,
        observations: Tensor | None,
        prior: StagePrior | None,
        switches: Switches,
        config: LinearConfig | None = None,
    ) -> None:
        self.features = features
        self.observations = observations
        self.prior = prior
        self.switches = switches
        self.config = config or (prior.config if prior else LinearConfig())
        if observations is not None:
            self.states = features(observations)
        else:
            pooled = self.source_prior.pool.states
            missing = len(self.source_prior.probes) - len(self.source_prior.basis)
            typical = pooled[:: stride(len(pooled), _TYPICAL_STATES)]
            self.states = Features(pad(typical, (0, missing)), features.actions)
        self.bases = Bases.of(features, self.states)
        self.roots = [self.bases.root(raw=False)]
        if switches.fallback and self.bases.has_raw:
            self.roots.append(self.bases.root(raw=True))
        self.widest = self.roots[-1]
        if switches.fallback:
            principal = self.bases.principal_root(self.config.min_spectral_gap)
            if principal is not None:
                self.roots.append(principal)
        if prior is None:
            probes = [self.bases.probes(root, self.config.scratch_probes) for root in self.roots]
            self.probes = torch.cat(probes, dim=1)
            self.units = self.bases.rows.new_ones(2)
            self.shared_basis = self.bases.constant
        else:
            self.probes = prior.probes
            self.units = prior.units
            self.shared_basis = prior.shared_basis

    def without_prior(self) -> "Hypotheses":
        """Those about the same features that know nothing of the sources."""
        return Hypotheses(self.features, self.observations, None, self.switches, self.config)

    @property
    def source_prior(self) -> StagePrior:
        """The `prior`, for code that only informed components reach."""
        assert self.prior is not None
        return self.prior

    def inputs(self, states: Features, actions: Tensor, entered: Features) -> Inputs:
        return inputs_of(states, actions, entered.of_states(), self.shared_basis)

    def precision_root(self, group: int, inputs: Inputs) -> Tensor:
        """The factors `[n]` that give rows equal noise, going by the sources' at their pairs."""
        weights = self.widen(self.source_prior.groups[group].noise_weights)
        local = inputs.times(weights)[:, 0].clamp(min=0)
        common = self.config.common_noise
        return (common + (1 - common) * local).rsqrt()

    def widen(self, weights: Tensor) -> Tensor:
        """Weights `[C·m (+ q), ...]` on the prior's first m features, as weights on all k."""
        blocks = self.states.num_blocks
        width = len(self.source_prior.basis)
        wide = weights.new_zeros(blocks, self.states.width, *weights.shape[1:])
        wide[:, :width] = weights[: blocks * width].unflatten(0, (blocks, width))
        return torch.cat([wide.flatten(0, 1), weights[blocks * width :]])

    @cached_property
    def groups(self) -> list[OutputGroup]:
        """Of reward, termination and the next state."""
        build = self._scratch_group if self.prior is None else self._source_group
        return [build(group) for group in GROUPS]

    @cached_property
    def pool(self) -> Inputs:
        """The inputs of the prior's pool, on its m features."""
        return self.source_prior.pool.inputs(self.features.actions, self.shared_basis)

    @cached_property
    def support(self) -> Tensor:
        """XᵀX `[C, m, m]` of all the transitions that the pool stands for."""
        return self.pool.moments(self.pool.values, self.source_prior.pool.counts)

    @cached_property
    def projection(self) -> Tensor:
        """`[k, n]`: takes labels of the typical pairs, `bases.rows`, to their fitted weights."""
        rows = self.bases.rows
        gram = len(rows) * self.bases.moment
        return ridge_inverse(gram, self.widest, self.config.projection_ridge) @ rows.T

    def _scratch_group(self, group: int) -> OutputGroup:
        outputs = self.probes.shape[1] if group == NEXT_STATE else 1
        # An outcome has one shared weight, its intercept.
        size = self.states.dim if group == NEXT_STATE else self.states.dim + 1
        return OutputGroup(
            mean=self.probes.new_zeros(size, outputs),
            loadings=self.probes.new_zeros(size, outputs, 0),
            mixing=self.probes.new_zeros(0, 0),
            families=self._uninformed(group),
            # One next state moves all probes, so they are far from independent.
            tempering=min(self.config.scratch_effective_probes / outputs, 1),
        )

    def _source_group(self, group: int) -> OutputGroup:
        prior = self.source_prior.groups[group]
        learns = self.switches.dynamics if group == NEXT_STATE else self.switches.outcomes
        rank = len(prior.mixing) if learns else 0
        families = self._informed(prior, learns)
        if learns and self.switches.fallback:
            families += self._uninformed(group)
        return OutputGroup(
            mean=prior.mean if group == NEXT_STATE else self.widen(prior.mean),
            loadings=self.widen(prior.loadings[:, :, :rank]),
            mixing=prior.mixing[:rank],
            families=families,
            tempering=prior.tempering,
        )

    def _informed(self, prior: GroupPrior, learns: bool) -> list[ComponentFamily]:
        """The components that start from the sources' mean and factors."""
        config = self.config
        basis = self.source_prior.basis
        # Where the pool is thin, the sources' mean is itself uncertain. The division lets the
        # usual component have that covariance in full.
        identity = torch.eye(basis.shape[1]).to(basis)
        precision = basis.T @ self.support @ basis / prior.noise[:, None, None] + identity
        uncertainty = torch.cholesky_inverse(torch.linalg.cholesky(precision))
        uncertainty = uncertainty / config.similar_components[0][0]
        covariance = prior.block_variance[:, None, None] * identity + uncertainty
        root = basis @ torch.linalg.cholesky(covariance)
        root = pad(root, (0, 0, 0, self.states.width - len(basis)))

        def family(
            root: Tensor, shared: Tensor, table: Sequence[Sequence[float]], probability: float
        ) -> ComponentFamily:
            variances, levels, chances = prior.noise.new_tensor(table).T
            levels = levels.clamp(min=config.noise_floor / prior.noise.max())
            return ComponentFamily(
                informed=True,
                root=root,
                noise=prior.noise,
                shared_variance=shared,
                scales=variances / levels,
                log_prior=(probability * chances).log(),
                levels=levels,
                level_rows=config.noise_prior_rows,
                min_level=config.min_noise_level,
            )

        unshared = prior.shared_variance[:0]
        if not learns:
            return [family(root, unshared, [(1e-12, 1, 1)], 1.0)]
        if not self.switches.fallback:
            return [family(root, prior.shared_variance, config.similar_components, 1.0)]
        dissimilar = config.dissimilar_probability
        return [
            family(root, prior.shared_variance, config.similar_components, 1 - 2 * dissimilar),
            family(self.widest, unshared, config.raw_input_components, dissimilar),
        ]

    def _uninformed(self, group: int) -> list[ComponentFamily]:
        """The components that ignore the sources."""
        config = self.config
        scales = self.probes.new_tensor(config.signal_to_noise)
        probability = config.dissimilar_probability if self.prior else 1.0
        # p(ρ) ∝ ρ / (1 + ρ) favours signal, which looks like noise until a pair is asked twice.
        chances = scales / (1 + scales)
        log_prior = (probability / len(self.roots) * chances / chances.sum()).log()
        constant = self.bases.rows[0, : len(self.shared_basis)] @ self.shared_basis[:, :1]
        intercept_variance = (config.intercept_scale / constant).square()
        # Until a rare reward is found, a level near 0 would have the greatest evidence. So where
        # the sources give the outcomes' variance, s·(1 + ρ) is held to at least that.
        known_scale = self.prior is not None and group != NEXT_STATE
        noise = scales.new_ones(self.states.num_blocks)
        return [
            ComponentFamily(
                informed=False,
                root=root,
                noise=noise,
                shared_variance=noise[:0] if group == NEXT_STATE else intercept_variance,
                scales=scales,
                log_prior=log_prior,
                levels=1 / (1 + scales) if known_scale else None,
                level_rows=config.scratch_noise_prior_rows,
                min_level=1.0 if known_scale else config.scratch_min_noise_level,
            )
            for root in self.roots
        ]
