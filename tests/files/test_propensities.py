"""A column of propensities is checked against the actions that were logged."""

import numpy as np
import pytest

from mtrl import InputError
from mtrl.files import read_log


def frame_of(chances, seed=100):
    """Decisions by the probabilities `chances [M, A]`, with the right propensities."""
    rng, rows = np.random.default_rng(seed), np.arange(len(chances))
    actions = (rng.random((len(rows), 1)) > chances.cumsum(1)).sum(1)
    frame = {"obs_0": rows, "next_obs_0": rows, "action": actions, "reward": rows}
    return frame | {"terminated": rows >= 0, "propensity": chances[rows, actions]}


def two_actions(low, high):
    second = np.linspace(low, high, 2000)
    return np.stack([1 - second, second], 1)


@pytest.mark.parametrize("bounds", [(0.1, 0.6), (0.7, 0.9)])
def test_the_probability_of_one_fixed_action_is_named_and_not_used(bounds):
    chances = two_actions(*bounds)
    frame = frame_of(chances) | {"propensity": chances[:, 1]}
    log = read_log(frame)
    assert log.propensities is None
    assert f"mean of 1/p is {np.mean(1 / chances[:, 1]):.3g} for 2 legal" in log.notes[0]
    with pytest.raises(InputError, match="probably holds the probability of action 1 in every"):
        read_log(frame, columns={"propensity": "propensity"})


def test_even_odds_do_not_fit_a_rule_that_has_a_favourite():
    frame = frame_of(two_actions(0.8, 0.8)) | {"propensity": np.full(2000, 0.5)}
    with pytest.raises(InputError, match=r"action 1 is taken 1\.6 times as often"):
        read_log(frame, columns={"propensity": "propensity"})


def test_right_propensities_pass_with_rare_and_with_illegal_actions():
    allowed = np.arange(400) % 2
    chances = np.where(allowed[:, None], [0.97, 0.01, 0.02], [0.5, 0.5, 0])
    for seed in range(100, 120):
        log = read_log(frame_of(chances, seed) | {"can_2": allowed}, columns={"legal": ["can_2"]})
        assert log.propensities is not None


def test_the_mean_of_the_inverse_counts_only_legal_actions():
    allowed = np.arange(400) % 2
    frame = frame_of(np.where(allowed[:, None], [0.4, 0.3, 0.3], [0.5, 0.5, 0]))
    log = read_log(frame | {"can_2": allowed}, columns={"legal": ["can_2"]})
    assert not any("1/p" in note for note in log.notes)


def test_a_rule_that_never_takes_some_actions_keeps_its_propensities_with_a_note():
    log = read_log(frame_of(np.tile([0, 0.5, 0.5], (400, 1))))
    assert not any("1/p" in note for note in log.notes)
    chances = np.where(np.arange(400)[:, None] % 2, [0.9, 0.1, 0], [0, 0.1, 0.9])
    log = read_log(frame_of(chances))
    assert log.propensities is not None
    assert "never takes it in some states" in log.notes[0]
