"""What the neural model keeps, refuses and counts. Its networks are tiny, as no return matters."""

import numpy as np
import pytest
import torch
from gymnasium.wrappers import ClipAction

import mtrl
from mtrl import Agent, InputError, LiveTasks
from mtrl.methods import Bayes, Online, Ridge
from mtrl.methods.lsvi_ucb import LSVIUCB
from mtrl.models.neural import belief
from mtrl.models.neural.model import NeuralModel
from mtrl.models.neural.posterior import VectorPosterior
from mtrl.representations import ActionMLP
from tests.fixtures import sliders
from tests.fixtures.sliders import HIGH, HORIZON, LOW, Slider, Sliders, play

TINY = NeuralModel(
    min_updates=4,
    max_rounds=3,
    offline_rounds=3,
    model_batch_size=16,
    td_batch_size=16,
    actor_critic_width=8,
    reward_width=8,
    search_samples=16,
    model_update_ratio=0.1,
)


def explore(sources):
    return mtrl.explore(sources, 3 * HORIZON, model=TINY)


def actions_of(policy):
    return policy.act(np.linspace(-1, 1, 5)[:, None], 1)


@pytest.fixture(scope="module")
def knowledge():
    return explore(LiveTasks(Slider, range(3), HORIZON))


@pytest.mark.parametrize("told", [True, False])
def test_after_an_episode_is_given_up_the_next_is_planned_for_in_full(knowledge, told, monkeypatch):
    agent = Agent(knowledge)
    for time in range(4):
        agent.observe([0.25 * time], [[HIGH]], -1.0, [0.25 * (time + 1)], False)
    if told:
        agent.reset()
    steps_left = []
    act = belief.Controller.forward
    monkeypatch.setattr(
        belief.Controller, "forward", lambda *given: steps_left.append(given[2]) or act(*given)
    )
    play(agent, Slider(0))
    assert steps_left == [*range(HORIZON, 0, -1)]
    assert any("agent.reset()" in each for each in agent.solution().warnings) == (not told)


@pytest.mark.parametrize("prior", [True, False])
@pytest.mark.slow
def test_a_saved_agent_opens_without_learning(knowledge, prior, tmp_path, monkeypatch):
    agent = Agent(knowledge, method=Online(prior=prior))
    play(agent, Slider(3), 5)
    agent.save(tmp_path)
    for name in ("fine_tune", "fit_single_task", "fit_model_and_prior"):
        monkeypatch.delattr(belief, name)
    monkeypatch.delattr(VectorPosterior, "condition")
    assert np.array_equal(mtrl.load(tmp_path).agent().act([0.0]), agent.act([0.0]))


def test_exploring_again_after_an_error_gives_the_same_knowledge(knowledge, monkeypatch):
    sliders.steps.clear()
    monkeypatch.setitem(sliders.faults, 1, 2 * HORIZON + 5)
    sources = LiveTasks(Slider, range(3), HORIZON)
    with pytest.raises(InputError, match="the belt slipped"):
        explore(sources)
    again = explore(sources)
    assert sources.queries == [sliders.steps[task] for task in range(3)] == [36, 36 + 5, 36]
    assert actions_of(again.source_policy(1)).equal(actions_of(knowledge.source_policy(1)))


def test_an_agent_keeps_to_the_sources_bounds_where_its_env_has_none(knowledge):
    action = Agent(knowledge, ClipAction(Slider(0))).act([0.0])
    assert action.shape == (1, 1)
    assert LOW <= action.item() <= HIGH


def test_fit_reports_its_rounds_and_resumes_from_one():
    def fit(**keywords):
        trainer = mtrl.Trainer(module, model=TINY)
        return trainer.fit(mtrl.Tasks(Sliders(HORIZON), range(3)), 40, **keywords)

    module = ActionMLP((1,), 1, 4)
    rounds, later = [], []
    whole = fit(on_progress=rounds.append)
    resumed = fit(resume=rounds[0], on_progress=later.append)
    assert ([each.step for each in rounds], [each.step for each in later]) == ([1, 2, 3], [2, 3])
    assert actions_of(resumed.source_policy(1)).equal(actions_of(whole.source_policy(1)))
    with pytest.raises(InputError, match="prior was set"):
        fit(prior=False)


def test_what_needs_discrete_actions_or_a_bound_is_refused(knowledge):
    with pytest.raises(InputError, match="needs discrete actions"):
        Bayes().belief(knowledge, torch.zeros(3, 1))
    with pytest.raises(InputError, match="needs discrete actions"):
        mtrl.transfer(knowledge, LiveTasks(Slider, [4], HORIZON), 1, LSVIUCB())
    with pytest.raises(InputError, match="discrete actions"):
        mtrl.transfer(knowledge, mtrl.Tasks(Sliders(HORIZON), [4]), 24, Ridge())
    with pytest.raises(InputError, match="tolerance needs a bound"):
        Agent(knowledge, method=Online(tolerance=0.1))


def test_tasks_that_never_terminate_do_not_differ_in_their_endings():
    """Any error counts as a difference here, so only the outputs that are constant drop out."""
    model = NeuralModel(**TINY.config.model_dump() | {"variation_ratio": 0.0})
    learned = mtrl.explore(LiveTasks(Slider, range(3), HORIZON), 3 * HORIZON, model=model)
    assert learned.priors["neural"].summary(None)[0]["control"]["varies"] == ["dynamics", "rewards"]
