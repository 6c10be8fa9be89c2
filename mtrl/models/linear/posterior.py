"""The posterior over the task vector z and a mixture component for each group of outputs.

Choices of components are averaged in proportion to their prior times their marginal likelihood.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from mtrl.linalg.regression import Moments, Spectrum
from mtrl.linalg.spectra import square_root
from mtrl.models.linear.components import Component, Evidence, OutputGroup, WeightedComponent
from mtrl.models.linear.config import LinearConfig


class Posterior:
    """Conditions G `groups` on their `data`.

    A group has moments for its informed components, under True, whose columns are y − the mean, the
    factors and the shared inputs. Those for its other components have y and the shared inputs.
    z is N(0, I) before the data, unless a descriptor's `guess` gives its mean and its covariance.

    Attributes:
        choices: `[B, G]`, a beam of the choices that the groups' marginal likelihoods favour most.
        weights: `[B]`, the posterior probability of each.
        means: `[B, R]`, the posterior mean of z under each.
        mixtures: For each group, its components whose probability is not negligible.
        log_evidence: The log marginal likelihood of the data.
        group_evidence: That of each group's data alone.
    """

    def __init__(
        self,
        groups: Sequence[OutputGroup],
        data: Sequence[Mapping[bool, Moments]],
        config: LinearConfig,
        guess: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        self.groups = groups
        spectra: dict[int, Spectrum] = {}
        self._evidence = [
            Evidence(group, moments, spectra, config.noise_iterations)
            for group, moments in zip(groups, data, strict=True)
        ]
        scores = groups[0].mean.new_zeros(1)
        self.choices = scores.new_zeros(1, 0, dtype=torch.int64)
        for evidence in self._evidence:
            size = len(evidence.marginal)
            joined = (scores[:, None] + evidence.marginal).flatten()
            scores, best = joined.topk(min(config.beam_width, len(joined)))
            self.choices = torch.cat([self.choices[best // size], best[:, None] % size], dim=1)

        rank = groups[0].mixing.shape[1]
        precision = torch.eye(rank).to(scores).repeat(len(scores), 1, 1)
        linear = scores.new_zeros(len(scores), rank)
        log_joint = torch.zeros_like(scores)
        if guess is not None:
            mean, covariance = guess
            precision[:] = covariance.inverse()
            linear += precision[0] @ mean
            log_joint -= (linear[0] @ mean + covariance.logdet()) / 2
        for group, evidence, chosen in zip(groups, self._evidence, self.choices.T, strict=True):
            distinct, index = chosen.unique(return_inverse=True)
            precision += (group.mixing.T @ evidence.precision[distinct] @ group.mixing)[index]
            linear += evidence.linear[chosen] @ group.mixing
            log_joint += evidence.constant[chosen]
        self._cholesky = torch.linalg.cholesky(precision)
        self.means = torch.cholesky_solve(linear[:, :, None], self._cholesky)[:, :, 0]
        log_joint += (self.means * linear).sum(1) / 2
        log_joint -= self._cholesky.diagonal(dim1=1, dim2=2).log().sum(1)
        self.weights = log_joint.softmax(0)
        # The choices beyond the beam count with their groups taken as independent.
        self.group_evidence = [float(each.marginal.logsumexp(0)) for each in self._evidence]
        independent = sum(self.group_evidence)
        self.log_evidence = independent + float(log_joint.logsumexp(0) - scores.logsumexp(0))
        self.mixtures = [self._mixture(group) for group in range(len(groups))]

    def component(self, group: int, choice: int) -> Component:
        return self._evidence[group].components[int(self.choices[choice, group])]

    def mean(self, group: int) -> Tensor:
        """The posterior mean `[C·k + q, J]` of a group's weights."""
        parts = [
            weight * self._conditional_mean(group, component, factors[:, None])[:, :, 0]
            for weight, component, factors in self.mixtures[group]
        ]
        return torch.stack(parts).sum(0)

    def gaussian(self, group: int, choice: int, compact: bool = False) -> tuple[Tensor, Tensor]:
        """A group's weights under one choice.

        Returns:
            Their mean `[C·k + q, J]`, and a root `[C·k + q, J, R + q]` of the covariance that is
            due to z and the shared weights. A `compact` root has r columns in place of the R.
        """
        component = self.component(group, choice)
        mixing = self.groups[group].mixing
        mean = self._conditional_mean(group, component, mixing @ self.means[choice, :, None])
        factors = torch.linalg.solve_triangular(self._cholesky[choice], mixing.T, upper=False).T
        if compact:
            factors = square_root(factors @ factors.T)
        root = self._conditional_mean(group, component, factors, intercept=0.0)
        if len(component.family.shared_variance):
            shared = component.level**0.5 * component.regression.shared_root(component.index)
            root = torch.cat([root, pad(shared, (0, 0, 0, 0, 0, len(root) - len(shared)))], dim=2)
        return mean[:, :, 0], root

    def sample(self, count: int, generator: torch.Generator | None = None) -> list[Tensor]:
        """Each group's weights `[C·k + q, J, count]` in joint draws from the posterior."""
        device = torch.device("cpu") if generator is None else generator.device

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator, device=device).to(self.means)

        chosen = torch.multinomial(self.weights.to(device), count, True, generator=generator)
        chosen = chosen.to(self.means.device)
        noise = normal(count, self.means.shape[1], 1)
        spread = torch.linalg.solve_triangular(self._cholesky[chosen].mT, noise, upper=True)
        task_vectors = (self.means[chosen] + spread[:, :, 0]).T
        samples = []
        for number, group in enumerate(self.groups):
            sample = group.mean.new_empty(*group.mean.shape, count)
            for index in self.choices[chosen, number].unique().tolist():
                component = self._evidence[number].components[index]
                family = component.family
                fit = component.regression
                draws = self.choices[chosen, number] == index
                factors = group.mixing @ task_vectors[:, draws]
                weights = self._conditional_mean(number, component, factors)
                white = normal(len(family.noise), family.root.shape[-1], weights[0].numel())
                prior_draw = component.variance**0.5 * family.root @ white
                blocks = fit.narrowed(component.index, prior_draw)
                weights[: blocks.shape[:2].numel()] += blocks.view(-1, *weights.shape[1:])
                if shared := len(family.shared_variance):
                    root = component.level**0.5 * fit.shared_root(component.index)
                    weights[: len(root)] += root @ normal(shared, weights.shape[2])
                sample[:, :, draws] = weights
            samples.append(sample)
        return samples

    def _mixture(self, group: int) -> list[WeightedComponent]:
        components = self._evidence[group].components
        chosen = one_hot(self.choices[:, group], len(components)).T * self.weights
        weights = chosen.sum(1).tolist()
        sums = chosen @ self.means @ self.groups[group].mixing.T
        return [
            WeightedComponent(weight, component, total / weight)
            for weight, component, total in zip(weights, components, sums, strict=True)
            if weight > 1e-7
        ]

    def _conditional_mean(
        self, group: int, component: Component, factors: Tensor, intercept: float = 1.0
    ) -> Tensor:
        """The weights' mean `[C·k + q, J, K]` given `factors [r, K]`.

        It is affine in them. With an `intercept` of 0, this is its linear part.
        """
        prior = self.groups[group]
        if not component.informed:
            factors = factors[:0]
        weights = (intercept if component.informed else 0.0) * prior.mean[:, :, None]
        weights = weights + prior.loadings[:, :, : len(factors)] @ factors
        mix = torch.cat([factors.new_full((1, factors.shape[1]), intercept), -factors])
        residual = component.regression.mean(component.index, mix)
        weights[: len(residual)] += residual
        return weights
