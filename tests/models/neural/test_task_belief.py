"""The belief over a task vector, against Gaussian algebra in the space of the data."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from scipy.stats import multivariate_normal

from mtrl.core.batches import Transitions
from mtrl.core.box import Box
from mtrl.core.seeding import seeded_globally
from mtrl.core.simulator import Spec
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.fitting import build_world_model
from mtrl.models.neural.posterior import VectorPosterior, VectorPrior
from mtrl.models.neural.relabelling import relabel
from mtrl.representations import ActionMLP

CONFIG = NeuralConfig(
    student_degrees=4, broad_weight=0.4, broad_inflation=3, local_noise=1.5, max_local_noise=5
)


@pytest.fixture(params=range(3))
def case(request):
    """An untrained model of 2 tasks, whose z has 6 numbers, a prior, and 5 random rows."""
    with seeded_globally(request.param), torch.no_grad():
        before, actions, after = torch.randn(3, 5, 2)
        ends = torch.arange(5) == 2
        rows = Transitions(
            0 * ends, before, actions.tanh(), torch.randn(5).double(), after, ends, 2
        )
        spec = Spec((2,), 2, 5, box=Box.between([-1, -1], [1, 1]))
        model, vectors = build_world_model(ActionMLP((2,), 2, 4), spec, rows, CONFIG)
        root, ones = torch.randn(6, 2), torch.ones(4)
        noise = 0.1 + torch.rand(4)
        prior = VectorPrior(100 * vectors, root @ root.T, noise, ones.bool(), ones, torch.eye(6))
        yield model, prior, model.normalizer.batch(rows)


def test_each_component_is_the_exact_posterior_with_its_marginal_likelihood(case):
    model, prior, batch = case
    base = model(batch, torch.zeros(1, 6))
    design = np.stack([(model(batch, z[None]) - base).flatten() for z in torch.eye(6)], 1)
    data, rough = (
        (batch.outputs - base).flatten().numpy(),
        design @ prior.local_covariance.numpy() @ design.T,
    )
    noise = prior.noise.repeat(5).numpy()
    noise = noise + np.minimum(1.5 * rough.diagonal(), 5 * noise)
    vectors = prior.vectors.double().numpy()
    centre, broad = vectors.mean(0), 3 * np.cov(vectors.T, ddof=0)
    # A move that the broad component cannot explain counts as noisier, by Student's t with ν = 4.
    surprise = (data - design @ centre) ** 2 / (noise + np.diag(design @ broad @ design.T))
    noise = np.diag(noise * np.where(np.arange(20) % 4 < 2, ((4 + surprise) / 5).clip(1), 1))
    parts = [(centre, broad, 0.4)]
    parts += [(vector, prior.local_covariance.numpy(), 0.6 / 2) for vector in vectors]
    expected, weights = [], []
    for centre, spread, chance in parts:
        total = design @ spread @ design.T + noise
        expected.append(centre + spread @ design.T @ np.linalg.solve(total, data - design @ centre))
        weights.append(np.log(chance) + multivariate_normal(design @ centre, total).logpdf(data))
    means, log_weights = VectorPosterior(model, prior, CONFIG).condition(batch).components()
    np.testing.assert_allclose(means, np.array(expected), atol=2e-3)
    np.testing.assert_allclose(log_weights, log_softmax(weights), atol=2e-2)


def test_the_order_of_the_rows_changes_nothing(case):
    model, prior, batch = case
    stepwise = VectorPosterior(model, prior, CONFIG)
    for row in (3, 0, 4, 2, 1):
        stepwise = stepwise.condition(batch[row : row + 1])
    whole = VectorPosterior(model, prior, CONFIG).condition(batch)
    torch.testing.assert_close(stepwise.components(), whole.components(), atol=1e-3, rtol=1e-3)


def test_relabelling_keeps_the_error_of_a_move_and_what_cannot_differ(case):
    model, prior, batch = case
    own, other = prior.vectors[:2, None].expand(-1, 5, -1)
    moved = relabel(model, prior, batch, own, other)
    errors = (b.deltas - model(b, z)[:, :2] for b, z in ((batch, own), (moved, other)))
    torch.testing.assert_close(*errors)
    assert not torch.allclose(moved.deltas, batch.deltas, atol=1e-2)

    prior.varies.copy_(torch.tensor([False, False, True, False]))
    paid = relabel(model, prior, batch, own, other)
    assert torch.equal(paid.deltas, batch.deltas)
    assert torch.equal(paid.outcomes[:, 1], batch.outcomes[:, 1])
    torch.testing.assert_close(paid.outcomes[:, 0], model(batch, other)[:, 2])
