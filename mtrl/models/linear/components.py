"""The mixture components of one group of outputs, and what its data says about each.

A group follows

    y = (mean + loadings·z + residual)·x + noise,   z ~ N(0, I).

A component is one choice of the mean, the residual's kernel and its scale. Given that, the model is
linear-Gaussian, so its posterior and its marginal likelihood are exact.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from mtrl.linalg.regression import Moments, Regression, Spectrum
from mtrl.linalg.spectra import eigen


@dataclass(frozen=True, eq=False)
class ComponentFamily:
    """L components that differ only in the scale ρ of their residual. See `Regression`.

    The noise and the residual are both multiplied by a level s, which is set to its posterior mode
    under an inverse-gamma prior.

    Attributes:
        informed: Whether they start from the group's mean and factors, or from 0.
        root: T, `[k, m]` or `[C, k, m]`.
        noise: σ², `[C]`.
        shared_variance: v, `[q]`, or empty.
        scales: ρ, `[L]`.
        log_prior: `[L]`.
        levels: `[L]`, the prior mode of s. None takes the mean square of the data.
        level_rows: That mode counts as this many rows.
        min_level: s is at least this share of it.
    """

    informed: bool
    root: Tensor
    noise: Tensor
    shared_variance: Tensor
    scales: Tensor
    log_prior: Tensor
    levels: Tensor | None
    level_rows: float
    min_level: float


@dataclass(frozen=True, eq=False)
class OutputGroup:
    """J outputs that share their mixture components.

    Attributes:
        mean: The weights `[C·k + q, J]` of the sources' mean.
        loadings: `[C·k + q, J, r]`, the weights of the group's r factors.
        mixing: `[r, R]`. The factors are mixing·z.
        tempering: The likelihood's exponent, below 1 if the outputs repeat each other's noise.
    """

    mean: Tensor
    loadings: Tensor
    mixing: Tensor
    families: Sequence[ComponentFamily]
    tempering: float = 1.0


@dataclass(frozen=True)
class Component:
    """The component at `index` of a `family` and of its `regression`, with its fitted `level` s."""

    family: ComponentFamily
    regression: Regression
    index: int
    level: float

    @property
    def informed(self) -> bool:
        return self.family.informed

    @property
    def variance(self) -> float:
        """s·ρ, the residual's prior variance in units of its kernel."""
        return self.level * float(self.family.scales[self.index])

    @property
    def noise(self) -> Tensor:
        """s·σ², `[C]`."""
        return self.level * self.family.noise

    @property
    def gains(self) -> Tensor:
        """Its part of `Regression.gains`."""
        return self.regression.gains[self.index]


class WeightedComponent(NamedTuple):
    """A component, its posterior probability, and the mean `[r]` of the factors under it."""

    weight: float
    component: Component
    factors: Tensor


class Evidence:
    """The log-likelihood of a group's factors c under each of its O components.

    It is `constant` + `linear`·c − c·`precision`·c / 2.

    Args:
        data: See `Posterior`.
        spectra: Those of unweighted rows by the id of their root, which all groups share.
        iterations: Of the fixed point for the levels s.

    Attributes:
        marginal: `[O]`, the log of prior times likelihood if no other group told anything of c.
    """

    def __init__(
        self,
        group: OutputGroup,
        data: Mapping[bool, Moments],
        spectra: dict[int, Spectrum],
        iterations: int,
    ) -> None:
        outputs, rank = group.loadings.shape[1:]
        numbers = float(next(iter(data.values())).counts.sum()) * outputs
        members = []
        quadratics = []
        modes = []
        log_priors = []
        for family in group.families:
            columns = 1 + (rank if family.informed else 0) + len(family.shared_variance)
            moments = data[family.informed][:columns]
            # Rows are weighted for informed components, so only the others can share a spectrum.
            cache = {} if family.informed else spectra
            if id(family.root) not in cache:
                cache[id(family.root)] = moments.gram.spectrum(family.root)
            fit = Regression(
                cache[id(family.root)], moments, family.noise, family.shared_variance, family.scales
            )
            members += [(family, fit, index) for index in range(len(family.scales))]
            missing = 1 + rank - fit.quadratic.shape[1]
            quadratics.append(pad(fit.quadratic, (0, missing, 0, missing)))
            if family.levels is None:
                mean_square = float((moments.energy[:, 0, 0] / family.noise).sum()) / (numbers or 1)
                modes.append((mean_square or 1.0) / (1 + family.scales))
            else:
                modes.append(family.levels)
            normalizer = moments.log_jacobian - fit.log_determinant / 2
            log_priors.append(family.log_prior + group.tempering * normalizer)
        quadratic = torch.cat(quadratics) * group.tempering
        mode = torch.cat(modes)
        count = numbers * group.tempering
        level_rows = mode.new_tensor([family.level_rows for family, _, _ in members])
        prior_count = level_rows * outputs * group.tempering
        min_level = mode.new_tensor([family.min_level for family, _, _ in members]) * mode

        # s = (squared errors + ν·mode) / (n − γ + ν), for ν = `prior_count` and γ effective
        # factors. Both are closed-form in the eigenbasis of the precision.
        values, vectors = eigen(quadratic[:, 1:, 1:])
        squares = (vectors.mT @ quadratic[:, 1:, :1])[:, :, 0].square() * (values > 0)
        energy = quadratic[:, 0, 0]
        level = mode
        for _ in range(iterations if rank else 1):
            shrink = 1 / (level[:, None] + values)
            errors = energy - (squares * shrink * (1 + level[:, None] * shrink)).sum(1)
            freedom = (count - (values * shrink).sum(1)).clamp(min=0)
            level = ((errors + prior_count * mode) / (freedom + prior_count)).maximum(min_level)
        cost = count * (2 * math.pi * level).log() + energy / level
        cost += prior_count * ((level / mode).log() + mode / level - 1)

        self.constant = torch.cat(log_priors) - cost / 2
        self.linear = quadratic[:, 1:, 0] / level[:, None]
        self.precision = quadratic[:, 1:, 1:] / level[:, None, None]
        explained = squares / (level[:, None] + values) / level[:, None]
        self.marginal = self.constant + (explained - (values / level[:, None]).log1p()).sum(1) / 2
        self.components = [
            Component(*member, fitted)
            for member, fitted in zip(members, level.tolist(), strict=True)
        ]


def by_spectrum(mixture: Iterable[WeightedComponent]) -> list[list[WeightedComponent]]:
    """The components in lists that share their eigenvectors, so that each takes one product."""
    alike: dict[int, list[WeightedComponent]] = {}
    for each in mixture:
        alike.setdefault(id(each.component.regression.vectors), []).append(each)
    return list(alike.values())


def block_covariance(mixture: Iterable[WeightedComponent]) -> Tensor:
    """The mean covariance `[C, k, k]` of each block's weights, given z and the shared weights."""
    parts = []
    for alike in by_spectrum(mixture):
        root = alike[0].component.family.root
        vectors = alike[0].component.regression.vectors
        prior_variance = 0.0
        explained = torch.zeros_like(alike[0].component.regression.values)
        for weight, component, _ in alike:
            variance = weight * component.variance
            prior_variance += variance
            explained += variance * component.regression.values * component.gains
        parts.append(prior_variance * root @ root.mT - vectors * explained[:, None] @ vectors.mT)
    return torch.stack(parts).sum(0)
