"""Nothing that a simulator was paid for is lost, or mixed with another simulator's answers."""

import importlib
import re
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest

import mtrl
from tests.fixtures import counted
from tests.fixtures.commands import (
    MDP,
    MDP_ENV,
    call,
    contents,
    editing,
    read,
    refusal,
    succeed,
    train,
)
from tests.fixtures.counted import ENV, LINE, no_calls_yet  # noqa: F401
from tests.runs.test_resume import interrupting_after

# Each target gets 20 queries and 12 steps for learned, the same for scratch, and 12 steps more.
SMALL = f"{LINE} transfer.queries=20 evaluation.episodes=4"
WHOLE = [76, 76]


@cache
def uninterrupted():
    return train(SMALL, "whole")


def interrupt(command, task, after):
    """Press Ctrl-C once `task` has had so many calls. Returns the command that is then printed."""
    counted.stop_after(task, after)
    done = call(f"{command} hydra.run.dir=run")
    assert done.code == 130
    return re.search("To finish: mtrl (.*)", done.err)[1]


@pytest.mark.parametrize("after", [10, 24, 32, 56, 72])
@pytest.mark.slow
def test_a_resumed_run_pays_for_no_query_and_no_rollout_again(after):
    whole = uninterrupted()
    counted.calls.clear()
    succeed(interrupt(SMALL, 4, after))
    assert counted.cost() == whole["cost"]
    results = read("run/results.json")
    assert results["rows"] == whole["rows"]
    # The call that was cut off is counted, since nobody knows how much of it was answered.
    cut = 5 if after in (10, 32) else 4
    assert results["cost"] == {"target": [76, 76 + cut], "source": whole["cost"]["source"]}


@pytest.mark.slow
def test_a_resumed_fit_pays_for_its_transitions_again_but_not_for_its_rollouts():
    whole = uninterrupted()["cost"]["source"]
    counted.calls.clear()
    succeed(interrupt(SMALL, 2, 40 + 12 + 4))
    assert counted.cost()["source"] == whole + 3 * 40
    assert read("run/results.json")["cost"]["source"] == whole + 3 * 40 + 4


@pytest.mark.parametrize(
    ("settings", "limit", "after", "warning"),
    [
        ("baselines=[] evaluation.episodes=0", 20, 12, "A budget of 20 was cut to 15"),
        ("baselines=[] evaluation.episodes=4", 32, 22, "too few calls to evaluate"),
        ("sampler=g_optimal evaluation.episodes=0", 40, 2, "scratch is left out"),
    ],
)
@pytest.mark.slow
def test_the_limit_spans_a_run_and_its_resumption(settings, limit, after, warning):
    succeed(interrupt(f"{LINE} transfer.queries=20 {settings} target.limit={limit}", 4, after))
    results = read("run/results.json")
    assert counted.calls[4] <= results["cost"]["target"][1] <= limit
    assert any(warning in each for each in results["warnings"])


@pytest.mark.slow
def test_a_run_resumes_with_the_defaults_that_gave_way():
    succeed(f"{interrupt(f'{LINE} target.limit=30', 4, 10)} target.limit=1000")
    assert counted.cost()["target"] == [30, 30]


@pytest.mark.slow
def test_a_limit_that_lost_answers_would_break_is_refused_until_it_is_raised():
    again = interrupt(f"{SMALL} target.limit=76 target.journal=false", 4, 10)
    before = counted.calls.copy()
    message = refusal(again)
    assert counted.calls == before
    succeed(re.search("To allow that: mtrl (.*)", message)[1])
    assert counted.cost()["target"] == [96, 86]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("?\n")])
