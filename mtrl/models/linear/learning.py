"""Learns the prior from source transitions: a pooled fit, each task's offset, and their factors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import Tensor

from mtrl.core import ranks
from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.features import FeatureMap, Features
from mtrl.core.protocols import DataSource
from mtrl.core.seeding import stream
from mtrl.fitters.heads import label_scales
from mtrl.linalg.distinct import distinct
from mtrl.linalg.regression import Gram, Inputs, Moments, Spectrum, ridge_inverse
from mtrl.linalg.spectra import eigen, second_moment
from mtrl.models.linear.bases import Bases, moving, with_skip
from mtrl.models.linear.factors import Variances, principal_factors, task_vector
from mtrl.models.linear.pool import Pool
from mtrl.models.linear.prior import COLUMNS, NEXT_STATE, StagePrior, ViewPrior
from mtrl.models.linear.reading import Encoder, distinct_states

# The tasks that decide the variance components have statistics of about this many numbers.
_TUNING_NUMBERS = 200_000
# Tasks are compared at this many transitions.
_COMPARED = 4000
# How many random functions of φ, and of the raw input too, stand for the next state.
_PROBES = (16, 8)
# The shared inputs couple all blocks, so past this width they omit the raw input, and then φ.
# Each block keeps their second moment, so past so many blocks they must be narrower still.
_MAX_SHARED, _SHARING_BLOCKS = 300, 64
_RIDGE = 0.01


def learn_priors(
    features: Sequence[FeatureMap], data: DataSource, without: Sequence[int] = ()
) -> dict[int, StagePrior]:
    """Each stage's prior on its level's `features`, from `data` `without` some of its tasks."""
    priors, widened = {}, {}
    for stage in data.spec.stages:
        own, rows = features[stage - 1], data.transitions(stage)
        if own not in widened:
            widened[own] = with_skip(own, rows.observations)
        priors[stage] = learn_prior(widened[own], rows, len(data.spec.stages), without=without)
    return priors


def learn_prior(
    features: FeatureMap,
    rows: Transitions,
    stages: int = 1,
    encode: Encoder | None = None,
    without: Sequence[int] = (),
) -> StagePrior:
    """The prior of source transitions `rows`, `without` some tasks, as one of `stages`.

    `features` have a skip connection. `encode` stands in for them if the rows are not raw.
    """
    kept = (~torch.isin(rows.tasks, rows.tasks.new_tensor(without))).nonzero()[:, 0]
    sources = _Sources(features, *distinct_states(rows, kept, encode or features))
    fits = sources.fit_tasks()
    coordinates, loadings = zip(*map(sources.factors, fits), strict=True)
    dynamics = (fits[NEXT_STATE], loadings[NEXT_STATE])
    powers = (1.0, 1.0, sources.power(*dynamics, coordinates[NEXT_STATE]))
    parts = zip(
        fits, loadings, task_vector(coordinates), sources.scatter(fits), powers, strict=True
    )
    views = [
        ViewPrior(fit.mean, own, mixing, scatter=scatter, power=power, **vars(fit.variances))
        for fit, own, mixing, scatter, power in parts
    ]
    misfit = torch.cat([fit.errors for fit in fits[:NEXT_STATE]], dim=1) * sources.units
    pool = replace(sources.rows, misfit=misfit, tilt=coordinates[NEXT_STATE][sources.tasks])
    pool = pool.merged().thinned(1 / stages)
    tilt = torch.cat([sources.tilt(*dynamics, pool[chunk]) for chunk in pool.chunks()])
    return StagePrior(
        features,
        sources.basis,
        sources.shared_basis,
        sources.units,
        torch.stack(rows.rewards[kept].aminmax()),
        sources.probes,
        views,
        replace(pool, tilt=tilt),
    )


@dataclass(frozen=True)
class _TaskFits:
    """One view of every source task.

    Attributes:
        mean: As in `ViewPrior`.
        offsets: `[C·m + q, J, T]`, each task's posterior mean less the mean of all.
        nulls: The same for `errors` with random signs, which shows what noise alone would give.
        residuals: `[n, J]`, the outputs less what the pooled fit predicts.
        errors: `[n, J]`, the outputs less what their own task's model predicts.
    """

    mean: Tensor
    variances: Variances
    offsets: Tensor
    nulls: Tensor
    residuals: Tensor
    errors: Tensor


class _Sources:
    """The n source rows that the prior reads, in the order of their tasks, and the pooled fit."""

    def __init__(
        self, features: FeatureMap, states: Features, rows: Transitions, ends: Tensor
    ) -> None:
        before, after = ends
        self._actions, self.tasks = states.actions, rows.tasks.unique(return_inverse=True)[1]
        stops = torch.bincount(self.tasks).cumsum(0).tolist()
        self._slices = [slice(*span) for span in zip([0, *stops], stops, strict=False)]
        outcomes = torch.stack([rows.rewards, rows.terminated.double()], dim=1)
        self.units = label_scales(outcomes)
        outcomes, ones = outcomes / self.units, torch.ones_like(rows.rewards)
        moves = (before, rows.actions, after, ones)
        wide = Pool(states.values, *moves, outcomes, outcomes[:, :0], states.legal)

        order = torch.randperm(len(rows), generator=stream("compared")).to(ones.device)
        self._sample = order[:_COMPARED]
        bases = Bases.of(features, states[before[self._sample]])
        roots = [bases.root(raw) for raw in (False, True)]
        narrow, own = roots[0][: bases.narrow], states.of_states()
        self._moving = moving(own[:, : len(narrow)], before, after, rows.terminated, narrow)
        probes = torch.cat(list(map(bases.probes, roots, _PROBES)), dim=1)
        entered = torch.cat([part.double() @ probes for part in own.split(8192)])[after]
        targets = torch.cat([outcomes, entered], dim=1)
        gram, losses, mean, errors = _pooled(wide, targets, self._actions, roots)

        # The raw input joins the basis if it predicts reward, termination and φ's future better.
        raw = (losses[1] / losses[0])[: 2 + _PROBES[0]].log().mean() < -0.01
        self.basis = roots[1] if raw else narrow
        bases_by_size = (self.basis, narrow, narrow[:, :1])
        widest = _MAX_SHARED * min(_SHARING_BLOCKS / states.num_blocks, 1) ** 0.5
        self.shared_basis = next(each for each in bases_by_size if each.shape[1] <= widest)
        width = len(self.basis)
        self.rows = replace(wide, states=wide.states[..., :width].contiguous())
        self._inverse = ridge_inverse(gram[:, :width, :width], self.basis, _RIDGE)

        # The probes are whitened, so that their noise is uncorrelated.
        errors = errors[:, 2:] * self._moving[:, None]
        values, vectors = eigen(self._noise_covariance(errors) + 1e-3 * second_moment(entered))
        kept = values >= 1e-8 * values[-1]
        whitening = vectors[:, kept] * torch.where(values > 0, values.rsqrt(), 0.0)[kept]
        self.probes, self._mean = probes @ whitening, mean[:, 2:] @ whitening
        self._residuals = errors @ whitening

    def fit_tasks(self) -> list[_TaskFits]:
        """Each view's mean, its variance components, and every task's posterior under those."""
        merged = self.rows.merged()
        merged = merged[:: -(-len(merged) // (10 * _COMPARED))]
        weights = merged.counts.sqrt()
        inputs, outputs = self._inputs(merged).scaled(weights), merged.misfit * weights[:, None]
        spectrum, pooled = _statistics(inputs, outputs)
        means = torch.cat([Variances.fit([(spectrum, m)]).solve(spectrum, m) for m in pooled], 1)

        def statistics(rows: slice) -> tuple[Inputs, Tensor, Spectrum, list[Moments]]:
            inputs = self._inputs(self.rows[rows])
            left = torch.cat(
                [self.rows.misfit[rows] - inputs.times(means), self._residuals[rows]], 1
            )
            return inputs, left, *_statistics(inputs, left, self._moving[rows])

        count = min(max(_TUNING_NUMBERS // pooled[0].cross.numel(), 3), 8)
        tuning = [statistics(rows)[2:] for rows in self._slices[:: -(-len(self._slices) // count)]]
        variances = [Variances.fit([(s, own[view]) for s, own in tuning]) for view in range(3)]

        signs = 2 * torch.randint(2, (len(self.rows), 1), generator=stream("signs")).to(means) - 1

        def fit(rows: slice) -> Sequence[tuple[Tensor, ...]]:
            (inputs, residuals, spectrum, moments), found = statistics(rows), []
            for view, (each, own) in enumerate(zip(variances, moments, strict=True)):
                offset, left = each.solve(spectrum, own), residuals[:, COLUMNS[view]]
                errors = left - inputs.times(offset)
                errors = errors * self._moving[rows, None] if view == NEXT_STATE else errors
                null = each.solve(spectrum, _relabelled(own, inputs, errors * signs[rows]))
                found.append((offset, null, left, errors))
            return found

        own, fits = [self._slices[task] for task in ranks.share(len(self._slices))], []
        found = chain(*ranks.gathered(lambda: list(map(fit, own))))
        for view, parts in enumerate(zip(*found, strict=True)):
            offsets, nulls = (torch.stack([part[i] for part in parts], dim=2) for i in (0, 1))
            residuals, errors = (torch.cat([part[i] for part in parts]) for i in (2, 3))
            centre, mean = offsets.mean(2), self._mean
            if view != NEXT_STATE:
                mean = self._on_features(means[:, COLUMNS[view]] + centre)
            offsets -= centre[:, :, None]
            fits.append(_TaskFits(mean, variances[view], offsets, nulls, residuals, errors))
        return fits

    def factors(self, fits: _TaskFits) -> tuple[Tensor, Tensor]:
        """The tasks' coordinates `[T, r]` in a view, and its loadings `[C·m + q, J, r]`."""
        sample = self._inputs(self.rows[self._sample[: 8 * _COMPARED // fits.offsets.shape[1]]])
        sample = sample.scaled(fits.variances.noise[sample.blocks].rsqrt())
        offsets, nulls = (sample.times(w).flatten(0, 1).T for w in (fits.offsets, fits.nulls))
        coordinates, signal = principal_factors(offsets, nulls)
        loadings = self._on_features(fits.offsets @ coordinates / len(coordinates))
        # A posterior mean is shrunk toward 0. Least squares on all tasks restores each block.
        sums, shared = loadings.new_zeros(2, sample.num_blocks), len(fits.variances.shared)
        for rows, own in zip(self._slices, coordinates, strict=True):
            inputs = self.rows[rows].inputs(self._actions, self.shared_basis if shared else None)
            fitted = inputs.times(loadings @ own)
            products = [(fitted * other).sum(1) for other in (fits.residuals[rows], fitted)]
            sums.index_add_(1, inputs.blocks, torch.stack(products))
        sums = sums.sum(1, keepdim=True) if shared else sums
        restored = (sums[0] / sums[1].clamp(min=1e-300)).clamp(min=1)
        restored = restored.repeat_interleave(len(loadings) // len(restored))[:, None, None]
        return coordinates, loadings * restored * signal.sqrt()

    def scatter(self, fits: list[_TaskFits]) -> tuple[Tensor, ...]:
        """Each view's regression `[C·m, 1]` of its squared errors, over its blocks' noise."""
        squares = torch.stack([fit.errors.square().mean(1) for fit in fits], dim=1)
        noise = torch.stack([fit.variances.noise for fit in fits], dim=1)
        parts = [self.rows[i].inputs(self._actions).moments(squares[i]) for i in self.rows.chunks()]
        weights = self._inverse @ torch.stack(parts).sum(0) / noise[:, None]
        return weights.flatten(0, 1).split(1, dim=1)  # type: ignore[no-any-return]

    def power(self, fits: _TaskFits, loadings: Tensor, coordinates: Tensor) -> float:
        """The noise along the loadings if the probes were independent, over what it really is.

        One slip moves all probes at once, and in the very direction in which tasks differ.
        """
        rows, outputs = self._sample, loadings.shape[1]
        inputs = self.rows[rows].inputs(self._actions)
        local = inputs.times(loadings) * self._moving[rows, None, None]
        noise = fits.variances.noise[inputs.blocks, None, None]
        left = fits.residuals[rows, :, None] - local @ coordinates[self.tasks[rows], :, None]
        actual = float((left.mT @ local / noise).square().sum())
        power = float((local.square() / noise).sum()) / actual if actual else 0.0
        return min(max(power, 2 / outputs), 1.0)

    def tilt(self, fits: _TaskFits, loadings: Tensor, pool: Pool) -> Tensor:
        """The tilt `[M, r]` of a pool that holds its rows' source coordinates cₜ in its place.

        Weighting each source by 1 + cₜ·c gives the model with factors c. At one pair only the few
        factors that move its next state by more than noise matter, so cₜ is projected on those,
        and far more sources keep their weight.
        """
        inputs, (outputs, rank) = pool.inputs(self._actions), loadings.shape[1:]
        local = inputs.times(loadings)
        leverage = (inputs.times(self._inverse.flatten(0, 1)) * inputs.values).sum(1)
        noise = fits.variances.noise[inputs.blocks] * leverage * outputs * rank + 1e-12
        covariance = local.mT @ local
        damped = covariance + noise[:, None, None] * torch.eye(rank).to(local)
        tilt: Tensor = torch.linalg.solve(damped, covariance @ pool.tilt[:, :, None])
        return tilt[:, :, 0].float()

    def _noise_covariance(self, errors: Tensor) -> Tensor:
        """The covariance `[J, J]` of what a task's own fit leaves of the pooled `errors [n, J]`."""
        # The pooled errors count as some rows too, for tasks that have fewer rows than weights.
        rows = 5.0 * errors.shape[1]
        squares = rows * second_moment(errors)
        for task in self._slices[:: -(-len(self._slices) // 12)]:
            inputs = self.rows[task].inputs(self._actions).scaled(self._moving[task].double())
            gram, moments = Gram.of(inputs).matrix, inputs.moments(errors[task])
            inverse = ridge_inverse(gram, self.basis, _RIDGE)
            left = errors[task] - inputs.times((inverse @ moments).flatten(0, 1))
            squares += left.T @ left
            rows += float(self._moving[task].sum() - (inverse * gram).sum())
        return squares / rows

    def _inputs(self, pool: Pool) -> Inputs:
        """The inputs in the prior's basis."""
        inputs = pool.inputs(self._actions, self.shared_basis)
        return replace(inputs, values=inputs.values @ self.basis)

    def _on_features(self, weights: Tensor) -> Tensor:
        """Weights in the prior's basis, as weights on the first m features."""
        shape = (len(self._inverse), self.basis.shape[1])
        own, shared = weights.tensor_split([shape[0] * shape[1]])
        own = torch.einsum("ij,cj...->ci...", self.basis, own.unflatten(0, shape))
        return torch.cat([own.flatten(0, 1), shared])


def _pooled(
    rows: Pool, targets: Tensor, actions: Discrete, roots: list[Tensor]
) -> tuple[Tensor, list[Tensor], Tensor, Tensor]:
    """Least squares of `targets [n, K]` in the basis of each root.

    Returns:
        XᵀX, each basis's generalised cross-validation loss `[K]`, and the last one's weights
        `[C·k, K]` and errors `[n, K]`.
    """
    first, index = distinct(rows.origins * actions.count + rows.actions)
    sums = targets.new_zeros(len(first), targets.shape[1]).index_add_(0, index, targets)
    counts, pairs = torch.bincount(index)[:, None], rows[first]
    parts = []
    for chunk in pairs.chunks():
        inputs = pairs[chunk].inputs(actions)
        parts.append(inputs.moments(torch.cat([inputs.values * counts[chunk], sums[chunk]], dim=1)))
    gram, moments = torch.stack(parts).sum(0).tensor_split([-targets.shape[1]], dim=2)
    losses = []
    for root in roots:
        inverse = ridge_inverse(gram, root, _RIDGE)
        weights = inverse @ moments
        explained = (weights * (2 * moments - gram @ weights)).sum((0, 1))
        spare = (1 - (inverse * gram).sum() / len(targets)).clamp(min=1e-6)
        losses.append((targets.square().mean(0) - explained / len(targets) + 1e-4) / spare**2)
    weights = weights.flatten(0, 1)
    fitted = torch.cat([pairs[chunk].inputs(actions).times(weights) for chunk in pairs.chunks()])
    return gram, losses, weights, targets - fitted[index]


def _statistics(
    inputs: Inputs, outputs: Tensor, observed: Tensor | None = None
) -> tuple[Spectrum, list[Moments]]:
    """Those of reward and of termination, and of the next state where it is `observed [n]`."""
    gram = Gram.of(inputs)
    both = Moments.of(inputs, gram, torch.cat([outputs[:, :2], inputs.shared], dim=1)[:, None])
    moments = [both[[view, *range(2, both.energy.shape[1])]] for view in range(2)]
    if observed is not None:
        moments.append(Moments.of(inputs, gram, outputs[:, 2:, None], observed))
    return eigen(gram.matrix), moments


def _relabelled(moments: Moments, inputs: Inputs, outputs: Tensor) -> Moments:
    """`moments` for other `outputs [n, J]`, as far as the posterior mean depends on them."""
    cross, energy = moments.cross.clone(), moments.energy.clone()
    cross[..., 0] = inputs.moments(outputs)
    if energy.shape[1] > 1:
        energy[:, 1:, 0] = replace(inputs, values=inputs.shared).moments(outputs)[:, :, 0]
    return replace(moments, cross=cross, energy=energy)
