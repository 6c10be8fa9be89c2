"""Which model serves some tasks."""

from mtrl.access.episodic import LiveTasks
from mtrl.access.recurrence import in_a_continuum
from mtrl.core import ranks
from mtrl.core.errors import check_choice
from mtrl.core.recipes import Unit
from mtrl.core.simulator import Spec
from mtrl.models.base import FeatureModel, Model
from mtrl.models.linear.model import LinearModel
from mtrl.models.neural.model import NeuralModel
from mtrl.models.tabular.model import TabularModel

AUTO = "auto"
MODELS: dict[str, type[Model]] = {
    each.name: each for each in (LinearModel, TabularModel, NeuralModel)
}


def named_model(model: Model | str) -> Model | None:
    """The model that a user has given, or None for "auto"."""
    if isinstance(model, Model):
        return model
    return None if check_choice("model", model, [AUTO, *MODELS]) == AUTO else MODELS[model]()


def choose_model(
    named: Model | None, spec: Spec, unit: Unit, against_table: str | None = None
) -> tuple[Model, str | None]:
    """The `named` model if it can serve such targets, or else the one that suits them and why.

    `against_table` is what `reason_against_table` has said of the sources.
    """
    if named is not None:
        named.check(spec, unit)
        return named, None
    if against_table and spec.box is None:
        return choose_model(NeuralModel(), spec, unit)[0], against_table
    models = (kind() for kind in MODELS.values())
    return next((model, reason) for model in models if (reason := model.reason(spec, unit)))


def reason_against_table(sources: object, network: bool, may_step: bool = True) -> str | None:
    """Why live `sources` of discrete actions need the neural model, if they do.

    `network` says whether the user has named one, which a table would ignore. See `in_a_continuum`
    for `may_step`.
    """
    if not isinstance(sources, LiveTasks) or sources.spec.box is not None:
        return None
    if network:
        return "a network was named"
    if len(sources.spec.observation_shape) == 3:
        return "the observations are images"
    if ranks.led(lambda: in_a_continuum(sources, may_step)):
        return "the sources' observations do not recur"
    return None


def sharing_a_fit(model: Model) -> list[Model]:
    """`model`, and the two that let its fit serve any target. The one with features is first."""
    if not isinstance(model, FeatureModel):
        return [model]
    others: dict[str, Model] = {kind.name: kind() for kind in (LinearModel, TabularModel)}
    return list((others | {model.name: model}).values())
