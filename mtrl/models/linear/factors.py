"""How source tasks differ: variance components by marginal likelihood, then a factor analysis."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mtrl.linalg.regression import Moments, Regression, Spectrum
from mtrl.linalg.spectra import eigen

# The least noise variance, for outputs whose variance is 1.
NOISE_FLOOR = 1e-5
_ITERATIONS = 12
_MAX_FACTORS = 128


@dataclass(frozen=True)
class Variances:
    """The variance components of one view. See `Regression`.

    Attributes:
        noise: σ², `[C]`.
        own: `[C]`, the variance of each of a block's weights.
        shared: v, `[q]`, of which each half has one value.
    """

    noise: Tensor
    own: Tensor
    shared: Tensor

    def regression(self, spectrum: Spectrum, moments: Moments) -> Regression:
        """That of one task, or of each of several that are stacked."""
        values, vectors = spectrum
        scales = values.new_ones(values.shape[:-2].numel())
        scaled = (values * self.own[:, None], vectors * self.own.sqrt()[:, None, None])
        return Regression(scaled, moments, self.noise, self.shared, scales)

    def solve(self, spectrum: Spectrum, moments: Moments) -> Tensor:
        """The posterior mean `[C·m + q, J]` of the weights."""
        return self.regression(spectrum, moments).mean(0, self.own.new_ones(1, 1))[:, :, 0]

    @classmethod
    def fit(cls, tasks: Sequence[tuple[Spectrum, Moments]]) -> "Variances":
        """Maximise the tasks' marginal likelihood by MacKay's fixed point, τ = ‖w‖² / γ.

        γ is the number of weights that the data determines. The moments' columns are y and g, and
        each spectrum is that of the identity.
        """
        values, vectors = (torch.stack([spectrum[i] for spectrum, _ in tasks]) for i in (0, 1))
        moments = Moments.stack([own for _, own in tasks])
        _, blocks, _, outputs, columns = moments.cross.shape
        counts, energy = moments.counts.sum(0), moments.energy[..., 0, 0].sum(0) / outputs
        size = (energy.sum() / counts.sum().clamp(min=1)).clamp(min=NOISE_FLOOR)
        found = cls(*((size / 4).expand(count) for count in (blocks, blocks, columns - 1)))
        for _ in range(_ITERATIONS):
            parts = found._expectations((values, vectors), moments)
            errors, used, squares, freedom, halves = (each.sum(0) for each in parts)
            # Each block leans a little on all of them, so that one with few rows stays sane.
            noise = _ratio(errors, (counts - used).clamp(min=0), 3.0)
            shared = (halves[0] / halves[1].clamp(min=1e-12)).repeat_interleave((columns - 1) // 2)
            least, before = 1e-4 * NOISE_FLOOR, found
            found = cls(
                noise.clamp(min=NOISE_FLOOR),
                _ratio(squares, freedom, 1e-3).clamp(min=least),
                shared.clamp(min=least),
            )
            # A view that never varies, such as termination in many families, is settled at once.
            if all(map(torch.equal, vars(before).values(), vars(found).values())):
                break
        return found

    def _expectations(self, spectrum: Spectrum, moments: Moments) -> tuple[Tensor, ...]:
        """For each stacked task and block: the squared errors, all its γ, its ‖w‖² and their γ.

        Last come the ‖u‖² and their γ, for each task and half.
        """
        (values, vectors), fit, every = spectrum, self.regression(spectrum, moments), slice(None)
        tasks, blocks, width, outputs, _ = moments.cross.shape
        sizes = [blocks * width, len(self.shared)]
        own, shared = fit.mean(every, values.new_ones(1, 1))[..., 0].split(sizes, dim=1)
        own, shared = own.unflatten(1, (blocks, width)), shared[..., 0]
        mix = torch.cat([values.new_ones(tasks, 1), -shared], dim=1)[:, :, None]
        energy = (moments.energy.flatten(1, 2) @ mix).view(tasks, blocks, -1) @ mix
        cross = (moments.cross.flatten(1, 3) @ mix).view_as(own)
        errors = energy[..., 0] - 2 * (own * cross).sum((2, 3))
        errors += ((vectors.mT @ own).square().sum(3) * values).sum(2)
        spread, uncertain = fit.shared_root(every)[:, :, 0].square().sum(2).split(sizes, dim=1)
        spread = spread.unflatten(1, (blocks, width)).sum(2)
        freedom = (fit.values * fit.gains).sum(2) - spread / self.own
        halves = torch.stack([shared.square(), 1 - uncertain / self.shared], dim=1)
        halves = halves.unflatten(2, (2, len(self.shared) // 2)).sum(3)
        shares = moments.counts / moments.counts.sum(1, keepdim=True).clamp(min=1)
        used = freedom + halves[:, 1].sum(1, keepdim=True) * shares
        squares = own.square().sum((2, 3)) / outputs
        return errors.clamp(min=0) / outputs, used, squares, freedom.clamp(min=0), halves


def _ratio(totals: Tensor, counts: Tensor, trust: float) -> Tensor:
    return (totals + trust * totals.sum() / counts.sum().clamp(min=1e-12)) / (counts + trust)


def principal_factors(offsets: Tensor, nulls: Tensor) -> tuple[Tensor, Tensor]:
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
    kept[:-_MAX_FACTORS] = False
    return vectors[:, kept].flip(1) * len(offsets) ** 0.5, 1 - noise.mean() / values[kept].flip(0)


def task_vector(coordinates: Sequence[Tensor]) -> list[Tensor]:
    """Each view's factors as mixing·z, `[r, R]`, from the tasks' `coordinates [T, r]` in the view.

    Each factor is regressed on the leading part of the task vector so far, and what is left extends
    it. They share only as much variance as a lower confidence bound on the adjusted R² allows,
    since with as many factors as tasks anything fits. That bound also decides the part.
    """
    known, mixings = coordinates[0][:, :0], []
    for own in coordinates:
        count, rank = own.shape
        parts = torch.cat([own.new_zeros(1, rank), torch.linalg.qr(known).Q.T @ own])
        explained = parts.square().cumsum(0) / count  # R² `[K, r]` by each leading part
        spare = count - 1 - torch.arange(len(parts)).to(own)[:, None]
        spare[1:] -= (2 * spare[1:].abs()).sqrt()
        shared = (1 - (1 - explained) * (count - 1) / spare).clamp(0, 1).where(spare > 0, 0)
        used = int(shared.sum(1).argmax())
        slopes = normalize(own.T @ torch.linalg.pinv(known[:, :used], rtol=1e-6).T, dim=1)
        slopes = _as_wide(slopes * shared[used, :, None].sqrt(), known)
        private, directions = eigen(torch.eye(rank).to(own) - slopes @ slopes.T)
        # The symmetric root keeps the factors in their order, strongest first.
        roots = [directions * private.clamp(min=1e-4) ** p @ directions.T for p in (0.5, -0.5)]
        mixings.append(torch.cat([slopes, roots[0]], dim=1))
        known = torch.cat([known, (own - known @ slopes.T) @ roots[1]], dim=1)
    return [_as_wide(mixing, known) for mixing in mixings]


def _as_wide(matrix: Tensor, other: Tensor) -> Tensor:
    """With further columns of 0. Before torch 2.10, `pad` refuses a result without any."""
    return torch.cat([matrix, matrix.new_zeros(len(matrix), other.shape[1] - matrix.shape[1])], 1)
