"""Which candidate leads, on made-up returns."""

import pytest

from mtrl.learning.choice import FeatureTrials
from mtrl.learning.script import Script
from mtrl.methods import Bayes
from mtrl.rehearsal.race import Race
from mtrl.samplers import Variance
from tests.learning.test_gaps import trial

SCRIPT = Script(
    folds=[[0, 1, 2]],
    budgets=[10],
    asked=[0],
    episodes=16,
    calls=0,
    directs=False,
    method=Bayes(),
    sampler=Variance(),
)


def winner(**candidates):
    trials = FeatureTrials(list(candidates), fit=None, sources=None, data=None, script=SCRIPT)
    race = Race(trials.rules, trials.losses)
    for name, each in candidates.items():
        list(race.heat({name: iter([each] * SCRIPT.tasks)}))
    return race.leader


@pytest.mark.parametrize("informed", [(10, 1), (1, 10)])
def test_where_no_budget_suffices_the_policies_on_all_of_the_data_decide(informed):
    sound, noisy = trial([0]), trial([0], informed)
    assert winner(noisy=noisy, sound=sound) == winner(sound=sound, noisy=noisy) == "sound"


def test_where_the_budget_suffices_poor_plain_heads_do_not_count():
    assert winner(sound=trial([9]), transfers=trial([10], informed=(10, 1))) == "transfers"


def test_of_equal_candidates_the_earlier_and_cheaper_one_stays():
    assert winner(first=trial([5]), second=trial([5])) == "first"
