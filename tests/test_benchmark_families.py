"""The benchmark families' reference values agree with rollouts of their own simulators."""

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from mtrl.envs import check_env
from mtrl.evaluation.exact import ExactEvaluator
from mtrl.experiment.family import build_simulator
from tests.benchmarks import known, strangers

FAMILIES = known.FAMILIES | strangers.FAMILIES | strangers.UNRELATED


def build(name, seed=0):
    config = OmegaConf.from_dotlist([each.lstrip("+") for each in FAMILIES[name]])
    rest = {"seed": seed, "source": {"tasks": None}, "target": {"tasks": 3}}
    return build_simulator(OmegaConf.to_container(config) | rest, torch.device("cpu"))


def play_stepwise(family, task, episodes):
    """The reference value and the rollouts' returns, of the optimal and the random policy."""
    solution, rng = family.solve(task), np.random.default_rng(0)
    returns = np.zeros((2, episodes))
    for random, episode in np.ndindex(returns.shape):
        state = family.start(task, rng)
        for best in solution.actions:
            action = rng.integers(family.num_actions) if random else best[family.node(state)]
            state, reward, ended = family.transition(task, state, int(action), rng)
            returns[random, episode] += reward
            if ended:
                break
    return [family.reference(task).value, solution.random], returns


def play_tables(family, task, episodes):
    """The same for a family with tables. None of those terminates."""
    optimum, generator = ExactEvaluator(family).optimum(task), torch.Generator().manual_seed(0)
    states, returns = family.starts(task, 2 * episodes, generator), 0
    for level, q_values in enumerate(optimum.q_values, 1):
        actions = q_values[states.handles].argmax(1)
        actions[episodes:].random_(family.spec.num_actions, generator=generator)
        step = family.step(task, states.handles, actions, level, generator)
        states, returns = step.next_states, returns + step.rewards
    values = torch.stack([optimum.q_values[0].amax(1), optimum.random])
    return (values @ family.tables(task, 1).initial).tolist(), returns.view(2, -1).numpy()


@pytest.mark.parametrize("name", FAMILIES)
def test_a_target_s_reference_values_match_its_rollouts(name):
    family, episodes = build(name), 300
    check_env(family)
    play = play_stepwise if isinstance(family, known.Solvable) else play_tables
    (optimal, random), returns = play(family, family.num_tasks - 1, episodes)
    assert optimal > random
    allowed = 4 * returns.std(1) / episodes**0.5 + 0.005 * (optimal - random)
    np.testing.assert_array_less(abs(returns.mean(1) - [optimal, random]), allowed)
