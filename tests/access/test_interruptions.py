"""Work that is called again after an error pays for nothing twice, and counts what it paid for."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

import mtrl
from mtrl import InputError, LiveTasks
from mtrl.access.meter import Meter
from mtrl.core.experience import RandomActor
from mtrl.envs import NoisyGrid
from mtrl.methods.lsvi_ucb import LSVIUCB
from mtrl.representations import Linear
from mtrl.runs.journal import JournalFile
from tests.fixtures.live import Ring, unrehearsed

HORIZON = 8


class Rig:
    """Makes slippery rings that count their steps, and fail at the given numbers of those."""

    def __init__(self, *failures, seeded=True):
        self.failures = failures
        self.seeded = seeded
        self.steps = Counter()

    def __call__(self, task):
        rig = self

        class Flaky(Ring):
            def reset(self, *, seed=None, options=None):
                return super().reset(seed=seed if rig.seeded else rig.steps.total())

            def step(self, action):
                rig.steps[task] += 1
                if rig.steps.total() in rig.failures:
                    raise ConnectionError("the rig is down")
                return super().step(action)

        return Flaky(task, slip=0.3)


class Witness(RandomActor):
    def __init__(self, spec):
        super().__init__(spec, 0)
        self.seen = []

    def observe(self, step):
        self.seen.append(step)


def retried(work, failures):
    for _ in range(failures):
        with pytest.raises(InputError, match="the rig is down"):
            work()
    return work()


def q_values(policy):
    return policy.q_values([*range(6)], 1).tolist()


@cache
def rings():
    return unrehearsed(Rig(), 6, 60, HORIZON)


@pytest.mark.slow
def test_exploring_again_pays_only_for_the_episodes_that_were_cut_off():
    whole = mtrl.explore(LiveTasks(Rig(), range(4), HORIZON), 40, episodes=2)
    # The first error comes at an episode's fifth step, and the second at another's third.
    rig = Rig(8 * 3 + 5, 8 * 12 + 5 + 3)
    sources = LiveTasks(rig, range(4), HORIZON)
    again = retried(lambda: mtrl.explore(sources, 40, episodes=2), 2)
    assert rig.steps.total() == 4 * 40 + 5 + 3
    assert sources.queries == [rig.steps[task] for task in range(4)]
    assert q_values(again.source_policy(3)) == q_values(whole.source_policy(3))
    assert again.rehearsal.gaps.equal(whole.rehearsal.gaps)


@pytest.mark.parametrize("method", [None, LSVIUCB()], ids=["online", "lsvi_ucb"])
def test_a_live_transfer_goes_on_to_the_uninterrupted_result(method):
    whole = mtrl.transfer(rings(), LiveTasks(Rig(), [7, 8], HORIZON), 3, method)
    rig = Rig(8 * 4 + 6)
    targets = LiveTasks(rig, [7, 8], HORIZON)
    again = retried(lambda: mtrl.transfer(rings(), targets, 3, method), 1)
    assert targets.queries == [rig.steps[7], rig.steps[8]] == [24, 24 + 6]
    assert [each.returns for each in again] == [each.returns for each in whole]
    assert q_values(again[1].policy) == q_values(whole[1].policy)
    # Finished work is forgotten, so a further call plays new episodes.
    mtrl.transfer(rings(), targets, 3, method)
    assert targets.queries == [rig.steps[7], rig.steps[8]] == [48, 48 + 6]


@pytest.mark.parametrize(("seeded", "shown"), [(True, 30), (False, 30 + 19)])
@pytest.mark.slow
def test_the_steps_before_a_cut_are_learned_from_once(seeded, shown, tmp_path):
    rig = Rig(20, seeded=seeded)

    def episode():
        tasks = LiveTasks(rig, [0], 30).open(JournalFile(tmp_path / "journal"))
        witness = Witness(tasks.spec)
        tasks.episode(0, (0,), witness)
        return witness.seen

    played = retried(episode, 1)
    replayed = episode()
    assert (len(played), rig.steps.total()) == (shown, 20 + 30)
    assert played[-1].last
    assert np.array_equal([s.entered for s in played], [s.entered for s in replayed])


def test_a_simulators_answers_are_not_asked_for_again():
    class Flaky(NoisyGrid):
        failure = None

        def step(self, task, handles, *rest):
            asked[task] += len(handles)
            if task == self.failure and asked[task] > 10:
                self.failure = None
                lost.append(len(handles))
                raise InputError("the rig is down")
            return super().step(task, handles, *rest)

    asked, lost = Counter(), []
    grid = Flaky(num_sources=6, num_targets=2, observation_dim=20, horizon=3)
    knowledge = mtrl.Trainer(Linear((20,), 4, 8), sweeps=1).fit(mtrl.Tasks(grid, range(6)), 100)
    whole = mtrl.transfer(knowledge, mtrl.Tasks(grid, [6, 7], purpose="target"), 30)
    asked.clear()
    grid.failure = 7
    targets = mtrl.Tasks(grid, [6, 7], purpose="target")
    again = retried(lambda: mtrl.transfer(knowledge, targets, 30), 1)
    assert targets.queries == [asked[6], asked[7]] == [30, 30 + lost[0]]
    for first, second in zip(whole, again, strict=True):
        assert first.policy.q_values(np.eye(20), 1).equal(second.policy.q_values(np.eye(20), 1))


def test_a_slow_source_is_charged_within_its_episode_so_a_kill_hides_no_step(monkeypatch):
    meter, counted = Meter(), []
    monkeypatch.setattr("mtrl.access.episodic.monotonic", lambda: 0.06 * len(counted))

    class Slow(Ring):
        def step(self, action):
            counted.append(meter.calls.total())
            return *super().step(action)[:2], False, False, {}

    tasks = LiveTasks(Slow, [0], HORIZON, meter=meter)
    tasks.episode(0, (0,), RandomActor(tasks.spec, 0))
    assert counted == [0, 0, 3, 3, 5, 5, 7, 7]
    assert meter.calls == {0: HORIZON}
