"""With continuous actions and live sources, each argument of `Trainer` is used or refused."""

import pytest
import torch

from mtrl import InputError, LiveTasks, Trainer
from mtrl.core.seeding import seeded_globally
from mtrl.fitters import Gradient
from mtrl.models import NeuralModel
from mtrl.representations.networks import ActionMLP
from mtrl.samplers import Uniform
from tests.fixtures.sliders import HORIZON, slider

SOURCES, SAMPLES = 4, 3 * HORIZON
PLACES = torch.linspace(-1, 1, 5)[:, None]


def fit(sources, settings=(), **arguments):
    with seeded_globally("module"):
        module = ActionMLP((1,), 1, 8, [8])
    model = NeuralModel(min_updates=3, model_batch_size=16, td_batch_size=16, search_samples=10)
    return Trainer(module, model=model, **dict(settings)).fit(sources, SAMPLES, **arguments)


def live():
    return LiveTasks(slider, range(SOURCES), HORIZON)


def test_a_fit_goes_on_from_each_report_and_plays_only_the_remaining_steps():
    reports = []
    whole = fit(live(), on_progress=reports.append)
    assert [report.step for report in reports] == [1, 2, 3]
    assert 0 < reports[0].position < reports[1].position < reports[2].position
    for report in reports:
        sources = live()
        resumed = fit(sources, resume=report)
        assert report.position + sum(sources.queries) == SOURCES * SAMPLES
        assert torch.equal(resumed.source_policy(1).act(PLACES), whole.source_policy(1).act(PLACES))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior": False}, "prior was set, but it has no effect with model=neural"),
        ({"settings": {"sweeps": 1}}, "sweeps was set, but it has no effect"),
        ({"settings": {"fitter": Gradient()}}, "fitter was set, but it has no effect"),
        ({"sampler": Uniform()}, "live sources are played"),
    ],
)
def test_an_argument_without_effect_is_refused_before_any_step(arguments, message):
    sources = live()
    with pytest.raises(InputError, match=message):
        fit(sources, **arguments)
    assert sum(sources.queries) == 0
