"""Simulators that break what a bound assumes get none, and their sound twins keep theirs."""

import numpy as np
import pytest

import mtrl
from mtrl.envs import StepwiseSimulator
from mtrl.representations import Radial
from tests.benchmarks.assumptions import judge
from tests.benchmarks.broken_families import FAMILIES
from tests.benchmarks.hidden_tasks import Instance, Queried


def solved(simulator, sources):
    trainer = mtrl.Trainer(Radial(simulator.spec.observation_shape, 3, 48))
    tasks = mtrl.Tasks(simulator, range(sources))
    knowledge = mtrl.rehearse(tasks, 20, samples=200, trainer=trainer, tasks=4, episodes=48)
    target = mtrl.Tasks(simulator, [sources], purpose="target")
    return mtrl.transfer(knowledge, target, 20)[0], knowledge.rehearsal.warnings


@pytest.mark.parametrize(
    ("name", "cause"),
    [("trolley", "hides state that matters"), ("reactor", "no query can be made")],
)
@pytest.mark.slow
def test_a_hidden_or_an_unoffered_state_leaves_no_bound(name, cause):
    family = FAMILIES[name]
    broken, warnings = solved(Queried(Instance(family, 0, True), 1), family.sources)
    assert (broken.verdict, broken.gap_bound) == ("unsure", None)
    assert cause in broken.reason
    assert broken.reason in warnings
    twin, _ = solved(Queried(Instance(family, 0, False), 1), family.sources)
    assert twin.gap_bound is not None


class Line(StepwiseSimulator):
    """A continuum, of which queries are offered only within ±`reach`."""

    num_tasks, num_actions = 9, 3

    def __init__(self, reach):
        super().__init__(horizon=8)
        self.reach = reach

    def sample_state(self, rng):
        return rng.uniform(-self.reach, self.reach, 1)

    def transition(self, task, state, action, rng):
        return np.clip(state + 0.3 * (action - 1), -1, 1), float(state[0]), False


@pytest.mark.parametrize(("reach", "bounded"), [(0.4, False), (0.9, True)])
@pytest.mark.slow
def test_a_continuum_may_be_left_by_a_little_but_not_by_much(reach, bounded):
    assert (solved(Line(reach), 8)[0].gap_bound is not None) == bounded


@pytest.mark.slow
def test_a_live_target_that_wears_out_is_not_called_good():
    family = FAMILIES["lathe"]
    for outcome in judge(Instance(family, 0, True), range(family.sources, family.sources + 3)):
        assert outcome.gap > 0.1
        assert "the task drifts" in outcome.reason
