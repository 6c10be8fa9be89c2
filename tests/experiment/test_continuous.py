"""Continuous actions from the command line, under each kind of access."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import mtrl
from mtrl.files import read_log
from tests.fixtures import sliders
from tests.fixtures.commands import call, read, refusal, succeed, train
from tests.fixtures.events import scalars
from tests.fixtures.sliders import Slider, best_return, goal_of, play, value_of

ENV = "env=episodic env.make=tests.fixtures.sliders.slider env.num_tasks=12 env.horizon=12"
SIMULATOR = "env=custom env._target_=tests.fixtures.sliders.Sliders env.horizon=12"
FEW_ROUNDS = "model=neural model.max_rounds=3"
# Random actions lose about 8 against these.
BEST = np.array([best_return(goal_of(task)) for task in (10, 11)])


@pytest.fixture(autouse=True)
def _fresh_counts():
    sliders.steps.clear()
    sliders.faults.clear()


def column(results, key, method="learned"):
    return [row[key] for row in results["rows"] if row["method"] == method]


def counted():
    target = [sliders.steps[10], sliders.steps[11]]
    return {"source": sliders.steps.total() - sum(target), "target": target}


@pytest.mark.slow
def test_live_tasks_are_solved_forecast_counted_and_stored():
    settings = "target.tasks=2 source.samples=400 transfer.episodes=2 evaluation.episodes=2"
    results = train(f"{ENV} model=neural model.max_rounds=4 {settings} rehearsal.tasks=2", "run")
    assert (
        results["cost"] == counted() == {"source": 4000 + 10 * 48, "target": [2 * 24 + 3 * 24] * 2}
    )
    assert (BEST - [returns[0] for returns in column(results, "returns")] < 3.5).all()
    assert (BEST - column(results, "value") < 2.5).all()
    for baseline in ("scratch", "zero_shot"):
        assert np.mean(BEST - column(results, "value", baseline)) > 3
    assert column(results, "verdict") == ["unsure"] * 2
    forecast = results["forecast"][-1]
    assert forecast["normalized_gap"] is None
    assert forecast["value"] > np.mean([best_return(goal_of(task)) for task in range(10)]) - 3
    assert forecast["value_low"] < np.mean(column(results, "value")) < forecast["value_high"]
    assert scalars("run")["forecast/value"][-1][1] == pytest.approx(forecast["value"])
    assert results["warnings"] == []
    assert results["source"]["control"]["varies"] == ["dynamics", "rewards"]
    (_, first), *_, (steps, last) = scalars("run")["return/source"]
    assert (steps, last > first + 3) == (4000, True)
    succeed("report run --out report")

    run = mtrl.load("run")
    assert value_of(run.policy(task=1), Slider(11)) == pytest.approx(column(results, "value")[1])
    assert value_of(run.policy(3, "source"), Slider(3)) > best_return(goal_of(3)) - 2.5
    scored = results["source"]["per_task"][3]["value"]
    assert value_of(run.policy(3, "source"), Slider(3)) == pytest.approx(scored)
    lost = [best_return(goal_of(t)) - play(run.agent(), Slider(t), 2)[1] for t in range(12, 18)]
    assert np.mean(lost) < 2.5
    assert "are continuous" in refusal(
        "suggest run --candidates run/run.json --count 1 --out x.csv"
    )

    again = train(f"{ENV} target.tasks=2 pretrained=run target.limit=30", "again")
    assert again["cost"] == {"source": 0, "target": [24, 24]}
    assert column(again, "returns") == column(results, "returns")


@pytest.mark.slow
def test_a_run_with_its_own_module_resumes_to_the_same_result():
    module = "representation=custom representation._target_=tests.fixtures.sliders.Features"
    command = f"{ENV} {module} source.tasks=3 source.samples=72 transfer.episodes=1 baselines=[]"
    command += f" evaluation.episodes=0 rehearsal.tasks=1 {FEW_ROUNDS} model.min_updates=20"
    whole = train(command, "whole")
    sliders.steps.clear()
    sliders.faults[2] = 37  # The first step of an episode in the second round.
    assert "the belt slipped" in call(f"{command} hydra.run.dir=cut").err
    succeed("resume=cut trust=true")
    resumed = read("cut/results.json")
    assert resumed["cost"]["source"] == whole["cost"]["source"] + 1 == 3 * 72 + 1
    assert (resumed["rows"], resumed["forecast"]) == (whole["rows"], whole["forecast"])
    assert scalars("cut")["loss/source/moves"] == scalars("whole")["loss/source/moves"]
    assert mtrl.load("cut", trust=True).policy().act([[0.0]]).shape == (1, 1)


@pytest.mark.slow
def test_a_rehearsed_episode_that_was_cut_off_is_played_anew_for_the_same_forecast():
    command = f"{ENV} source.tasks=3 source.samples=60 target.tasks=0 rehearsal.tasks=1"
    command += f" {FEW_ROUNDS} model.min_updates=5 evaluation.episodes=2"
    whole = train(command, "whole")
    sliders.steps.clear()
    sliders.faults[1] = 17  # This source is held out, and this is its second episode.
    assert "the belt slipped" in call(f"{command} hydra.run.dir=cut").err
    succeed("resume=cut trust=true")
    resumed = read("cut/results.json")
    assert resumed["forecast"] == whole["forecast"] is not None
    assert resumed["source"] == whole["source"]
    assert resumed["cost"]["source"] == whole["cost"]["source"] + 5


@pytest.mark.slow
def test_a_simulators_targets_are_solved_in_a_few_chosen_queries():
    settings = "target.tasks=2 source.samples=400 transfer.queries=[2,8] evaluation.episodes=2"
    results = train(f"{SIMULATOR} {FEW_ROUNDS} {settings} baselines=[]", "run")
    assert results["cost"] == counted()
    assert results["cost"]["target"] == [8 + 2 * 24] * 2
    assert (BEST - column(results, "value")[2:] < 2.5).all()


@pytest.mark.slow
def test_logs_serve_a_logged_target_and_a_live_one():
    family = f"{SIMULATOR} target.tasks=2 --episodes"
    succeed(f"collect {family} 60 --out old.csv")
    succeed(f"collect {family} 2 --targets --out new.npz")
    assert read_log("old.csv").actions.shape == (7200, 1)
    files = "env=logged env.source=old.csv env.target=new.npz env.horizon=12"
    results = train(f"{files} baselines=[]", "run")
    assert "the actions are continuous" in " ".join(results["notes"])
    assert column(results, "estimated_value") == [None] * 2
    run = mtrl.load("run")
    assert (BEST - [value_of(run.policy(t), Slider(10 + t)) for t in (0, 1)] < 2.5).all()
    live = train(f"{ENV} target.tasks=2 pretrained=run transfer.episodes=2 baselines=[]", "live")
    assert (BEST - column(live, "value") < 2.5).all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("transfer.tolerance=0.1 rehearsal.tasks=2", "model=neural has none"),
        ("transfer.impatience=0.1", "no effect with model=neural"),
        ("trainer.sweeps=2", "no effect with model=neural"),
        ("representation=radial", "auto, mlp, cnn or custom"),
        ("representation=linear", "auto, mlp, cnn or custom"),
        ("baselines=[lsvi_ucb]", "needs discrete actions"),
        ("rehearsal.tasks=2 source.samples=30", "at least 60"),
    ],
)
def test_what_needs_discrete_actions_is_refused_before_any_step(settings, cause):
    assert cause in refusal(f"{ENV} {settings}")
    assert not sliders.steps


def test_cheetah_names_its_missing_extra():
    with mock.patch.dict(sys.modules, {"mujoco": None}):
        assert "pip install 'mtrl-linear-mdp[mujoco]'" in refusal("env=cheetah_vel")


def test_collect_plays_a_registered_env_within_its_bounds():
    succeed("collect --gymnasium Pendulum-v1 --episodes 1 --out swing.csv")
    actions = torch.as_tensor(read_log(Path("swing.csv")).actions)
    assert actions.shape == (200, 1)
    assert -2 <= actions.min() < -1.8 < 1.8 < actions.max() <= 2
