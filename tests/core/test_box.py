import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mtrl import Box, InputError, Spec, check_representation
from mtrl.files import Layout

LINE = spaces.Box(0, 1, (1,))


@given(
    st.floats(-1e4, 1e4),
    st.floats(0, 1e4),
    st.sampled_from(["float16", "float32", "float64", "int16"]),
    st.sampled_from([(), (3,), (2, 2)]),
    st.floats(-3, 3),
)
def test_every_action_is_one_of_the_envs_own_space(low, width, dtype, shape, unit):
    bounds = (np.full(shape, each).astype(dtype) for each in (low, low + width))
    space = spaces.Box(*bounds, shape, np.dtype(dtype).type)
    layout = Layout.from_json(Layout.from_space(LINE, space).to_json())
    action = layout.box.from_unit(torch.full([1, layout.num_actions], unit))
    assert space.contains(action.numpy().reshape(shape))
    assert space.contains(layout.env_action(action[0].double().numpy() + unit))


def test_units_are_linear_between_the_bounds():
    box = Box.between([1e9, -4], [1e9 + 2, 0], np.float64)
    actions = torch.tensor([[1e9 + 1.5, -4]], dtype=torch.float64)
    assert box.to_unit(actions).tolist() == [[0.5, -1]]
    assert torch.equal(box.from_unit(box.to_unit(actions)), actions)


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        (spaces.Box(0, np.inf, (2,)), "unbounded"),
        (spaces.Box(-np.finfo(np.float32).max, 0, (2,)), "unbounded"),
        (spaces.Tuple([LINE, spaces.Discrete(2)]), "one Discrete, MultiDiscrete, MultiBinary or"),
    ],
)
def test_other_spaces_are_refused(space, cause):
    with pytest.raises(InputError, match=cause):
        Layout.from_space(LINE, space)


def test_a_number_without_room_is_zero_whatever_was_logged():
    assert Box.between([0, 0.1], [2, 0.1]).to_unit(torch.tensor([[2, 0.6]])).tolist() == [[1, 0]]


def test_dynamics_that_depend_on_the_level_are_refused():
    with pytest.raises(InputError, match="same dynamics at every level"):
        Spec((3,), 1, 10, level_dependent=True, box=Box.between(0, 1))


class Module(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, observations, actions):
        return self.function(observations.flatten(1), actions)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda s, a: s.clone(), "whatever the action"),
        (lambda s, a: s[:, None] * a[:, :, None], r"must return a tensor \[B, d\]"),
        (lambda s, a: a.mul_(2).clone(), "in place"),
        (lambda s, a: a - a.mean(0), "rest of its batch"),
        (lambda s, a: a + torch.rand_like(a), "random in eval mode"),
    ],
)
def test_the_checker_names_a_modules_fault(function, cause):
    assert check_representation(Module(lambda s, a: torch.cat([s, a], 1)), (2, 3), 2, True) == 8
    with pytest.raises(InputError, match=cause):
        check_representation(Module(function), (2, 3), 2, continuous=True)
