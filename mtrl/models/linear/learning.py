"""Learns the prior from source transitions: a pooled fit, each task's offset, and their factors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import DataSource
from mtrl.linalg import lu
from mtrl.models.linear.bases import with_skip
from mtrl.models.linear.config import LinearConfig
from mtrl.models.linear.factors import fit_mixings, principal_factors
from mtrl.models.linear.pool import TransitionPool
from mtrl.models.linear.prior import GROUPS, NEXT_STATE, GroupPrior, StagePrior
from mtrl.models.linear.reading import Encoder, encode_sources
from mtrl.models.linear.sources import COMPARED, SourceRows
from mtrl.models.linear.task_fits import TaskFits, fit_tasks


def learn_priors(
    features: Sequence[FeatureMap],
    data: DataSource,
    config: LinearConfig,
    without: Sequence[int] = (),
) -> dict[int, StagePrior]:
    """Each stage's prior on its level's `features`, from `data` `without` some of its tasks."""
    stages = data.spec.stages
    priors = {}
    widened = {}
    for stage in stages:
        phi = features[stage - 1]
        rows = data.transitions(stage)
        if phi not in widened:
            widened[phi] = with_skip(phi, rows.observations)
        priors[stage] = learn_prior(widened[phi], rows, config, len(stages), without=without)
    return priors


def learn_prior(
    features: FeatureMap,
    rows: Transitions,
    config: LinearConfig,
    num_stages: int,
    encode: Encoder | None = None,
    without: Sequence[int] = (),
) -> StagePrior:
    """One stage's prior from source transitions `rows`, `without` some tasks.

    `features` have a skip connection. `encode` stands in for them if the rows are not raw.
    """
    kept = (~torch.isin(rows.tasks, rows.tasks.new_tensor(without))).nonzero()[:, 0]
    sources = SourceRows(features, *encode_sources(rows, kept, encode or features), config)
    fits = fit_tasks(sources)
    factors = [_fit_factors(sources, fit) for fit in fits]
    mixings, vectors = fit_mixings([each.coordinates for each in factors])
    noise_weights = _fit_noise_weights(sources, fits)
    tempering = _fit_tempering(sources, fits[NEXT_STATE], factors[NEXT_STATE])
    groups = [
        GroupPrior(
            mean=fits[group].mean,
            loadings=factors[group].loadings,
            mixing=mixings[group],
            noise=fits[group].variances.noise,
            noise_weights=noise_weights[group],
            block_variance=fits[group].variances.block,
            shared_variance=fits[group].variances.shared,
            tempering=tempering if group == NEXT_STATE else 1.0,
        )
        for group in GROUPS
    ]
    pool = replace(
        sources.pool,
        residuals=torch.cat([fit.errors for fit in fits[:NEXT_STATE]], dim=1) * sources.units,
        weight_slopes=factors[NEXT_STATE].coordinates[sources.tasks],
    )
    pool = pool.merge_duplicates().subsample(1 / num_stages)
    slopes = [_project_slopes(sources, groups[NEXT_STATE], pool[rows]) for rows in pool.chunks()]
    return StagePrior(
        features=features,
        basis=sources.basis,
        shared_basis=sources.shared_basis,
        units=sources.units,
        rewards=torch.stack(rows.rewards[kept].aminmax()),
        probes=sources.probes,
        groups=groups,
        pool=replace(pool, weight_slopes=torch.cat(slopes)),
        config=config,
        vectors=vectors,
    )


@dataclass(frozen=True)
class _Factors:
    """The tasks' `coordinates [T, r]` in one output group, and its `loadings [C·m + q, J, r]`."""

    coordinates: Tensor
    loadings: Tensor


