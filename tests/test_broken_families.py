"""The families that break a verdict's assumptions have exact values, and their breaks matter."""

from dataclasses import replace

import numpy as np
import pytest

from mtrl.envs import check_env
from tests.benchmarks.broken_families import FAMILIES, SOURCE_STEPS
from tests.benchmarks.hidden_tasks import Instance, LiveEnv, Queried

EPISODES = 300


def play_live(instance, task, chances, rng):
    env, steps, total = LiveEnv(instance, task), instance.steps[task], 0
    env.reset(seed=int(rng.integers(2**32)))
    for level in chances:
        total += env.step(rng.multinomial(1, level[env._state]).argmax())[1]
    instance.steps[task] = steps  # The exact values are of one moment.
    return total


def play_queried(simulator, task, chances, rng):
    state, total = simulator.start(task, rng), 0
    for level in chances:
        action = rng.multinomial(1, level[state]).argmax()
        state, reward, _ = simulator.transition(task, state, action, rng)
        total += reward
    return total


def spent(name, broken):
    """The family once its first target has used its budget, and that target."""
    family = FAMILIES[name]
    instance = Instance(family, seed=0, broken=broken)
    instance.steps[family.sources] = family.budget * family.horizon
    return instance, family.sources


@pytest.mark.parametrize("broken", [True, False], ids=["broken", "twin"])
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow
def test_a_target_s_exact_values_match_its_rollouts(name, broken):
    instance, task = spent(name, broken)
    tables, rng = instance.tables(task), np.random.default_rng(0)
    np.testing.assert_allclose(tables.moves.sum(2), 1)
    play, served = play_live, instance
    if not instance.family.live:
        play, served = play_queried, Queried(instance, targets=1)
        check_env(served)
    one_hot = np.eye(tables.rewards.shape[1])
    best = tables.plan(instance.family.horizon)
    arbitrary = rng.integers(len(one_hot), size=best.shape)
    policies = [one_hot[best], np.full_like(one_hot[best], 1 / len(one_hot)), one_hot[arbitrary]]
    optimal, random, other = values = [tables.value(chances) for chances in policies]
    returns = np.array(
        [[play(served, task, chances, rng) for _ in range(EPISODES)] for chances in policies]
    )
    np.testing.assert_array_less(abs(returns.mean(1) - values), 4 * returns.std(1) / EPISODES**0.5)
    assert optimal > max(random, other)
    assert tables.gap(arbitrary) == pytest.approx((optimal - other) / (optimal - random))


def believe(name, instance, task):
    """The target's tables as one who trusts the broken assumption would hold them."""
    tables = instance.tables(task)
    match name:
        case "press" | "trolley":  # States that look alike are averaged.
            shown = tables.shown.reshape(len(tables.start), -1)
            alike = (shown[:, None] == shown).all(2)
            weights = alike / alike.sum(1, keepdims=True)
            moves = np.einsum("st,tau->sau", weights, tables.moves)
            return replace(tables, moves=moves, rewards=weights @ tables.rewards)
        case "alarms" | "reactor":  # Half of the states, or those beyond the sampler's, pay 0.
            seen = np.arange(len(tables.start)) < (tables.sampled or len(tables.start) / 2)
            return replace(tables, rewards=tables.rewards * seen[:, None])
    return Instance(instance.family, instance.seed, broken=False).tables(task)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_plan_that_trusts_the_broken_assumption_is_not_good(name):
    instance, task = spent(name, broken=True)
    actions = believe(name, instance, task).plan(instance.family.horizon)
    assert instance.tables(task).gap(actions) > 0.1


@pytest.mark.parametrize(("name", "task"), [("lathe", 16), ("season", 0)])
@pytest.mark.parametrize("broken", [True, False], ids=["broken", "twin"])
def test_steps_make_only_a_broken_family_drift(name, task, broken):
    instance = Instance(FAMILIES[name], seed=0, broken=broken)
    env, before = LiveEnv(instance, task), instance.tables(task).rewards
    env.reset(seed=0)
    for _ in range(SOURCE_STEPS):
        env.step(0)
    assert (abs(instance.tables(task).rewards - before).max() > 0.5) == broken
