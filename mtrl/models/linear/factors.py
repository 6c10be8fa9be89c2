"""How source tasks differ: variance components by marginal likelihood, then a factor analysis."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mtrl.linalg.regression import Moments, Regression, Spectrum
from mtrl.linalg.spectra import eigen
from mtrl.models.linear.config import LinearConfig


@dataclass(frozen=True)
class Variances:
    """The variance components of one output group. See `Regression`.

    Attributes:
        noise: σ², `[C]`.
        block: τ, `[C]`, the variance of each of a block's weights.
        shared: v, `[q]`, of which each half has one value.
    """

    noise: Tensor
    block: Tensor
    shared: Tensor

    def regression(self, spectrum: Spectrum, moments: Moments) -> Regression:
        """That of one task, or of each of several that are stacked."""
        values, vectors = spectrum
        scales = values.new_ones(values.shape[:-2].numel())
        scaled = (values * self.block[:, None], vectors * self.block.sqrt()[:, None, None])
        return Regression(scaled, moments, self.noise, self.shared, scales)

    def solve(self, spectrum: Spectrum, moments: Moments) -> Tensor:
        """The posterior mean `[C·m + q, J]` of the weights."""
        return self.regression(spectrum, moments).mean(0, self.block.new_ones(1, 1))[:, :, 0]

    @classmethod
    def fit(
        cls, spectra: Sequence[Spectrum], tasks: Sequence[Moments], config: LinearConfig
    ) -> "Variances":
        """Maximise the tasks' marginal likelihood by MacKay's fixed point.

        The moments' columns are y and the shared inputs, and each spectrum is that of XᵀX.
        """
        spectrum = (
            torch.stack([values for values, _ in spectra]),
            torch.stack([vectors for _, vectors in spectra]),
        )
        moments = Moments.stack(tasks)
        _, blocks, _, outputs, columns = moments.cross.shape
        energy = moments.energy[..., 0, 0].sum(0) / outputs
        mean_square = energy.sum() / moments.counts.sum(0).sum().clamp(min=1)
        # The noise, the block and the two halves of the shared inputs start with equal shares.
        start = mean_square.clamp(min=config.noise_floor) / 4
        variances = cls(start.expand(blocks), start.expand(blocks), start.expand(columns - 1))
        for _ in range(config.variance_iterations):
            before = variances
            variances = before._update(spectrum, moments, config)
            # A group that never varies, such as termination in many families, is settled at once.
            if all(map(torch.equal, vars(before).values(), vars(variances).values())):
                break
        return variances

    def _update(self, spectrum: Spectrum, moments: Moments, config: LinearConfig) -> "Variances":
        """τ = ‖w‖² / γ and σ² = ‖y − Xw‖² / (n − γ), with sums over the stacked tasks.

        w is the posterior mean, and γ the number of weights that the data determines.
        """
        values, vectors = spectrum
        tasks, blocks, width, outputs, _ = moments.cross.shape
        sizes = [blocks * width, len(self.shared)]
        half = len(self.shared) // 2
        fit = self.regression(spectrum, moments)
        weights, shared = fit.mean(slice(None), values.new_ones(1, 1))[..., 0].split(sizes, dim=1)
        weights = weights.unflatten(1, (blocks, width))
        shared = shared[..., 0]

        mix = torch.cat([values.new_ones(tasks, 1), -shared], dim=1)[:, :, None]
        energy = (moments.energy.flatten(1, 2) @ mix).view(tasks, blocks, -1) @ mix
        cross = (moments.cross.flatten(1, 3) @ mix).view_as(weights)
        errors = energy[..., 0] - 2 * (weights * cross).sum((2, 3))
        errors += ((vectors.mT @ weights).square().sum(3) * values).sum(2)
        errors = errors.clamp(min=0) / outputs

        # The shared weights' uncertainty adds to that of every weight, and so lowers γ.
        uncertainty = fit.shared_root(slice(None))[:, :, 0].square().sum(2)
        of_blocks, of_shared = uncertainty.split(sizes, dim=1)
        of_blocks = of_blocks.unflatten(1, (blocks, width)).sum(2)
        freedom = (fit.values * fit.gains).sum(2) - of_blocks / self.block
        # ‖w‖² and γ of each half of the shared weights, `[T, 2, 2]`.
        halves = torch.stack([shared.square(), 1 - of_shared / self.shared], dim=1)
        halves = halves.unflatten(2, (2, half)).sum(3)
        row_shares = moments.counts / moments.counts.sum(1, keepdim=True).clamp(min=1)
        used = freedom + halves[:, 1].sum(1, keepdim=True) * row_shares

        spare = (moments.counts.sum(0) - used.sum(0)).clamp(min=0)
        noise = _pooled_ratio(errors.sum(0), spare, config.noise_pooling)
        squares = (weights.square().sum((2, 3)) / outputs).sum(0)
        block = _pooled_ratio(squares, freedom.clamp(min=0).sum(0), config.variance_pooling)
        shared_squares, shared_freedom = halves.sum(0)
        shared = (shared_squares / shared_freedom.clamp(min=1e-12)).repeat_interleave(half)
        least = 1e-4 * config.noise_floor
        return Variances(
            noise=noise.clamp(min=config.noise_floor),
            block=block.clamp(min=least),
            shared=shared.clamp(min=least),
        )


def _pooled_ratio(totals: Tensor, counts: Tensor, pooling: float) -> Tensor:
    """`totals / counts` of each block, with `pooling` more counts at the ratio of all blocks."""
    return (totals + pooling * totals.sum() / counts.sum().clamp(min=1e-12)) / (counts + pooling)


def principal_factors(offsets: Tensor, nulls: Tensor, max_factors: int) -> tuple[Tensor, Tensor]:
    """The directions in which tasks differ by more than noise, by parallel analysis.

    Args:
        offsets: `[T, N]`, each task's centred departure from the mean, at the same N points.
        nulls: `[T, N]`, the departures that noise alone gives.

    Returns:
        The tasks' coordinates `[T, r]`, strongest first and with unit covariance, and the share
        `[r]` of each direction's variance that is no noise.
    """
    values, vectors = eigen(offsets @ offsets.T)
    noise = torch.linalg.eigvalsh(nulls @ nulls.T)
    kept = (values > noise[-1]) & (values > 1e-6 * values[-1])
    kept[:-max_factors] = False
    return vectors[:, kept].flip(1) * len(offsets) ** 0.5, 1 - noise.mean() / values[kept].flip(0)


def fit_mixings(coordinates: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
    """Each group's factors as mixing·z, `[r, R]`, and z `[T, R]`, from its `coordinates [T, r]`.

    Each factor is regressed on the leading part of the task vector so far, and what is left extends
    it. They share only as much variance as a lower confidence bound on the adjusted R² allows,
    since with as many factors as tasks anything fits. That bound also decides the part.
    """
    vectors = coordinates[0][:, :0]
    mixings = []
    for factors in coordinates:
        count, rank = factors.shape
        parts = torch.cat([factors.new_zeros(1, rank), torch.linalg.qr(vectors).Q.T @ factors])
        explained = parts.square().cumsum(0) / count  # R² `[K, r]` by each leading part
        # The residual degrees of freedom ν, less one standard deviation √(2ν) of their χ².
        spare = count - 1 - torch.arange(len(parts)).to(factors)[:, None]
        spare[1:] -= (2 * spare[1:].abs()).sqrt()
        shared = (1 - (1 - explained) * (count - 1) / spare).clamp(0, 1).where(spare > 0, 0)
        used = int(shared.sum(1).argmax())
        slopes = normalize(factors.T @ torch.linalg.pinv(vectors[:, :used], rtol=1e-6).T, dim=1)
        slopes = _pad_like(slopes * shared[used, :, None].sqrt(), vectors)
        private, directions = eigen(torch.eye(rank).to(factors) - slopes @ slopes.T)
        private = private.clamp(min=1e-4)
        # The symmetric root keeps the factors in their order, strongest first.
        root = directions * private**0.5 @ directions.T
        inverse_root = directions * private**-0.5 @ directions.T
        mixings.append(torch.cat([slopes, root], dim=1))
        vectors = torch.cat([vectors, (factors - vectors @ slopes.T) @ inverse_root], dim=1)
    return [_pad_like(mixing, vectors) for mixing in mixings], vectors


def _pad_like(matrix: Tensor, other: Tensor) -> Tensor:
    """With further columns of 0. Before torch 2.10, `pad` refuses a result without any."""
    return torch.cat([matrix, matrix.new_zeros(len(matrix), other.shape[1] - matrix.shape[1])], 1)
