"""conf/model has the hyperparameters. Renew it with `python tests/test_model_configs.py`."""

import inspect
from pathlib import Path

import pytest
from omegaconf import OmegaConf

import mtrl
from mtrl.models.choice import MODELS

FOLDER = Path(__file__).parents[1] / "conf/model"


def yaml_of(kind):
    lines = [f"# {inspect.getdoc(kind).splitlines()[0]}", f"name: {kind.name}"]
    lines.append(f"_target_: mtrl.models.{kind.__name__}")
    for name, value in kind().config.model_dump(mode="json").items():
        description = " ".join(kind.config_type.model_fields[name].description.split())
        text = (
            f"{value:.10f}".rstrip("0") + "0" * (value % 1 == 0) if type(value) is float else value
        )
        lines += ["", f"# {description}", f"{name}: {text}"]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("kind", MODELS.values())
def test_the_config_group_explains_every_hyperparameter_and_has_its_default(kind):
    path = FOLDER / f"{kind.name}.yaml"
    assert path.read_text() == yaml_of(kind)
    settings = OmegaConf.to_container(OmegaConf.load(path))
    del settings["name"], settings["_target_"]
    assert kind(**settings).config == kind().config


@pytest.mark.parametrize("kind", MODELS.values())
def test_a_wrong_hyperparameter_is_refused_by_its_key(kind):
    name = next(iter(kind.config_type.model_fields))
    with pytest.raises(mtrl.InputError, match=rf"model\.{name} is -1"):
        kind(**{name: -1})
    with pytest.raises(mtrl.InputError, match=rf"model\.{name}x is no setting.*mean {name}\?"):
        kind(**{f"{name}x": 1})


if __name__ == "__main__":
    for kind in MODELS.values():
        (FOLDER / f"{kind.name}.yaml").write_text(yaml_of(kind))
