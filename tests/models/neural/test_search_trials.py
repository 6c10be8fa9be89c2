"""When the rehearsal prefers the search to the actor alone."""

from types import SimpleNamespace

import numpy as np
import pytest

import mtrl
from mtrl.models.neural.trials import SearchTrials
from mtrl.rehearsal.race import Race
from tests.fixtures.drifters import HORIZON, Puck

NOISY, STEADY = [-64, 44, 139], [60, 62, 21]


@pytest.mark.parametrize(
    ("predicts", "gains", "winner"),
    [
        (True, NOISY, "search"),
        (False, NOISY, "actor"),
        (False, STEADY, "search"),
        (False, [500], "actor"),
        (True, [-1, -2, 1], "actor"),
    ],
)
def test_a_search_on_a_model_that_misses_jumps_must_be_clearly_better(predicts, gains, winner):
    control = SimpleNamespace(predicts=predicts, depth=4)
    trials = SearchTrials(control, mtrl.LiveTasks(Puck, range(6), HORIZON), [1, 3, 5], 100)
    returns = np.array(gains, float)[:, None]
    race = Race(trials.rules, trials.losses)
    list(race.heat({"actor": iter(0 * returns), "search": iter(returns)}))
    assert race.leader == winner


@pytest.mark.parametrize(("poor", "solved"), [(0.5, True), (1.0, False)])
def test_a_lucky_random_episode_does_not_make_a_source_unsolved(poor, solved):
    control = SimpleNamespace(predicts=True, depth=4, poor_return=poor)
    trials = SearchTrials(control, mtrl.LiveTasks(Puck, range(6), HORIZON), [1], 100)
    trials._random = [1.0]
    race = Race(trials.rules, trials.losses)
    list(race.heat({"actor": iter(np.ones((1, 3)))}))
    assert trials.findings(race).solved == [solved]
