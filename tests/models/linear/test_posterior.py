"""The posterior against a dense Gaussian process, and its calibration on its own prior."""

import itertools
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from mtrl.linalg.regression import Gram, Inputs, Moments
from mtrl.models.linear.components import (
    ComponentFamily,
    OutputGroup,
    WeightedComponent,
    block_covariance,
)
from mtrl.models.linear.config import LinearConfig
from mtrl.models.linear.posterior import Posterior

BLOCKS, WIDTH, SHARED, RANK = 2, 4, 3, 3


@dataclass
class World:
    """Two groups: one output with shared inputs, and two outputs without."""

    generator: torch.Generator

    def normal(self, *shape):
        return torch.randn(shape, generator=self.generator, dtype=torch.float64)

    def __post_init__(self):
        self.groups = [self.group(1, SHARED), self.group(2, 0)]

    def group(self, outputs, shared):
        def family(informed, root, shared, scales, chances):
            scales, chances = torch.tensor([scales, chances], dtype=torch.float64)
            noise, variances = self.normal(BLOCKS).exp() / 2, self.normal(shared).exp()
            # With this many prior rows, the noise level stays at 1.
            return ComponentFamily(
                informed=informed,
                root=root,
                noise=noise,
                shared_variance=variances,
                scales=scales,
                log_prior=chances.log(),
                levels=scales**0,
                level_rows=1e13,
                min_level=0,
            )

        families = [
            family(True, self.normal(BLOCKS, WIDTH, 2), shared, [0.05, 1.0], [0.5, 0.2]),
            family(False, self.normal(WIDTH, WIDTH), min(shared, 1), [0.3, 2.0], [0.1, 0.2]),
        ]
        size = BLOCKS * WIDTH + shared
        return OutputGroup(
            self.normal(size, outputs),
            self.normal(size, outputs, 2),
            self.normal(2, RANK),
            families,
        )

    def inputs(self, count):
        blocks = torch.randint(BLOCKS, (count,), generator=self.generator)
        return Inputs(self.normal(count, WIDTH), blocks, BLOCKS, self.normal(count, SHARED))

    def posterior(self, inputs, outputs):
        data = []
        for group, y in zip(self.groups, outputs, strict=True):
            shared = [inputs.shared[:, None]] * (y.shape[1] == 1)
            informed = [(y - inputs.times(group.mean))[:, :, None], inputs.times(group.loadings)]
            columns = {True: informed + shared, False: [y[:, :, None], *shared]}
            gram = Gram.of(inputs)
            data.append(
                {key: Moments.of(inputs, gram, torch.cat(c, 2)) for key, c in columns.items()}
            )
        return Posterior(self.groups, data, LinearConfig())

    def priors(self, inputs):
        """Each choice of components' probability, and all outputs' mean, covariance and noise."""
        dense = torch.zeros(len(inputs.values), BLOCKS, WIDTH, dtype=torch.float64)
        dense[torch.arange(len(dense)), inputs.blocks] = inputs.values
        dense = torch.cat([dense.flatten(1), inputs.shared], dim=1)
        options = [[(r, i) for r in group.families for i in range(2)] for group in self.groups]
        for choice in itertools.product(*options):
            means, loadings, kernels, noises, chance = [], [], [], [], 1.0
            for group, (family, i) in zip(self.groups, choice, strict=True):
                x, outputs = dense[:, : len(group.mean)], group.mean.shape[1]
                roots = family.root.expand(BLOCKS, -1, -1)
                weights = torch.block_diag(*(roots @ roots.mT), family.shared_variance.diag())
                used = x[:, : len(weights)]
                kernels += [family.scales[i] * used @ weights @ used.T] * outputs
                noises += [family.noise[inputs.blocks]] * outputs
                means += list(family.informed * (x @ group.mean).T)
                loadings += [
                    family.informed * x @ u @ group.mixing for u in group.loadings.unbind(1)
                ]
                chance *= float(family.log_prior[i].exp())
            root = torch.cat(loadings)
            yield (
                chance,
                torch.cat(means),
                root @ root.T + torch.block_diag(*kernels),
                torch.cat(noises),
            )


def rows(inputs, index):
    return Inputs(inputs.values[index], inputs.blocks[index], BLOCKS, inputs.shared[index])


def variances(posterior, inputs):
    parts = []
    for group in range(2):
        mean, total = posterior.mean(group), 0
        for choice, weight in enumerate(posterior.weights):
            centre, root = posterior.gaussian(group, choice)
            blocks = block_covariance(
                [WeightedComponent(1.0, posterior.component(group, choice), None)]
            )
            local = (inputs.times(blocks.flatten(0, 1)) * inputs.values).sum(1, keepdim=True)
            spread = inputs.times(root).square().sum(2) + inputs.times(centre - mean).square()
            total = total + weight * (local + spread)
        parts.append(total)
    return torch.cat(parts, dim=1)


