"""The prior over a task vector z, and the posterior that a task's transitions give.

The prior is a mixture of Gaussians: one broad one, and one around each source. The model is linear
in z, so each component is updated as by a Kalman filter and weighed by its marginal likelihood.
That is exact, and independent of the order of the rows. The broad component finds tasks that lie
between or beyond the sources, and the narrow ones keep modes apart, such as the places where a
hidden goal may be. A task's descriptor adds a component, which data can outweigh like any other.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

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
        self._guess = None
        if descriptor is not None and prior.descriptors is not None:
            self._guess = guess_vector(
                prior.descriptors, prior.vectors, prior.projection, descriptor
            )
        self._model = model
        self._prior = prior
        self._config = config
        self._vectors = prior.vectors.double()
        centred = self._vectors - self._vectors.mean(0)
        self._broad_covariance = config.broad_inflation * centred.T @ centred / len(centred)
        # A `[K, K]` and b `[K]`, which are all that it knows of the task.
        self.evidence: Sequence[Tensor] = (
            torch.zeros_like(self._broad_covariance),
            torch.zeros_like(self._vectors[0]),
        )

    @torch.no_grad()
    def condition(self, batch: NormalizedBatch) -> "VectorPosterior":
        """The posterior with the evidence of `batch` as well."""
        information, score = self.evidence
        for start in range(0, len(batch), _CHUNK):
            part = batch[start : start + _CHUNK]
            base, slopes = (each.double() for each in self._model.linearize(part))
            noise = self._noise(slopes)
            weights = self._prior.varies / noise
            weights[:, :-2] *= self._plausibility(part.outputs - base, slopes, noise)[:, :-2]
            weighted = slopes * weights[:, None]
            information = information + torch.einsum("bko,blo->kl", weighted, slopes)
            score = score + torch.einsum("bko,bo->k", slopes, weights * (part.outputs - base))
        posterior = copy.copy(self)
        posterior.evidence = (information, score)
        return posterior

    def without_evidence(self) -> "VectorPosterior":
        prior = copy.copy(self)
        prior.evidence = [torch.zeros_like(each) for each in self.evidence]
        return prior

    def components(self) -> tuple[Tensor, Tensor]:
        """Their means `[C, K]`, float32, and log probabilities. The first is the broad one."""
        vectors, weight = self._vectors, self._config.broad_weight
        local_covariance = self._prior.local_covariance.double()
        broad = self._components(vectors.mean(0, keepdim=True), self._broad_covariance, weight)
        narrow = self._components(vectors, local_covariance, (1 - weight) / len(vectors))
        parts = [broad, narrow]
        if guess := self._guess:
            share = min(guess.explains, self._config.max_descriptor_weight)
            covariance = self._config.broad_inflation * guess.covariance
            parts.append(self._components(guess.mean, covariance, share / (1 - share)))
        means, log_weights = map(torch.cat, zip(*parts, strict=True))
        return means.float(), log_weights.log_softmax(0).float()

    def likeliest(self) -> Tensor:
        """The mean `[1, K]` of the most probable component."""
        means, log_weights = self.components()
        return means[log_weights.argmax()][None]

    def kappa(self) -> float | None:
        """1 / λ_min of the information about z, in units of the sources' spread.

        It is the variance that the data alone leaves in their worst direction, as a share of the
        sources' own. Directions in which the sources hardly differ do not count. None is infinite.
        """
        centred = self._vectors - self._vectors.mean(0)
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
        covariance = centred.T @ centred + self._covariance(self._broad_covariance)[0].float()
        slopes = self._model.linearize(batch)[1]
        variances = torch.einsum("bko,kl,blo->bo", slopes, covariance, slopes)
        return (variances * self._prior.varies / self._prior.noise).log1p().sum(1)

    @torch.no_grad()
    def relative_errors(self, batch: NormalizedBatch) -> Tensor:
        """error² / (ood_ratio·worst_errors + ood_margin) at the likeliest z, `[B, O]`."""
        errors: Tensor = (self._model(batch, self.likeliest()) - batch.outputs).square()
        limits = self._config.ood_ratio * self._prior.worst_errors + self._config.ood_margin
        return (errors / limits).nan_to_num()

    def _noise(self, slopes: Tensor) -> Tensor:
        """R = σ² + min(local_noise·Jᵀ·local_covariance·J, max_local_noise·σ²), `[B, O]`.

        The model errs most where similar tasks differ most, as at the edge of a goal. Without the
        limit, an exact model of a few distant sources would learn slowly.
        """
        prior, config = self._prior, self._config
        local = config.local_noise * ((prior.local_covariance.double() @ slopes) * slopes).sum(1)
        return prior.noise + local.minimum(config.max_local_noise * prior.noise)

    def _plausibility(self, residuals: Tensor, slopes: Tensor, noise: Tensor) -> Tensor:
        """`[B, O]`, at most 1: the Student-t weight of each output under the broad component.

        That is the prior's, so a row's weight does not depend on the rows before it.
        """
        errors = residuals - self._vectors.mean(0) @ slopes
        variances = noise + ((self._broad_covariance @ slopes) * slopes).sum(1)
        return outliers.weights(errors.square(), variances, self._model.student_degrees).clamp(
            max=1
        )

    def _covariance(self, prior: Tensor) -> tuple[Tensor, Tensor]:
        """(S⁻¹ + A)⁻¹ and log det(I + S·A), for a `prior` covariance S that may be singular."""
        growth = torch.eye(len(prior)).to(prior) + prior @ self.evidence[0]
        return torch.linalg.solve(growth, prior), torch.linalg.slogdet(growth)[1]

    def _components(self, centres: Tensor, prior: Tensor, weight: float) -> tuple[Tensor, Tensor]:
        """The posterior means and unnormalised log weights of Gaussians around `centres [C, K]`."""
        information, score = self.evidence
        covariance, log_determinant = self._covariance(prior)
        gradients = score - centres @ information
        shifts = gradients @ covariance
        fit = (centres * (score + gradients) + shifts * gradients).sum(1)
        return centres + shifts, math.log(weight) + (fit - log_determinant) / 2
