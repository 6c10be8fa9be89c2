"""Runs on envs that fail once, or that declare their spaces loosely."""

import pytest

import mtrl
from tests.fixtures import live, sliders
from tests.fixtures.commands import call, read, refusal, succeed, train
from tests.fixtures.live import best_return
from tests.fixtures.sliders import HIGH, LOW

MAKE = "env=episodic baselines=[] env.make=tests.fixtures.live_runs"
RINGS = "env.num_tasks=8 env.horizon=8 source.samples=96 target.tasks=2 transfer.episodes=3"


@pytest.fixture(autouse=True)
def _fresh_counts():
    for family in (live, sliders):
        family.steps.clear()
        family.faults.clear()


def disconnect(*answer):
    raise ConnectionError("the rig is down")


@pytest.mark.parametrize(("task", "step"), [(3, 45), (6, 13)], ids=["source", "target"])
@pytest.mark.slow
def test_a_seeded_run_that_is_cut_within_an_episode_resumes_to_the_same_results(task, step):
    command = f"{MAKE}.NoisyRing {RINGS} evaluation.episodes=2 rehearsal.tasks=2"
    whole = train(command, "whole")
    live.steps.clear()
    live.faults[task] = (step, disconnect)
    assert "the rig is down" in call(f"{command} hydra.run.dir=cut").err
    succeed("resume=cut trust=true")
    resumed = read("cut/results.json")
    assert None not in [row["gap_bound"] for row in whole["rows"]]
    assert resumed | {"cost": None} == whole | {"cost": None}
    # The five steps of the episode that was cut off are paid for again.
    totals = [each["cost"]["source"] + sum(each["cost"]["target"]) for each in (whole, resumed)]
    assert live.steps.total() == totals[1] == totals[0] + 5


def test_observations_outside_their_bounds_get_one_note_and_are_used():
    screen = succeed(f"{MAKE}.understated {RINGS} evaluation.episodes=0 hydra.run.dir=run")
    results = read("run/results.json")
    assert screen.count("used as they come") == 1
    assert sum("used as they come" in note for note in results["notes"]) == 1
    assert [row["returns"][-1] for row in results["rows"]] == [best_return(t, 8) for t in (6, 7)]


def test_action_bounds_serve_an_env_that_declares_none():
    command = f"{MAKE}.Unbounded env.num_tasks=3 env.horizon=12 source.samples=24"
    command += " transfer.episodes=1 evaluation.episodes=0 model=neural model.min_updates=5"
    assert "action_bounds" in refusal(command)
    assert not sliders.steps
    results = train(f"{command} env.action_bounds=[{LOW},{HIGH}]", "run")
    assert results["cost"] == {"source": 48, "target": [12]}
    assert LOW <= mtrl.load("run").policy().act([[0.0]]).item() <= HIGH
