"""Loops between discrete states that look alike: in TD targets, and in the search."""

import pytest
import torch
from torch import nn

from mtrl.core.batches import Transitions
from mtrl.core.seeding import seeded_globally, stream
from mtrl.core.simulator import Spec
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.depth import depth_to_try
from mtrl.models.neural.family import fit_model_and_prior
from mtrl.models.neural.relabelling import sample_replay

STEPS = 200
PACING = torch.arange(STEPS + 1) % 2
UNFORESEEABLE = torch.randint(2, [STEPS + 1], generator=stream(0))


def fitted(places, updates):
    """A model of one episode through the `places [STEPS + 1]`, each 0 or 1, and its rows."""
    rows = Transitions(
        tasks=torch.zeros(STEPS, dtype=torch.long),
        observations=places[:-1, None].float(),
        actions=places[:-1],
        rewards=2 * places[:-1].double() - 1,
        next_observations=places[1:, None].float(),
        terminated=torch.zeros(STEPS, dtype=torch.bool),
        num_tasks=1,
    )
    spec, config = Spec((1,), num_actions=2, horizon=STEPS), NeuralConfig(history=False)
    with seeded_globally(0):
        return fit_model_and_prior(nn.Linear(1, 4), spec, rows, updates, config)[0], rows


@pytest.mark.parametrize(("places", "depth"), [(PACING, 8), (UNFORESEEABLE, 0)])
def test_discrete_actions_are_searched_only_by_a_model_that_predicts_a_step(places, depth):
    control, rows = fitted(places, updates=60)
    assert depth_to_try(control.model, control.prior.vectors, rows, STEPS, control.config) == depth


def test_a_policy_that_paces_between_two_states_is_valued_by_the_state_that_it_left():
    """The other state may look like one that is worth more, and the loop would inherit that."""
    control, rows = fitted(PACING, updates=1)
    data, vectors = control.model.normalizer.batch(rows), control.prior.vectors
    with seeded_globally(0):
        replay = sample_replay(control, vectors, data, 100, follows=rows.continued)
    discount = control.actor_critic.discount
    whole = replay.continues == replay.continues.min()
    assert whole.sum() > 90
    torch.testing.assert_close(replay.next_states[whole], replay.states[whole])
    returns = replay.states[whole, 0].sign() * sum((-discount) ** step for step in range(4))
    assert replay.rewards[whole].tolist() == pytest.approx(returns.tolist(), rel=0.01)
