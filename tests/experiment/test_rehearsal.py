"""Runs that rehearse: the class that they choose, what they cost, and what they leave."""

import re
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import mtrl
from mtrl.cli.compose import compose
from mtrl.experiment.config import check_job
from mtrl.learning.candidates import CANDIDATES
from mtrl.runs.checkpoint import MANIFEST, Manifest
from tests.fixtures.commands import call, editing, read, refusal, succeed, train
from tests.fixtures.rooms import Room, calls, no_calls_yet, room, true_gap  # noqa: F401
from tests.runs.test_resume import assert_same

TARGETS = f"{room()} transfer.queries=30 target.tasks=2"
TRAINING = "source.samples=300 trainer.sweeps=2 rehearsal.tasks=9"
RUN = f"{TARGETS} {TRAINING} baselines=[scratch]"
QUICK = f"{room(horizon=2)} source.tasks=8 source.samples=200 target.tasks=1 baselines=[]"


@pytest.fixture(scope="module")
def auto(tmp_path_factory):
    """A whole run, with what it printed and the simulator's own count."""
    folder = tmp_path_factory.mktemp("auto") / "run"
    calls.clear()
    screen = succeed(f"{RUN} hydra.run.dir={folder}")
    results = read(folder / "results.json")
    return SimpleNamespace(folder=folder, screen=screen, results=results, calls=calls.copy())


@pytest.mark.slow
def test_a_good_run_has_a_forecast_bounds_that_hold_and_no_warning(auto):
    learned, scratch = auto.results["rows"][:2], auto.results["rows"][2:]
    assert all(row["normalized_gap"] <= row["gap_bound"] < 0.3 for row in learned)
    assert all(row["gap_bound"] is row["verdict"] is None for row in scratch)
    forecast = auto.results["forecast"][-1]
    assert forecast["budget"] == 30
    assert 0 <= forecast["low"] <= forecast["normalized_gap"] <= forecast["high"]
    assert forecast["normalized_gap"] < 0.1
    assert auto.results["warnings"] == []


@pytest.mark.slow
def test_the_cost_is_the_simulators_own_count_and_within_what_was_announced(auto):
    sources = sum(auto.calls[task] for task in range(16))
    assert auto.results["cost"] == {"source": sources, "target": [60, 60]}
    assert [auto.calls[16], auto.calls[17]] == [60, 60]
    announced = re.search(r"The sources get at most ([\d,]+) calls.* for rehearsal", auto.screen)
    assert 16 * 300 + 1000 < sources <= int(announced[1].replace(",", ""))


@pytest.mark.slow
def test_the_printed_pin_gives_the_rows_that_auto_gave(auto):
    pin = auto.results["source"]["representation"]["pin"]
    assert f"To pin them: {pin}, without trainer.sweeps\n" in auto.screen
    pinned = train(f"{RUN.replace('trainer.sweeps=2', '')} {pin}", "pinned")
    assert "representation" not in pinned["source"]
    assert pinned["rows"] == auto.results["rows"]


@pytest.mark.slow
def test_learning_first_touches_no_target_and_then_gives_what_one_run_gives(auto):
    sources = f"{room()} transfer.queries=30 source.tasks=16 target.tasks=0 {TRAINING}"
    first = train(sources, "first")
    assert (max(calls), first["rows"]) == (15, [])
    calls.clear()
    second = train(f"{TARGETS} pretrained=first baselines=[scratch]", "second")
    assert (set(calls), second["cost"]["source"]) == ({16, 17}, 0)
    assert first["forecast"] == second["forecast"] == auto.results["forecast"]
    assert second["rows"] == auto.results["rows"]


def test_a_tolerance_stops_early_and_the_row_has_what_was_spent(auto):
    command = f"{room()} target.tasks=2 pretrained={auto.folder} baselines=[]"
    results = train(f"{command} transfer.queries=300 transfer.tolerance=0.1", "early")
    spent = [row["queries"] for row in results["rows"]]
    assert spent == [calls[16], calls[17]] == results["cost"]["target"]
    for row in results["rows"]:
        assert (row["budget"], row["verdict"]) == (300, "good")
        assert row["queries"] < 150
        assert row["normalized_gap"] <= row["gap_bound"] <= 0.1
    assert any("rehearsal went up to a budget of 30" in note for note in results["notes"])


def test_the_forecast_of_one_method_is_not_passed_off_as_that_of_another(auto):
    results = train(f"{TARGETS} pretrained={auto.folder} baselines=[] sampler=uniform", "other")
    assert results["forecast"] is None
    assert any("another method or sampler" in note for note in results["notes"])


