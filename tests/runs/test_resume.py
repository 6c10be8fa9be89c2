import itertools
import os
import random
import resource
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import mtrl
from mtrl.cli.compose import compose
from mtrl.core.seeding import stream
from mtrl.data import Tasks
from mtrl.data.reused import record_transitions
from mtrl.envs import FrozenLake
from mtrl.experiment.run import run
from mtrl.runs.folder import claim
from mtrl.runs.journal import JournalFile
from mtrl.samplers import Plan
from tests.fixtures import metered
from tests.fixtures.commands import (
    GRID,
    MDP,
    MDP_ENV,
    METERED,
    MLP,
    PAPER,
    call,
    contents,
    editing,
    read,
    refusal,
    start,
    succeed,
    train,
)
from tests.fixtures.events import scalars

RING = f"{METERED} transfer.queries=80 baselines=[]"
SIGNALS = {signal.SIGINT: 130, signal.SIGTERM: 143, signal.SIGKILL: -9}


def assert_same(folder, expected):
    assert read(f"{folder}/run.json")["status"] == "finished"
    # The cost includes the calls that the interruption wasted.
    found, wanted = (read(f"{each}/results.json") | {"cost": None} for each in (folder, expected))
    assert found == wanted
    policies = "checkpoint/policies.safetensors"
    assert Path(folder, policies).read_bytes() == Path(expected, policies).read_bytes()
    assert scalars(folder) == scalars(expected)


def interrupting_after(count):
    """Press Ctrl-C just after the `count`-th file has taken its place."""
    replace, counter = Path.replace, itertools.count(1)

    def replace_and_count(path, target):
        replace(path, target)
        if next(counter) == count:
            raise KeyboardInterrupt

    return mock.patch.object(Path, "replace", replace_and_count)


def command_in(directory, command, file_size=None):
    os.chdir(directory)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if file_size is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    done = call(command)
    Path("stderr").write_text(done.err)
    sys.exit(done.code)


def exit_code(command, file_size=None):
    process = start(command_in, Path.cwd(), command, file_size)
    process.join(120)
    process.kill()
    return process.exitcode


@pytest.mark.parametrize(
    ("command", "fits"),
    [(MDP, 2), (MLP, 2), (PAPER, 3), (RING, 2)],
    ids=["linear", "mlp", "paper", "rollouts"],
)
@pytest.mark.slow
def test_a_run_resumes_from_every_checkpoint_to_the_same_results(command, fits):
    job = compose(["rehearsal.tasks=0", *command.split(), "target.tasks=1"])
    run(job, Path("whole"), quiet=True)
    # run.json, each fit's progress, the knowledge, the manifest, the policies and the results.
    for count in range(1, fits + 6):
        with interrupting_after(count), pytest.raises(KeyboardInterrupt):
            run(job, Path(f"cut{count}"), quiet=True)
        if count == 2:
            succeed(f"resume=cut{count} trust=true")
        else:  # The same job finds its own folder, as one that Slurm has queued again does.
            run(job, Path(f"cut{count}"), quiet=True)
        assert_same(f"cut{count}", "whole")


@pytest.mark.slow
def test_runs_with_and_after_an_infinite_memory_limit_resume():
    commands = {"first": f"{MDP} source.memory=inf", "second": f"{MDP_ENV} pretrained=first"}
    for name, command in commands.items():
        job = compose(["rehearsal.tasks=0", *command.split()])
        run(job, Path(f"whole_{name}"), quiet=True)
        with interrupting_after(2), pytest.raises(KeyboardInterrupt):
            run(job, Path(name), quiet=True)
        succeed(f"resume={name}")
        assert_same(name, f"whole_{name}")


@pytest.mark.slow
def test_a_signal_among_the_targets_queries_has_no_answer_paid_for_twice():
    train(RING, "whole")
    whole = metered.calls()
    # The target's 80 queries come in 16 calls. The checks before them make other sizes.
    paid = [index for index, (task, size, _) in enumerate(whole) if (task, size) == (3, 5)]
    assert len(paid) == 16
    for number, moment in zip(SIGNALS, random.Random(0).sample(paid[1:], 3), strict=True):
        Path("calls").unlink()
        metered.set_alarm(number, moment)
        assert exit_code(f"{RING} hydra.run.dir=cut{moment}") == SIGNALS[number]
        if number != signal.SIGKILL:
            assert f"mtrl resume=cut{moment}" in Path("stderr").read_text()
            assert read(f"cut{moment}/run.json")["status"] == "interrupted"
        succeed(f"resume=cut{moment} trust=true")
        assert_same(f"cut{moment}", "whole")
        assert [metered.calls().count(whole[index]) for index in paid] == [1] * 16


@pytest.mark.slow
def test_a_design_that_rounding_can_change_is_the_same_after_a_resume():
    command = f"{GRID} sampler=e_optimal sampler.candidates=40 transfer.queries=30 baselines=[]"
    job = compose(["rehearsal.tasks=0", *command.split()])
    run(job, Path("whole"), quiet=True)
    with interrupting_after(5), pytest.raises(KeyboardInterrupt):  # Just after the manifest.
        run(job, Path("cut"), quiet=True)
    run(job, Path("cut"), quiet=True)
    assert_same("cut", "whole")