@pytest.mark.slow
def test_without_its_ledger_a_run_knows_no_cost_and_keeps_no_limit(damage):
    again = interrupt(f"{SMALL} target.limit=100", 4, 10)
    damage(Path("run/calls.log"))
    assert "calls.log is missing or damaged" in refusal(again)
    succeed(f"{again} target.limit=null")
    assert read("run/results.json")["cost"] == {"target": [None, None], "source": None}


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 0xFF
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "damage", "again"),
    [
        ("journal.bin", lambda path: flip(path, 2), 0),
        ("journal.bin", lambda path: flip(path, -1), 5),
        ("journal.bin", lambda path: flip(path, path.read_bytes().index(b"rewards")), 5),
        ("journal.bin", lambda path: path.write_bytes(path.read_bytes()[:-1]), 5),
        ("journal.bin", Path.unlink, 40),
        ("rollouts.bin", lambda path: flip(path, -1), 4),
    ],
    ids=["length", "last", "middle", "truncated", "missing", "rollouts"],
)
@pytest.mark.slow
def test_a_damaged_journal_is_reported_and_kept_and_its_intact_answers_serve(name, damage, again):
    whole = uninterrupted()
    counted.calls.clear()
    command, path = interrupt(SMALL, 4, 24), Path("run", name)
    damage(path)
    left = path.read_bytes() if path.exists() else b""
    said, results = succeed(command), read("run/results.json")
    assert said.index(f"{name} was damaged") < said.index("Solving targets")
    assert any(f"{name} was damaged" in each for each in results["warnings"])
    assert path.with_suffix(".damaged-1").read_bytes() == left
    assert sum(counted.cost()["target"]) == sum(WHOLE) + again
    assert results["rows"] == whole["rows"]


SIMULATOR = """
from tests.fixtures.counted import Line
import physics

class Mine(Line):
    def transition(self, *query):
        import late
        state, reward, ended = super().transition(*query)
        return state, physics.SCALE * late.SCALE * reward, ended
"""
MINE = SMALL.replace("tests.fixtures.counted.Line", "mine.Mine")


def write_modules(**modules):
    """Write the modules, and forget the imported ones, as a new process would have."""
    for name, text in modules.items():
        Path(f"{name}.py").write_text(text)
    for name in ("mine", "physics", "late"):
        sys.modules.pop(name, None)
    importlib.invalidate_caches()


@pytest.mark.parametrize("name", ["mine", "physics", "late"])
@pytest.mark.slow
def test_resume_refuses_edited_code_until_the_edit_is_undone(name):
    modules = {"mine": SIMULATOR, "physics": "SCALE = 1", "late": "SCALE = 1"}
    write_modules(**modules)
    again = interrupt(MINE, 4, 10)
    write_modules(**{name: modules[name] + "\nSCALE = -10"})
    before = contents("run"), counted.calls.copy()
    for command in (again, f"{MINE} hydra.run.dir=run"):
        assert re.search(f"code of .*{name}.py.* has changed", refusal(command))
    assert (contents("run"), counted.calls) == before
    write_modules(**modules)
    succeed(again)
    assert counted.cost()["target"] == WHOLE


@pytest.mark.slow
def test_an_edit_that_is_allowed_is_recorded_beside_the_first_digest():
    write_modules(mine=SIMULATOR, physics="SCALE = 1", late="SCALE = 1")
    again = interrupt(MINE, 4, 10)
    first = read("run/run.json")["code"]
    write_modules(mine=f"{SIMULATOR}# A remark.")
    counted.stop_after(4, 15)
    assert call(re.search("still hold: mtrl (.*)", refusal(again))[1]).code == 130
    succeed(again)
    record = read("run/run.json")
    assert record["code"] == first
    assert [edit["mine.Mine"] != first["mine.Mine"] for edit in record["edits"]] == [True]
    assert any("was edited" in each for each in read("run/results.json")["warnings"])


@pytest.mark.slow
def test_a_study_adds_no_run_of_edited_code_to_its_finished_ones():
    write_modules(mine=SIMULATOR, physics="SCALE = 1", late="SCALE = 1")
    own = f"{ENV.replace('tests.fixtures.counted.Line', 'mine.Mine')} evaluation.episodes=0"
    small = "study.seeds=1 source.tasks=3 source.samples=20 target.tasks=1 transfer.samples=4"
    method = "sampler=uniform source.sampler=uniform representation.dim=2 baselines=[scratch]"
    succeed(f"experiment=figure2 {own} {small} {method} hydra.run.dir=study")
    shutil.rmtree("study/balanced")
    with editing("study/study.json") as record:
        record["status"] = "running"
    write_modules(physics="SCALE = -10")
    message = refusal("resume=study trust=true")
    assert "physics.py has changed" in message
    assert not Path("study/balanced").exists()
    succeed(re.search("still hold: mtrl (.*)", message)[1])
    assert Path("study/balanced/0/results.json").exists()


