"""`source.per_task` and `env.controller`, on rings whose returns are known in closed form."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.fixtures import live
from tests.fixtures.commands import call, read, refusal, succeed, train
from tests.fixtures.live import best_return

HERE = "tests.fixtures.controllers"
COMMON = "env=episodic env.num_tasks=10 env.horizon=8 target.tasks=0 source.samples=96"
RINGS = f"{COMMON} env.make={HERE}.Visited"
CONTROLLED = f"{RINGS} env.controller={HERE}.shortest_way"


@pytest.fixture(autouse=True)
def _fresh_counts():
    live.steps.clear()
    live.faults.clear()


def column(results, key):
    return [each[key] for each in results["source"]["per_task"]]


def random_return(task):
    """By the random walk's transition matrix."""
    walk = sum(np.roll(np.eye(6), move, 1) for move in (-1, 0, 1)) / 3
    return sum(np.linalg.matrix_power(walk, time)[0, 1 + task % 5] for time in range(1, 9))


@pytest.mark.slow
def test_each_source_is_scored_beside_random_actions_and_the_controller():
    printed = succeed(f"{CONTROLLED} hydra.run.dir=run")
    results, best = read("run/results.json"), [best_return(task, 8) for task in range(10)]
    assert column(results, "name") == [str(task) for task in range(10)]
    assert column(results, "value") == column(results, "controller_value") == best
    random = np.mean([random_return(task) for task in range(10)])
    assert np.mean(column(results, "random_value")) == pytest.approx(random, abs=0.3)
    assert column(results, "success") == [1] * 10
    assert results["warnings"] == []
    assert re.search(r"source +value +random +controller +success", printed)

    assert "960 for learning, 2,400 for evaluation" in printed
    assert results["source"]["evaluation_queries"] == results["evaluation_queries"] == 2400
    assert results["cost"]["source"] == live.steps.total() == 3360
    assert f"{HERE}.shortest_way" in read("run/run.json")["foreign"]


@pytest.mark.slow
def test_is_success_counts_at_the_last_step():
    brief = f"env.make={HERE}.Arrived env.controller={HERE}.circling evaluation.episodes=2"
    results = train(f"{COMMON} {brief} rehearsal.tasks=0", "run")
    # The controller passes every goal, and its eight steps round six cells end on cell 2.
    assert column(results, "controller_success") == [1 + task % 5 == 2 for task in range(10)]
    assert column(results, "success") == [1] * 10


@pytest.mark.slow
def test_the_terminal_says_who_played_and_offers_no_export_while_the_controller_should():
    named = "target.tasks=1 env.names=[a,b,c,d,e,f,g,h,i,j] transfer.episodes=3 baselines=[]"
    command = f"{CONTROLLED} rehearsal.tasks=0".replace("target.tasks=0", named)
    handed = succeed(f"{command} transfer.handover=1 hydra.run.dir=handed")
    assert "1 of 1 targets: the controller played 1, then the agent played 2." in handed
    kept = succeed(f"{command} hydra.run.dir=kept")
    assert "1 of 1 targets: the controller played 3." in kept
    assert ("Deploy:" in handed, "Deploy:" in kept) == (True, False)


@pytest.mark.slow
def test_a_key_of_info_replaces_no_column_of_the_targets_table():
    scored = "target.tasks=1 evaluation.info=[value] evaluation.episodes=2 rehearsal.tasks=0"
    printed = succeed(f"{CONTROLLED.replace('target.tasks=0', scored)} hydra.run.dir=run")
    assert re.search(r"^ *method .* value ", printed, re.M)
    assert re.search(rf"^ *controller .* {best_return(9, 8):.4g} ", printed, re.M)


@pytest.mark.slow
def test_scoring_can_be_limited_and_changes_nothing_that_is_learned():
    command = RINGS.replace("target.tasks=0", "target.tasks=2 baselines=[] evaluation.episodes=2")
    some = train(f"{command} evaluation.source_tasks=3", "some")
    none = train(f"{command} evaluation.source_tasks=0", "none")
    assert [each is not None for each in column(some, "value")] == [True] * 3 + [False] * 5
    assert column(some, "controller_value") == column(none, "value") == [None] * 8
    assert some["cost"]["source"] - none["cost"]["source"] == 3 * 2 * 2 * 8
    assert some["rows"] == none["rows"]
    assert [row["success"] for row in some["rows"]] == [1, 1]


