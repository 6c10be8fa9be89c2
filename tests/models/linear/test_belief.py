"""The public belief, on a small family whose true models are known."""

from dataclasses import replace

import pytest
import torch

from mtrl import InputError, Tasks, Trainer
from mtrl.core.seeding import seeded_globally, stream
from mtrl.envs import LinearMDP
from mtrl.methods import Bayes, query_targets
from mtrl.representations import Linear
from mtrl.samplers import Uniform

SOURCES, TARGETS, STATES = 60, 20, 10
ENV = LinearMDP(SOURCES, TARGETS, input_dim=4 * STATES, dim=3, horizon=3)
HIDDEN, ACTIONS = ENV.spec.actions.pairs(STATES, ENV.device)
PAIRS = (torch.eye(STATES)[HIDDEN], ACTIONS)


@pytest.fixture(scope="module")
def knowledge():
    with seeded_globally(0):
        trainer = Trainer(Linear((STATES,), 4, dim=3, blocks=False), sweeps=2)
    return trainer.fit(Tasks(ENV, range(SOURCES)), 400)


@pytest.fixture(scope="module")
def answers(knowledge):
    """400 random transitions of each target."""
    targets = Tasks(ENV, range(SOURCES, ENV.num_tasks), purpose="target")
    logs = [data.transitions(1) for data in query_targets(knowledge, targets, 400, Uniform())]
    return [rows[torch.randperm(400, generator=stream(task))] for task, rows in enumerate(logs)]


@pytest.fixture(scope="module")
def prior(knowledge):
    return Bayes().belief(knowledge, torch.eye(STATES))


@pytest.fixture(scope="module", params=[True, False], ids=["sources", "no sources"])
def belief(request, knowledge):
    return Bayes(prior=request.param).belief(knowledge, torch.eye(STATES))


def truth(belief, target):
    """The outputs `[S·A, 2 + J]` of a target's own model."""
    tables, probes = ENV.tables(SOURCES + target, 1), belief.probes(torch.eye(STATES))
    outcomes = torch.stack([tables.rewards, tables.terminated.double()], dim=-1)
    outputs = torch.cat([outcomes, probes[tables.next_states]], dim=-1)
    return (tables.probabilities[..., None] * outputs).sum(2).flatten(0, 1)


