"""A task whose rewards are still faint is learned beside others that pay far more."""

from dataclasses import replace

import pytest
import torch

from mtrl.core.seeding import seeded_globally, stream
from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.temporal_difference import ReplayBatch
from mtrl.models.neural.training import learner_of
from mtrl.runs import archive
from tests.models.neural.test_other_tasks import STEPS, fitted, rows_of

CONFIG = NeuralConfig(actor_critic_width=32, polyak_tau=0.2)
DISCOUNT, ROWS = 0.5, 64


def networks_with(root):
    with seeded_globally(0):
        networks = ActorCritic(3, 1, DISCOUNT, CONFIG, root=root)
        networks.reset_parameters()
    return networks


@pytest.mark.parametrize("seed", range(5))
def test_a_root_keeps_the_order_of_values_and_their_worth_in_any_units(seed):
    zero, offset, *logs = torch.randn(4, generator=stream(seed)).tolist()
    spread, factor = (10**each for each in logs)
    values = (30 * torch.randn(50, generator=stream(seed, 1)).double() ** 3).sort().values
    networks = networks_with((zero, spread))
    outputs = networks.compress(values)
    assert (outputs.diff() > 0).all()
    torch.testing.assert_close(networks.expand(outputs), values)
    seen = torch.randn(7, 1, generator=stream(seed, 2)), torch.ones(1, 2)
    before = networks.value(*seen)
    networks.change_units(factor, offset)
    torch.testing.assert_close(networks.value(*seen), factor * before + offset / (1 - DISCOUNT))


def trained(root, sizes):
    """On two tasks that pay their size times 1 − (u − best)² / 3, whose best u are ∓0.5."""
    learner, updates = learner_of(networks_with(root), CONFIG), 1500
    with seeded_globally(1):
        for update in range(updates):
            tasks, actions = torch.randint(2, [ROWS]), 2 * torch.rand(ROWS, 1) - 1
            rewards = sizes[tasks] * (1 - (actions[:, 0] - tasks + 0.5).square() / 3)
            states, entered = torch.randn(2, ROWS, 1)
            ones = torch.ones(ROWS)
            columns = (torch.eye(2)[tasks], actions, rewards, entered, ones, -ones / 0, 0 * ones)
            learner.update(ReplayBatch(states, *columns), 1 - update / updates)
    seen = torch.zeros(2, 1), torch.eye(2)
    with torch.no_grad():
        return learner.networks.act(*seen)[:, 0], learner.networks.value(*seen)


@pytest.mark.slow
def test_rooted_critics_find_the_values_and_the_best_actions_of_both():
    sizes = torch.tensor([0.02, 10.0])
    actions, values = trained((0.0, 1.0), sizes)
    torch.testing.assert_close(values, sizes / (1 - DISCOUNT), rtol=0.2, atol=0)
    torch.testing.assert_close(actions, torch.tensor([-0.5, 0.5]), rtol=0, atol=0.25)


@pytest.mark.parametrize(
    ("apart", "size", "rooted"), [(20, 0.03, True), (20, 0.5, False), (0, 0.03, False)]
)
def test_only_a_faint_task_among_tasks_far_apart_brings_the_root(apart, size, rooted, tmp_path):
    tasks = torch.arange(3).repeat_interleave(40)
    places = apart * tasks[:, None] + torch.rand(120, STEPS + 1, generator=stream("faint"))
    rows = rows_of(places, 0.0 * tasks, torch.tensor([1, 1, size])[tasks, None] * places.frac())
    rows = replace(rows, tasks=tasks.repeat_interleave(STEPS), num_tasks=3)
    control = fitted(rows, updates=2)
    assert (control.actor_critic.root is not None) == rooted
    # The root holds a ratio of 33, which otherwise needs a scale.
    later = fitted(replace(rows, rewards=3 * rows.rewards), control, updates=2)
    assert (later.reward_scales is None) == (rooted or size == 0.5)
    if rooted:
        archive.save(tmp_path / "critics", later.actor_critic)
        loaded = archive.load(tmp_path / "critics", torch.nn.Identity)
        nothing = later.model.normalizer.raw_values(
            loaded.expand(torch.zeros(1)) / (1 - loaded.discount) ** 0.5, loaded.discount
        )
        assert float(nothing) == pytest.approx(0, abs=1e-4)
