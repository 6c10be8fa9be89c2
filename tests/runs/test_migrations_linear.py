"""The linear model's settings in runs that are older than its config."""

import shutil
from pathlib import Path

import pytest
import torch

import mtrl
from mtrl.models.linear.config import LinearConfig
from mtrl.runs.codecs import restore
from tests.fixtures.commands import ROOT, editing, refusal

FIXTURES = ROOT / "tests/fixtures"


@pytest.mark.parametrize("folder", ["format_1/linear", "format_2/linear"])
def test_an_old_prior_takes_no_setting_from_the_defaults(folder):
    config = mtrl.load(FIXTURES / folder).knowledge.priors[1].config
    assert config.model_fields_set == set(LinearConfig.model_fields)
    assert (config.beam_width, config.dissimilar_probability) == (32, 1e-3)


@pytest.mark.parametrize("version", [1, 2])
def test_a_q_function_with_a_tremble_gives_the_q_values_of_its_heads(version):
    q = mtrl.load(FIXTURES / "format_2/linear").policy(0, "source").levels[0]
    observations = torch.eye(10)
    opened = restore(version, "QFunction", vars(q) | {"tremble": 0.3})
    assert torch.equal(opened.at(observations), q.at(observations))


def test_a_run_that_used_a_tremble_is_not_resumed_without_it():
    shutil.copytree(FIXTURES / "format_1/cut_paper", Path("run"))
    with editing("run/run.json") as record:
        record["config"]["trainer"]["tremble"] = 0.1
    assert "set trainer.tremble, which is gone" in refusal("resume=run")