def answers(env, plan, seed):
    """A journalled task's transitions, and how many calls the simulator got for them."""
    tasks = Tasks(env, [0], journal=JournalFile(Path("journal")))
    tasks.generator = lambda *key: stream(seed, *key)  # As another device would draw.
    with mock.patch.object(env, "step", wraps=env.step) as step:
        rows = record_transitions(tasks, 0, tasks.draw(0, plan, 8, 1, ()), 1, ())
    return rows, step.call_count


@pytest.mark.parametrize("designed", [True, False])
def test_a_journalled_answer_is_never_attached_to_another_pair(designed):
    env = FrozenLake(num_sources=1, num_targets=0, size=4, success_rate=[1, 1])
    counts = (torch.arange(64) < 8).long().view(16, 4)
    plans = [
        Plan(env.all_states(1), None, c if designed else None) for c in (counts, counts.roll(2, 0))
    ]
    answers(env, plans[0], 0)
    rows, calls = answers(env, plans[1], 1)
    truth = env.step(0, rows.observations.argmax(1), rows.actions, 1, stream(0))
    assert torch.equal(rows.next_observations, truth.next_states.observations)
    # A design's recorded pairs are used again, and other draws are asked anew.
    assert calls == (0 if designed else 1)


def signalled_at(directory, number, moment):
    """Run, and signal this process at the `moment`-th call into mtrl after run.json is written."""
    counter = itertools.count()

    def watch(frame, event, argument):
        if frame.f_globals["__name__"].startswith("mtrl.") and next(counter) == moment:
            os.kill(os.getpid(), number)

    def work(*arguments):
        sys.settrace(watch)
        return original(*arguments)

    original = mtrl.experiment.run._work
    with mock.patch("mtrl.experiment.run._work", work):
        command_in(directory, f"{MDP} hydra.run.dir=cut{moment}")


@pytest.mark.slow
def test_a_signal_at_a_random_moment_loses_nothing():
    train(MDP, "whole")
    rng = random.Random(0)
    for number in [*SIGNALS, signal.SIGKILL]:
        moment = rng.randrange(4000)
        process = start(signalled_at, Path.cwd(), number, moment)
        process.join(120)
        assert process.exitcode == SIGNALS[number]
        succeed(f"resume=cut{moment}")
        assert_same(f"cut{moment}", "whole")


@pytest.mark.slow
def test_a_full_disk_gives_a_clear_error_and_damages_nothing():
    # Each limit on the size of a file stops the same run at a later one.
    for size, file in [(1000, "run.json"), (4000, "progress"), (12_000, "")]:
        assert exit_code(f"{MDP} hydra.run.dir=cut", size) == 1
        (message,) = Path("stderr").read_text().splitlines()
        assert file in message
        assert "cannot be written" in message
        assert not list(Path("cut").rglob("*.part"))
    succeed("resume=cut")
    train(MDP, "whole")
    assert_same("cut", "whole")


def test_a_journal_drops_an_entry_that_was_cut_short():
    path = Path("journal.bin")
    JournalFile(path).remember("a", lambda: {"x": torch.tensor([1.0])})
    size = path.stat().st_size
    JournalFile(path).remember("b", lambda: {"x": torch.tensor([2.0])})
    whole = path.read_bytes()
    for end in range(size, len(whole)):
        path.write_bytes(whole[:end])
        journal = JournalFile(path)
        assert journal.remember("a", dict)["x"].item() == 1.0
        assert journal.remember("b", lambda: {"x": torch.tensor([3.0])})["x"].item() == 3.0
        assert JournalFile(path).remember("b", dict)["x"].item() == 3.0


@pytest.mark.slow
def test_a_finished_run_is_never_overwritten():
    train(MDP, "run")
    before = contents("run")
    assert "never overwritten" in refusal(f"{MDP} hydra.run.dir=run")
    assert "never overwritten" in refusal(f"{MDP} seed=1 hydra.run.dir=run")
    assert "already finished" in succeed("resume=run")
    assert contents("run") == before
    assert not list(Path("outputs").glob("*/*"))


def test_an_unfinished_run_is_kept_from_other_runs():
    with interrupting_after(2):
        assert call(f"{MDP} hydra.run.dir=run").code == 130
    before = contents("run")
    assert "another, unfinished run" in refusal(f"{MDP} seed=1 hydra.run.dir=run")
    with claim(Path("run")):
        assert "Another run is writing" in refusal("resume=run")
    with pytest.raises(mtrl.InputError, match="mtrl resume=run"):
        mtrl.load("run")
    assert contents("run") == before


@pytest.mark.slow
def test_runs_that_start_in_the_same_second_get_their_own_folders():
    processes = [start(command_in, Path.cwd(), f"{MDP} seed={seed}") for seed in (0, 1)]
    for process in processes:
        process.join(120)
    assert sorted(read(path)["seed"] for path in Path("outputs").rglob("results.json")) == [0, 1]


def test_resume_refuses_a_truncated_checkpoint_and_a_newer_format():
    with interrupting_after(2):
        call(f"{MDP} hydra.run.dir=run")
    progress = Path("run/checkpoint/progress.safetensors")
    progress.write_bytes(progress.read_bytes()[:-9])
    assert f"{progress} is damaged or truncated" in refusal("resume=run")
    with editing("run/run.json") as record:
        record["format"] = 4
    before = contents("run")
    assert "has format 4" in refusal("resume=run")
    assert contents("run") == before
