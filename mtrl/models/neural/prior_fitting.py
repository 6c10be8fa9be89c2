"""Learns the prior over task vectors from a fitted model and its sources' transitions."""

import torch
from torch import Tensor
from torch.nn import functional

from mtrl.models.neural import shards
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.fitting import validation_rows
from mtrl.models.neural.normalizer import NormalizedBatch
from mtrl.models.neural.outliers import squared_scales, weights
from mtrl.models.neural.posterior import VectorPrior
from mtrl.models.neural.world_model import WorldModel

# About so many rows are looked at.
_ROWS = 20_000
# A difference is tested for chance on no fewer.
_TESTED = 100
# Up to this share of the outputs may seem to differ a little by chance.
_BY_CHANCE = 0.05
# The median square of a standard normal number.
_GAUSSIAN_MEDIAN = 0.455


@torch.no_grad()
def fit_prior(
    model: WorldModel,
    vectors: Tensor,
    data: NormalizedBatch,
    config: NeuralConfig,
    task_agnostic: Tensor | None = None,
    far_apart: bool = False,
) -> VectorPrior:
    """The prior. In `model`, each output that does not vary gets one head for all tasks, in place.

    A task's own policy takes it to states of its own, where its head fits better although the
    dynamics are shared. So dynamics are compared on validation rows that are `task_agnostic [M]`.
    Tasks that are `far_apart` have no states in common even then, so any dynamics may differ.
    """
    compared = validation_rows(len(data), vectors, config)
    if task_agnostic is not None:
        compared &= task_agnostic
    held_out = _subsample(data[compared])
    squares = _squared_errors(model, vectors, held_out)[..., :-2]
    may_vary = _error_ratios(squares, config) > config.variation_ratio
    dynamics_vary = varying_dynamics(squares, config, model.student_degrees)
    data = _subsample(data)
    # A rare reward may be in no validation row, and to take a shared one for varying costs little.
    ratios = _error_ratios(_squared_errors(model, vectors, data)[..., -2:], config)
    varies = torch.cat([dynamics_vary, ratios > config.variation_ratio])
    # Heads can differ by chance on an output that never changes, such as an absent termination.
    varies &= data.outputs.amax(0) > data.outputs.amin(0)
    errors = model(data, vectors[data.tasks]) - data.outputs
    totals = errors.new_zeros(len(vectors), len(varies)).index_add_(0, data.tasks, errors.square())
    counts = data.tasks.bincount(minlength=len(vectors)).clamp(min=1)
    jumps = errors.square().mean(0) - errors.square().median(0).values / _GAUSSIAN_MEDIAN
    # Rare jumps are what keeps a difference from being proved, and they still spoil imagined steps.
    jumps = jumps[:-2] * (may_vary | varies[:-2] | far_apart)
    _share_heads(model, vectors.mean(0), ~varies)
    projection = _projection(
        model,
        vectors,
        data[shards.in_runs(len(data), _ROWS / 4).to(vectors.device)],
        config.embedding_scale,
    )
    distances = torch.cdist(vectors @ projection, vectors @ projection).fill_diagonal_(torch.inf)
    differences = vectors - vectors[distances.argmin(1)]
    return VectorPrior(
        vectors=vectors,
        local_covariance=differences.T @ differences / len(vectors),
        noise=_effective_noise(errors, model.student_degrees, config),
        varies=varies,
        worst_errors=(totals / counts[:, None]).amax(0),
        projection=projection,
        jump_error=float(jumps.max()),
        goals_differ=not far_apart and bool(ratios[0] > config.clear_variation_ratio),
    )


def _subsample(data: NormalizedBatch) -> NormalizedBatch:
    """Of the rows of all ranks."""
    kept = shards.in_runs(len(data), _ROWS / shards.count())
    return NormalizedBatch.join(shards.each(data[kept.to(data.tasks.device)]))


def _squared_errors(model: WorldModel, vectors: Tensor, data: NormalizedBatch) -> Tensor:
    """`[2, B, n + 2]`: under each row's own vector, and under the mean one."""
    both = (vectors[data.tasks], vectors.mean(0, keepdim=True))
    return torch.stack([(model(data, each) - data.outputs).square() for each in both])


