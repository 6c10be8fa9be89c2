"""The target stage: users' own methods, the baselines around them, and nested budgets."""

from pathlib import Path

import numpy as np
import pytest
import torch

import mtrl
from mtrl.cli.compose import compose
from mtrl.experiment import setup
from tests.fixtures import metered
from tests.fixtures.commands import MDP, MDP_ENV, METERED, MLP, refusal, succeed, train
from tests.fixtures.events import scalars
from tests.fixtures.own_methods import choosing


@pytest.mark.parametrize("command", [MDP, MLP], ids=["linear", "mlp"])
@pytest.mark.slow
def test_a_solution_needs_only_a_policy(command):
    results = train(f"{command} {choosing('Bare')}", "run")
    rows = [row for row in results["rows"] if row["task"] == 0]
    assert [row["queries"] for row in rows] == [10, 30, 10, 30, 0]
    assert all(row["kappa"] == row["pairs"] == [None] * 3 for row in rows)
    assert [step for step, _ in scalars("run")["gap/value_by_queries/learned"]] == [10, 30]
    env = setup.prepare(compose(command.split())).env
    for row in (rows[1], rows[3], rows[4]):
        levels = mtrl.load("run").policy(0, row["method"]).levels
        assert env.targets.scorer.score([6], [levels])[0].value == pytest.approx(row["value"])
    assert "learned" in succeed("report run")


def test_a_methods_zero_shot_policy_is_stored_without_the_baseline():
    train(f"{MDP} {choosing('Bare')} baselines=[]", "run")
    saved = mtrl.load("run")
    observations = np.eye(*saved.knowledge.spec.observation_shape)
    default = saved.knowledge.zero_shot_policy().q_values(observations)
    assert torch.allclose(saved.policy(method="zero_shot").q_values(observations), -default)


def test_a_policy_on_a_module_without_a_recipe_is_scored_and_not_saved():
    results = train(f"{MDP} {choosing('OwnModule')} baselines=[]", "run")
    assert "learned: its policies are not saved" in results["warnings"][-1]
    assert results["rows"] == train(f"{MDP} {choosing('Bare')} baselines=[]", "bare")["rows"]


def test_the_zero_shot_policy_does_not_stand_in_for_one_that_was_not_saved():
    train(f"{MDP} {choosing('OwnModule')} baselines=[]", "run")
    with pytest.raises(mtrl.InputError, match="learned policies of run were not saved"):
        mtrl.load("run").policy()


@pytest.mark.parametrize("name", ["Unrelated", "Unfinished"])
def test_what_is_not_a_method_is_refused_before_the_run_starts(name):
    message = refusal(f"{MDP} {choosing(name)} hydra.run.dir=run")
    assert "must subclass mtrl.methods.Method and define solve" in message
    assert not Path("run/run.json").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("Forgetful", "list of 2 solutions; it returned 1"), ("Unwrapped", "a Solution for each")],
)
def test_wrong_solutions_are_refused(name, message):
    assert message in refusal(f"{MDP} {choosing(name)}")


def test_the_call_that_would_exceed_a_methods_cost_is_never_made():
    message = refusal(f"{METERED} {choosing('Greedy')} transfer.queries=10")
    assert "11 queries of a target, but its cost at this budget is 10" in message
    assert metered.calls()[-1][:2] == (3, 9)


@pytest.mark.parametrize("journal", ["true", "false"])
@pytest.mark.slow
def test_nested_budgets_give_the_same_rows_for_the_price_of_the_largest(journal):
    def paid(name):
        command = f"{METERED} {choosing(name)} transfer.queries=[5,20,10] target.journal={journal}"
        announced = succeed(f"{command} dry_run=true").splitlines()[1]
        Path("calls").unlink()
        results = train(command, name)
        others = results["source"]["queries"] + results["evaluation_queries"]
        count = sum(size for _, size, _ in metered.calls()) - others
        assert announced == f"target queries: {count}"
        return count, results["rows"], mtrl.load(name).policy().q_values(np.eye(5))

    (once, rows, q_values), (each, expected, largest) = paid("Nested"), paid("NotNested")
    assert (once, each) == (2 * 20, 2 * 35)
    assert [row["queries"] for row in rows] == [5, 10, 20, 5, 10, 20, 0]
    assert rows == expected
    assert torch.equal(q_values, largest)


@pytest.mark.parametrize(
    ("settings", "each"),
    [
        ("", 23),
        ("representation=mlp representation.hidden=[8] fitter.steps=5", 23),
        ("sampler=uniform target.journal=false", 23),
        ("sampler=g_optimal", 7 + 23),
        ("transfer.rounds=1", 7 + 23),
    ],
)
@pytest.mark.slow
def test_the_belief_and_its_scratch_nest_budgets_in_adaptive_rounds_alone(settings, each):
    command = f"{METERED} transfer.queries=[7,23] {settings}"
    announced = succeed(f"{command} dry_run=true").splitlines()[1]
    Path("calls").unlink()
    results = train(command, "run")
    others = results["source"]["queries"] + results["evaluation_queries"]
    assert sum(size for _, size, _ in metered.calls()) - others == 2 * each
    assert announced == f"target queries: {2 * each}"
    assert [row["queries"] for row in results["rows"]] == [7, 23, 7, 23, 0]


@pytest.mark.slow
def test_logged_sources_serve_a_queried_target():
    succeed(f"collect {MDP_ENV} source.tasks=6 --samples 300 --out old.npz")
    train("env=logged env.source=old.npz env.horizon=3 representation=linear", "old")
    results = train(f"{MDP_ENV} pretrained=old transfer.queries=100 baselines=[zero_shot]", "run")
    assert (results["source"]["queries"], results["source"]["samples"]) == (0, 300)
    learned, zero_shot = np.reshape([row["max_q_error"] for row in results["rows"]], (2, 2))
    assert (learned < zero_shot).all()
