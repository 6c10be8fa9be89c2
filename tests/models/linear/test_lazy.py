"""A run of format 1 opens without learning, and learns its prior when a new target needs it."""

from unittest import mock

import pytest
import torch
from torch import nn

import mtrl
from mtrl.methods import Bayes
from mtrl.models.linear import lazy
from mtrl.runs import archive
from tests.fixtures.commands import ROOT, read

STORED = ROOT / "tests/fixtures/format_1"


def stages_of(knowledge):
    return knowledge.priors["linear"].stages


@pytest.fixture
def learning():
    with mock.patch.object(lazy, "learn_prior", wraps=lazy.learn_prior) as spy:
        yield spy


@pytest.mark.parametrize("name", ["linear", "mlp", "lock"])
def test_stored_policies_open_without_learning(name, learning):
    run = mtrl.load(STORED / name)
    stored = read(STORED / f"{name}.json")
    for case in stored["cases"]:
        run.policy(case["task"], case["method"]).act(stored["observations"], case["level"])
    assert "source" in {case["method"] for case in stored["cases"]}
    stages = stages_of(run.knowledge)
    assert list(stages) == list(run.knowledge.spec.stages)
    assert 1 in stages
    assert stages.get(99) is None
    assert "LinearPrior" in repr(run.knowledge.priors)
    assert repr(run.knowledge).startswith("Knowledge(")
    assert not learning.called


def test_a_new_target_learns_the_prior_once(learning):
    knowledge = mtrl.load(STORED / "linear").knowledge
    beliefs = [Bayes().belief(knowledge, torch.eye(10)) for _ in range(2)]
    assert beliefs[0].probability(0) > 0.99
    assert learning.call_count == 1


@pytest.mark.parametrize("already_read", [False, True])
def test_storing_learns_nothing_and_keeps_what_was_learned(already_read, learning, tmp_path):
    expected = stages_of(mtrl.load(STORED / "linear").knowledge)[1]
    knowledge = mtrl.load(STORED / "linear").knowledge
    if already_read:
        stages_of(knowledge)[1]
    learning.reset_mock()
    archive.save(tmp_path / "knowledge", knowledge)
    opened = archive.load(tmp_path / "knowledge", nn.Identity)
    assert not learning.called
    torch.testing.assert_close(stages_of(opened)[1].groups[0].mean, expected.groups[0].mean)
    assert learning.called != already_read
