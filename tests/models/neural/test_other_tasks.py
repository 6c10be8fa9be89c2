"""What carries over from one source to another, and what must not be learned by heart."""

from dataclasses import replace

import pytest
import torch

from mtrl.core.batches import Transitions
from mtrl.core.box import Box
from mtrl.core.seeding import seeded_globally, stream
from mtrl.core.simulator import Spec
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.family import fit_model_and_prior
from mtrl.models.neural.imitation import Imitated
from mtrl.models.neural.modules import default_module
from mtrl.models.neural.normalizer import Normalizer
from mtrl.models.neural.relabelling import sample_replay

STEPS = 20
LINE = Box((-1.0,), (1.0,), (1,))
SPEC = Spec((2,), num_actions=1, horizon=STEPS, box=LINE)
CONFIG = NeuralConfig(history=False, reward_width=32, reward_features=16, reward_rank=4)


def rows_of(places, props, rewards):
    """One episode of each task, through its `places [T, STEPS + 1]` and beside its `props [T]`."""
    states = torch.stack([places, props[:, None].expand_as(places)], 2)
    tasks = torch.arange(len(places)).repeat_interleave(STEPS)
    return Transitions(
        tasks=tasks,
        observations=states[:, :-1].flatten(0, 1),
        actions=places.diff(dim=1).reshape(-1, 1).double() / 2,
        rewards=rewards[:, 1:].flatten().double(),
        next_observations=states[:, 1:].flatten(0, 1),
        terminated=tasks < 0,
        num_tasks=len(places),
    )


def wandering(goals, props):
    places = 2 * torch.rand(len(goals), STEPS + 1, generator=stream(len(goals))) - 1
    return rows_of(places, props, -(places - goals[:, None]).square())


def fitted(rows, earlier=None, updates=150):
    with seeded_globally(0):
        earlier = earlier or default_module(SPEC, CONFIG, 0)
        return fit_model_and_prior(earlier, SPEC, rows, updates, CONFIG)[0]


GOALS = torch.linspace(-1, 1, 24)
SERIALS = torch.rand(24, generator=stream("serials"))


def test_a_number_that_only_names_the_source_does_not_change_a_new_tasks_vector():
    control = fitted(wandering(GOALS, SERIALS))
    assert control.model.ignored.tolist() == [False, True]
    first, second = (
        control.posterior(None)
        .condition(control.model.normalizer.batch(wandering(GOALS[3:4], torch.tensor([serial]))))
        .likeliest()
        for serial in (0.1, 0.9)
    )
    assert torch.equal(first, second)
    nearest = torch.cdist(control.prior.embed(first), control.prior.embed(control.prior.vectors))
    assert abs(int(nearest.argmin()) - 3) <= 1


@pytest.mark.parametrize(
    ("apart", "impacts", "predicts"), [(0, 5, True), (20, 0, True), (20, 5, False)]
)
def test_a_model_that_misses_impacts_imagines_nothing_for_tasks_far_apart(apart, impacts, predicts):
    generator, tasks = stream("impacts"), torch.arange(3).repeat_interleave(40)
    places = apart * tasks[:, None] + torch.rand(120, STEPS + 1, generator=generator)
    knocks = impacts * (torch.rand(places.shape, generator=generator) < 0.02).cumsum(1)
    rows = rows_of(places, 0.0 * tasks, -places.frac())
    rows.observations[:, 1] = knocks[:, :-1].flatten()
    rows.next_observations[:, 1] = knocks[:, 1:].flatten()
    rows = replace(rows, tasks=tasks.repeat_interleave(STEPS), num_tasks=3)
    assert fitted(rows).predicts == predicts


def knocked(goals):
    """Each task's prop drifts at its own speed, and is now and then knocked far off."""
    generator, tasks = stream("knocks"), torch.arange(len(goals)).repeat_interleave(40)
    places = 2 * torch.rand(len(tasks), STEPS + 1, generator=generator) - 1
    knocks = 5 * (torch.rand(places.shape, generator=generator) < 0.02)
    props = (knocks + 2 * tasks[:, None] - 1).cumsum(1).float()
    props -= props[:, :1].clone()
    rows = rows_of(places, 0.0 * tasks, -(places - goals[tasks, None]).square())
    rows.observations[:, 1] = props[:, :-1].flatten()
    rows.next_observations[:, 1] = props[:, 1:].flatten()
    return replace(rows, tasks=tasks.repeat_interleave(STEPS), num_tasks=len(goals))


