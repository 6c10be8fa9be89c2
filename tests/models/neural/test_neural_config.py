"""The neural model's hyperparameters."""

import re

import pytest

import mtrl
from mtrl.core.box import Box
from mtrl.core.simulator import Spec
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.networks import training_discount
from tests.fixtures.commands import ROOT


def test_every_field_is_explained_and_read():
    files = (ROOT / "mtrl/models/neural").glob("*.py")
    source = "".join(path.read_text("utf-8") for path in files if path.name != "config.py")
    explained = {name for name, field in NeuralConfig.model_fields.items() if field.description}
    assert explained & set(re.findall(r"config\.(\w+)", source)) == set(NeuralConfig.model_fields)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"polyak_tau": 0}, "model.polyak_tau is 0; input should be greater than 0"),
        ({"search_samples": 8}, "search_elites is 10; it must be at most model.search_samples"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, cause):
    with pytest.raises(mtrl.InputError, match=cause):
        NeuralConfig(**values)


@pytest.mark.parametrize(
    ("horizon", "lookahead"), [(10, 20), (200, 40), (800, 80), (5000, 200), (10**5, 200)]
)
def test_the_lookahead_of_continuous_actions_falls_behind_a_long_horizon(horizon, lookahead):
    spec = Spec((1,), 1, horizon, box=Box.between([0], [1]))
    assert training_discount(spec, NeuralConfig()) == pytest.approx(1 - 1 / lookahead)
