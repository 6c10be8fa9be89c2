"""Which classes of features are tried on which observations."""

import pytest
import torch

from mtrl import Spec
from mtrl.cli.compose import compose
from mtrl.core.recipes import build
from mtrl.core.seeding import stream
from mtrl.learning.candidates import CANDIDATES, SAMPLE, candidates_for
from mtrl.representations.building import build_representation
from mtrl.trainer import Trainer


def uniform(*shape):
    return torch.rand(SAMPLE, *shape, generator=stream("observations"))


@pytest.mark.parametrize(
    ("observations", "tried", "untried"),
    [
        (torch.eye(100)[(100 * uniform()).long()], "one_hot linear", "radial cnn"),
        ((9 * uniform(2)).floor(), "one_hot radial linear", "fine_radial cnn"),
        (uniform(3), "radial linear fine_radial mlp", "one_hot cnn"),
        (uniform(20), "linear joint_linear mlp narrow_mlp", "one_hot radial fine_radial cnn"),
        (uniform(300), "linear mlp", "one_hot radial joint_linear cnn"),
        (uniform(1, 10, 10), "linear mlp cnn", "one_hot radial"),
    ],
    ids=["one-hot", "few values", "few numbers", "more numbers", "wide", "images"],
)
def test_the_candidates_suit_the_observations_and_cheap_ones_come_first(
    observations, tried, untried
):
    spec = Spec(observations.shape[1:], num_actions=4, horizon=3)
    names = candidates_for(spec, observations)
    assert set(tried.split()) <= set(names)
    assert not set(untried.split()) & set(names)
    costly = [CANDIDATES[name].costly for name in names]
    assert costly == sorted(costly)


@pytest.mark.parametrize("name", CANDIDATES)
def test_a_candidates_pin_builds_its_module_and_its_fitter(name):
    def settings(item):
        plain = (int, float, str, bool, type(None))
        return type(item), {k: v for k, v in vars(item).items() if isinstance(v, plain)}

    spec, candidate = Spec((8, 8), num_actions=2, horizon=3), CANDIDATES[name]
    trainer, job = candidate.trainer(spec), compose(candidate.overrides(spec).split())
    module = build_representation(job.config["representation"], spec)
    assert not job.chooses_features
    assert repr(module) == repr(trainer.representation)
    assert settings(module) == settings(trainer.representation)
    torch.testing.assert_close(module.state_dict(), trainer.representation.state_dict())
    auto = job.config["representation"]["dim"] == "auto"
    fitter = build("fitter", job.config["fitter"], auto_dim=auto)
    assert settings(fitter) == settings(trainer.fitter)
    assert settings(Trainer(module, fitter, **job.config["trainer"])) == settings(trainer)


@pytest.mark.parametrize(("given", "used", "pinned"), [(None, 1, True), (2, 2, False)])
def test_a_candidates_training_gives_way_to_the_users(given, used, pinned):
    spec, candidate = Spec((3,), num_actions=2, horizon=3), CANDIDATES["narrow_mlp"]
    assert candidate.trainer(spec, next_sweeps=given).next_sweeps == used
    assert ("trainer.next_sweeps=1" in candidate.overrides(spec, next_sweeps=given)) == pinned


def test_no_table_is_tried_that_has_too_many_features_to_solve_for():
    states = (9 * uniform(2)).floor()
    for actions, tables in {100: ["one_hot", "radial"], 110: ["radial"], 300: []}.items():
        names = candidates_for(Spec((2,), num_actions=actions, horizon=3), states)
        assert names[: names.index("linear")] == tables
