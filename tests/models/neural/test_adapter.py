"""The agent for continuous actions in a user's loop, on families whose best return is known."""

import copy
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import mtrl
from mtrl.core.experience import RandomActor
from mtrl.methods import Online
from mtrl.models.neural.belief import NeuralBelief
from mtrl.models.neural.model import NeuralModel, NeuralPrior
from mtrl.models.neural.planner import Controller, levels_of
from tests.fixtures.sliders import HIGH, HORIZON, LOW, Slider, best_return, play, value_of

SCALE, SHIFT = 1e-3, 50.0


def faint(task, goal=None):
    """Only the goal varies, and the rewards differ by thousandths on top of 50."""
    return Slider(2 * task, goal, SCALE, SHIFT)


def loss_of(total, goal):
    return best_return(goal) - (total - HORIZON * SHIFT) / SCALE


def learn(sources, samples, **settings):
    return mtrl.explore(sources, samples, model=NeuralModel(**settings))


def control_of(knowledge):
    return knowledge.priors["neural"].control


@pytest.fixture(scope="module")
def knowledge():
    return learn(mtrl.LiveTasks(faint, range(12), HORIZON), 360, max_rounds=4)


@pytest.mark.slow
def test_it_finds_what_varies_and_adapts_whatever_the_scale_of_the_rewards(knowledge):
    assert control_of(knowledge).prior.varies.tolist() == [False, True, False]
    for goal in (-0.7, 0.55):
        agent = mtrl.Agent(knowledge, faint(0))
        assert loss_of(play(agent, faint(0, goal), 2)[1], goal) < 1.5
        assert (agent.solution().verdict, agent.solution().warnings) == ("unsure", [])
        assert loss_of(value_of(knowledge.zero_shot_policy(), faint(0, goal)), goal) > 3


@pytest.mark.slow
def test_a_task_is_unlike_the_sources_only_if_held_out_ones_were_fitted_far_better(knowledge):
    """The reversed motor needs fine-tuning in any case, and so does a task with one wild step."""
    tasks = mtrl.LiveTasks(lambda _: Slider(1, 0.6, SCALE, SHIFT), [0], HORIZON)
    steps = tasks.episode(0, (0,), RandomActor(tasks.spec, 0))
    control = control_of(knowledge)

    def belief_after(steps, held_out_misfit):
        config = control.config.with_values(fine_tune_min_steps=HORIZON)
        belief = NeuralBelief(tasks.spec, replace(control, held_out_misfit=held_out_misfit), config)
        for step in steps:
            belief.observe(step)
        assert belief.fine_tuning
        return belief, belief.assess(belief.plan(), draw=False).warnings

    reversed_motor, (warning,) = belief_after(steps, control.held_out_misfit)
    assert "unlike the sources" in warning
    assert belief_after(steps, reversed_motor.misfit)[1] == []

    *usual, last = mtrl.LiveTasks(faint, [3], HORIZON).episode(0, (0,), RandomActor(tasks.spec, 0))
    jolt = replace(last, entered=last.entered + 5)
    assert belief_after([*usual, jolt], control.held_out_misfit)[1] == []


@pytest.mark.slow
def test_a_task_unlike_the_sources_is_noticed_and_learned_from_its_own_steps(knowledge):
    reversed_motor = Slider(1, 0.6, SCALE, SHIFT)
    agent = mtrl.Agent(knowledge, reversed_motor)
    assert loss_of(play(agent, reversed_motor)[0], 0.6) > 2
    assert "unlike the sources" in agent.solution().warnings[0]
    with torch.inference_mode():
        play(agent, reversed_motor, 24)
    assert loss_of(value_of(agent.policy(), reversed_motor), 0.6) < 2


@pytest.mark.parametrize(("prior", "task"), [(True, 0), (True, 1), (False, 0)])
@pytest.mark.slow
def test_a_saved_agent_goes_on_exactly(knowledge, tmp_path, prior, task):
    env = Slider(task, 0.3, SCALE, SHIFT)
    agent = mtrl.Agent(knowledge, env, method=Online(prior=prior))
    play(agent, env, 6)
    agent.save(tmp_path)
    assert play(mtrl.load(tmp_path).agent(), env, 5) == play(agent, env, 5)


@pytest.mark.slow
def test_a_search_finds_better_plans_than_a_poor_actor(knowledge):
    idle = copy.deepcopy(control_of(knowledge).actor_critic)
    torch.nn.init.zeros_(idle.actor[-1].weight)
    losses = []
    for depth in (0, 8):
        control = replace(control_of(knowledge), actor_critic=idle, depth=depth)
        policy = mtrl.Policy(knowledge.spec, levels_of(control, control.prior.vectors[:1], HORIZON))
        losses.append(loss_of(value_of(policy, faint(0)), -1))
    assert losses[0] > 5
    assert losses[1] < 1.5


def test_a_large_shift_of_the_rewards_lets_no_rounding_depend_on_the_batch(knowledge):
    control = replace(control_of(knowledge), depth=4)
    controller = Controller(control, control.prior.vectors[:1])
    observations = torch.linspace(-1.5, 1.5, 70)[:, None]
    apart = torch.cat([controller(row[None], 9) for row in observations])
    torch.testing.assert_close(controller(observations, 9), apart, atol=0.05, rtol=0)


@pytest.mark.parametrize("action", [[HIGH + 1], [np.nan], [LOW, LOW], "left"])
def test_an_action_outside_the_box_is_refused(knowledge, action):
    with pytest.raises(mtrl.InputError, match="An action must be 1 numbers from"):
        mtrl.Agent(knowledge).observe([0.0], action, 0.0, [0.0], False)


class Ledge(gymnasium.Env):
    """Each step pays `pay`, and the episode ends beyond 0.5 on the right."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, pay):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.place = 0.0
        return np.float32([0]), {}

    def step(self, action):
        self.place += 0.25 * action.item()
        return np.float32([self.place]), self.pay, self.place > 0.5, False, {}


@pytest.mark.parametrize(("pay", "best"), [(1.0, 12), (-1.0, -3)])
@pytest.mark.slow
def test_it_seeks_or_shuns_the_end_by_the_sign_of_the_reward(pay, best):
    tasks = mtrl.LiveTasks(lambda task: Ledge(pay), range(2), 12)
    learned = learn(tasks, 400, max_rounds=3)
    for depth in (0, 6):
        control = replace(control_of(learned), depth=depth)
        searching = learned.with_prior(NeuralPrior(NeuralModel(), learned.spec, control))
        assert mtrl.transfer(searching, tasks, 1)[0].returns == [best]


class Exam(gymnasium.Env):
    """Only the eighth step pays: its action, times the task's hidden sign."""

    observation_space, action_space = spaces.Box(0, 8, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, task):
        self.sign = (-1) ** task

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        reward = self.sign * action.item() * (self.time == 8)
        return np.float32([self.time]), reward, False, False, {}


@pytest.mark.slow
def test_a_difference_at_one_step_of_each_episode_is_found():
    learned = learn(mtrl.LiveTasks(Exam, range(6), 8), 240, max_rounds=3)
    for solution in mtrl.transfer(learned, mtrl.LiveTasks(Exam, [6, 7], 8), 3):
        assert solution.returns[-1] > 0.9
