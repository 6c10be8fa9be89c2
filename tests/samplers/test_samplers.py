from unittest import mock

import pytest
import torch

from mtrl import InputError, Tasks, transfer
from mtrl.core.actions import Discrete
from mtrl.core.features import FeatureMap
from mtrl.envs import NoisyGrid
from mtrl.evaluation.coverage import CoverageMeter
from mtrl.evaluation.exact import ExactEvaluator
from mtrl.knowledge import Knowledge
from mtrl.methods import Bayes, Ridge
from mtrl.samplers import Basis, Choice, Design, EOptimal, GOptimal, Uniform, Variance

ENV = NoisyGrid(num_sources=0, num_targets=1, horizon=1)
TRUE = Knowledge.fixed(ENV.spec, FeatureMap(ENV.true_features(), Discrete(4)))


def measure(sampler, budget, method=None):
    (solution,) = transfer(TRUE, Tasks(ENV, [0]), budget, method or Ridge(), sampler)
    assert solution.pairs[0].weights.sum() == budget
    return (*CoverageMeter(ExactEvaluator(ENV).observations).measure(solution)[0], solution)


@pytest.mark.parametrize(
    ("sampler", "kappa"), [(Basis("balanced"), 80), (Basis("unbalanced"), 400), (Uniform(), 76)]
)
def test_kappa_of_the_true_features(sampler, kappa):
    planned, drawn, _ = measure(sampler, 20_000)
    assert (planned.kappa, planned.leverage) == pytest.approx((kappa, kappa))
    assert (planned.rank, planned.dim) == (76, 76)
    assert kappa < drawn.kappa < 1.7 * kappa


@pytest.mark.parametrize("kind", [EOptimal, GOptimal, Variance])
def test_designs_undo_the_unbalanced_basis(kind):
    planned, drawn, solution = measure(kind(basis="unbalanced"), 152)
    assert planned.kappa == pytest.approx(76, rel=0.01)
    assert drawn.kappa == pytest.approx(76)
    assert kind is Variance or 0.99 < solution.plans[0].efficiency <= 1


@pytest.mark.parametrize("kind", [EOptimal, GOptimal, Variance])
def test_below_d_every_query_adds_a_direction_and_kappa_is_infinite(kind):
    _, drawn, _ = measure(kind(200), 30)
    assert (drawn.kappa, drawn.leverage, drawn.rank) == (None, None, 30)


def test_later_rounds_avoid_the_pairs_that_were_answered():
    _, drawn, _ = measure(Variance(300), 76, Bayes(rounds=4))
    assert drawn.rank == 76


@pytest.mark.parametrize(
    ("candidates", "rounds", "counts"),
    [("auto", 1, {1000}), ("auto", "auto", {128, 160}), (20, 1, {20}), (20, "auto", {20})],
)
def test_only_auto_fits_the_candidates_to_the_round(candidates, rounds, counts):
    sampler = Variance(candidates)
    with mock.patch.object(sampler, "choose", wraps=sampler.choose) as choose:
        measure(sampler, 100, Bayes(rounds=rounds))
    assert {len(call.args[0]) // 4 for call in choose.call_args_list} == counts


def test_a_design_that_misses_the_budget_is_refused():
    class Short(Design):
        def choose(self, features, taken, request):
            return Choice(torch.arange(request.budget - 1))

    with pytest.raises(InputError, match="must return 5 whole numbers"):
        measure(Short(), 5)


def test_fresh_states_are_preferred_to_repeats():
    _, drawn, solution = measure(Variance(), 304)
    assert drawn.kappa == pytest.approx(76)
    assert solution.plans[0].counts.max() == 1
