"""The TD targets of discrete actions span whole steps there and back."""

import pytest
import torch
from torch import nn

from mtrl.core.batches import Transitions
from mtrl.core.seeding import seeded_globally
from mtrl.core.simulator import Spec
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.relabelling import sample_replay
from mtrl.models.neural.training import fit_model_and_prior

STEPS = 200


def test_a_policy_that_paces_between_two_states_is_valued_by_the_state_that_it_left():
    """The other state may look like one that is worth more, and the loop would inherit that."""
    places = (torch.arange(STEPS) % 2).float()[:, None]
    rows = Transitions(
        tasks=torch.zeros(STEPS, dtype=torch.long),
        observations=places,
        actions=places[:, 0].long(),
        rewards=2 * places[:, 0].double() - 1,
        next_observations=1 - places,
        terminated=torch.zeros(STEPS, dtype=torch.bool),
        num_tasks=1,
    )
    spec, config = Spec((1,), num_actions=2, horizon=STEPS), NeuralConfig(history=False)
    with seeded_globally(0):
        control, _ = fit_model_and_prior(nn.Linear(1, 4), spec, rows, 1, config)
        data, vectors = control.model.normalizer.batch(rows), control.prior.vectors
        replay = sample_replay(control, vectors, data, 100, follows=rows.continued)
    discount = control.actor_critic.discount
    whole = replay.continues == replay.continues.min()
    assert whole.sum() > 90
    torch.testing.assert_close(replay.next_states[whole], replay.states[whole])
    returns = replay.states[whole, 0].sign() * sum((-discount) ** step for step in range(4))
    assert replay.rewards[whole].tolist() == pytest.approx(returns.tolist(), rel=0.01)
