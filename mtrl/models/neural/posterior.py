"""The prior over a task vector z, and the posterior that a task's transitions give.

The prior is a mixture of Gaussians: one broad one, and one around each source. The model is linear
in z, so each component is updated as by a Kalman filter and weighed by its marginal likelihood.
That is exact, and independent of the order of the rows. The broad component finds tasks that lie
between or beyond the sources, and the narrow ones keep apart rival guesses, such as where a hidden
goal is.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mtrl.models.neural.world_model import Batch, WorldModel

# The broad component's prior probability, and its variance as a multiple of the sources'.
_BROAD, _INFLATION = 0.3, 2.0
# The model errs most where similar tasks differ most, as at the edge of a goal. So this multiple of
# an output's variance between neighbouring sources counts as noise, up to that multiple of the
# model's own noise. Without the limit, an exact model of a few distant sources would learn slowly.
_ROUGHNESS, _ROUGHEST = 2.0, 4.0
# A task is unlike the sources where its error is so many times that of the worst, and is not small.
_STRANGE, _SMALL = 4.0, 0.01


@dataclass(frozen=True, eq=False)
class VectorPrior:
    """What T sources say of z `[K]`, for a model of O = n + 2 outputs.

    Attributes:
        vectors: `[T, K]`, the sources' own.
        nearby: `[K, K]`, the covariance of a task's distance to the most similar source.
        noise: `[O]`, the variance with which an output counts as evidence.
        varies: `[O]`, Boolean: the outputs that differ between tasks.
        worst: `[O]`, the largest mean squared error of any source.
        coding: `[K, K]`. Its product with z − z̄ measures tasks by how their outputs differ.
    """

    vectors: Tensor
    nearby: Tensor
    noise: Tensor
    varies: Tensor
    worst: Tensor
    coding: Tensor

    def codes(self, vectors: Tensor) -> Tensor:
        """What a policy is told of `vectors [B, K]`, as `[B, K]`."""
        return (vectors - self.vectors.mean(0)) @ self.coding


class VectorPosterior:
    """The posterior over one task's z."""

    def __init__(self, model: WorldModel, prior: VectorPrior) -> None:
        self._model, self._prior = model, prior
        self._vectors = prior.vectors.double()
        rank, centred = self._vectors.shape[1], self._vectors - self._vectors.mean(0)
        self._spread = _INFLATION * centred.T @ centred / len(centred)
        self._information = self._vectors.new_zeros(rank, rank)
        self._score = self._vectors.new_zeros(rank)

    @torch.no_grad()
    def condition(self, batch: Batch) -> "VectorPosterior":
        prior = self._prior
        for start in range(0, len(batch), 4096):
            part = batch[start : start + 4096]
            base, slopes = (each.double() for each in self._model.design(part))
            rough = ((prior.nearby.double() @ slopes) * slopes).sum(1)
            rough = (_ROUGHNESS * rough).minimum(_ROUGHEST * prior.noise)
            weights = prior.varies / (prior.noise + rough)
            self._information += torch.einsum("bko,blo->kl", slopes * weights[:, None], slopes)
            self._score += torch.einsum("bko,bo->k", slopes, weights * (part.outputs - base))
        return self

    def components(self) -> tuple[Tensor, Tensor]:
        """Their means `[1 + T, K]`, float32, and log probabilities. The first is the broad one."""
        vectors = self._vectors
        broad = self._updated(vectors.mean(0, keepdim=True), self._spread, _BROAD)
        narrow = self._updated(vectors, self._prior.nearby.double(), (1 - _BROAD) / len(vectors))
        means, weights = map(torch.cat, zip(broad, narrow, strict=True))
        return means.float(), weights.log_softmax(0).float()

    def likeliest(self) -> Tensor:
        """The mean `[1, K]` of the most probable component."""
        means, weights = self.components()
        return means[weights.argmax()][None]

    @torch.no_grad()
    def variances(self, batch: Batch) -> Tensor:
        """How much each row's outputs would tell, `[B]`: their variance over their noise."""
        (means, weights), slopes = self.components(), self._model.design(batch)[1]
        centred = (means - weights.exp() @ means) * (weights / 2).exp()[:, None]
        covariance = centred.T @ centred + self._covariance(self._spread)[0].float()
        variances = torch.einsum("bko,kl,blo->bo", slopes, covariance, slopes)
        return (variances * self._prior.varies / self._prior.noise).log1p().sum(1)

    @torch.no_grad()
    def strange(self, batch: Batch) -> bool:
        """Whether no z explains these transitions nearly as well as the sources' are explained."""
        errors = (self._model.outputs(batch, self.likeliest()) - batch.outputs).square().mean(0)
        return bool((errors > _STRANGE * self._prior.worst + _SMALL).any())

    def _covariance(self, prior: Tensor) -> tuple[Tensor, Tensor]:
        """(S⁻¹ + A)⁻¹ and log det(I + S·A), for a `prior` covariance S that may be singular."""
        growth = torch.eye(len(prior)).to(prior) + prior @ self._information
        return torch.linalg.solve(growth, prior), torch.linalg.slogdet(growth)[1]

    def _updated(self, centres: Tensor, prior: Tensor, chance: float) -> tuple[Tensor, Tensor]:
        covariance, volume = self._covariance(prior)
        gradients = self._score - centres @ self._information
        shifts = gradients @ covariance
        fit = (centres * (self._score + gradients) + shifts * gradients).sum(1)
        return centres + shifts, math.log(chance) + (fit - volume) / 2
