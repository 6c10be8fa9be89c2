"""The prior over a task vector z, and the posterior that a task's transitions give.

The prior is a mixture of Gaussians: one broad one, and one around each source. The model is linear
in z, so each component is updated as by a Kalman filter and weighed by its marginal likelihood.
That is exact, and independent of the order of the rows. The broad component finds tasks that lie
between or beyond the sources, and the narrow ones keep modes apart, such as the places where a
hidden goal may be. A task's descriptor adds a component, which data can outweigh like any other.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mtrl.linalg import lu
from mtrl.models.descriptors import guess_vector
from mtrl.models.neural import outliers
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.normalizer import NormalizedBatch
from mtrl.models.neural.world_model import WorldModel

# The slopes of so many rows are held at a time.
_CHUNK = 4096
# A direction of z counts for κ if the sources spread in it by this share of the widest.
_NEGLIGIBLE = 0.1


@dataclass(frozen=True, eq=False)
class VectorPrior:
    """What T sources say of z `[K]`, for a model of O = n + 2 outputs.

    Attributes:
        vectors: `[T, K]`, the sources' own.
        local_covariance: `[K, K]`, that of a source's difference from the most similar one.
        noise: `[O]`, the variance with which an output counts as evidence.
        varies: `[O]`, Boolean: the outputs that differ between tasks.
        worst_errors: `[O]`, the largest mean squared error of any source.
        projection: `[K, K]`. Its product with z − z̄ measures tasks by how their outputs differ.
        descriptors: `[T, p]`, what the user knows about each source, if anything.
        jump_error: The most by which the mean squared error of dynamics that may vary exceeds that
            of Gaussian noise with the same median.
        goals_differ: Whether the tasks clearly pay differently for the same step.
    """

    vectors: Tensor
    local_covariance: Tensor
    noise: Tensor
    varies: Tensor
    worst_errors: Tensor
    projection: Tensor
    descriptors: Tensor | None = None
    jump_error: float = 0.0
    goals_differ: bool = False

    def embed(self, vectors: Tensor) -> Tensor:
        """The task embeddings `[B, K]` that the actor-critic gets for `vectors [B, K]`."""
        return (vectors - self.vectors.mean(0)) @ self.projection


@dataclass(frozen=True, eq=False)
class _Mixture:
    """The prior's C Gaussians, in float64: the broad one, the sources', and any of a descriptor.

    Attributes:
        centres: `[C, K]`, and `log_weights [C]`.
        covariances: `[G, K, K]`, one for each of those kinds.
        kinds: `[C]`, the number of each Gaussian's covariance.
    """

    centres: Tensor
    log_weights: Tensor
    covariances: Tensor
    kinds: Tensor

    @classmethod
    def of(cls, prior: VectorPrior, config: NeuralConfig, descriptor: Tensor | None) -> "_Mixture":
        vectors, weight = prior.vectors.double(), config.broad_weight
        mean = vectors.mean(0, keepdim=True)
        broad = config.broad_inflation * (vectors - mean).T @ (vectors - mean) / len(vectors)
        parts = [(mean, broad, weight)]
        parts.append((vectors, prior.local_covariance.double(), (1 - weight) / len(vectors)))
        guess = None
        if descriptor is not None and prior.descriptors is not None:
            guess = guess_vector(prior.descriptors, prior.vectors, prior.projection, descriptor)
        if guess:
            share = min(guess.explains, config.max_descriptor_weight)
            covariance = config.broad_inflation * guess.covariance
            parts.append((guess.mean, covariance, share / (1 - share)))
        centres, covariances, weights = zip(*parts, strict=True)
        kinds = torch.repeat_interleave(torch.tensor([*map(len, centres)])).to(vectors.device)
        log_weights = vectors.new_tensor(weights).log()[kinds]
        return cls(torch.cat(centres), log_weights, torch.stack(covariances), kinds)


class VectorPosterior:
    """The posterior over one task's z.

    Outputs are y = y₀ + Jᵀz + ε with ε ~ N(0, R), so the data enter through the information
    A = Σ J·R⁻¹·Jᵀ and the score b = Σ J·R⁻¹·(y − y₀).
    """

    def __init__(
        self,
        model: WorldModel,
        prior: VectorPrior,
        config: NeuralConfig,
        descriptor: Tensor | None = None,
    ) -> None:
        self._model = model
        self._prior = prior
        self._config = config
        self._mixture = _Mixture.of(prior, config, descriptor)
        # A `[K, K]` and b `[K]`, which are all that it knows of the task.
        self.evidence: Sequence[Tensor] = (
            torch.zeros_like(self._mixture.covariances[0]),
            torch.zeros_like(self._mixture.centres[0]),
        )

    @torch.no_grad()
    def condition(self, batch: NormalizedBatch) -> "VectorPosterior":
        """The posterior with the evidence of `batch` as well."""
        information, score = self.evidence
        for start in range(0, len(batch), _CHUNK):
            part = batch[start : start + _CHUNK]
            base, slopes = (each.double() for each in self._model.linearize(part))
            residuals, slopes = part.outputs - base, slopes.transpose(0, 1).flatten(1)
            weighted = slopes * self._weights(residuals, slopes).flatten()
            information = information.addmm(weighted, slopes.T)
            score = score.addmv(weighted, residuals.flatten())
        posterior = copy.copy(self)
        posterior.evidence = (information, score)
        return posterior

    def without_evidence(self) -> "VectorPosterior":
        prior = copy.copy(self)
        prior.evidence = [torch.zeros_like(each) for each in self.evidence]
        return prior

    def components(self) -> tuple[Tensor, Tensor]:
        """Their means `[C, K]`, float32, and log probabilities. The first is the broad one."""
        information, score = self.evidence
        centres, kinds = self._mixture.centres, self._mixture.kinds
        covariances, log_determinants = self._covariances()
        gradients = score.addmm(centres, information, alpha=-1)
        shifts = (gradients @ covariances).take_along_dim(kinds[None, :, None], 0)[0]
        fits = (centres * (score + gradients)).addcmul(shifts, gradients).sum(1)
        log_weights = self._mixture.log_weights.add(fits - log_determinants[kinds], alpha=0.5)
        return (centres + shifts).float(), log_weights.log_softmax(0).float()

    def likeliest(self) -> Tensor:
        """The mean `[1, K]` of the most probable component."""
        means, log_weights = self.components()
        return means[log_weights.argmax()][None]

    def kappa(self) -> float | None:
        """1 / λ_min of the information about z, in units of the sources' spread.

        It is the variance that the data alone leaves in their worst direction, as a share of the
        sources' own. Directions in which the sources hardly differ do not count. None is infinite.
        """
        centred = self._prior.vectors.double() - self._mixture.centres[0]
        scores, values, _ = torch.linalg.svd(centred @ self._prior.projection.double(), False)
        root = scores[:, values > _NEGLIGIBLE * values[0]].T @ centred / len(centred) ** 0.5
        if not len(root):
            return None
        least = float(torch.linalg.eigvalsh(root @ self.evidence[0] @ root.T)[0])
        return 1 / least if least > 1e-12 else None

    @torch.no_grad()
    def information_gain(self, batch: NormalizedBatch) -> Tensor:
        """Σₒ log(1 + epistemic varianceₒ / noiseₒ) over each row's outputs o, `[B]`."""
        means, log_weights = self.components()
        centred = (means - log_weights.exp() @ means) * (log_weights / 2).exp()[:, None]
        covariance = centred.T @ centred + self._covariances()[0][0].float()
        slopes = self._model.linearize(batch)[1]
        variances = torch.einsum("bko,kl,blo->bo", slopes, covariance, slopes)
        return (variances * self._prior.varies / self._prior.noise).log1p().sum(1)

    @torch.no_grad()
    def relative_errors(self, batch: NormalizedBatch) -> Tensor:
        """error² / (ood_ratio·worst_errors + ood_margin) at the likeliest z, `[B, O]`."""
        errors: Tensor = (self._model(batch, self.likeliest()) - batch.outputs).square()
        limits = self._config.ood_ratio * self._prior.worst_errors + self._config.ood_margin
        return (errors / limits).nan_to_num()

    def _weights(self, residuals: Tensor, slopes: Tensor) -> Tensor:
        """R⁻¹ `[B, O]`, for the `residuals [B, O]` and their `slopes` J `[K, B·O]`.

        R = σ² + min(local_noise·Jᵀ·local_covariance·J, max_local_noise·σ²). The model errs most
        where similar tasks differ most, as at the edge of a goal. Without the limit, an exact model
        of a few distant sources would learn slowly.

        Dynamics also get their Student-t weight under the broad component, up to 1. That is the
        prior's, so a row's weight does not depend on the rows before it.
        """
        prior, config, mixture = self._prior, self._config, self._mixture
        broad, local = (mixture.covariances[:2] @ slopes * slopes).sum(1).view(2, *residuals.shape)
        added = (config.local_noise * local).minimum(config.max_local_noise * prior.noise)
        noise = prior.noise + added
        weights: Tensor = prior.varies / noise
        if degrees := self._model.student_degrees:
            squares = (residuals - (mixture.centres[0] @ slopes).view_as(noise)).square()
            plausible = outliers.weights(squares, noise + broad, degrees).clamp(max=1)
            weights[:, :-2] *= plausible[:, :-2]
        return weights

    def _covariances(self) -> tuple[Tensor, Tensor]:
        """(S⁻¹ + A)⁻¹ and log det(I + S·A), for each of the prior's S, which may be singular."""
        priors = self._mixture.covariances
        growths = priors @ self.evidence[0]
        growths.diagonal(0, 1, 2).add_(1)
        factors, pivots = lu.lu_factor(growths)
        log_determinants = factors.diagonal(0, 1, 2).abs().log().sum(1)
        return torch.linalg.lu_solve(factors, pivots, priors), log_determinants
