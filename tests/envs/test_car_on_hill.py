import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from mtrl.core.seeding import stream
from mtrl.envs.car_on_hill import CarOnHill

FAMILY = CarOnHill(num_sources=10, num_targets=2)


def step(task, states, actions):
    handles = torch.as_tensor(states, dtype=torch.float64)
    return FAMILY.step(task, handles, torch.as_tensor(actions), 1, stream(0))


def published_equation(_, state, push):
    p, v = state
    if p < 0:
        slope, curvature = 2 * p + 1, 2
    else:
        slope, curvature = (1 + 5 * p**2) ** -1.5, -15 * p * (1 + 5 * p**2) ** -2.5
    return v, (push - 9.81 * slope - v**2 * slope * curvature) / (1 + slope**2)


@given(st.integers(0, 11), st.floats(-1, 1), st.floats(-3, 3), st.integers(0, 1))
def test_a_step_solves_the_published_equation(task, position, velocity, action):
    physics = FAMILY.tasks[task]
    push = (2 * action - 1) * physics["force"] / physics["mass"]
    solution = solve_ivp(
        published_equation, (0, 0.1), [position, velocity], args=(push,), rtol=1e-10, atol=1e-10
    )
    entered = step(task, [[position, velocity]], [action]).next_states.handles[0]
    np.testing.assert_allclose(entered, solution.y[:, -1], atol=1e-3)


def test_rewards_come_only_at_the_end_and_speeding_beats_arriving():
    result = step(
        0, [[-0.5, 0], [0.95, 1], [-0.99, -2], [0.95, 2.9], [-0.4, -2.95]], [1, 1, 0, 1, 0]
    )
    assert result.rewards.tolist() == [0, 1, -1, -1, -1]
    assert result.terminated.tolist() == [False, True, True, True, True]


def test_the_first_sources_are_the_published_ones_and_targets_are_not():
    pairs = [(task["mass"], task["force"]) for task in FAMILY.tasks]
    assert pairs[:4] == [(1, 4), (0.8, 4), (1, 4.5), (1.2, 4.5)]
    assert pairs[4:8] == [(1, 4.125), (1, 4.25), (1, 4.375), (0.85, 4)]
    assert CarOnHill(num_sources=2, num_targets=2).tasks[2:] == FAMILY.tasks[10:]
    assert FAMILY.starts(0, 2, stream(0)).observations.tolist() == [[-0.5, 0], [-0.5, 0]]


def test_the_reference_is_the_known_optimal_return():
    reference = FAMILY.reference(0)
    assert (reference.value, reference.name) == (pytest.approx(0.397, abs=5e-4), "search")


def test_an_episode_too_short_to_arrive_in_is_worth_nothing():
    assert CarOnHill(1, 0, episode_length=5).reference(0).value == 0


def test_the_search_agrees_with_trying_every_sequence_of_actions():
    # The 2,048 sequences of 12 steps after each first action are more than the beam holds.
    length = 12
    observations, q = CarOnHill(1, 0, episode_length=length).optimal_q(0)
    grid = list(itertools.product(np.linspace(-1, 1, 10), np.linspace(-3, 3, 10)))
    np.testing.assert_allclose(observations, grid, atol=1e-6)

    def exhaustive(states, steps):
        result = step(0, states.repeat_interleave(2, 0), [0, 1] * len(states))
        values, alive = result.rewards.clone(), ~result.terminated
        if steps > 1 and alive.any():
            values[alive] = 0.95 * exhaustive(result.next_states.handles[alive], steps - 1).amax(1)
        return values.view(-1, 2)

    torch.testing.assert_close(q, exhaustive(torch.tensor(grid), length))
    assert set(q.sign().flatten().tolist()) == {-1, 0, 1}
