"""The neural model over several processes, each of which plays and keeps its own sources."""

import json
import os
import signal
from collections import Counter
from pathlib import Path

import pytest
import torch

import mtrl
from mtrl.core import ranks
from mtrl.models.neural import shards
from tests.fixtures.commands import read, start
from tests.fixtures.drifters import Puck, Smooth, loss_of
from tests.fixtures.loopback import environments
from tests.fixtures.ranks import on_ranks
from tests.models.neural.test_actions import SMALL
from tests.runs.test_ranks import sharded

COUNTED = """
import os, signal
import gymnasium
from tests.fixtures import drifters

class Counted(gymnasium.Wrapper):
    def __init__(self, task, kind):
        super().__init__(getattr(drifters, kind)(task))
        self.task, self.steps = task, 0

    def reset(self, **options):
        if self.task == 3 and self.steps > 100 and os.path.exists("doom"):
            os.unlink("doom")
            os.kill(os.getpid(), signal.SIGKILL)
        return super().reset(**options)

    def step(self, action):
        self.steps += 1
        with open("steps", "a") as file:
            file.write(f"{self.task} {os.environ.get('RANK')}\\n")
        return super().step(action)
"""


def command(kind, more=""):
    Path("counted.py").write_text(COUNTED)
    family = (
        f"env=episodic env.make=counted.Counted +env.kwargs.kind={kind.__name__} env.horizon=12"
    )
    model = " ".join(f"model.{key}={value}" for key, value in SMALL.items())
    sizes = "source.tasks=6 source.samples=240 target.tasks=0 evaluation.episodes=0"
    return f"{family} {sizes} model=neural {model} {more}"


def steps():
    return Counter(tuple(map(int, line.split())) for line in Path("steps").read_text().splitlines())


def worst_loss(folder, kind):
    run = mtrl.load(folder, trust=True)
    return max(loss_of(run.policy(task, "source"), kind(task)) for task in range(6))


@pytest.mark.slow
def test_each_rank_plays_its_own_sources_and_all_are_learned():
    results = sharded(2, command(Smooth, "rehearsal.tasks=0"))
    assert steps() == {(task, task % 2): 240 for task in range(6)}
    assert results["cost"]["source"] == 1440
    assert worst_loss("many", Smooth) < 1.5


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [(2, 3), (2, 1), (1, 2)])
def test_a_killed_rank_loses_no_episode_whatever_the_ranks_that_resume(before, after):
    Path("doom").touch()
    exits = on_ranks(before, f"{command(Puck, 'rehearsal.tasks=auto')} hydra.run.dir=cut")
    assert -signal.SIGKILL in [each.code for each in exits]
    assert [each.code for each in on_ranks(after, "resume=cut trust=true")] == [0] * after
    assert Counter(task for task, _ in steps().elements()) == dict.fromkeys(range(6), 240)
    assert read("cut/results.json")["source"]["control"]["tried"]
    assert worst_loss("cut", Puck) < 1.5


def _drift_apart(variables, file):
    """Each of 35 updates adds the rank's number, and 1, to all that it has."""
    os.environ.update(variables)
    shared, by_task, seen = torch.zeros(2), torch.zeros(4, 1), []
    with ranks.joined(), ranks.sharded(4):
        for _ in shards.local_updates(35, [shared, by_task], by_task):
            seen.append(shared[0].item())
            shared += ranks.rank() + 1
            by_task += ranks.rank() + 1
    file.write_text(json.dumps([seen, shared.tolist(), by_task[:, 0].tolist()]))


@pytest.mark.slow
def test_copies_are_averaged_as_they_train_and_a_tasks_row_is_its_owners():
    files = [Path(f"{rank}.json").resolve() for rank in range(2)]
    with environments(2) as variables:
        processes = [start(_drift_apart, *each) for each in zip(variables, files, strict=True)]
        for process in processes:
            process.join(100)
            process.kill()
    (first, *left), (second, *right) = map(read, files)
    assert left == right == [[52.5, 52.5], [35, 70, 35, 70]]
    assert [update for update in range(35) if first[update] == second[update]] == [0, 16, 32]
