"""Each source task's offset from the pooled mean, under variance components that all share."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from mtrl.core import ranks
from mtrl.core.seeding import stream
from mtrl.linalg.regression import Gram, Inputs, Moments, Spectrum
from mtrl.linalg.spectra import eigen
from mtrl.models.linear.bases import stride
from mtrl.models.linear.factors import Variances
from mtrl.models.linear.prior import COLUMNS, GROUPS, NEXT_STATE, REWARD, TERMINATION
from mtrl.models.linear.sources import COMPARED, SourceRows

# The 3 to 8 tasks that decide the variance components have statistics of about so many numbers.
_TUNING_NUMBERS = 200_000


@dataclass(frozen=True)
class TaskFits:
    """One output group of all T source tasks.

    Attributes:
        mean: As in `GroupPrior`.
        offsets: `[C·m′ + q, J, T]`, each task's posterior mean less the mean of all.
        nulls: The same for `errors` with random signs, which shows what noise alone would give.
        residuals: `[n, J]`, the outputs less what the pooled fit predicts.
        errors: `[n, J]`, the outputs less what their task's model predicts.
    """

    mean: Tensor
    variances: Variances
    offsets: Tensor
    nulls: Tensor
    residuals: Tensor
    errors: Tensor


class _TaskFit(NamedTuple):
    """One task's part of `TaskFits`."""

    offset: Tensor
    null: Tensor
    residuals: Tensor
    errors: Tensor


class _Statistics(NamedTuple):
    """Some rows' `inputs` and `outputs`, the spectrum of XᵀX, and each group's moments."""

    inputs: Inputs
    outputs: Tensor
    spectrum: Spectrum
    moments: list[Moments]


def fit_tasks(sources: SourceRows) -> list[TaskFits]:
    """Each group's mean, its variance components, and every task's posterior under those."""
    config = sources.config
    merged = sources.pool.merge_duplicates()
    merged = merged[:: stride(len(merged), 10 * COMPARED)]
    weights = merged.counts.sqrt()
    pooled = _statistics(
        sources.inputs_in_basis(merged).scaled(weights), merged.residuals * weights[:, None]
    )
    means = [
        Variances.fit([pooled.spectrum], [moments], config).solve(pooled.spectrum, moments)
        for moments in pooled.moments
    ]
    outcome_mean = torch.cat(means, dim=1)

    count = min(max(_TUNING_NUMBERS // pooled.moments[REWARD].cross.numel(), 3), 8)
    tuning = [
        _task_statistics(sources, rows, outcome_mean)
        for rows in sources.slices[:: stride(len(sources.slices), count)]
    ]
    spectra = [task.spectrum for task in tuning]
    variances = [
        Variances.fit(spectra, [task.moments[group] for task in tuning], config) for group in GROUPS
    ]

    coins = torch.randint(2, (len(sources.pool), 1), generator=stream("signs"))
    signs = 2 * coins.to(outcome_mean) - 1

    def fit_task(rows: slice) -> list[_TaskFit]:
        task = _task_statistics(sources, rows, outcome_mean)
        fits = []
        for group, moments in enumerate(task.moments):
            offset = variances[group].solve(task.spectrum, moments)
            residuals = task.outputs[:, COLUMNS[group]]
            errors = residuals - task.inputs.times(offset)
            if group == NEXT_STATE:
                errors = errors * sources.moved[rows, None]
            flipped = _relabel(moments, task.inputs, errors * signs[rows])
            null = variances[group].solve(task.spectrum, flipped)
            fits.append(_TaskFit(offset, null, residuals, errors))
        return fits

    local = [sources.slices[task] for task in ranks.share(len(sources.slices))]
    by_task = chain(*ranks.gathered(lambda: [fit_task(rows) for rows in local]))
    by_group = []
    for group, tasks in enumerate(zip(*by_task, strict=True)):
        offsets = torch.stack([task.offset for task in tasks], dim=2)
        centre = offsets.mean(2)
        offsets -= centre[:, :, None]
        mean = sources.probe_mean
        if group != NEXT_STATE:
            mean = sources.on_features(outcome_mean[:, COLUMNS[group]] + centre)
        by_group.append(
            TaskFits(
                mean=mean,
                variances=variances[group],
                offsets=offsets,
                nulls=torch.stack([task.null for task in tasks], dim=2),
                residuals=torch.cat([task.residuals for task in tasks]),
                errors=torch.cat([task.errors for task in tasks]),
            )
        )
    return by_group


def _task_statistics(sources: SourceRows, rows: slice, outcome_mean: Tensor) -> _Statistics:
    """Those of what the pooled fit leaves of one task's outputs."""
    pool = sources.pool[rows]
    inputs = sources.inputs_in_basis(pool)
    outcomes = pool.residuals - inputs.times(outcome_mean)
    residuals = torch.cat([outcomes, sources.probe_residuals[rows]], dim=1)
    return _statistics(inputs, residuals, sources.moved[rows])


def _statistics(inputs: Inputs, outputs: Tensor, moved: Tensor | None = None) -> _Statistics:
    """Those of reward and of termination, and of the next state in the rows that `moved [n]`."""
    gram = Gram.of(inputs)
    both = Moments.of(inputs, gram, torch.cat([outputs[:, :2], inputs.shared], dim=1)[:, None])
    shared = range(2, both.energy.shape[1])
    moments = [both[[group, *shared]] for group in (REWARD, TERMINATION)]
    if moved is not None:
        moments.append(Moments.of(inputs, gram, outputs[:, 2:, None], moved))
    return _Statistics(inputs, outputs, eigen(gram.matrix), moments)


def _relabel(moments: Moments, inputs: Inputs, outputs: Tensor) -> Moments:
    """`moments` for other `outputs [n, J]`, as far as the posterior mean depends on them."""
    cross = moments.cross.clone()
    cross[..., 0] = inputs.moments(outputs)
    energy = moments.energy.clone()
    if energy.shape[1] > 1:
        energy[:, 1:, 0] = replace(inputs, values=inputs.shared).moments(outputs)[:, :, 0]
    return replace(moments, cross=cross, energy=energy)
