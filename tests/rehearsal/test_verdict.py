from functools import cache

import numpy as np
import pytest
import torch
from gymnasium.wrappers import TimeLimit

import mtrl
from mtrl.core.belief import Assessment, Regret
from mtrl.methods import Online
from mtrl.rehearsal.bound import Calibration
from mtrl.rehearsal.verdict import judge_gap
from tests.fixtures.tables import Blurred, Ladder, Lock, Sticky, Treasure, Wearing

HORIZON = 8


@cache
def _knowledge(make, sources=10, horizon=HORIZON):
    return mtrl.explore(mtrl.LiveTasks(make, range(sources), horizon=horizon), 400, model="tabular")


def _solve(knowledge, make, method=None, budget=6):
    targets = mtrl.LiveTasks(make, [100], horizon=knowledge.spec.horizon)
    (solution,) = mtrl.transfer(knowledge, targets, budget, method)
    return solution


@pytest.mark.slow
def test_a_target_like_ten_sources_is_good_by_their_word():
    solution = _solve(_knowledge(Ladder), Ladder)
    assert solution.verdict == "good"
    assert "10 held-out sources" in solution.reason
    assert solution.policy.act(np.eye(4)[:3], level=1).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("make", "horizon", "cause"),
    [
        (Sticky, HORIZON, "previous step"),
        pytest.param(Wearing, HORIZON, "drifts", marks=pytest.mark.slow),
        pytest.param(Blurred, HORIZON, "takes for one state", marks=pytest.mark.slow),
        (Lock, 15, "exploration is unfinished"),
    ],
)
@pytest.mark.slow
def test_an_assumption_that_the_sources_refute_leaves_no_bound_and_is_named(make, horizon, cause):
    knowledge = _knowledge(make, horizon=horizon)
    solution = _solve(knowledge, make)
    assert (solution.verdict, solution.gap_bound) == ("unsure", None)
    assert cause in solution.reason
    assert any(cause in warning for warning in knowledge.rehearsal.warnings)


@pytest.mark.slow
def test_hidden_state_in_the_target_alone_is_found_in_its_own_steps():
    solution = _solve(_knowledge(Ladder), Sticky, Online(optimism=30), budget=150)
    assert solution.verdict != "good"


@pytest.mark.slow
def test_a_time_limit_below_the_horizon_is_named():
    solution = _solve(_knowledge(Ladder), lambda task: TimeLimit(Ladder(task), 3))
    assert solution.verdict == "unsure"
    assert "cut off after 3 steps" in solution.reason


@pytest.mark.slow
def test_few_sources_do_not_vouch_for_pairs_that_the_target_never_tried():
    solution = _solve(_knowledge(Treasure, 5), Treasure)
    stays = solution.policy.act(np.eye(4)[:1], level=1).item() == 0
    assert stays or solution.verdict != "good"
    assert "target's own data" in solution.reason


@pytest.mark.slow
def test_with_a_tolerance_and_few_sources_the_agent_tries_what_could_overturn_its_verdict():
    solution = _solve(_knowledge(Treasure, 5), Treasure, Online(tolerance=0.1), budget=40)
    assert solution.policy.act(np.eye(4)[:1], level=1).item() == 0
    assert solution.verdict == "good"
    assert len(solution.returns) < 40


def _calibration(sources):
    sure = [[Regret(torch.full((10,), 0.01))] * 2] * sources
    evidence = [[each, each] for each in np.linspace(-1.0, 1.0, sources)]
    gaps = torch.zeros(sources, 2, dtype=torch.float64)
    return Calibration.of(torch.zeros(1, 1), [10, 100], sure, gaps, evidence=evidence)


@pytest.mark.parametrize(
    ("sources", "evidence", "familiar", "verdict", "basis"),
    [
        (9, 0.0, True, "good", "9 held-out sources"),
        (8, 0.0, True, "unsure", "only 8 sources"),
        (9, -3.0, True, "unsure", "unlike the sources"),
        (9, 0.0, False, "unsure", "unlike the sources"),
    ],
)
def test_sources_vouch_only_if_they_are_nine_and_the_target_is_among_them(
    sources, evidence, familiar, verdict, basis
):
    assessment = Assessment(
        regret=Regret(torch.full((10,), 0.01)),
        own_regret=lambda: Regret(torch.full((10,), 0.5)),
        evidence=evidence,
        familiar=familiar,
    )
    judgement = judge_gap(assessment, _calibration(sources), 30, None)
    assert judgement.verdict == verdict
    assert basis in judgement.reason
    assert (judgement.gap_bound >= 0.5) == (verdict == "unsure")