def test_chosen_features_serve_load_suggest_and_a_logged_target(auto):
    env, cells = Room(horizon=3), Room(horizon=3).all_states(1).observations.numpy()
    gap = true_gap(env, 17, mtrl.load(auto.folder).policy(1))
    assert gap == pytest.approx(auto.results["rows"][1]["normalized_gap"], abs=1e-6)

    np.savetxt("cells.csv", cells, delimiter=",", header="obs_0,obs_1", comments="")
    succeed(f"suggest {auto.folder} --candidates cells.csv --count 8 --out trials.csv")
    assert len(Path("trials.csv").read_text().splitlines()) == 9

    succeed(f"collect {room()} target.tasks=1 --targets --samples 60 --out new.npz")
    logged = train(f"env=logged env.target=new.npz pretrained={auto.folder} baselines=[]", "log")
    assert logged["forecast"] is None
    assert true_gap(env, 17, mtrl.load("log").policy()) < 0.1


def pass_off_as_chosen(folder, name):
    """Make a run of a pinned class say what it would if `representation=auto` had chosen that."""
    defaults = compose([]).config
    with editing(f"{folder}/run.json") as record:
        record["config"] |= {key: defaults[key] for key in ("representation", "fitter")}
        record["config"]["trainer"]["next_sweeps"] = None
    with editing(Path(folder, MANIFEST)) as manifest:
        manifest["source"]["representation"] = {"chosen": name, "pin": "", "tried": {}}


@pytest.mark.parametrize("name", ["radial", "linear", "joint_linear", "mlp", "narrow_mlp"])
@pytest.mark.slow
def test_pretrained_gives_the_rows_of_any_chosen_class_and_of_its_scratch(name):
    targets = f"{room(horizon=2)} target.tasks=1 transfer.queries=10 baselines=[scratch]"
    pin = CANDIDATES[name].overrides(Room(horizon=2).spec)
    sweeps = "" if name == "radial" else "trainer.sweeps=1"
    first = train(f"{targets} source.tasks=4 source.samples=50 {sweeps} {pin}", "first")
    pass_off_as_chosen("first", name)
    second = train(f"{targets} pretrained=first", "second")
    assert (second["rows"], second["warnings"]) == (first["rows"], first["warnings"])
    assert mtrl.load("second").policy(method="scratch").act(np.zeros((1, 2))).shape == (1,)


def interrupting(condition):
    """Press Ctrl-C after the first of the simulator's steps at which `condition` holds."""
    step = Room.step

    def interrupted(*arguments):
        answer = step(*arguments)
        if condition():
            raise KeyboardInterrupt
        return answer

    return mock.patch.object(Room, "step", interrupted)


@pytest.mark.slow
def test_a_run_that_is_interrupted_among_the_candidates_resumes_to_the_same_results():
    # Unrelated sources leave a gap, for which the classes after the first are tried as well.
    command = f"{QUICK.replace('Room', 'Unrelated')} rehearsal.tasks=2 transfer.queries=10"
    whole = train(command, "whole")
    assert len(whole["source"]["representation"]["tried"]) > 2
    calls.clear()
    with interrupting(lambda: calls.total() > 0.75 * whole["cost"]["source"]):
        assert call(f"{command} hydra.run.dir=cut").code == 130
    assert len(list(Path("cut/checkpoint").glob("progress-*"))) > 1
    succeed("resume=cut trust=true")
    assert_same("cut", "whole")
    cost = read("cut/results.json")["cost"]
    assert cost["source"] + sum(cost["target"]) == calls.total()
    assert not list(Path("cut/checkpoint").glob("progress*"))


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.slow
def test_a_run_that_is_interrupted_around_storing_its_choice_logs_the_winner_once(auto, stored):
    before = mock.patch.object(Manifest, "write", side_effect=KeyboardInterrupt)
    with interrupting(lambda: 16 in calls) if stored else before:
        assert call(f"{RUN} hydra.run.dir=cut").code == 130
    assert Path("cut", MANIFEST).exists() == stored
    succeed("resume=cut trust=true")
    assert_same("cut", auto.folder)