def assert_same(actual, expected):
    assert actual.log_evidence == pytest.approx(expected.log_evidence, abs=1e-3)
    torch.testing.assert_close(actual.mean(*PAIRS), expected.mean(*PAIRS), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(
        actual.variance(*PAIRS), expected.variance(*PAIRS), atol=1e-7, rtol=1e-3
    )


@pytest.mark.parametrize("count", [9, 200])
def test_the_order_and_the_batching_of_rows_change_nothing(belief, answers, count):
    rows, actual = answers[0][:count], belief
    for index in torch.randperm(count, generator=stream("order")).tensor_split([1, 1, 3, 7]):
        actual = actual.condition(rows[index])
    assert_same(actual, belief.condition(rows))


def test_conditioning_leaves_the_earlier_belief_as_it_was(belief, answers):
    first = belief.condition(answers[0][:5])
    first.condition(answers[1])
    assert_same(first, belief.condition(answers[0][:5]))


@pytest.mark.parametrize("count", [6, 100])
def test_samples_have_the_mean_and_the_variance(belief, answers, count):
    after = belief.condition(answers[0][:count])
    drawn = after.sample(*PAIRS, count=6000, generator=stream("draws"))
    mean, deviation = after.mean(*PAIRS), after.variance(*PAIRS).sqrt()
    assert drawn.shape == (6000, *mean.shape)
    assert ((drawn.mean(0) - mean).abs() <= 0.07 * deviation).all()
    assert float((drawn.std(0) / deviation).mean()) == pytest.approx(1, abs=0.03)
    assert float((drawn.std(0) / deviation)[:, 0].mean()) == pytest.approx(1, abs=0.05)


def test_the_generator_decides_the_samples(prior):
    first, again, other = (prior.sample(*PAIRS, generator=stream(seed)) for seed in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_more_data_brings_the_mean_closer_to_the_true_model(belief, answers):
    def errors(count):
        means = (belief.condition(rows[:count]).mean(*PAIRS) for rows in answers[:3])
        squares = sum((mean - truth(belief, task)).square() for task, mean in enumerate(means))
        return torch.stack([squares[:, 0].mean(), squares[:, 2:].mean()])

    assert (errors(400) < errors(10) / 3).all()


def test_no_data_has_an_evidence_of_one(belief):
    assert belief.log_evidence == pytest.approx(0, abs=1e-6)


def test_the_evidence_prefers_a_tasks_own_answers_to_shuffled_ones(belief, answers):
    for rows in (each[:100] for each in answers[:3]):
        shuffled = replace(rows, rewards=rows.rewards.roll(1))
        assert belief.condition(rows).log_evidence > belief.condition(shuffled).log_evidence + 10


def test_one_more_row_multiplies_the_evidence_by_its_predictive_density(prior, answers):
    before, row = prior.condition(answers[0][:200]), answers[0][200:201]
    mean = before.mean(row.observations, row.actions, row.next_observations)[0, 0]
    rewards = mean + torch.linspace(-0.3, 0.4, 29, dtype=torch.float64)
    logs = [before.condition(replace(row, rewards=each[None])).log_evidence for each in rewards]
    density = rewards.new_tensor(logs).softmax(0)
    assert float(density @ rewards) == pytest.approx(float(mean), abs=0.005)
    # The noise is uniform in [−σ, σ], and little else is unknown after 200 rows.
    deviation = (density @ (rewards - mean).square()).sqrt()
    assert float(deviation) == pytest.approx(ENV.reward_noise / 3**0.5, rel=0.25)


@pytest.mark.parametrize("count", [0, 10, 100])
@pytest.mark.slow
def test_intervals_of_80_percent_roughly_hold_on_held_out_tasks(prior, answers, count):
    inside = []
    for target, rows in enumerate(answers):
        after = prior.condition(rows[:count])
        error = after.mean(*PAIRS) - truth(after, target)
        inside.append(error.abs() < 1.282 * after.variance(*PAIRS).sqrt())
    shares = torch.cat(inside).double().mean(0)
    assert 0.6 < shares[0] < 0.95
    assert 0.6 < shares[2:].mean() < 0.95


def test_arrays_serve_as_well_as_tensors(prior):
    observations, actions = PAIRS
    actual = prior.mean(observations.double().numpy(), actions.tolist())
    assert torch.equal(actual, prior.mean(*PAIRS))


@pytest.mark.parametrize("query", ["mean", "variance", "sample"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.eye(7), ACTIONS[:7]), r"shape \[7, 7\].*\[B, 10\]"),
        ((torch.ones(10), ACTIONS[:1]), r"shape \[10\].*\[B, 10\]"),
        ((torch.eye(10) / 0, ACTIONS[:10]), "NaN"),
        ((torch.eye(10), ACTIONS[:9]), "10 whole numbers from 0 to 3"),
        ((torch.eye(10), ACTIONS[:10] + 1), "10 whole numbers from 0 to 3"),
        ((torch.eye(10), ACTIONS[:10] - 1), "10 whole numbers from 0 to 3"),
        ((torch.eye(10), ACTIONS[:10] / 2), "10 whole numbers from 0 to 3"),
        ((torch.eye(10), ACTIONS[:10], torch.eye(10)[:9]), "9 next observations for 10"),
    ],
)
def test_wrong_pairs_are_refused(prior, query, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(prior, query)(*arguments)


def test_wrong_transitions_are_refused(prior, answers):
    rows = answers[0][:10]
    for changes, message in [
        ({"next_observations": rows.next_observations[:, :7]}, r"\[B, 10\]"),
        ({"actions": rows.actions + 4}, "from 0 to 3"),
        ({"rewards": rows.rewards / 0}, "NaN or infinity"),
        ({"tasks": torch.arange(10), "num_tasks": 10}, "one task"),
    ]:
        with pytest.raises(InputError, match=message):
            prior.condition(replace(rows, **changes))


def test_typical_observations_of_another_shape_are_refused(knowledge):
    with pytest.raises(InputError, match=r"\[B, 10\]"):
        Bayes().belief(knowledge, torch.eye(7))
