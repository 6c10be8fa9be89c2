"""The hyperparameters: that they are checked, that they take effect, and that they are stored."""

import pytest
import torch
from torch import nn

import mtrl
from mtrl.core.seeding import seeded_globally
from mtrl.methods import Bayes
from mtrl.models import LinearModel
from mtrl.models.linear.belief import Belief
from mtrl.models.linear.config import LinearConfig
from mtrl.models.linear.hypotheses import Hypotheses, Switches
from mtrl.models.linear.prior import NEXT_STATE, REWARD
from mtrl.rehearsal.bound import Calibration
from mtrl.rehearsal.record import Rehearsal
from mtrl.representations import Linear
from mtrl.runs import archive
from mtrl.samplers import Uniform
from tests.fixtures.rooms import Room
from tests.fixtures.sources import source_data

ENV = Room(horizon=2, slip=0.2, ending=True)
STATES = ENV.all_states(1).observations


@pytest.fixture(scope="module")
def data():
    return source_data(mtrl.Tasks(ENV, range(8)), 150)


@pytest.fixture(scope="module")
def learn(data):
    """Gives the knowledge whose prior has these settings."""
    checkpoints = []
    with seeded_globally(0):
        module = Linear((2,), 5, dim=2)
    mtrl.Trainer(module, sweeps=1).fit(data, prior=False, on_progress=checkpoints.append)

    def learn(**settings):
        trainer = mtrl.Trainer(module, model=LinearModel(**settings), sweeps=1)
        knowledge = trainer.fit(data, resume=checkpoints[-1])
        rehearsal = Rehearsal.pending({}, Calibration(STATES))
        return knowledge.with_prior(knowledge.priors["linear"], rehearsal)

    return learn


def first_stage(knowledge):
    return knowledge.priors["linear"].stages[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"beam_width": 0}, "model.beam_width is 0"),
        ({"dissimilar_probability": 0.5}, "less than 0.5"),
        ({"signal_to_noise": []}, "model.signal_to_noise.*at least 1"),
        ({"signal_to_noise": [1, -1]}, "model.signal_to_noise.*greater than 0"),
        ({"similar_components": [[1, 1, 0.5]]}, "model.similar_components.*sum to 1"),
        ({"raw_input_components": []}, "sum to 1"),
        ({"pool_rigde": 1}, "Did you mean pool_ridge"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(mtrl.InputError, match=message):
        LinearConfig(**settings)


def test_every_setting_is_explained():
    assert [name for name, each in LinearConfig.model_fields.items() if not each.description] == []


def test_the_prior_is_learned_by_its_config(learn):
    usual = first_stage(learn())
    prior = first_stage(learn(max_factors=1, feature_probes=1, input_probes=1, noise_floor=0.99))
    assert len(usual.groups[REWARD].mixing) > 1
    assert len(prior.groups[REWARD].mixing) == 1
    assert usual.groups[REWARD].noise.min() < 0.99 <= prior.groups[REWARD].noise.min()
    assert prior.groups[NEXT_STATE].mean.shape[1] <= 2


def test_a_belief_follows_the_config_of_its_prior(learn):
    # The beam holds every choice, so that the probabilities are exact.
    knowledge = learn(
        dissimilar_probability=0.2, signal_to_noise=[1], beam_width=4096, posterior_draws=5
    )
    assert Bayes().belief(knowledge, STATES).probability(REWARD) == pytest.approx(0.8)
    target = mtrl.Tasks(ENV, [17], purpose="target")
    (solution,) = mtrl.transfer(knowledge, target, 10, Bayes(), Uniform())
    assert solution.regret.gaps.shape == (5,)


@pytest.mark.parametrize("sources", [True, False])
def test_a_given_config_overrides_the_priors_and_the_defaults(learn, sources):
    prior = first_stage(learn())
    config = LinearConfig(beam_width=3)
    hypotheses = Hypotheses(prior.features, STATES, prior if sources else None, Switches(), config)
    assert len(Belief.before_data(hypotheses).posterior.weights) == 3


def test_a_stored_prior_keeps_its_config(learn, tmp_path):
    prior = first_stage(learn(pool_ridge=0.5, similar_components=[[0.1, 1, 0.25], [1, 1, 0.75]]))
    archive.save(tmp_path / "prior", prior)
    opened = archive.load(tmp_path / "prior", nn.Identity)
    assert opened.config == prior.config != LinearConfig()
    assert torch.equal(opened.pool.weight_slopes, prior.pool.weight_slopes)
