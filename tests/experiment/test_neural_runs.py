"""Runs in which `model=auto` takes the neural model for discrete actions."""

import re
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from PIL import Image

import mtrl
from mtrl.evaluation.live import Greedy
from tests.experiment.test_scored_sources import explode
from tests.fixtures import drifters, live
from tests.fixtures.commands import call, read, refusal, succeed, train, working_directory  # noqa: F401
from tests.fixtures.events import scalars
from tests.models.neural.test_actions import SMALL

HERE = "tests.fixtures.drifters"
TASKS = "env=episodic env.num_tasks=8 env.horizon=12 target.tasks=2 transfer.episodes=1"
PUCKS, RINGS = f"{TASKS} env.make={HERE}.Puck", f"{TASKS} env.make=tests.fixtures.live.ring"
LOSS = "fitter.loss._target_=tests.models.neural.test_learning_aids.Robust"
QUICK = "model=neural " + " ".join(f"model.{key}={value}" for key, value in SMALL.items())


@pytest.mark.parametrize(
    ("command", "choice"),
    [
        (PUCKS, "neural, as the sources' observations do not recur"),
        (RINGS, "tabular"),
        (f"{RINGS} representation=mlp", "neural, as a network was named"),
        (f"{RINGS} env.describe={HERE}.sign_of", "tabular"),
        (f"{TASKS} env.make={HERE}.Pictured", "neural, as the observations are images"),
        (f"{RINGS} representation=mlp {LOSS}", "neural, as a network was named"),
        (f"{RINGS} representation=mlp fitter.steps=20", "tabular"),
        (f"{PUCKS} transfer.impatience=0.1", "tabular"),
        (f"{PUCKS} representation=radial", "tabular"),
        ("env=grid_navi", "tabular"),
    ],
)
def test_the_table_serves_states_that_recur_unless_a_network_is_named(command, choice):
    assert f"The model is {choice}" in call(f"{command} dry_run=true").err


@pytest.fixture(scope="module")
def pictured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictured") / "run"
    family = f"{TASKS} env.make={HERE}.Pictured env.describe={HERE}.sign_of"
    rest = "source.samples=240 evaluation.episodes=3 baselines=[zero_shot,random]"
    printed = succeed(f"{family} {QUICK} {rest} hydra.run.dir={folder}")
    results = read(folder / "results.json")
    return SimpleNamespace(folder=folder, family=family, results=results, printed=printed)


def test_the_terminal_gives_the_least_return_that_the_episodes_prove(pictured):
    rows = [row for row in pictured.results["rows"] if row["method"] == "learned"]
    shown = float(re.search(r"mean return of at least (\S+),", pictured.printed)[1])
    assert shown == pytest.approx(min(row["value_low"] for row in rows), rel=1e-3)


@pytest.mark.slow
def test_each_described_target_has_a_zero_shot_policy_of_its_own(pictured):
    run = mtrl.load(pictured.folder)
    for place, task in enumerate((6, 7)):
        described = run.agent(descriptor=drifters.sign_of(task)).policy()
        for policy in (run.policy(place), run.policy(place, "zero_shot"), described):
            assert drifters.loss_of(policy, drifters.Pictured(task)) < 1.5


@pytest.mark.slow
def test_a_pretrained_run_lends_its_neural_model(pictured):
    family = pictured.family.replace(f"env.describe={HERE}.sign_of", "")
    results = train(f"{family} pretrained={pictured.folder} baselines=[]", "borrower")
    assert results["source"]["model"]["name"] == "neural"
    assert all(row["value"] > -3.5 for row in results["rows"])


def test_the_dashboard_shows_how_the_sources_were_learned(pictured):
    tags = set(scalars(pictured.folder))
    assert {"return_by_source/0", "policy/value", "loss/source/encoder_next_state"} <= tags
    assert "kappa/vector_by_queries/learned" in tags


@pytest.mark.slow
def test_an_episode_is_rendered_from_the_observations_or_by_the_env(pictured):
    assert "If you trust the folder" in refusal(f"render {pictured.folder}")
    printed = succeed(f"render {pictured.folder} --task 1 --trust")
    assert float(re.search(r"12 steps, with a return of (.*)\.", printed)[1]) > -3.5
    with Image.open("policy.gif") as film:
        start = np.array(film.convert("L"))[0].argmax() / film.width
        film.seek(film.n_frames - 1)
        end = np.array(film.convert("L"))[0].argmax() / film.width
    assert abs(end - 0.5) < 0.07 < abs(start - 0.5)

    lakes = "env.id=FrozenLake-v1 env.tasks=[{},{},{is_slippery:false}] env.horizon=5"
    lakes += " env.names=[north,south,dry]"
    train(f"env=episodic {lakes} source.samples=20 transfer.episodes=1 baselines=[]", "lakes")
    succeed("render lakes --method source --task south --out lake.gif")
    with Image.open("lake.gif") as film:
        assert film.size == (256, 256)
    train(f"{RINGS} source.samples=12 baselines=[]", "rings")
    assert "nothing to show" in refusal("render rings --trust --out ring.gif")


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", None])
def test_a_list_or_a_vector_of_envs_gives_what_their_function_gives(mode):
    def steps(given):
        tasks = mtrl.LiveTasks(given, [1, 2], 8)
        actor = mtrl.core.experience.RandomActor(tasks.spec, 0)
        played = [tasks.episode(task, (n,), actor) for task in (0, 1) for n in (0, 1)]
        return [(step.entered.argmax(), step.reward) for episode in played for step in episode]

    envs = [live.ring(task) for task in range(3)]
    makers = [lambda env=env: env for env in envs]
    given = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode) if mode else envs
    assert steps(given) == steps(live.ring)
    with pytest.raises(mtrl.InputError, match="A task is 3"):
        mtrl.LiveTasks(given, [3], 8)


@pytest.mark.slow
def test_an_extension_pays_only_for_its_new_steps_and_solves_old_and_new_sources():
    rings = f"{RINGS} {QUICK} baselines=[] evaluation.source_tasks=0 evaluation.episodes=2"
    live.steps.clear()
    live.faults.clear()
    train(f"{rings} source.samples=6 source.tasks=4", "first")
    before = {path: path.read_bytes() for path in Path("first").rglob("*") if path.is_file()}

    live.steps.clear()
    longer = train("extend=first trust=true source.samples=36", "longer")
    assert [live.steps[task] for task in range(6)] == [30] * 4 + [0] * 2
    assert longer["cost"]["source"] == longer["source"]["queries"] == 120

    live.steps.clear()
    live.faults[5] = (100, explode)
    wider = f"{rings} extend=longer source.samples=240 hydra.run.dir=wider"
    assert "the cable came loose" in call(wider).err
    succeed("resume=wider trust=true")
    assert [live.steps[task] for task in range(5)] == [204] * 4 + [240]
    run, shortfalls = mtrl.load("wider"), []
    for task in range(6):
        tasks = mtrl.LiveTasks(live.ring, [task], 12)
        steps = tasks.episode(0, (0,), Greedy(run.policy(task, "source").levels))
        shortfalls.append(live.best_return(task, 12) - sum(step.reward for step in steps))
    assert shortfalls.count(0) >= 4  # A policy that mixed the sources up would solve two at most.
    assert all(path.read_bytes() == content for path, content in before.items())

    assert "lower neither" in refusal("extend=longer trust=true source.samples=12")
    assert "seed is 1, but" in refusal("extend=longer trust=true source.samples=99 seed=1")
    train(f"{RINGS} source.samples=12 baselines=[]", "table")
    assert "cannot be extended" in refusal("extend=table trust=true source.samples=99")