@pytest.mark.slow
def test_a_pretrained_run_resumes_without_its_origin():
    train(SMALL, "origin")
    command = f"{ENV} target.tasks=2 transfer.queries=20 evaluation.episodes=4 pretrained=origin"
    whole = train(command, "whole")
    counted.calls.clear()
    again = interrupt(command, 4, 10)
    shutil.rmtree("origin")
    succeed(again)
    assert read("run/results.json")["rows"] == whole["rows"]
    assert read("run/results.json")["source"] == whole["source"]
    assert counted.cost()["target"] == WHOLE


@pytest.mark.slow
def test_a_run_that_has_not_copied_its_features_takes_the_same_ones_from_a_new_place():
    train(MDP, "origin")
    train(f"{MDP} trainer.sweeps=1", "other")
    with interrupting_after(1):
        call(f"{MDP_ENV} pretrained=origin transfer.queries=10 hydra.run.dir=run")
    Path("origin").rename("moved")
    assert "add pretrained=" in refusal("resume=run")
    assert "have changed" in refusal("resume=run pretrained=other")
    succeed("resume=run pretrained=moved")


@pytest.mark.slow
def test_a_run_on_logs_resumes_from_a_file_that_has_moved():
    succeed(f"collect {MDP_ENV} source.tasks=6 --samples 50 --out old.npz")
    with interrupting_after(2):
        call("env=logged env.source=old.npz env.horizon=3 hydra.run.dir=run")
    Path("old.npz").rename("moved.npz")
    succeed("resume=run +env.source=moved.npz")
    assert read("run/results.json")["cost"] == {"target": [], "source": 0}


@pytest.mark.parametrize(("command", "trust"), [(SMALL, " trust=true"), (MDP, "")])
@pytest.mark.slow
def test_every_printed_resume_command_has_trust_where_it_is_needed(command, trust):
    train(MDP, "all/finished")
    with interrupting_after(2):
        interrupted = call(f"{command} hydra.run.dir=all/run").err
    with pytest.raises(mtrl.InputError) as loading:
        mtrl.load("all/run")
    succeed("report all")
    for text in (
        interrupted,
        str(loading.value),
        refusal(f"{command} seed=1 hydra.run.dir=all/run"),
        Path("all/report/problems.csv").read_text(),
    ):
        assert re.search(r"mtrl resume=\S*all/run((?: trust=true)?)", text)[1] == trust
    succeed(f"resume=all/run{trust}")


@pytest.mark.parametrize("trust", ["false", "no", 1])
@pytest.mark.slow
def test_only_true_itself_is_trust(trust):
    Path("own.py").write_text("from mtrl.representations import MLP\nclass Own(MLP): ...")
    network = "representation=mlp representation._target_=own.Own representation.hidden=[4]"
    train(f"{MDP} {network} fitter.steps=2 baselines=[]", "run")
    del sys.modules["own"]
    with pytest.raises(mtrl.InputError, match=r"trust is .*true or false"):
        mtrl.load("run", trust=trust)
    for command in (f"{MDP_ENV} pretrained=run", "resume=run"):
        assert "true or false" in refusal(f"{command} trust={trust!r}")
    assert "own" not in sys.modules


def test_the_command_after_suggest_has_trust_where_only_the_fitter_needs_it():
    Path("own.py").write_text("from mtrl.fitters import Gradient\nclass Own(Gradient): ...")
    network = "representation=mlp representation.hidden=[4] fitter._target_=own.Own"
    train(f"{MDP} {network} fitter.steps=2 baselines=[]", "run")
    succeed(f"collect {MDP_ENV} --targets --samples 20 --out states.csv")
    said = succeed("suggest run --candidates states.csv --count 6 --out trials.csv")
    assert "pretrained=run trust=true" in said
