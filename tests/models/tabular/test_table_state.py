"""What is stored goes on as the original does, and what is journalled is not computed again."""

import numpy as np
import pytest
import torch

import mtrl
from mtrl.core.experience import Experience
from mtrl.models.tabular import belief, collection
from mtrl.models.tabular.belief import TabularBelief
from mtrl.models.tabular.clustering import find_cells
from mtrl.models.tabular.collection import collect
from mtrl.models.tabular.config import TabularConfig
from mtrl.models.tabular.learning import learn_table_prior
from mtrl.models.tabular.player import Exploration
from mtrl.models.tabular.visits import VisitCounts
from mtrl.runs import archive
from mtrl.runs.journal import JournalFile
from tests.fixtures.live import Ring, Slider

CONFIG = TabularConfig(student_degrees=6, planning_budget=2000)


def slippery(task):
    return Ring(task, slip=0.3, swapped=task % 2)


def count_calls(monkeypatch, module, name):
    calls = []
    function = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


@pytest.mark.parametrize("make", [slippery, Slider])
@pytest.mark.parametrize("informed", [True, False])
@pytest.mark.slow
def test_a_restored_belief_goes_on_bit_for_bit(make, informed, tmp_path, monkeypatch):
    sources = mtrl.LiveTasks(make, range(6), 20)
    spec = sources.spec
    prior = None
    if informed:
        rows = collect(sources, 60, CONFIG)
        cells = find_cells(rows, spec.num_actions, CONFIG)
        prior = learn_table_prior(VisitCounts.of(cells, rows, spec.actions), CONFIG)
    clusterings = count_calls(monkeypatch, belief, "find_cells")
    exploration = Exploration.default(CONFIG)

    def trace(stops):
        learner = TabularBelief(spec, prior, CONFIG, exploration, 10)
        env = make(11)
        rng = np.random.default_rng(0)
        seen = []
        for time in range(140):
            if time % 20 == 0:
                observation = sources.layout.encode_one(env.reset(seed=time)[0])
            mask = rng.random(spec.num_actions) < 0.8 if time % 3 else None
            action = learner.act(observation, mask)
            if time in stops:
                archive.save(tmp_path / "state", [learner.prior, learner.config, learner.state()])
                stored, config, state = archive.load(tmp_path / "state", torch.nn.Identity)
                steps = learner.steps
                learner = TabularBelief(spec, stored, config, exploration, 10)
                learner.restore(steps, state)
            following, reward, *_ = env.step(action)
            entered = sources.layout.encode_one(following)
            last = time % 20 == 19
            learner.observe(Experience(observation, action, reward, entered, False, last, mask))
            seen.append(learner.player.q_values(learner.index.size).tobytes())
            observation = entered
        return seen

    assert trace(stops=(0, 5, 70, 71, 113)) == trace(stops=())
    # From scratch, each of the two runs clusters at steps 64 and 128, and never on loading.
    assert len(clusterings) == (0 if informed else 4)


@pytest.mark.slow
def test_a_resumed_exploration_does_not_cluster_for_the_steps_that_it_replays(
    tmp_path, monkeypatch
):
    def explore(name, advance=lambda done, total: None):
        journal = JournalFile(tmp_path / name)
        sources = mtrl.LiveTasks(Slider, range(3), 20).open(journal)
        return collect(sources, 400, TabularConfig(), advance)

    def interrupt(done, total):
        if done >= 540:
            raise KeyboardInterrupt

    whole = explore("whole")
    with pytest.raises(KeyboardInterrupt):
        explore("cut", interrupt)
    clusterings = count_calls(monkeypatch, collection, "find_cells")
    work = {}
    resumed = explore("cut", lambda done, _: work.update({done: len(clusterings)}))
    assert (work[540], work[1200] > 0) == (0, True)
    assert all(resumed.columns[name].equal(column) for name, column in whole.columns.items())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"impatience": 1}, "model.impatience is 1"),
        ({"exception_shares": [0.1]}, "one probability for each"),
        ({"min_concentration": 1e4}, "at most model.max_concentration"),
    ],
)
def test_a_bad_setting_is_named(values, message):
    with pytest.raises(mtrl.InputError, match=message):
        TabularConfig(**values)
