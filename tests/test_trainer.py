"""Algorithms 1 and 2 end to end, against dynamic programming and the paper's orderings."""

import numpy as np
import pytest
import torch

import mtrl
from mtrl import InputError, Tasks, Trainer, transfer
from mtrl.core.features import FeatureMap
from mtrl.core.seeding import seeded_globally, stream
from mtrl.data import Schedule
from mtrl.envs import CombinationLock, FrozenLake, LinearMDP, NoisyGrid
from mtrl.evaluation import diagnose, subspace_distance
from mtrl.evaluation.exact import ExactEvaluator
from mtrl.fitters import SVD, Gradient
from mtrl.knowledge import Knowledge
from mtrl.methods import Ridge
from mtrl.representations import MLP, Linear, RawInput
from mtrl.samplers import Basis, Uniform

PAPER = Schedule("paper", reuse=False)


@pytest.fixture(autouse=True)
def seeded_modules():
    with seeded_globally(0):
        yield


def fixed(env, module):
    return Knowledge.fixed(env.spec, FeatureMap(module, env.spec.actions))


def scores(env, knowledge, tasks, budget, method=None, sampler=None):
    solutions = transfer(knowledge, Tasks(env, tasks, purpose="target"), budget, method, sampler)
    return ExactEvaluator(env).score(tasks, [solution.policy.levels for solution in solutions])


def gap(*arguments):
    return np.mean([score.normalized_gap for score in scores(*arguments)])


def paper_fit(env, tasks, dim, samples):
    module = Linear(env.spec.observation_shape, env.spec.num_actions, dim, blocks=False)
    trainer = Trainer(module, SVD(), shared=False, clip=False)
    return trainer.fit(Tasks(env, range(tasks)), samples, Basis("balanced"), PAPER, prior=False)


@pytest.mark.parametrize("discount", [1.0, 0.8])
def test_one_hot_features_with_ample_data_give_q_star(discount):
    env = FrozenLake(num_sources=0, num_targets=2, size=4, horizon=8, discount=discount)
    for score in scores(env, fixed(env, RawInput()), range(2), 10**10, Ridge(), Uniform()):
        assert score.extras["max_q_error"] < 3e-4
        assert score.max_gap < 1e-4


def test_b_is_recovered_at_the_rate_of_root_n():
    env = LinearMDP(num_sources=30, num_targets=0, horizon=3, input_dim=40, dim=4)
    truth = env.true_features().matrix(4)
    few, many = (
        max(subspace_distance(f.module.matrix(4), truth) for f in paper_fit(env, 30, 4, n).features)
        for n in (10**4, 10**6)
    )
    assert many < 0.005
    assert 5 < few / many < 20


def test_the_targets_error_depends_on_d_and_not_on_the_input_size():
    errors = {}
    for size in (40, 320):
        env = LinearMDP(num_sources=30, num_targets=8, horizon=3, input_dim=size, dim=4)
        for name, knowledge in (
            ("learned", paper_fit(env, 30, 4, 10**8)),
            ("scratch", fixed(env, RawInput())),
        ):
            found = scores(env, knowledge, range(30, 38), 3000, Ridge(), Basis("balanced"))
            errors[name, size] = np.mean([score.extras["max_q_error"] for score in found])
    assert errors["learned", 320] < 1.5 * errors["learned", 40]
    assert errors["scratch", 320] > 2.5 * errors["scratch", 40]


@pytest.mark.slow
def test_figure_1_more_source_data_helps_and_both_beat_scratch():
    env, targets = NoisyGrid(num_sources=80, num_targets=6, horizon=5), range(80, 86)
    options = (fixed(env, RawInput()), paper_fit(env, 80, 76, 10**4), paper_fit(env, 80, 76, 10**6))
    scratch, few, many = (
        gap(env, each, targets, 2000, Ridge(), Basis("balanced")) for each in options
    )
    assert many < few < scratch
    assert many < 0.7 * scratch
    norms = options[2].features[0].module.matrix(4).norm(dim=1).view(4, 100)
    assert norms[:, :19].mean() > 2 * norms[:, 19:].mean()