def _fit_factors(sources: SourceRows, fits: TaskFits) -> _Factors:
    """The principal factors of the tasks' offsets, as predictions in units of the noise."""
    compared = sources.sample[: 8 * COMPARED // fits.offsets.shape[1]]
    sample = sources.inputs_in_basis(sources.pool[compared])
    sample = sample.scaled(fits.variances.noise[sample.blocks].rsqrt())
    coordinates, signal = principal_factors(
        offsets=sample.times(fits.offsets).flatten(0, 1).T,
        nulls=sample.times(fits.nulls).flatten(0, 1).T,
        max_factors=sources.config.max_factors,
    )
    loadings = sources.on_features(fits.offsets @ coordinates / len(coordinates))

    # Posterior means are shrunk toward 0, which each block's gain Σ ŷ·y / Σ ŷ² undoes.
    shared_basis = sources.shared_basis if len(fits.variances.shared) else None
    sums = loadings.new_zeros(2, sample.num_blocks)
    for rows, task in zip(sources.slices, coordinates, strict=True):
        inputs = sources.pool[rows].inputs(sources.actions, shared_basis)
        fitted = inputs.times(loadings @ task)
        products = [(fitted * fits.residuals[rows]).sum(1), (fitted * fitted).sum(1)]
        sums.index_add_(1, inputs.blocks, torch.stack(products))
    if shared_basis is not None:
        sums = sums.sum(1, keepdim=True)
    gains = (sums[0] / sums[1].clamp(min=1e-300)).clamp(min=1)
    gains = gains.repeat_interleave(len(loadings) // len(gains))[:, None, None]
    return _Factors(coordinates, loadings * gains * signal.sqrt())


def _fit_noise_weights(sources: SourceRows, fits: list[TaskFits]) -> Sequence[Tensor]:
    """Each group's regression `[C·m, 1]` of its squared errors, over its blocks' noise."""
    pool = sources.pool
    squares = torch.stack([fit.errors.square().mean(1) for fit in fits], dim=1)
    noise = torch.stack([fit.variances.noise for fit in fits], dim=1)
    parts = [pool[rows].inputs(sources.actions).moments(squares[rows]) for rows in pool.chunks()]
    weights = sources.inverse @ torch.stack(parts).sum(0) / noise[:, None]
    return weights.flatten(0, 1).split(1, dim=1)  # type: ignore[no-any-return]


def _fit_tempering(sources: SourceRows, fits: TaskFits, factors: _Factors) -> float:
    """The variance of the factors' score if the probes were independent, over its real variance.

    One slip moves all probes at once, and in the very direction in which tasks differ.
    """
    rows = sources.sample
    inputs = sources.pool[rows].inputs(sources.actions)
    loadings = inputs.times(factors.loadings) * sources.moved[rows, None, None]
    noise = fits.variances.noise[inputs.blocks, None, None]
    coordinates = factors.coordinates[sources.tasks[rows], :, None]
    errors = fits.residuals[rows, :, None] - loadings @ coordinates
    actual = float((errors.mT @ loadings / noise).square().sum())
    ratio = float((loadings.square() / noise).sum()) / actual if actual else 0.0
    return min(max(ratio, sources.config.min_effective_probes / loadings.shape[1]), 1.0)


def _project_slopes(sources: SourceRows, dynamics: GroupPrior, pool: TransitionPool) -> Tensor:
    """(LᵀL + σ²)⁻¹LᵀL·cₜ as `[M, r]`, for each row's loadings L and its `weight_slopes` cₜ.

    Weighting each source t by 1 + cₜ·c gives the model with factors c. At one pair only the few
    factors that move its next state by more than noise matter, so cₜ is projected on those, and
    far more sources keep their weight.
    """
    outputs, rank = dynamics.loadings.shape[1:]
    inputs = pool.inputs(sources.actions)
    loadings = inputs.times(dynamics.loadings)
    leverage = (inputs.times(sources.inverse.flatten(0, 1)) * inputs.values).sum(1)
    noise = dynamics.noise[inputs.blocks] * leverage * outputs * rank + 1e-12
    covariance = loadings.mT @ loadings
    damped = covariance + noise[:, None, None] * torch.eye(rank).to(loadings)
    return lu.solve(damped, covariance @ pool.weight_slopes[:, :, None])[:, :, 0].float()
