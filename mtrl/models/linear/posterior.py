"""The posterior over one task vector z and rival explanations of what z leaves out.

Each group of outputs, a view, follows

    y = (mean + loadings·z + residual)·x + noise,   z ~ N(0, I).

A rival is one choice of the mean, the residual's kernel and its scale. Given a rival for each view
the model is linear-Gaussian, so its posterior and its marginal likelihood are exact. Rivals are
averaged in proportion to their prior times that likelihood.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from mtrl.linalg.regression import Moments, Regression, Spectrum
from mtrl.linalg.spectra import eigen, square_root

# The average is over at most this many choices of rivals: those that their own views favour most.
_BEAM = 32


@dataclass(frozen=True, eq=False)
class Rivals:
    """L rivals that differ only in the scale ρ of their residual. See `Regression` for the symbols.

    The noise and the residual are both multiplied by a level s, which is set to its posterior mode
    under an inverse-gamma prior.

    Attributes:
        informed: Whether they start from the view's mean and factors, or from 0.
        root: T, `[k, m]` or `[C, k, m]`.
        noise: σ², `[C]`.
        shared: v, `[q]`, or empty.
        scales: ρ, `[L]`.
        log_prior: `[L]`.
        levels: `[L]`, the prior mode of s. None takes the mean square of the data.
        trust: That mode counts as this many rows.
        least: s is at least this share of it.
    """

    informed: bool
    root: Tensor
    noise: Tensor
    shared: Tensor
    scales: Tensor
    log_prior: Tensor
    levels: Tensor | None
    trust: float
    least: float


@dataclass(frozen=True, eq=False)
class View:
    """J outputs that share their rivals.

    Attributes:
        mean: The weights `[C·k + q, J]` of the sources' mean.
        loadings: `[C·k + q, J, r]`, the weights of the view's r factors.
        mixing: `[r, R]`. The factors are mixing·z.
        power: The likelihood's exponent, which is below 1 if the outputs repeat each other's noise.
    """

    mean: Tensor
    loadings: Tensor
    mixing: Tensor
    rivals: Sequence[Rivals]
    power: float = 1.0


@dataclass(frozen=True)
class Rival:
    """One of `rivals`, fitted: its position `scale` in `regression`, and its `level` s."""

    rivals: Rivals
    regression: Regression
    scale: int
    level: float

    @property
    def variance(self) -> float:
        """s·ρ, the residual's prior variance in units of its kernel."""
        return self.level * float(self.rivals.scales[self.scale])


class _Evidence:
    """What one view's data says under each of its O rivals, as a quadratic in the view's factors.

    The log-likelihood of factors c is `constant` + `linear`·c − c·`precision`·c / 2.
    """

    def __init__(
        self, view: View, data: Mapping[bool, Moments], spectra: dict[int, Spectrum]
    ) -> None:
        outputs, rank = view.loadings.shape[1:]
        rows = float(next(iter(data.values())).counts.sum())
        fits, quadratics, modes, priors = [], [], [], []
        for each in view.rivals:
            own = data[each.informed][: 1 + rank * each.informed + len(each.shared)]
            # Rows are weighted for informed rivals, so only the others can share a spectrum.
            known = {} if each.informed else spectra
            if id(each.root) not in known:
                known[id(each.root)] = own.gram.spectrum(each.root)
            fit = Regression(known[id(each.root)], own, each.noise, each.shared, each.scales)
            missing = 1 + rank - fit.quadratic.shape[1]
            quadratics.append(pad(fit.quadratic, (0, missing, 0, missing)))
            size = float((own.energy[:, 0, 0] / each.noise).sum()) / (rows * outputs or 1)
            modes.append((size or 1.0) / (1 + each.scales) if each.levels is None else each.levels)
            priors.append(
                each.log_prior + view.power * (own.log_jacobian - fit.log_determinant / 2)
            )
            fits += [(each, fit, scale) for scale in range(len(each.scales))]
        quadratic, mode = torch.cat(quadratics) * view.power, torch.cat(modes)
        trust, least = mode.new_tensor([(each.trust, each.least) for each, _, _ in fits]).T
        count, trust = rows * outputs * view.power, trust * outputs * view.power

        # In the eigenbasis of the precision, the evidence is closed-form for every level s.
        values, vectors = eigen(quadratic[:, 1:, 1:])
        squares = (vectors.mT @ quadratic[:, 1:, :1])[:, :, 0].square() * (values > 0)
        level, energy = mode, quadratic[:, 0, 0]
        for _ in range(6 if rank else 1):
            shrink = 1 / (level[:, None] + values)
            left = energy - (squares * shrink * (1 + level[:, None] * shrink)).sum(1)
            freedom = (count - (values * shrink).sum(1)).clamp(min=0)
            level = ((left + trust * mode) / (freedom + trust)).maximum(least * mode)
        cost = count * (2 * math.pi * level).log() + energy / level
        cost += trust * ((level / mode).log() + mode / level - 1)

        self.constant = torch.cat(priors) - cost / 2
        self.linear = quadratic[:, 1:, 0] / level[:, None]
        self.precision = quadratic[:, 1:, 1:] / level[:, None, None]
        explained = squares / (level[:, None] + values) / level[:, None]
        self.alone = self.constant + (explained - (values / level[:, None]).log1p()).sum(1) / 2
        self.fitted = [Rival(*fit, s) for fit, s in zip(fits, level.tolist(), strict=True)]


