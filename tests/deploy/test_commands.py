"""`mtrl export` and `mtrl predict` on the folders of runs and of saved agents."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mtrl
from mtrl.deploy.export import export
from mtrl.models.neural.planner import levels_of
from tests.fixtures.commands import ROOT, refusal, succeed, train
from tests.fixtures.exported import Exported, random_masks

STORED = ROOT / "tests/fixtures/format_2"
PLACES = np.linspace(-0.9, 0.9, 64, dtype=np.float32)[:, None]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_2")
    shutil.unpack_archive(STORED / "discrete.tar.xz", folder, filter="data")
    return folder


def exported(arguments):
    succeed(f"export {arguments} --out policy.onnx")
    return Exported("policy.onnx")


def one_hot(size):
    return np.eye(size, dtype=np.float32)[np.arange(64) % size]


@pytest.mark.parametrize(
    ("name", "observations"),
    [
        ("levels", one_hot(3)),
        ("lamps", np.hstack([0.01 * one_hot(6), np.full((64, 12), 0.3, np.float32)])),
        pytest.param("smooth", PLACES / 2, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_run_is_exported_as_it_was_scored(unpacked, name, observations):
    exported(unpacked / name).assert_acts_as(mtrl.load(unpacked / name).policy(), observations)


@pytest.mark.slow
def test_an_agent_is_deployed_with_the_masks_of_its_env():
    folder = STORED / "rings_agent"
    policy = mtrl.load(folder).policy()
    observations, masks = one_hot(6), random_masks(64, 3)
    model = exported(f"{folder} --mask")
    model.assert_acts_as(policy, observations, masks)
    actions = model.act(observations, 2, masks)
    # The ring's actions are -1, 0 and 1.
    assert masks[np.arange(64), actions + 1].all()

    (column,), cells = policy.layout.columns, policy.layout.decode(observations)
    states = pd.DataFrame(masks).add_prefix("action_mask_").assign(**{column: cells[0]})
    states.astype({"action_mask_0": int}).to_csv("states.csv", index=False)
    succeed(f"predict {folder} states.csv --level 2 --mask --out masked.csv")
    succeed(f"predict {folder} states.csv --level 2 --out free.csv")
    free = pd.read_csv("free.csv").action.tolist()
    assert free == policy.act(observations, 2).tolist()
    assert pd.read_csv("masked.csv").action.tolist() == actions.tolist() != free


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("obs,action_mask_0\n1,1", "--mask", "lacks 'action_mask_1'"),
        ("obs,action_mask_0,action_mask_1,action_mask_2\n1,1,0,2", "--mask", "mask_2 holds '2'"),
        ("obs,action_mask_0,action_mask_1,action_mask_2\n1,1,0,0\n2,0,0,0", "--mask", "state 2"),
        ("obs\n1", "--task 1", "has one policy"),
        ("obs\n1", "--method scratch", "has one policy"),
    ],
)
def test_predict_refuses_bad_masks_and_a_choice_that_an_agent_lacks(rows, options, message):
    Path("states.csv").write_text(rows)
    assert message in refusal(f"predict {STORED / 'rings_agent'} states.csv {options}")


def test_continuous_actions_take_no_mask():
    assert "take no mask" in refusal(f"export {STORED / 'sliders'} --mask --out policy.onnx")
    with pytest.raises(mtrl.InputError, match="take no mask"):
        mtrl.load(STORED / "sliders").policy().act(PLACES, mask=[1])


@pytest.mark.parametrize("depth", [0, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_controller_is_exported_with_its_search(depth):
    stored = mtrl.load(STORED / "sliders").policy()
    controller = stored.levels[0].controller
    config = controller.control.config.model_copy(update={"max_search_iterations": 2})

    def searching(depth):
        control = replace(controller.control, depth=depth, config=config)
        return replace(stored, levels=levels_of(control, controller.vector, stored.spec.horizon))

    policy = searching(depth)
    export(policy, Path("policy.onnx"))
    Exported("policy.onnx").assert_acts_as(policy, PLACES, tolerance=0.05)
    assert ((policy.act(PLACES) - searching(0).act(PLACES)).abs().max() > 0.5) == (depth > 0)


@pytest.mark.slow
def test_live_mountain_car_is_exported_with_its_smooth_cells():
    tasks = "env=episodic env.make=tests.fixtures.swinging.Swinging env.num_tasks=3 env.horizon=40"
    target = "target.tasks=1 transfer.episodes=1 baselines=[] evaluation.episodes=0"
    train(f"{tasks} {target} model=tabular source.samples=600", "run")
    policy = mtrl.load("run").policy()
    assert policy.levels[0].module.smooth
    observations = np.random.default_rng(0).normal([-0.5, 0], [0.05, 0.004], (64, 2))
    exported("run").assert_acts_as(policy, observations.astype(np.float32))