@pytest.mark.parametrize(
    ("settings", "bounded"),
    [
        ("transfer=ridge transfer.samples=20", False),
        ("transfer=custom transfer._target_=tests.fixtures.own_methods.Bare", False),
        ("transfer.rounds=2 transfer.queries=20", True),
        ("sampler=uniform source.reuse=false source.aggregate=false transfer.queries=10", True),
        ("sampler=g_optimal transfer.queries=[10,20]", True),
        ("source.memory=0.00001 transfer.queries=10", True),
    ],
)
@pytest.mark.slow
def test_any_method_and_schedule_is_rehearsed_within_the_announced_calls(settings, bounded):
    screen = succeed(f"{QUICK} rehearsal.tasks=1 {settings} hydra.run.dir=run")
    results, announced = read("run/results.json"), re.search(r"at most ([\d,]+) calls", screen)
    rows, cost = results["rows"], results["cost"]
    assert {row["budget"] for row in rows} <= {each["budget"] for each in results["forecast"]}
    assert {row["gap_bound"] is not None for row in rows} == {bounded}
    assert calls.total() - calls[17] == cost["source"] <= int(announced[1].replace(",", ""))


def test_a_single_source_is_not_rehearsed_and_the_run_says_so():
    results = train(f"{TARGETS} source.tasks=1 source.samples=50", "run")
    assert results["forecast"] is results["rows"][0]["gap_bound"] is None
    assert any("no forecast or bound, and the features are linear" in x for x in results["notes"])


@pytest.mark.parametrize(
    ("overrides", "chosen"),
    [
        ("", "auto"),
        ("trainer.sweeps=2 transfer=ridge", "auto"),
        ("evaluation.alone=true", "auto"),
        ("trainer.shared=false", "linear"),
        ("source.reuse=false", "linear"),
        ("rehearsal.tasks=0", "linear"),
        ("source.tasks=0 baselines=[scratch]", "linear"),
        ("env=logged", "auto"),
        ("experiment=paper", "linear"),
    ],
)
def test_auto_is_the_linear_class_where_none_can_be_chosen(overrides, chosen):
    check_job(job := compose(overrides.split()))
    assert (job.choices["representation"], job.chooses_features) == (chosen, chosen == "auto")


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ("representation: {dim: 10}", "representation.dim"),
        ("fitter: {iterations: 3}", "fitter.iterations"),
        ("defaults: [{override /fitter: svd}]", "fitter"),
    ],
)
@pytest.mark.slow
def test_a_preset_that_sets_a_key_of_one_class_gets_a_note_unless_that_is_named(content, key):
    Path("own/experiment").mkdir(parents=True)
    Path("own/experiment/old.yaml").write_text(f"# @package _global_\n{content}\n")
    command = f"--config-dir own {QUICK} experiment=old rehearsal.tasks=2 dry_run=true"
    assert f"{key} was set, but it has no effect unless a class is named" in succeed(command)
    assert "no effect" not in succeed(f"{command} representation=linear")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("rehearsal.tasks=-1", "rehearsal.tasks is -1"),
        ("rehearsal.tasks=many", "rehearsal.tasks is 'many'"),
        ("rehearsal.tasks=17", "from 1 to 16"),
        ("rehearsal.episodes=3", "rehearsal.episodes is 3"),
        ("rehearsal.tasks=0 rehearsal.episodes=9", "no effect"),
        ("rehearsal.tasks=1 source.tasks=1", "at least 2 source tasks"),
        ("rehearsal.tasks=2 representation.blocks=false", "unless a class is named"),
        ("rehearsal.tasks=2 representation.dim=auto", "unless a class is named"),
        ("rehearsal.tasks=0 representation=auto", "needs a rehearsal"),
        ("rehearsal.tasks=2 representation=auto trainer.shared=false", "trainer.shared=true"),
        ("rehearsal.tasks=0 transfer.tolerance=0.1", "needs a bound"),
        ("rehearsal.tasks=2 transfer.tolerance=0.01", "transfer.tolerance is 0.01"),
        ("rehearsal.tasks=2 transfer.tolerance=small", "transfer.tolerance is 'small'"),
        ("rehearsal.tasks=2 transfer.tolerance=0.1 transfer.rounds=2", "transfer.rounds=auto"),
        ("rehearsal.tasks=2 transfer.tolerance=0.1 sampler=g_optimal", "sequential sampler"),
        ("rehearsal.tasks=2 transfer.directed=maybe", "transfer.directed is 'maybe'"),
        ("rehearsal.tasks=0 transfer.directed=true", "needs rehearsed features"),
        ("representation=radial representation.landmarks=1", "representation.landmarks is 1"),
        ("representation=radial representation.width=-1", "representation.width is -1"),
        ("representation=radial representation.dim=10", "no effect"),
        ("representation=one_hot fitter=gradient", "fitter=frozen"),
    ],
)
@pytest.mark.slow
def test_a_bad_setting_is_refused_before_the_first_call(settings, message):
    assert message in refusal(f"{TARGETS} {settings} hydra.run.dir=run")
    assert not calls
    assert not Path("run/run.json").exists()