def test_figure_2_a_larger_kappa_needs_more_samples():
    env = NoisyGrid(num_sources=0, num_targets=6, horizon=5)
    truth = fixed(env, env.true_features())
    balanced, unbalanced = (
        gap(env, truth, range(6), 300, Ridge(), Basis(name)) for name in ("balanced", "unbalanced")
    )
    assert balanced < 0.05
    assert unbalanced > 0.2


def test_rotating_the_features_changes_no_q_value():
    env = LinearMDP(num_sources=0, num_targets=1, horizon=3)
    basis = env.true_features().basis.detach()
    rotation = torch.linalg.qr(torch.randn(5, 5, generator=stream(0))).Q
    plain, rotated = (
        transfer(fixed(env, Linear.from_basis(b)), Tasks(env, [0]), 50, Ridge(), Uniform())[
            0
        ].policy
        for b in (basis, basis @ rotation)
    )
    torch.testing.assert_close(
        plain.q_values(torch.eye(25)), rotated.q_values(torch.eye(25)), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.slow
def test_a_network_learns_the_cells_despite_noise_on_them(shared):
    env = NoisyGrid(
        num_sources=12,
        num_targets=4,
        horizon=4,
        maze=["...", "..."],
        fires=1,
        observation_dim=10,
        cell_noise=0.1,
    )
    trainer = Trainer(
        MLP((10,), 4, 24, (32,)),
        Gradient(steps=200, optimizer={"name": "Adam", "lr": 0.02}),
        shared=shared,
    )
    knowledge = trainer.fit(Tasks(env, range(12)), 500)
    assert len(set(knowledge.features)) == (1 if shared else 4)
    assert gap(env, knowledge, range(12, 16), 40) < 0.03
    observations = ExactEvaluator(env).observations(1)
    assert diagnose(knowledge, observations, env.true_features())[0].divergence < 0.1


@pytest.mark.slow
def test_the_lock_is_solved_level_by_level():
    env = CombinationLock(num_sources=3, num_targets=2, horizon=4, num_actions=4, donors=3)
    network = MLP(env.spec.observation_shape, 4, 16, (32, 32))
    trainer = Trainer(
        network, Gradient(steps=400, optimizer={"name": "Adam", "lr": 0.01}), next_targets=0
    )
    knowledge = trainer.fit(Tasks(env, range(3)), 400)
    assert min(score.value for score in scores(env, knowledge, range(3, 5), 32)) > 0.95


@pytest.mark.parametrize("shared", [True, False])
def test_a_fit_goes_on_from_any_report_as_if_it_had_not_stopped(shared):
    env, reports = NoisyGrid(num_sources=3, num_targets=0, horizon=3, observation_dim=20), []
    trainer = Trainer(MLP((20,), 4, 8, (8,), dropout=0.1), Gradient(steps=10), shared=shared)
    whole = trainer.fit(Tasks(env, range(3)), 60, prior=False, on_progress=reports.append)
    assert [report.step for report in reports] == [1, 2, 3]
    for report in reports:
        resumed = trainer.fit(Tasks(env, range(3)), 60, prior=False, resume=report)
        assert torch.equal(resumed.sources[0].heads, whole.sources[0].heads)


def test_divergence_names_the_level():
    env = NoisyGrid(num_sources=2, num_targets=0, horizon=3)
    trainer = Trainer(
        MLP((100,), 4, 8), Gradient(steps=50, optimizer={"name": "SGD", "lr": 1e6}), shared=False
    )
    with pytest.raises(InputError, match="diverged at level 3"):
        trainer.fit(Tasks(env, range(2)), 100)


def test_misuse_is_named():
    env, trainer = NoisyGrid(num_sources=2, num_targets=0), Trainer(Linear((100,), 4, 8))
    with pytest.raises(InputError, match="call fit before"):
        trainer.transfer(Tasks(env, [0]), 10)
    with pytest.raises(InputError, match="needs reused"):
        trainer.fit(Tasks(env, [0]), 10, schedule=PAPER)
    with pytest.raises(
        InputError, match=r"observation_shape \(100,\), but the target tasks have \(30,\)"
    ):
        transfer(fixed(env, RawInput()), Tasks(NoisyGrid(observation_dim=30), [0]), 10)


def test_every_public_name_exists():
    assert [getattr(mtrl, name).__name__ for name in mtrl.__all__] == mtrl.__all__
