"""Folders of format 3. tests/fixtures/format_3/make.py says how they were made."""

import shutil

import numpy as np
import pytest

import mtrl
from mtrl.models.choice import MODELS
from mtrl.runs.codecs import CODECS
from tests.fixtures.commands import ROOT, contents, read, succeed, train
from tests.fixtures.format_3 import users
from tests.runs.test_format_2 import assert_answers
from tests.runs.test_migrations import stored_kinds

STORED = ROOT / "tests/fixtures/format_3"
EXPECTED = read(STORED / "expected.json")
LIVE = ["table", "masks", "parts", "history", "images", "taught", "recalled"]
QUERIED = ["linear", "radial", "inherited"]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_3")
    shutil.unpack_archive(STORED / "runs.tar.xz", folder, filter="data")
    return folder


@pytest.fixture
def fetch(unpacked):
    """A function that copies a stored folder to the working directory, and gives its name."""
    return lambda name: shutil.copytree(unpacked / name, name)


def assert_actions(actions, stored):
    """A search magnifies another processor's rounding. This is 1% of the range."""
    np.testing.assert_allclose(actions, stored, rtol=0, atol=0.02)


def test_the_folders_have_every_kind_that_is_stored(unpacked):
    files = unpacked.rglob("*.safetensors")
    kinds = {kind for model in MODELS.values() for kind in model.codecs()} | set(CODECS)
    assert kinds - {kind for file in files for kind in stored_kinds(file)} == set()


@pytest.mark.parametrize("name", LIVE)
def test_the_policies_of_live_tasks_act_as_they_did(name, fetch):
    before, stored = contents(fetch(name)), EXPECTED[name]
    run = mtrl.load(name, trust=True)
    for method, actions in stored["actions"].items():
        env = users.env_of(stored["env"], 0)
        assert_actions(users.actions_of(run.policy(0, method), env), actions)
    assert run.results["rows"] == stored["rows"]
    assert contents(name) == before


@pytest.mark.parametrize("name", QUERIED)
def test_the_policies_of_a_simulator_have_the_values_that_they_had(name, fetch):
    run, stored = mtrl.load(fetch(name), trust=True), EXPECTED[name]
    for method, answers in stored["answers"].items():
        assert_answers(run.policy(0, method), stored["observations"], 2, answers)


@pytest.mark.parametrize("name", LIVE)
def test_a_saved_agent_goes_on_from_its_very_step(name, fetch):
    agent, stored = mtrl.load(fetch(f"{name}_agent"), trust=True).agent(), EXPECTED[name]
    actions = users.go_on(agent, users.env_of(stored["env"], 14), stored["before"], 3)
    assert_actions(actions, stored["then"])


@pytest.mark.parametrize("name", LIVE + QUERIED)
@pytest.mark.slow
def test_a_pretrained_prior_gives_the_same_targets_the_values_that_it_gave(name, fetch):
    stored = EXPECTED[name]
    results = train(f"{stored['targets']} pretrained={fetch(name)} trust=true", "new")
    assert results["source"]["queries"] == 0
    values = [[row["value"] for row in rows] for rows in (results["rows"], stored["rows"])]
    assert values[0] == pytest.approx(values[1], rel=0.05, abs=0.05)


@pytest.mark.slow
def test_a_finished_neural_run_is_extended_by_the_new_steps_alone(fetch):
    results = train(f"extend={fetch('taught')} source.samples=60 trust=true", "longer")
    assert results["source"]["queries"] == 5 * 12


@pytest.mark.parametrize("name", ["cut_rounds", "cut_sweeps"])
@pytest.mark.slow
def test_an_unfinished_run_resumes_at_the_cost_that_it_had(name, fetch):
    succeed(f"resume={fetch(name)} trust=true allow_edits=true")
    assert read(f"{name}/results.json")["cost"] == EXPECTED[name]["cost"]
