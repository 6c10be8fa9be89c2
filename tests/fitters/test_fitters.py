"""Each fitter on regression problems whose answer is known."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from mtrl import InputError
from mtrl.core.actions import Discrete
from mtrl.core.batches import Labels, Pairs
from mtrl.core.errors import DivergenceError
from mtrl.core.features import FeatureMap
from mtrl.core.protocols import Fit
from mtrl.core.seeding import seeded_globally, stream
from mtrl.evaluation import subspace_distance
from mtrl.fitters import SVD, Alternating, Frozen, Gradient, SquaredError
from mtrl.representations import MLP, Linear, RawInput


@pytest.fixture(autouse=True)
def seeded_modules():
    with seeded_globally(0):
        yield


def problem(tasks=30, samples=200, size=12, dim=3, blocks=False, noise=0.1, skew=1.0):
    """Labels ⟨Bᵀξ, w⟩ + noise with two actions, and the true B."""
    generator, rows = stream(0), tasks * samples
    truth = Linear((size,), 2, dim, blocks).matrix(2)
    observations = torch.randn(rows, size, generator=generator) * torch.logspace(
        0, np.log10(skew), size
    )
    actions, owners = torch.randint(2, (rows,), generator=generator), torch.arange(rows) // samples
    thetas = (torch.randn(tasks, dim, generator=generator).double() @ truth.T).view(tasks, 2, size)
    values = (observations * thetas[owners, actions]).sum(1) + noise * torch.randn(
        rows, generator=generator
    )
    pairs = Pairs(owners, observations, actions, torch.ones(rows).double(), tasks)
    return Labels(pairs, values[:, None], torch.tensor(1)), truth


def fit(fitter, labels, module):
    return fitter(labels, Fit(FeatureMap(module, Discrete(2))), 0)


def error(found, labels):
    pairs = labels.pairs
    q_values = found.features(pairs.observations).q_values(found.heads[..., 0])
    return float(
        (q_values[pairs.tasks, torch.arange(len(pairs)), pairs.actions] - labels.values[:, 0]).std()
    )


@pytest.mark.parametrize("blocks", [False, True])
@pytest.mark.parametrize(
    "fitter",
    [
        SVD(),
        Alternating(),
        Gradient(steps=400, optimizer={"name": "Adam", "lr": 0.03}),
        Gradient(steps=400, optimizer={"name": "Adam", "lr": 0.03}, closed_form_heads=False),
    ],
)
def test_b_is_recovered_and_orthonormal(fitter, blocks):
    labels, truth = problem(dim=4, blocks=blocks)
    found = fit(fitter, labels, Linear((12,), 2, 4, blocks))
    basis = found.features.module.matrix(2)
    assert subspace_distance(basis, truth) < 0.03
    torch.testing.assert_close(basis.T @ basis, torch.eye(4).double(), atol=1e-5, rtol=0)
    assert error(found, labels) == pytest.approx(0.1, rel=0.1)


def test_alternating_works_where_n_is_below_d_and_inputs_are_skewed_but_svd_does_not():
    labels, truth = problem(tasks=150, samples=30, size=30, skew=10)
    joint, separate = (
        fit(f, labels, Linear((30,), 2, 3)).features.module.matrix(2)
        for f in (Alternating(), SVD())
    )
    assert subspace_distance(joint, truth) < 0.02
    assert subspace_distance(separate, truth) > 0.3


@pytest.mark.parametrize(
    "fitter",
    [
        SVD(auto_dim=True),
        Alternating(auto_dim=True),
        Gradient(steps=400, optimizer={"name": "Adam", "lr": 0.03}, auto_dim=True),
    ],
)
def test_auto_dim_finds_the_true_d(fitter):
    labels, truth = problem(dim=5, noise=0.5)
    basis = fit(fitter, labels, Linear((12,), 2, 9)).features.module.matrix(2)
    assert basis.shape[1] == 5
    assert subspace_distance(basis, truth) < 0.15


def test_svd_refuses_more_dimensions_than_tasks():
    with pytest.raises(InputError, match="at most 4, given D = 24 and T = 4"):
        fit(SVD(), problem(tasks=4)[0], Linear((12,), 2, 5))


def test_frozen_is_ridge_on_the_summed_loss():
    labels, _ = problem(tasks=2, samples=15)
    pairs, heads = labels.pairs, fit(Frozen(0.7), labels, RawInput()).heads
    own = (pairs.tasks == 1) & (pairs.actions == 0)
    x = pairs.observations[own].double()
    torch.testing.assert_close(
        heads[1, 0], torch.linalg.solve(x.T @ x + 0.7 * torch.eye(12), x.T @ labels.values[own])
    )


def test_caution_ranks_an_action_without_data_last_even_when_all_rewards_are_negative():
    rows = torch.zeros(50, dtype=torch.int64)
    pairs = Pairs(rows, torch.ones(50, 1), rows, torch.ones(50).double(), 1)
    labels = Labels(pairs, torch.linspace(-11, -9, 50).double()[:, None], torch.tensor(1))
    penalty = fit(Frozen(0.01, caution=1.0), labels, RawInput()).caution.abs().flatten()
    assert penalty[0] == pytest.approx(float(labels.values.std()) / 50**0.5, rel=0.02)
    assert -penalty[1] < -11


def test_a_network_learns_what_no_linear_map_can_at_any_scale_of_labels():
    labels, _ = problem(tasks=8, samples=500, size=3, dim=1, noise=0)
    values = 1e4 * labels.values.abs()
    curved = Labels(labels.pairs, values, labels.levels)
    assert (
        error(fit(Gradient(steps=400), curved, MLP((3,), 2, 8, (32, 32))), curved)
        < 0.1 * values.std()
    )
    assert error(fit(Alternating(), curved, Linear((3,), 2, 6)), curved) > 0.8 * values.std()


def test_frozen_parts_keep_their_weights_and_buffers_and_the_users_module_is_untouched():
    encoder = nn.Sequential(nn.Linear(12, 12), nn.BatchNorm1d(12)).requires_grad_(False)
    module = nn.Sequential(encoder, nn.Linear(12, 4))
    before = copy.deepcopy(module.state_dict())
    trained = fit(Gradient(steps=50), problem()[0], module).features.module.state_dict()
    assert [name for name in before if not torch.equal(trained[name], before[name])] == [
        "1.weight",
        "1.bias",
    ]
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())


def test_a_pretrained_module_is_where_training_starts():
    labels, truth = problem(blocks=True, dim=4)
    start = Linear.from_basis(truth[:12, :2])
    assert (
        subspace_distance(fit(Gradient(steps=1), labels, start).features.module.matrix(2), truth)
        < 0.02
    )


def test_training_stops_early_and_keeps_the_best_weights():
    calls = []

    class Harmful(SquaredError):
        def forward(self, network, heads, batch):
            calls.append(len(batch.labels))
            return {"pull": network.basis[0].sum()}

    labels, truth = problem(blocks=True, dim=4)
    found = fit(
        Gradient(steps=100, checks=10, patience=2, loss=Harmful()),
        labels,
        Linear.from_basis(truth[:12, :2]),
    )
    assert calls == [256] * 30
    assert subspace_distance(found.features.module.matrix(2), truth) < 1e-5
    assert set(found.losses) == {"pull", "train", "held_out"}


def test_the_optimisers_state_carries_over_to_the_next_fit():
    fitter, labels = Gradient(steps=10, checks=1), problem()[0]
    second = fitter(labels, fit(fitter, labels, MLP((12,), 2, 4, (8,))), 1)
    assert second.state["optimizer/0/step"] == 20


def test_a_diverging_loss_is_an_error():
    with pytest.raises(DivergenceError):
        fit(
            Gradient(steps=50, optimizer={"name": "SGD", "lr": 1e6}), problem()[0], MLP((12,), 2, 4)
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": {"name": "Adamm", "lr": 0.1}}, "fitter.optimizer.name"),
        ({"optimizer": {"name": "Adam", "lr": 0.1, "momentum": 0.9}}, "momentum"),
        ({"schedule": "step"}, "cosine"),
        ({"loss": sum}, "nn.Module"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(InputError, match=message):
        Gradient(**settings)
