"""Estimates from logs of continuous actions, and the neural model on logs of discrete ones."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import mtrl
from mtrl.models import NeuralModel
from mtrl.representations import ActionMLP
from tests.benchmarks.continuous_logs import Boiler
from tests.benchmarks.log_families import Heating, log_of
from tests.models.neural.test_actions import SMALL

NOISE = 0.6


class Brief(Boiler):
    horizon = 5


class Stepped(Heating):
    horizon = 5


@cache
def advisor_of(family):
    sources = log_of(family, range(6), 100, NOISE, np.random.default_rng(0), propensities=False)
    module = ActionMLP((2,), sources.layout.num_actions, 16, hidden=[32])
    trainer = mtrl.Trainer(module, model=NeuralModel(**SMALL | {"offline_rounds": 2}))
    return mtrl.Advisor.fit(sources, family.horizon, trainer=trainer)


def advice_on(family, episodes, noise=NOISE, **changes):
    advisor, rng = advisor_of(family), np.random.default_rng(1)
    log = log_of(family, [9], episodes, noise, rng, propensities=False, layout=advisor.layout)
    return advisor.advise(replace(log, **changes))["9"]


@pytest.mark.parametrize("family", [Brief, Stepped], ids=["continuous", "discrete"])
@pytest.mark.slow
def test_the_intervals_hold_the_true_value_and_the_true_improvement(family):
    advice, truth = advice_on(family, 300), family(9)
    value, estimate = truth.value_of(advice.policy), advice.estimate
    gain = value - truth.value(truth.logger(NOISE, np.random.default_rng(2)))
    assert estimate.low < value < estimate.high
    assert 0 < estimate.improvement_low < gain < estimate.improvement_high
    assert estimate.verdict == "better"


@pytest.mark.slow
def test_without_the_users_word_it_is_unsure_and_says_what_can_be_done():
    estimate = advice_on(Brief, 300, unconfounded=False).estimate
    assert (estimate.verdict, estimate.sensitivity > 1) == ("unsure", True)
    assert "could explain that; set env.unconfounded=true" in estimate.reason


@pytest.mark.slow
def test_a_rule_without_noise_says_nothing_of_other_actions():
    advice = advice_on(Brief, 300, noise=-0.15)
    assert advice.estimate.verdict == "unsure"
