"""The neural model's hyperparameters."""

import re

import pytest

import mtrl
from mtrl.models.neural.config import NeuralConfig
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