class Posterior:
    """Conditions `views` on their `data`.

    A view has moments for its informed rivals, under True, whose columns are y − the mean, the
    factors and g. Those for its other rivals have y and g.

    Attributes:
        weights: `[B]`, the posterior probability of each choice of rivals.
        choices: `[B, V]`, the rival of each view in each choice.
        means: `[B, R]`, the posterior mean of z under each choice.
        log_evidence: The log marginal likelihood of the data.
    """

    def __init__(self, views: Sequence[View], data: Sequence[Mapping[bool, Moments]]) -> None:
        spectra: dict[int, Spectrum] = {}
        self.views = views
        self._evidence = [_Evidence(*pair, spectra) for pair in zip(views, data, strict=True)]
        scores = views[0].mean.new_zeros(1)
        self.choices = scores.new_zeros(1, 0, dtype=torch.int64)
        for evidence in self._evidence:
            size = len(evidence.alone)
            joined = (scores[:, None] + evidence.alone).flatten()
            scores, best = joined.topk(min(_BEAM, len(joined)))
            self.choices = torch.cat([self.choices[best // size], best[:, None] % size], dim=1)

        rank = views[0].mixing.shape[1]
        precision = torch.eye(rank).to(scores).repeat(len(scores), 1, 1)
        linear, total = scores.new_zeros(len(scores), rank), torch.zeros_like(scores)
        for view, evidence, chosen in zip(views, self._evidence, self.choices.T, strict=True):
            distinct, index = chosen.unique(return_inverse=True)
            precision += (view.mixing.T @ evidence.precision[distinct] @ view.mixing)[index]
            linear += evidence.linear[chosen] @ view.mixing
            total += evidence.constant[chosen]
        self._factors = torch.linalg.cholesky(precision)
        self.means = torch.cholesky_solve(linear[:, :, None], self._factors)[:, :, 0]
        total += (self.means * linear).sum(1) / 2
        total -= self._factors.diagonal(dim1=1, dim2=2).log().sum(1)
        # The choices beyond the beam count with their views taken as independent.
        whole = sum(float(each.alone.logsumexp(0)) for each in self._evidence)
        self.weights = total.softmax(0)
        self.log_evidence = whole + float(total.logsumexp(0) - scores.logsumexp(0))
        self._counting = [self._rivals(view) for view in range(len(views))]

    def rival(self, view: int, choice: int) -> Rival:
        return self._evidence[view].fitted[int(self.choices[choice, view])]

    def rivals(self, view: int) -> list[tuple[float, Rival, Tensor]]:
        """Each rival that counts: its probability, itself, and the factors' mean `[r]` under it."""
        return self._counting[view]

    def _rivals(self, view: int) -> list[tuple[float, Rival, Tensor]]:
        fitted, mixing = self._evidence[view].fitted, self.views[view].mixing
        chosen = torch.nn.functional.one_hot(self.choices[:, view], len(fitted)).T * self.weights
        sums = chosen @ self.means @ mixing.T
        return [
            (weight, rival, total / weight)
            for weight, rival, total in zip(chosen.sum(1).tolist(), fitted, sums, strict=True)
            if weight > 1e-7
        ]

    def mean(self, view: int) -> Tensor:
        """The posterior mean `[C·k + q, J]` of a view's weights."""
        parts = [
            weight * self.given(view, rival, factors[:, None], 1.0)[:, :, 0]
            for weight, rival, factors in self.rivals(view)
        ]
        return torch.stack(parts).sum(0)

    def given(self, view: int, rival: Rival, factors: Tensor, offset: float) -> Tensor:
        """The weights' mean `[C·k + q, J, K]` if the factors were `factors [r, K]`.

        It is affine in them. With an `offset` of 0 in place of 1, this is its linear part.
        """
        model, rivals = self.views[view], rival.rivals
        factors = factors if rivals.informed else factors[:0]
        mix = torch.cat([factors.new_full((1, factors.shape[1]), offset), -factors])
        weights = offset * rivals.informed * model.mean[:, :, None]
        weights = weights + model.loadings[:, :, : len(factors)] @ factors
        residual = rival.regression.mean(rival.scale, mix)
        weights[: len(residual)] += residual
        return weights

    def gaussian(self, view: int, choice: int, own_factors: bool = False) -> tuple[Tensor, Tensor]:
        """A view's weights under one choice: their mean, and a root of what z and u add to it.

        The shapes are `[C·k + q, J]` and `[C·k + q, J, R + q]`. With `own_factors` the root has
        the view's r columns in place of the R that all views share.
        """
        rival, mixing = self.rival(view, choice), self.views[view].mixing
        mean = self.given(view, rival, mixing @ self.means[choice, :, None], 1.0)[:, :, 0]
        factors = torch.linalg.solve_triangular(self._factors[choice], mixing.T, upper=False).T
        root = self.given(
            view, rival, square_root(factors @ factors.T) if own_factors else factors, 0.0
        )
        if len(rival.rivals.shared):
            shared = rival.level**0.5 * rival.regression.shared_root(rival.scale)
            root = torch.cat([root, pad(shared, (0, 0, 0, 0, 0, len(root) - len(shared)))], dim=2)
        return mean, root

    def sample(self, count: int, generator: torch.Generator | None = None) -> list[Tensor]:
        """Each view's weights `[C·k + q, J, count]` in joint draws from the posterior."""
        home = torch.device("cpu") if generator is None else generator.device

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator, device=home).to(self.means)

        chosen = torch.multinomial(self.weights.to(home), count, True, generator=generator)
        chosen = chosen.to(self.means.device)
        noise = normal(count, self.means.shape[1], 1)
        spread = torch.linalg.solve_triangular(self._factors[chosen].mT, noise, upper=True)
        tasks, drawn = (self.means[chosen] + spread[:, :, 0]).T, []
        for view, model in enumerate(self.views):
            drawn.append(model.mean.new_empty(*model.mean.shape, count))
            for index in self.choices[chosen, view].unique().tolist():
                rival = self._evidence[view].fitted[index]
                own, fit = rival.rivals, rival.regression
                draws = self.choices[chosen, view] == index
                found = self.given(view, rival, model.mixing @ tasks[:, draws], 1.0)
                free = normal(len(own.noise), own.root.shape[-1], found[0].numel())
                blocks = fit.narrowed(rival.scale, rival.variance**0.5 * own.root @ free)
                found[: blocks.shape[:2].numel()] += blocks.view(-1, *found.shape[1:])
                if len(own.shared):
                    root = rival.level**0.5 * fit.shared_root(rival.scale)
                    found[: len(root)] += root @ normal(len(own.shared), found.shape[2])
                drawn[view][:, :, draws] = found
        return drawn


def by_spectrum(weighted: Iterable[tuple[float, Rival]]) -> list[list[tuple[float, Rival]]]:
    """Weighted rivals in groups that share their eigenvectors, so that each takes one product."""
    groups: dict[int, list[tuple[float, Rival]]] = {}
    for weight, rival in weighted:
        groups.setdefault(id(rival.regression.vectors), []).append((weight, rival))
    return list(groups.values())


def block_covariance(weighted: Sequence[tuple[float, Rival]]) -> Tensor:
    """A weighted sum of rivals' covariances `[C, k, k]` of each block's weights, given z and u."""
    parts = []
    for group in by_spectrum(weighted):
        root, vectors = group[0][1].rivals.root, group[0][1].regression.vectors
        before, learned = 0.0, torch.zeros_like(group[0][1].regression.values)
        for weight, rival in group:
            variance = weight * rival.variance
            before += variance
            learned += variance * rival.regression.values * rival.regression.gains[rival.scale]
        parts.append(before * root @ root.mT - vectors * learned[:, None] @ vectors.mT)
    return torch.stack(parts).sum(0)
