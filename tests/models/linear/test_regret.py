"""The gaps in a belief's drawn models, against those that dynamic programming finds."""

import pytest
import torch

import mtrl
from mtrl.methods import Bayes
from mtrl.rehearsal.bound import Calibration
from mtrl.rehearsal.record import Rehearsal
from mtrl.representations import Linear
from mtrl.samplers import Uniform
from tests.fixtures.rooms import Room, Unrelated, one_hot, true_gap

TARGET = 17


def solved(env, budget, trainer=one_hot, **settings):
    """The regret of the target's policy, and its true gap."""
    knowledge = trainer().fit(mtrl.Tasks(env, range(8)), 600)
    rehearsal = Rehearsal.pending({}, Calibration(env.all_states(1).observations))
    knowledge = knowledge.with_prior(knowledge.priors["linear"], rehearsal)
    target = mtrl.Tasks(env, [TARGET], purpose="target")
    (solution,) = mtrl.transfer(knowledge, target, budget, Bayes(rounds=1, **settings), Uniform())
    return solution.regret, true_gap(env, TARGET, solution.policy)


def test_with_ample_data_no_drawn_model_has_a_much_better_policy():
    regret, gap = solved(Unrelated(horizon=4, slip=0.2), 8000)
    assert gap < 0.02
    assert -1e-4 < regret.low <= regret.high < 0.04


class Lure(Room):
    """One corner pays a little, and the opposite one much."""

    def pay(self, task, level):
        rewards = torch.zeros(16, dtype=torch.float64)
        rewards[[0, 1, 2, 4, 5, 8]], rewards[15] = 0.3, 1.0 + task / 10
        return rewards


@pytest.mark.parametrize(
    "room", [{}, {"discount": 0.8}, {"ending": True}, {"level_dependent": True}]
)
@pytest.mark.slow
def test_a_short_sighted_policy_has_its_true_gap_in_the_drawn_models(room):
    regret, gap = solved(Lure(horizon=5, slip=0.1, **room), 8000, impatience=0.99)
    assert gap > 0.15
    assert (regret.low, regret.high) == pytest.approx((gap, gap), abs=0.07)


def test_with_next_to_no_data_the_drawn_models_say_that_the_policy_is_a_guess():
    regret, gap = solved(Unrelated(horizon=4), 2)
    assert min(regret.high, gap) > 0.5


class Slopes(Room):
    """The sources' rewards are linear in x and y. The target's are a tilted chessboard."""

    def pay(self, task, level):
        x, y = torch.arange(16.0).double().div(4).floor(), torch.arange(16.0).double() % 4
        return 0.2 * x + 4 * ((x + y) % 2) if task == TARGET else x * (1 + task / 8) + y


def test_rewards_that_the_features_cannot_express_are_not_taken_for_noise():
    regret, gap = solved(Slopes(horizon=4), 8000, lambda: mtrl.Trainer(Linear((2,), 5, dim=2)))
    assert 0.25 < gap < regret.high


def test_exact_features_leave_nothing_to_be_drawn_beyond_them():
    regret, gap = solved(Slopes(horizon=4), 8000)
    assert max(gap, regret.high) < 0.04