def test_a_step_with_impacts_gets_other_goals_and_keeps_its_dynamics():
    rows = knocked(torch.tensor([-1.0, 1.0]))
    control = fitted(rows)
    assert control.prior.varies[1]
    assert not control.predicts
    config = CONFIG.with_values(relabel_share=1.0, relabel_jitter=0.0, blend_share=1e-9)
    normalizer, vectors = control.model.normalizer, control.prior.vectors
    data = normalizer.batch(rows[:1])
    with seeded_globally(0):
        replay = sample_replay(replace(control, config=config), vectors, data, 100)
    entered = normalizer.states(rows[:1].next_observations)
    torch.testing.assert_close(replay.next_states, entered.expand(100, -1))
    rewards = replay.rewards * normalizer.reward_std + normalizer.reward_mean
    place = float(rows.next_observations[0, 0])
    expected = [-((place - goal) ** 2) for goal in (-1, 1)]
    assert [*map(float, rewards.aminmax())] == pytest.approx(sorted(expected), abs=0.5)


def test_steps_with_impacts_are_not_relabelled_if_the_tasks_share_their_goal():
    control = fitted(knocked(torch.zeros(2)))
    assert control.prior.varies[1]
    assert not control.relabels


@pytest.mark.parametrize(
    "props", [GOALS, (SERIALS > 0.5).float()], ids=["a visible goal", "a flag that many share"]
)
def test_the_model_sees_a_constant_that_is_no_mere_name(props):
    assert not fitted(wandering(GOALS, props)).model.ignored.any()


def test_too_few_sources_cannot_show_that_a_constant_means_nothing():
    assert not fitted(wandering(GOALS[:4], SERIALS[:4]), updates=1).model.ignored.any()


def test_a_name_that_later_tells_of_the_rewards_is_seen_from_then_on():
    goals = GOALS[SERIALS.argsort().argsort()]
    first = fitted(wandering(GOALS, SERIALS))
    assert not fitted(wandering(goals, SERIALS), first).model.ignored.any()
    assert first.model.ignored.any()


def test_a_number_that_rarely_leaves_its_rest_does_not_drown_the_others():
    generator = stream(0)
    places = 1e-3 * torch.randn(500, STEPS + 1, generator=generator)
    places[0] = torch.linspace(0, 1, STEPS + 1).square()
    rows = rows_of(places, torch.randn(500, generator=generator), places)
    normalizer = Normalizer(LINE, (2,))
    normalizer.fit(rows)
    states = normalizer.states(rows.observations)
    assert 5 < states[:, 0].max() < 15
    assert states[:, 1].std() == pytest.approx(1, rel=0.01)


def test_a_users_module_gets_no_empty_batch_where_no_step_serves_another_task():
    rows = wandering(torch.tensor([-5.0, 5.0]), torch.zeros(2))
    control, sizes = fitted(rows), []
    control.model.representation.register_forward_pre_hook(lambda _, x: sizes.append(len(x[0])))
    data, imitated = control.model.normalizer.batch(rows), Imitated.of(rows, rows.tasks == 0, SPEC)
    with seeded_globally(0):
        for _ in range(20):
            sample_replay(control, control.prior.vectors, data, 4, imitated=imitated)
    assert min(sizes) > 0


@pytest.mark.parametrize("sparse", [False, True], ids=["shared first half", "sparse"])
def test_a_demonstration_is_imitated_for_another_task_only_where_it_serves_that_too(sparse):
    """Each task's path is the same up to 0, where it turns to 1 or to −1."""
    sides = torch.tensor([1.0, -1.0]).repeat(4)[:, None]
    times = torch.linspace(-1, 1, STEPS + 1)
    places = times.clamp(min=0) * sides.roll(1, 0).where(torch.arange(8)[:, None] > 3, sides)
    rewards = (places * sides > 0.75).float() if sparse else 2 * times + places * sides / 2
    rows = rows_of(places, torch.zeros(8), rewards)
    rows.observations[:, 1], rows.next_observations[:, 1] = (
        times[:-1].repeat(8),
        times[1:].repeat(8),
    )
    control = fitted(rows, updates=300)
    config = CONFIG.with_values(relabel_share=1.0, relabel_jitter=0.0, blend_share=1e-9)
    control = replace(control, config=config)
    data, vectors = control.model.normalizer.batch(rows), control.prior.vectors
    imitated = Imitated.of(rows, rows.tasks == 0, SPEC)
    with seeded_globally(0):
        replay = sample_replay(control, vectors, data, 4000, imitated=imitated)
    cloned = replay.cloned > 0
    others = torch.cdist(replay.embeddings, control.prior.embed(vectors)).argmin(1) % 2 == 1
    lent = replay.states[cloned & others]
    assert (cloned & ~others).sum() > 500
    if sparse:
        assert not len(lent)
    else:
        assert len(lent) > 300
        assert lent[:, 0].max() < data.states[:, 0].max() / 2