def varying_dynamics(squares: Tensor, config: NeuralConfig, degrees: float) -> Tensor:
    """The outputs `[n]` in which the tasks differ, by the `_squared_errors` `[2, B, n]` of those.

    Tasks may differ at rare steps, which the Gaussian ratio shows, or at usual ones, which that of
    a Student-t with so many `degrees` does.
    """
    ratios = _error_ratios(squares, config).where(_beyond_chance(squares, config), 0.0)
    if degrees and squares.shape[1]:
        ratios = ratios.maximum(_error_ratios(squares, config, degrees))
    varies = ratios > config.variation_ratio
    clear = (ratios > config.clear_variation_ratio).any()
    return varies & (clear | (varies.float().mean() >= _BY_CHANCE))


def _error_ratios(squares: Tensor, config: NeuralConfig, degrees: float = 0.0) -> Tensor:
    """`[O]`: by how much the mean vector multiplies the error of each row's own."""
    with_task, with_mean = (squared_scales(each, degrees, config.error_floor) for each in squares)
    return with_mean / with_task


def _beyond_chance(squares: Tensor, config: NeuralConfig) -> Tensor:
    """`[O]`, by a paired test. Among many outputs, a few large errors would make one seem to vary.

    Its z would then be noise, which the actor is told as loudly as a real difference. Too few
    rows could prove no real one either, so then all pass.
    """
    (with_task, with_mean), gains = squares.mean(1), squares[1] - squares[0]
    spreads = (gains - gains.mean(0)).square().sum(0).sqrt()
    significant = torch.ge(gains.sum(0), config.variation_z * spreads) | (len(gains) < _TESTED)
    return significant.logical_or(with_mean > config.clear_variation_ratio * with_task)


def _effective_noise(errors: Tensor, degrees: float, config: NeuralConfig) -> Tensor:
    """σ²·(1 + ρ) / (1 − ρ) for each column of `errors [B, O]`, whose autocorrelation is ρ.

    Independent errors of that variance would carry as much information as these AR(1) ones.
    """
    squares = errors[:, :-2].square()
    shares = weights(squares, squared_scales(squares, degrees, config.error_floor), degrees)
    errors = errors * functional.pad(shares.sqrt(), (0, 2), value=1.0)
    variances = errors.square().mean(0) + config.error_floor
    correlations = ((errors[1:] * errors[:-1]).mean(0) / variances).clamp(0, 1)
    inflation = (1 + correlations).div(1 - correlations)
    return variances * inflation.clamp(max=config.max_correlated_steps)


def _share_heads(model: WorldModel, mean: Tensor, outputs: Tensor) -> None:
    """Make the `outputs [n + 2]` of `model` those of the `mean` vector, for every z."""
    for heads, vector, shared in zip(
        (model.dynamics_heads, model.reward_heads),
        mean.split(model.ranks),
        outputs.split([len(outputs) - 2, 2]),
        strict=True,
    ):
        heads[:, 0] += shared * (vector @ heads[:, 1:])
        heads[:, 1:] *= ~shared


def _projection(model: WorldModel, vectors: Tensor, data: NormalizedBatch, scale: float) -> Tensor:
    """(Σ J·Jᵀ)^½ `[K, K]`, for the outputs' slopes J in z, in a block for each of the two heads.

    Each block is scaled so that the sources' embeddings have the root mean square norm `scale`. A
    direction of z that changes no output gets no weight, so a policy cannot depend on it.
    """
    blocks = []
    for slopes, centred in zip(
        model.linearize(data)[1].split(model.ranks, 1),
        (vectors - vectors.mean(0)).split(model.ranks, 1),
        strict=True,
    ):
        values, axes = torch.linalg.eigh(torch.einsum("bko,blo->kl", slopes, slopes).double())
        root = ((axes * values.clamp(min=0).sqrt()) @ axes.T).float()
        norm = (centred @ root).square().sum(1).mean().sqrt()
        blocks.append(scale * root / norm if norm > 0 else torch.zeros_like(root))
    projection: Tensor = torch.block_diag(*blocks)
    return projection
