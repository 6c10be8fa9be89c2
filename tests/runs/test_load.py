"""A stored run of format 1, which every later version must load. Never regenerate it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import mtrl
from mtrl.runs import archive
from tests.fixtures.commands import ROOT, contents, editing, read, refusal, train

STORED = ROOT / "tests/fixtures/format_1"
EXPECTED = read(STORED / "expected.json")
TENSORS = ["knowledge.safetensors", "policies.safetensors"]


@pytest.fixture(autouse=True)
def copied(working_directory):
    shutil.copytree(STORED / "run", "run")
    shutil.copy(STORED / "target.csv", ".")


def test_the_stored_policies_give_the_stored_actions_and_q_values():
    run, observations = mtrl.load("run"), EXPECTED["observations"]
    for case in EXPECTED["cases"]:
        policy = run.policy(method=case["method"])
        assert policy.act(observations, case["level"]).tolist() == case["actions"]
        q_values = policy.q_values(observations, case["level"])
        np.testing.assert_allclose(q_values, case["q_values"], atol=1e-3)


def test_the_stored_features_and_prior_still_transfer():
    train("env=logged env.target=target.csv pretrained=run baselines=[]", "new")
    run = mtrl.load("new")
    actions = run.policy().act(EXPECTED["observations"]).numpy()
    assert run.layout.name_actions(actions).tolist() == ["push", "brake", "coast", "coast"]


@pytest.mark.parametrize("name", [*TENSORS, "manifest.json"])
def test_a_truncated_file_is_named(name):
    path = Path("run/checkpoint", name)
    whole = path.read_bytes()
    for size in (0, 7, len(whole) // 2, len(whole) - 3):
        path.write_bytes(whole[:size])
        with pytest.raises(mtrl.InputError, match=f"{name} is damaged"):
            mtrl.load("run")


@pytest.mark.parametrize("name", TENSORS)
def test_a_flipped_bit_is_noticed(name):
    path = Path("run/checkpoint", name)
    whole = path.read_bytes()
    path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(mtrl.InputError, match="checksum"):
        mtrl.load("run")


@pytest.mark.parametrize("name", ["run.json", "checkpoint/manifest.json"])
def test_a_newer_format_asks_for_an_upgrade_and_damages_nothing(name):
    with editing(f"run/{name}") as content:
        content["format"] = 4
    before = contents("run")
    message = refusal("env=logged env.target=target.csv pretrained=run")
    assert f"{name} has format 4, and this mtrl reads up to 3. Upgrade mtrl." in message
    assert contents("run") == before


@pytest.mark.parametrize("error", [FileNotFoundError("encoder.pt"), ValueError("too wide")])
def test_an_error_in_a_modules_constructor_is_not_blamed_on_the_checkpoint(error):
    def construct():
        raise error

    path = Path("module.safetensors")
    archive.save(path, nn.Linear(2, 2))
    with pytest.raises(type(error)) as caught:
        archive.load(path, construct)
    assert caught.value is error