def dense_posterior(world, inputs, outputs, count):
    """The log evidence, and the mean and covariance of the rows after the first `count`."""
    seen = (torch.arange(len(inputs.values)) < count).repeat(3)
    y, logs, means, seconds = torch.cat(outputs, dim=1).T.flatten(), [], [], []
    for chance, mean, kernel, noise in world.priors(inputs):
        covariance = kernel[seen][:, seen] + noise[seen].diag()
        gain = kernel[~seen][:, seen] @ covariance.inverse()
        left = y - mean[seen]
        cost = left @ covariance.inverse() @ left + (2 * torch.pi * covariance).logdet()
        logs.append(torch.tensor(chance, dtype=torch.float64).log() - cost / 2)
        means.append(mean[~seen] + gain @ left)
        seconds.append(
            kernel[~seen][:, ~seen] - gain @ kernel[seen][:, ~seen] + means[-1].outer(means[-1])
        )
    weights = torch.stack(logs).softmax(0)
    mean = weights @ torch.stack(means)
    covariance = torch.tensordot(weights, torch.stack(seconds), 1) - mean.outer(mean)
    return float(torch.stack(logs).logsumexp(0)), mean, covariance


@given(st.integers(0, 10**6), st.integers(0, 25))
@pytest.mark.slow
def test_evidence_mean_and_variance_are_those_of_a_dense_gaussian_process(seed, count):
    world = World(torch.Generator().manual_seed(seed))
    inputs, outputs = (
        world.inputs(count + 4),
        [2 * world.normal(count, 1), 2 * world.normal(count, 2)],
    )
    evidence, mean, covariance = dense_posterior(world, inputs, outputs, count)
    posterior = world.posterior(rows(inputs, slice(count)), outputs)
    new = rows(inputs, slice(count, None))
    predicted = torch.cat([new.times(posterior.mean(group)) for group in range(2)], dim=1)
    assert posterior.log_evidence == pytest.approx(evidence, abs=1e-4)
    torch.testing.assert_close(predicted.T.flatten(), mean, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        variances(posterior, new).T.flatten(), covariance.diag(), atol=1e-4, rtol=1e-4
    )


def test_samples_have_the_joint_covariance_of_all_groups():
    world = World(torch.Generator().manual_seed(3))
    inputs, outputs = world.inputs(5), [world.normal(2, 1), world.normal(2, 2)]
    _, mean, covariance = dense_posterior(world, inputs, outputs, 2)
    posterior = world.posterior(rows(inputs, slice(2)), outputs)
    drawn = posterior.sample(100_000, world.generator)
    values = torch.cat([rows(inputs, slice(2, None)).times(each) for each in drawn], dim=1)
    values, unit = values.transpose(0, 1).flatten(0, 1), covariance.diag().sqrt()
    assert ((values.mean(1) - mean) / unit).abs().max() < 0.02
    assert ((values.cov() - covariance) / unit.outer(unit)).abs().max() < 0.04
    # The groups do covary, by more than that tolerance.
    assert (covariance / unit.outer(unit))[:3, 3:].abs().max() > 0.08


@pytest.mark.slow
def test_it_is_calibrated_on_tasks_from_its_own_prior():
    """Simulation-based calibration: the truth's rank among posterior draws is uniform."""
    world = World(torch.Generator().manual_seed(2))
    inputs, ranks = world.inputs(9), []
    priors = list(world.priors(inputs))
    chances = torch.tensor([chance for chance, *_ in priors])
    for choice in torch.multinomial(chances, 200, True, generator=world.generator):
        _, mean, kernel, noise = priors[choice]
        values, vectors = torch.linalg.eigh(kernel)
        truth = mean + vectors @ (values.clamp(min=0).sqrt() * world.normal(len(mean)))
        seen = (truth + noise.sqrt() * world.normal(len(mean))).view(3, -1).T[:8]
        posterior = world.posterior(rows(inputs, slice(8)), seen.tensor_split([1], 1))
        drawn = [
            rows(inputs, slice(8, None)).times(each)[0]
            for each in posterior.sample(200, world.generator)
        ]
        ranks.append((torch.cat(drawn) < truth.view(3, -1)[:, 8:]).double().mean(1))
    for output in torch.stack(ranks).T:
        assert kstest(output, "uniform").pvalue > 0.01
