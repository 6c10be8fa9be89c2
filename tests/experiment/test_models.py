"""The config group `model`: what auto chooses, what a named model serves, and its keys."""

import re
from pathlib import Path

import numpy as np
import pytest

import mtrl
from tests.fixtures import live, sliders
from tests.fixtures.commands import read, refusal, succeed, train
from tests.fixtures.live import best_return
from tests.fixtures.rooms import Room, calls, no_calls_yet, room, true_gap  # noqa: F401

ROOM = f"{room(horizon=3)} target.tasks=1 baselines=[]"
ROOMS = f"{ROOM} source.tasks=6 source.samples=400 trainer.sweeps=1"
RING = "env=episodic env.make=tests.fixtures.live.ring env.num_tasks=12 env.horizon=8"
RINGS = f"{RING} source.samples=48 transfer.episodes=2 baselines=[] evaluation.episodes=0"
SLIDER = "env=episodic env.make=tests.fixtures.sliders.slider env.num_tasks=3 env.horizon=12"
SLIDERS = f"{SLIDER} source.samples=24 transfer.episodes=1 baselines=[] evaluation.episodes=0"
SIMULATED_SLIDERS = "env=custom env._target_=tests.fixtures.sliders.Sliders env.horizon=12"
MODULE = "representation=custom representation._target_=tests.fixtures.live_runs.Features"


@pytest.fixture(autouse=True)
def _fresh_counts():
    for family in (live, sliders):
        family.steps.clear()
        family.faults.clear()


@pytest.mark.parametrize(
    ("command", "name", "reason"),
    [
        (ROOMS, "linear", "the actions are discrete, and the targets are queried or logged"),
        (RINGS, "tabular", "the targets are played, and not known to have a continuum of states"),
        (
            f"{SLIDER} source.samples=2 target.tasks=0",
            "neural",
            "the actions are continuous",
        ),
    ],
    ids=["linear", "tabular", "neural"],
)
@pytest.mark.slow
def test_auto_says_what_it_chose_and_why(command, name, reason):
    screen = succeed(f"{command} hydra.run.dir=run")
    assert screen.count(f"The model is {name}, as {reason}.") == 1
    model = read("run/results.json")["source"]["model"]
    assert (model["name"], model["reason"]) == (name, reason)


def test_help_lists_the_models():
    assert re.search(r"^model: auto, custom, linear, neural, tabular$", succeed("--help"), re.M)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{RINGS} model=linear", "model=linear cannot learn a target from episodes"),
        (f"{ROOMS} model=linear transfer=online", "model=linear cannot learn a target from epi"),
        (f"{ROOMS} model=neural", "model=neural needs live envs or logs"),
        ("env=linear_mdp model=neural transfer=online", "model=neural needs live envs"),
        (f"{SIMULATED_SLIDERS} model=linear", "model=linear lists every action"),
        (f"{SLIDERS} model=tabular", "model=tabular lists every action"),
        (f"{RINGS} model=tabular {MODULE}", "would mostly ignore your Features"),
        (f"{ROOMS} model=tabular rehearsal.tasks=2", "which is rehearsed in episodes"),
        (f"{ROOMS} model=tabular transfer.caution=1", "no effect with model=tabular"),
        (f"{ROOMS} model.feature_probes=3", "model.feature_probes needs model=linear"),
        (f"{ROOMS} +model.feature_probes=3", "Choose a model"),
        (f"{ROOMS} model=linear model.feature_probes=-1", "model.feature_probes is -1"),
    ],
)
def test_what_a_model_cannot_serve_is_refused_before_any_step(command, cause):
    assert cause in refusal(f"{command} hydra.run.dir=run")
    assert not calls + live.steps + sliders.steps
    assert not Path("run/run.json").exists()


def test_the_tabular_model_solves_a_target_by_queries():
    screen = succeed(f"{ROOMS} model=tabular transfer.queries=300 hydra.run.dir=run")
    results = read("run/results.json")
    assert "The model is tabular." in screen
    assert results["source"]["model"]["reason"] is None
    assert results["cost"]["target"] == [calls[17]] == [300]
    assert true_gap(Room(horizon=3), 17, mtrl.load("run").policy()) < 0.1


def write_rings(path, tasks):
    """Every move of each ring, four times."""
    lines = ["task,obs_0,action,reward,next_obs_0,terminated"]
    for task in tasks:
        for cell, action, _ in np.ndindex(6, 3, 4):
            entered = (cell + (0, 1, -1)[action]) % 6
            lines.append(f"{task},{cell},{action},{int(entered == 1 + task % 5)},{entered},0")
    Path(path).write_text("\n".join(lines))


def test_the_tabular_model_solves_a_logged_target():
    write_rings("old.csv", [0, 1, 3, 4])
    write_rings("new.csv", [7])
    files = "env=logged env.source=old.csv env.target=new.csv env.horizon=8"
    results = train(f"{files} model=tabular", "run")
    assert results["source"]["model"]["name"] == "tabular"
    # The goal is cell 3.
    assert mtrl.load("run").policy().act([[1], [2], [3], [4], [5]]).tolist() == [1, 1, 0, 2, 2]


@pytest.mark.slow
def test_a_key_reaches_the_learner_is_stored_and_stays_with_pretrained():
    usual = train(f"{ROOMS} transfer.queries=10 model=linear", "usual")
    changed = train(f"{ROOMS} transfer.queries=10 model=linear model.first_round=10", "changed")
    assert changed["rows"] != usual["rows"]
    assert read("changed/run.json")["config"]["model"]["first_round"] == 10
    assert mtrl.load("changed").knowledge.priors["linear"].model.config.first_round == 10

    borrowing = f"{ROOM} transfer.queries=10 pretrained=changed trust=true"
    assert train(borrowing, "again")["rows"] == changed["rows"]
    message = refusal(f"{borrowing} model=linear model.first_round=7")
    assert "model.first_round was set, but it has no effect with pretrained=" in message


def test_a_pretrained_linear_run_serves_the_tabular_model():
    first = train(f"{room(horizon=3)} source.tasks=6 source.samples=400 target.tasks=0", "first")
    calls.clear()
    second = train(f"{ROOM} pretrained=first model=tabular transfer.queries=300", "second")
    assert [each["source"]["model"]["name"] for each in (first, second)] == ["linear", "tabular"]
    assert calls == {17: 300}
    assert true_gap(Room(horizon=3), 17, mtrl.load("second").policy()) < 0.1


@pytest.mark.slow
def test_a_module_that_the_tabular_agent_does_not_use_is_warned_of():
    warning = "the agent does not use the representation"
    screen = succeed(f"{RINGS} {MODULE} fitter.steps=5 hydra.run.dir=run")
    results = read("run/results.json")
    assert warning in screen
    assert sum(warning in each for each in results["warnings"]) == 1
    assert results["rows"][0]["returns"][-1] == best_return(11, 8)
    assert warning not in succeed(f"{RINGS} hydra.run.dir=plain")


@pytest.mark.parametrize(
    ("keys", "named"), [("fitter=svd", "fitter"), ("fitter.iterations=3", "fitter.iterations")]
)
def test_a_fitter_is_refused_where_auto_chooses_the_class_with_the_way_to_go_on(keys, named):
    command = f"{ROOMS} rehearsal.tasks=1 {keys} dry_run=true"
    message = refusal(command)
    assert f"{named} was set" in message
    assert not calls
    succeed(f"{command} {re.search(r'representation=[a-z]+', message)[0]}")
