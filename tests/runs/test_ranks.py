"""One run over several processes, against the same run in one."""

import signal
from collections import Counter
from pathlib import Path

import pytest
import torch

import mtrl
from tests.fixtures import metered
from tests.fixtures.commands import MDP, METERED, MLP, PAPER, read, succeed, train
from tests.fixtures.events import scalars
from tests.fixtures.ranks import on_ranks

RING = f"{METERED} target.tasks=2 transfer.queries=40 baselines=[]"
DOOMED = """
import os, signal
from tests.fixtures.metered import Ring, calls

class Doomed(Ring):
    def step(self, task, *rest):
        if task == 3 and os.path.exists("doom") and [each[0] for each in calls()].count(3) == 4:
            os.unlink("doom")
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(task, *rest)
"""


def sharded(count, command, folder="many"):
    exits = on_ranks(count, f"{command} hydra.run.dir={folder}")
    assert [each.code for each in exits] == [0] * count, exits
    assert "Run folder" in exits[0].out
    assert not any(each.out for each in exits[1:])
    return read(f"{folder}/results.json")


def files(folder):
    paths = (path for path in Path(folder).rglob("*") if "tfevents" not in path.name)
    return {path.relative_to(folder) for path in paths}


def column(results, key):
    return [row[key] for row in results["rows"]]


@pytest.mark.parametrize(
    ("count", "command"),
    [
        (2, f"{MDP} rehearsal.tasks=3 representation=linear"),
        (3, f"{MDP} source.tasks=7 source.memory=0.00002 trainer.caution=1 transfer.rounds=2"),
        (2, f"{PAPER} target.tasks=3"),
        (2, f"{PAPER} source.aggregate=false transfer.aggregate=false"),
        (2, "env=grid_navi source.tasks=4 source.samples=150 target.tasks=3 transfer.episodes=2"),
    ],
    ids=["rehearsed", "fewer targets than ranks", "paper", "query by query", "live"],
)
@pytest.mark.slow
def test_several_ranks_leave_the_folder_of_one(count, command):
    one, many = train(command, "one"), sharded(count, command)
    assert files("many") == files("one")
    assert scalars("many").keys() == scalars("one").keys()
    assert (many["cost"], many["evaluation_queries"]) == (one["cost"], one["evaluation_queries"])
    for key in ("method", "task", "budget", "queries", "verdict"):
        assert column(many, key) == column(one, key)
    assert column(many, "value") == pytest.approx(column(one, "value"), abs=1e-3)
    for own, other in zip(many["forecast"] or (), one["forecast"] or (), strict=True):
        assert own == pytest.approx(other, abs=1e-3)
    runs = [mtrl.load(folder) for folder in ("one", "many")]
    shape, last = runs[0].layout.observation_shape, one["source"]["tasks"] - 1
    seen = torch.eye(shape[0])
    for task, method in ((last, "source"), (1, "learned")):
        torch.testing.assert_close(
            *(run.policy(task, method).q_values(seen, 1) for run in runs), atol=2e-3, rtol=1e-3
        )


@pytest.mark.slow
def test_ranks_make_the_very_calls_of_one_process_and_none_twice():
    command = f"{RING} sampler=uniform evaluation.episodes=0"
    train(command, "one")
    expected = Counter(metered.calls())
    Path("calls").unlink()
    sharded(2, command)
    assert Counter(metered.calls()) == expected


@pytest.mark.slow
def test_a_network_learns_as_well_from_reduced_gradients():
    command = f"{MLP} fitter.steps=150 target.tasks=0"
    train(command, "one")
    sharded(2, command)
    one, many = (scalars(each)["loss/source/held_out"][-1][1] for each in ("one", "many"))
    assert many == pytest.approx(one, rel=0.03)
    assert many != one


@pytest.mark.slow
def test_logged_targets_are_shared_out():
    succeed("collect env=linear_mdp env.horizon=2 source.tasks=6 --episodes 60 --out log.npz")
    command = "env=logged env.source=log.npz env.target_tasks=[4,5] env.horizon=2 baselines=[]"
    command += " representation=linear"
    one, many = train(command, "one"), sharded(2, command)
    assert column(many, "task_name") == ["4", "5"]
    key = "estimated_value"
    assert column(many, key) == pytest.approx(column(one, key), abs=1e-3)


@pytest.mark.parametrize(("before", "after"), [(2, 1), (2, 3), (1, 2)])
@pytest.mark.slow
def test_a_killed_rank_loses_no_paid_query_whatever_the_ranks_that_resume(before, after):
    Path("doomed.py").write_text(DOOMED)
    command = f"{RING} env._target_=doomed.Doomed sampler=uniform evaluation.episodes=0"
    expected = train(command, "whole")
    paid = [call for call in metered.calls() if call[0] >= 2]
    Path("calls").unlink()
    Path("doom").touch()
    exits = on_ranks(before, f"{command} hydra.run.dir=cut")
    assert exits[-1].code == -signal.SIGKILL
    assert before == 1 or "another rank has stopped" in exits[0].err
    assert before == 1 or "To finish: mtrl resume=cut trust=true" in exits[0].err

    assert [each.code for each in on_ranks(after, "resume=cut trust=true")] == [0] * after
    assert sorted(call for call in metered.calls() if call[0] >= 2) == sorted(paid)
    found = read("cut/results.json")
    assert found["cost"]["target"] == [40, 45]  # The call that was cut off counts as well.
    assert files("cut") == files("whole")
    assert Path("cut/journal.bin").stat().st_size == Path("whole/journal.bin").stat().st_size
    assert column(found, "queries") == column(expected, "queries")


@pytest.mark.parametrize("command", ["experiment=figure2", f"--multirun {MDP} seed=0,1"])
@pytest.mark.slow
def test_many_runs_are_refused_ranks(command):
    assert all("shards one run" in each.err for each in on_ranks(2, command))


@pytest.mark.slow
def test_a_rank_whose_logged_task_lacks_a_level_does_not_fail():
    rows = [
        f"{task},{episode},{level},{episode % 3},{episode % 2},{episode % 5},{level == last}"
        for task, last in (("long", 3), ("short", 2))
        for episode in range(12)
        for level in range(1, last + 1)
    ]
    Path("log.csv").write_text(
        "\n".join(["task,episode,level,obs_0,action,reward,terminated", *rows])
    )
    command = "env=logged env.source=log.csv env.horizon=3 env.level_dependent=true"
    command += " representation=linear"
    assert sharded(2, command)["source"] == train(command, "one")["source"]


@pytest.mark.slow
def test_one_ranks_error_stops_all_with_its_message():
    Path("own.py").write_text(
        "import torch\n"
        "from tests.fixtures.metered import Ring\n"
        "class Broken(Ring):\n"
        "    def transition(self, task, state, action, rng):\n"
        "        return state, 0.0, 7 * (task == 1)\n"
        "def normed(dim):\n"
        "    return torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(5, dim))\n"
    )
    for settings, message in (
        ("env._target_=own.Broken", "returned 7 as terminated"),
        ("representation=custom representation._target_=own.normed", "must pickle"),
    ):
        assert all(message in each.err for each in on_ranks(2, f"{RING} {settings}"))