@pytest.mark.slow
def test_the_controller_is_a_baseline_by_default_and_random_actions_only_if_named():
    command = CONTROLLED.replace("target.tasks=0", "target.tasks=2 evaluation.episodes=200")
    command += " evaluation.source_tasks=0 transfer.episodes=1"

    def values(results, method):
        return [row["value"] for row in results["rows"] if row["method"] == method]

    usual = train(command.replace("=200", "=2"), "usual")
    assert values(usual, "controller") == [best_return(task, 8) for task in (8, 9)]
    assert not values(usual, "random")
    live.steps.clear()
    named = train(f"{command} baselines=[random,controller]", "named")
    assert values(named, "random") == pytest.approx([random_return(8), random_return(9)], abs=0.3)
    assert named["cost"]["target"] == [live.steps[8], live.steps[9]] == [8 + 3 * 200 * 8] * 2
    assert "controller" in succeed("report named usual")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("baselines=[random]", "needs a live env"),
        (f"{RINGS} target.tasks=1 baselines=[controller]", "env.controller is not set"),
    ],
)
def test_a_yardstick_that_cannot_be_played_is_refused(command, cause):
    assert cause in refusal(command)


def explode(*answer):
    raise OSError("the cable came loose")


@pytest.mark.slow
def test_scoring_that_was_cut_off_pays_again_for_one_episode_and_keeps_its_successes():
    command = f"{CONTROLLED} evaluation.episodes=2"
    whole = train(command, "whole")
    live.steps.clear()
    live.faults[4] = (96 + 19, explode)  # The third step of the controller's first episode.
    assert "the cable came loose" in call(f"{command} hydra.run.dir=cut").err
    succeed("resume=cut trust=true")
    resumed = read("cut/results.json")
    assert resumed["source"] == whole["source"]
    assert resumed["cost"]["source"] == whole["cost"]["source"] + 3


@pytest.mark.slow
def test_sources_that_never_found_their_reward_are_called_poor_once():
    chains = "env.make=tests.fixtures.live.Chain env.horizon=10 source.samples=10 rehearsal.tasks=2"
    results = train(f"{COMMON} {chains} env.controller={HERE}.knows_the_code", "run")
    assert (column(results, "value"), column(results, "controller_value")) == ([0] * 10, [1] * 10)
    assert column(results, "success") == [None] * 10
    (poor,) = [text for text in results["warnings"] if "policies are poor" in text]
    assert "they return 0," in poor


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (f"env.controller={HERE}.missing", "env.controller is .* has only"),
        (f"env.controller={HERE}.no_function", "env.controller failed.*must return a function"),
        (f"env.controller={HERE}.out_of_range", "env.controller failed.*from -1 to 1"),
        (f"env.controller={HERE}.raising", "env.controller failed.*TypeError at .*controllers.py"),
        (
            f"env.controller={HERE}.shortest_way source.tasks=0 target.tasks=1 baselines=[scratch]",
            "has no effect",
        ),
    ],
)
def test_a_controller_that_cannot_work_is_refused_before_any_step(settings, cause):
    assert re.search(cause, refusal(f"{RINGS} {settings}"))
    assert not live.steps


@pytest.mark.slow
def test_a_resumed_run_scores_as_many_episodes_as_were_asked_for():
    command = f"{RINGS} evaluation.source_tasks=10 evaluation.episodes=40"
    whole = train(command, "whole")
    live.steps.clear()
    live.faults[0] = (3, explode)
    assert call(f"{command} hydra.run.dir=cut").code
    succeed("resume=cut trust=true env.workers=1")
    assert read("cut/results.json")["evaluation_queries"] == whole["evaluation_queries"] == 6400


@pytest.mark.slow
def test_the_logs_of_a_target_may_have_their_own_columns_under_pretrained():
    train(RINGS, "sources")
    Path("shown.csv").write_text("episode,obs{0..5},move,reward\n1,0,0,0\n1,1,0,0\n1,2,0,0")
    logs = "target.logs=shown.csv +source.columns.action=move source.episode_end=cutoff"
    family = RINGS.replace("target.tasks=0 source.samples=96", "target.tasks=1 baselines=[]")
    family = family.replace("num_tasks=10", "num_tasks=11")
    assert "target.logs gives 2" in succeed(f"{family} pretrained=sources trust=true {logs}")
