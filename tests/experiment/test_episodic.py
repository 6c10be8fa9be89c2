"""`env=episodic` and `transfer=online` from the command line, with steps counted inside the env."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest

import mtrl
from tests.fixtures import live
from tests.fixtures.commands import GRID, call, read, refusal, succeed, train
from tests.fixtures.events import scalars
from tests.fixtures.live import Ring, best_return, play

ENV = "env=episodic env.make=tests.fixtures.live.ring env.num_tasks=12 env.horizon=8"
RINGS = f"{ENV} target.tasks=2 source.samples=48 transfer.episodes=3"
BEST = [best_return(task, 8) for task in (10, 11)]


@pytest.fixture(autouse=True)
def _fresh_counts():
    live.steps.clear()
    live.faults.clear()


def rows(results, method="learned"):
    return [row for row in results["rows"] if row["method"] == method]


def counted():
    return {
        "source": sum(live.steps[t] for t in range(10)),
        "target": [live.steps[10], live.steps[11]],
    }


@pytest.mark.slow
def test_a_run_learns_forecasts_and_judges_and_counts_every_step():
    baselines = "baselines=[scratch,zero_shot,lsvi_ucb] evaluation.episodes=2"
    results = train(f"{RINGS} {baselines} rehearsal.tasks=9", "run")
    assert (
        results["cost"] == counted() == {"source": 480 + 10 * 32, "target": [3 * 24 + 4 * 16] * 2}
    )
    assert [row["returns"][1:] for row in rows(results)] == [[best] * 2 for best in BEST]
    assert [(row["value"], row["verdict"]) for row in rows(results)] == [(b, "good") for b in BEST]
    assert sum(row["total_return"] for row in rows(results, "scratch")) < 0.9 * sum(
        row["total_return"] for row in rows(results)
    )
    assert (results["forecast"][-1]["budget"], results["forecast"][-1]["high"] < 0.1) == (3, True)
    assert 6 <= results["forecast"][-1]["value"] <= 8.01  # The rings' best returns.

    points = scalars("run")
    assert points["return/by_episode/learned"][-1] == (3, np.mean(BEST))
    assert {len(points[f"return/by_episode/{name}"]) for name in ("zero_shot", "lsvi_ucb")} == {3}
    succeed("report run --out report")
    with Path("report/returns.csv").open(encoding="utf-8-sig") as file:
        means = {(r["method"], r["episode"]): float(r["mean"]) for r in csv.DictReader(file)}
    assert means["learned", "3"] == np.mean(BEST)
    assert Path("report/returns.png").exists()

    run = mtrl.load("run")
    assert run.policy(task=1).act([1, 2, 3], level=1).tolist() == [0, -1, 1]
    assert play(run.agent(episodes=2), live.ring(14), 2, 8)[1] == best_return(14, 8)
    with pytest.raises(mtrl.InputError, match="holds a run"):
        run.agent().save("run")


@pytest.mark.slow
def test_a_tolerance_stops_early_and_a_limit_is_kept():
    settings = "target.tasks=2 source.samples=48 rehearsal.tasks=4 target.limit=70"
    results = train(f"{ENV} {settings} transfer.tolerance=0.1", "run")
    assert "transfer.episodes is [8]" in " ".join(results["notes"])
    assert {row["method"] for row in results["rows"]} == {"learned", "zero_shot"}
    assert results["cost"] == counted()
    assert all(len(row["returns"]) <= 3 and row["verdict"] == "good" for row in rows(results))
    assert "target.limit is 20" in refusal(f"{RINGS} target.limit=20")


def explode(*answer):
    raise OSError("the cable came loose")


@pytest.mark.parametrize(
    ("task", "when", "spoil", "cause"),
    [
        (3, 21, explode, "OSError at .*test_episodic.py"),
        (10, 12, explode, "the cable came loose"),
        (11, 3, lambda seen, reward, *rest: (seen, np.nan, *rest), "reward is nan"),
        (10, 9, lambda seen, *rest: (6, *rest), "known values"),
        (10, 2, lambda *answer: answer[:4], "must return .observation, reward, terminated"),
    ],
)
@pytest.mark.slow
def test_a_failing_env_is_named_and_only_the_cut_episode_is_paid_again(task, when, spoil, cause):
    live.faults[task] = (when, spoil)
    done = call(f"{RINGS} baselines=[] evaluation.episodes=0 hydra.run.dir=run")
    assert done.code == 1
    assert re.search(f"(?s)task {task} failed.*({cause}).*steps so far are kept", done.err)
    assert "trust=true" in refusal("resume=run")
    succeed("resume=run trust=true")
    results, again = read("run/results.json"), 1 + (when - 1) % 8
    # The episode that was cut off begins anew.
    expected = [24 + again * (task == each) for each in (10, 11)]
    assert results["cost"] == counted() == {"source": 480 + again * (task < 10), "target": expected}
    assert [row["returns"][-1] for row in rows(results)] == BEST


def write_log(path):
    """Random episodes of ten rings, with the cell as one number."""
    rng, lines = np.random.default_rng(0), ["task,obs_0,action,reward,next_obs_0,terminated"]
    for task, _ in np.ndindex(10, 20):
        env = Ring(task)
        cell = env.reset()[0]
        for action in rng.integers(3, size=8):
            entered, reward, *_ = env.step(action)
            lines.append(f"{task},{cell},{action},{reward},{entered},0")
            cell = entered
    Path(path).write_text("\n".join(lines))
    live.steps.clear()


@pytest.mark.slow
def test_logs_of_old_tasks_serve_a_live_one():
    write_log("old.csv")
    train("env=logged env.source=old.csv env.horizon=8", "old")
    results = train(f"{ENV} target.tasks=2 transfer.episodes=2 pretrained=old baselines=[]", "new")
    assert [(row["returns"][1], row["verdict"]) for row in rows(results)] == [
        (b, "good") for b in BEST
    ]
    assert results["cost"]["source"] == counted()["source"] == 0
    assert play(mtrl.load("old").agent(), Ring(12), 2, 8)[1] == best_return(12, 8)
    assert play(mtrl.load("old").agent(env=live.ring(0)), live.ring(12), 2, 8)[1] == 6


def test_a_category_that_a_log_never_showed_is_refused_before_any_step():
    Path("old.csv").write_text("cell,action,reward,next_cell,terminated\n0,0,0,1,0\n1,2,1,0,0\n")
    columns = "env.columns.obs=[cell] env.columns.categorical=[cell]"
    train(f"env=logged env.source=old.csv env.horizon=8 {columns}", "old")
    assert "which the sources' 'cell' never was" in refusal(f"{ENV} pretrained=old")
    assert not live.steps


@pytest.mark.slow
def test_live_sources_serve_a_logged_target():
    train(f"{ENV} source.samples=48 target.tasks=0", "old")
    lines = ["obs{0..5},action,reward,next_obs{0..5},terminated"]
    for cell, action in np.ndindex(6, 3):
        entered = (cell + (0, 1, -1)[action]) % 6
        lines += [f"{cell},{action - 1},{int(entered == 3)},{entered},0"] * 4
    Path("new.csv").write_text("\n".join(lines))
    train("env=logged env.target=new.csv pretrained=old baselines=[]", "new")
    assert mtrl.load("new").policy().act([2, 3, 4], level=1).tolist() == [0, -1, 1]


@pytest.mark.slow
def test_a_simulators_targets_can_be_played_and_are_then_scored_exactly():
    results = train(
        f"{GRID} source.tasks=20 source.samples=400 transfer=online transfer.episodes=30", "run"
    )
    learned, zero_shot = (
        np.mean([r["normalized_gap"] for r in rows(results, m)]) for m in ("learned", "zero_shot")
    )
    assert learned < 0.2 < zero_shot


@pytest.mark.slow
def test_a_registered_env_takes_each_tasks_keywords():
    tasks = ",".join(f"{{success_rate:{rate}}}" for rate in (1.0, 0.98, 0.96, 0.99))
    lakes = (
        f"env=episodic env.id=FrozenLake-v1 env.tasks=[{tasks}] env.horizon=8 source.samples=400"
    )
    (row,) = rows(train(f"{lakes} transfer.episodes=5 baselines=[]", "run"))
    assert min(row["value"], np.mean(row["returns"])) >= 0.8


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("env=episodic env.horizon=5", "either env.make"),
        ("env=episodic env.horizon=5 env.make=tests.fixtures.live.ring", "env.num_tasks is None"),
        (f"{ENV} env.make=tests.fixtures.live.rung", "env.make is .* has only .*ring"),
        ("env=episodic env.horizon=5 env.id=Nope-v0 env.tasks=[{},{}]", "task 0 failed.*Nope"),
        (f"{ENV} transfer=bayes", "need transfer=online"),
        (f"{ENV} sampler=uniform", "sampler was set"),
        (f"{ENV} baselines=[oracle]", "does not go with"),
        (f"{ENV} transfer.tolerance=0.1 rehearsal.tasks=0", "needs a bound"),
        ("baselines=[lsvi_ucb]", "needs transfer=online"),
    ],
)
def test_what_cannot_work_is_refused_before_any_step(command, message):
    assert re.search(message, refusal(command))
    assert not live.steps
