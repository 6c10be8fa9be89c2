"""A user's loss, the bonus for new states, the replay's memory, and a target's own learning."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import mtrl
from mtrl.core.experience import RandomActor, transitions_of
from mtrl.core.seeding import stream
from mtrl.fitters import Gradient
from mtrl.models import NeuralModel
from mtrl.models.neural.aids import novelty_bonus, returns_to_end
from mtrl.models.neural.belief import NeuralBelief
from mtrl.models.neural.collection import Quota
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.prior_fitting import _beyond_chance, _error_ratios, varying_dynamics
from tests.fixtures.drifters import HORIZON, Corridor, Pictured, Puck, Smooth, loss_of
from tests.models.neural.test_actions import SMALL, encoder_for, learn, learned, solve


class Robust(nn.Module):
    """It has a parameter of its own, whose best value is 1."""

    def __init__(self):
        super().__init__()
        self.level = nn.Parameter(torch.zeros(()))

    def forward(self, network, heads, batch):
        assert batch.next_observations.shape == batch.observations.shape
        fitted = batch.predict(network(batch.observations), heads)
        huber = nn.functional.huber_loss(fitted, batch.labels)
        return {"huber": huber, "level": (self.level - 1).square()}


@pytest.mark.parametrize("family", [Puck, Smooth, Pictured])
@pytest.mark.slow
def test_a_users_loss_trains_the_model_and_its_own_parameters(family):
    model, rounds = NeuralModel(**SMALL), []
    module = mtrl.representations.ActionMLP((1,), 1, 8) if family is Smooth else encoder_for(family)
    trainer = mtrl.Trainer(module, Gradient(loss=Robust()), model=model)
    knowledge = trainer.fit(
        mtrl.LiveTasks(family, range(6), HORIZON), 240, on_progress=rounds.append
    )
    levels = [float(each.loss_state["level"]) for each in rounds]
    assert 0 < levels[0] < levels[-1]
    assert any(tag.endswith("huber") for tag in rounds[-1].figures)
    assert loss_of(solve(knowledge, family, 11).policy, family(11)) < 1.5


def test_the_heads_that_a_loss_gets_give_the_models_own_predictions():
    control = learned(Puck).priors["neural"].control
    model, vectors = control.model, control.prior.vectors[:5]
    task = mtrl.LiveTasks(Puck, [0], 5)
    rows = transitions_of([task.episode(0, (0,), RandomActor(task.spec, 0))])
    batch = model.normalizer.batch(rows)
    features = model.all_features(batch, model.representation(batch.states))
    predicted = torch.bmm(features[:, None], model.heads(vectors))[:, 0]
    assert torch.allclose(predicted, model(batch, vectors), atol=1e-4)


def test_a_fitter_with_more_than_a_loss_is_refused():
    trainer = mtrl.Trainer(encoder_for(Puck), Gradient(steps=5, loss=Robust()), model="neural")
    with pytest.raises(mtrl.InputError, match="fitter was set"):
        trainer.fit(mtrl.LiveTasks(Puck, range(2), HORIZON), 12)


def test_the_bonus_counts_visits_by_task_and_fades_with_finds():
    tasks = torch.tensor([0] * 5 + [1] * 5 + [2] * 5)
    states = torch.randn(2, 6, generator=stream("states"))[[0, 0, 0, 0, 1] * 3]
    rewards = torch.zeros(15)
    rewards[[9, 13, 14]] = 3.0
    config = NeuralConfig(novelty_bonus=1.0, novelty_share=2.0)
    bonus = novelty_bonus(tasks, states, rewards, 5, 0.9, config).view(3, 5)
    by_visits = 0.3 * torch.tensor([0.5, 0.5, 0.5, 0.5, 1])
    assert torch.allclose(bonus, torch.tensor([[1], [0.5], [0]]) * by_visits)
    dense = torch.rand(15, generator=stream("dense"))
    assert novelty_bonus(tasks, states, dense, 5, 0.9, NeuralConfig()) is None


def test_only_an_episode_that_terminated_shows_a_return():
    rewards = torch.tensor([1.0, 2, 4, 8, 16, 32, 64])
    terminated = torch.tensor([1, 0, 0, 1, 0, 0, 1]).bool()
    continued = torch.tensor([0, 1, 1, 0, 0, 1, 0]).bool()
    floors = returns_to_end(rewards, terminated, continued, 0.5)
    assert floors.tolist() == [1, 6, 8, 8, -np.inf, 64, 64]


@pytest.mark.slow
def test_the_bonus_finds_a_reward_that_random_actions_miss():
    def value(bonus):
        settings = SMALL | {"novelty_bonus": bonus, "train_interval": 50, "max_rounds": 6}
        sources = mtrl.LiveTasks(Corridor, range(2), 14)
        policy = mtrl.explore(sources, 1000, model=NeuralModel(**settings)).source_policy(0)
        cells = np.eye(Corridor.LENGTH + 1)[:-1]
        return policy.act(cells).tolist() == Corridor(0).onward.tolist()

    assert value(2.0)
    assert not value(0.0)


class Gamble(gymnasium.Env):
    """The first action takes 1 for sure, or 10 one time in five and else −3, eight steps on."""

    observation_space = gymnasium.spaces.Box(0, 9, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, task):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(2, np.float32)
        return self.state, {}

    def step(self, action):
        time, risky = self.state[0] + 1, self.state[1] if self.state[0] else action
        self.state = np.float32([time, risky])
        prize = (10 if self.np_random.random() < 0.2 else -3) if risky else 1
        return self.state, prize * (time == 8), bool(time == 8), False, {}


@pytest.mark.slow
def test_the_optimism_of_exploring_leaves_no_taste_for_gambles():
    model = NeuralModel(**SMALL | {"q_update_ratio": 0.4, "polyak_tau": 0.1})
    policy = mtrl.explore(mtrl.LiveTasks(Gamble, range(2), 8), 2000, model=model).source_policy(0)
    safe, risky = policy.q_values(np.zeros((1, 2)))[0]
    assert 0 < safe < 2
    assert risky < safe


@pytest.mark.slow
def test_the_replay_keeps_within_its_memory_and_every_step_is_counted():
    frame, rounds = np.prod(Pictured.observation_space.shape), []
    model = NeuralModel(**SMALL, replay_memory=2 * frame * 6 * 120 / 2**30)
    sources = mtrl.LiveTasks(Pictured, range(6), HORIZON)
    knowledge = mtrl.explore(sources, 240, model=model, on_progress=rounds.append)
    kept = rounds[-1].collected
    assert kept.rows.observations.dtype == torch.uint8
    assert kept.rows.tasks.bincount().max() <= 120
    assert kept.steps == sources.queries == [240] * 6
    assert loss_of(solve(knowledge, Pictured, 11).policy, Pictured(11)) < 1.5
    with pytest.raises(mtrl.InputError, match="does not hold one episode of each source"):
        learn(Pictured, replay_memory=1e-6)


class Outward(Puck):
    """It moves as the sources do, but is paid for being at 1."""

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, -abs(self.place - 1), *rest


@pytest.mark.slow
def test_an_unlike_target_improves_with_its_episodes_and_keeps_up_with_scratch():
    def last_returns(prior):
        target = mtrl.LiveTasks(Outward, [10], HORIZON, purpose="target")
        method = mtrl.methods.Online(prior=prior)
        return mtrl.transfer(learned(Puck), target, 14, method)[0].returns

    learning, scratch = last_returns(True), last_returns(False)
    assert np.mean(learning[-6:]) > learning[0] + 2
    assert np.mean(learning[-6:]) > np.mean(scratch[-6:]) - 0.5


class Far(Puck):
    """The sources' model explains it, but it starts where no return like theirs can be had."""

    def reset(self, **arguments):
        super().reset(**arguments)
        self.place = 1.7
        return self.seen(), {}


def test_returns_below_the_worst_sources_start_fine_tuning_which_cannot_make_the_policy_worse():
    knowledge = learned(Puck)
    control = replace(knowledge.priors["neural"].control, poor_return=-6.0, poor_streak=1)
    # The model's errors never start it here, and it learns nothing but noise.
    config = control.config.with_values(ood_ratio=1e9, exploration_rate=0.99, td_lr=1.0)
    flags = {}
    for family in (Puck, Far):
        belief = NeuralBelief(knowledge.spec, control, config)
        target = mtrl.LiveTasks(family, [10], HORIZON, purpose="target")
        flags[family] = [belief.fine_tuning for _ in target.returns(0, belief, 4)]
    assert flags == {Puck: [False] * 4, Far: [False, True, True, True]}
    assert loss_of(belief.plan().for_users_of(knowledge.layout), Puck(10)) < 1.5
    # Nor is a policy handed on that has been tuned and never played.
    belief = NeuralBelief(knowledge.spec, control, config)
    for _ in target.returns(0, belief, 2):
        untried = belief.plan()
    assert belief.fine_tuning
    assert loss_of(untried.for_users_of(knowledge.layout), Puck(10)) < 1.5


class Branch(Corridor):
    """A corridor of four cells. That of task 9 has the other action in the second and the third."""

    LENGTH = 4
    observation_space = gymnasium.spaces.Box(0, 1, (LENGTH + 1,))

    def __init__(self, task):
        self.onward = [0, 0, 1, 1] if task == 9 else [0, 1, 0, 1]


@pytest.mark.slow
def test_a_way_that_a_targets_own_steps_have_shown_is_kept_after_it_has_paid():
    model = NeuralModel(**SMALL, history=False)
    knowledge = mtrl.explore(mtrl.LiveTasks(Branch, range(2), 20), 300, model=model)
    control = replace(knowledge.priors["neural"].control, poor_return=0.5, poor_streak=1)
    # Fine-tuning neither learns nor strays.
    config = control.config.with_values(td_lr=1e-9, exploration_rate=1e-6, min_fine_tune_updates=1)
    belief = NeuralBelief(knowledge.spec, control, config)
    returns = [*mtrl.LiveTasks(Branch, [9], 20, purpose="target").returns(0, belief, 10)]
    assert (returns[0], returns[-4:]) == (0, [1] * 4)
    # Its policy keeps the way too, whether or not the tuning has proved itself.
    for belief._untuned_episodes in (2, 10):
        policy = belief.plan().for_users_of(knowledge.layout)
        assert policy.act(np.eye(5)[:4], 1).tolist() == Branch(9).onward


def test_a_streak_that_the_sources_have_too_starts_no_fine_tuning():
    knowledge = learned(Puck)
    control = replace(knowledge.priors["neural"].control, poor_return=-6.0, poor_streak=2)
    belief = NeuralBelief(knowledge.spec, control, control.config.with_values(ood_ratio=1e9))
    target = mtrl.LiveTasks(Far, [10], HORIZON, purpose="target")
    assert [belief.fine_tuning for _ in target.returns(0, belief, 4)] == [False] * 3 + [True]


@pytest.mark.slow
def test_the_model_of_one_hot_cells_predicts_that_they_move():
    model = NeuralModel(**SMALL, history=False)
    knowledge = mtrl.explore(mtrl.LiveTasks(Branch, range(2), 20), 300, model=model)
    control = knowledge.priors["neural"].control
    cells, onward = torch.eye(5)[:3], torch.eye(2)[Branch(0).onward[:3]]
    deltas = control.model.deltas(control.model.encode(cells, onward), control.prior.vectors[:1])
    assert control.model.student_degrees == 0
    assert control.model.normalizer.next_states(cells, deltas).argmax(1).tolist() == [1, 2, 3]


def test_a_few_large_errors_make_no_output_vary_but_a_steady_difference_does():
    config, errors = NeuralConfig(), torch.randn(2, 400, 200, generator=stream("errors"))
    squares = errors.square() * (1 + 100 * (torch.rand(2, 400, 200, generator=stream(0)) < 0.01))
    squares[1, :, 0] = squares[0, :, 0] + 1
    by_ratio = _error_ratios(squares, config) > config.variation_ratio
    found = by_ratio & _beyond_chance(squares, config)
    assert by_ratio[1:].sum() > 40
    assert found[0]
    assert found[1:].sum() < 8


@pytest.mark.parametrize(
    ("outputs", "differing", "ratio", "found"),
    [(100, 1, 2.0, 0), (100, 1, 9.0, 1), (100, 10, 2.0, 10), (10, 1, 2.0, 1)],
)
def test_a_slight_difference_in_one_of_many_outputs_is_chance(outputs, differing, ratio, found):
    squares = torch.randn(400, outputs, generator=stream("errors")).square().repeat(2, 1, 1)
    squares[1, :, :differing] *= ratio
    varies = varying_dynamics(squares, NeuralConfig(), degrees=4.0)
    assert varies.nonzero()[:, 0].tolist() == [*range(found)]


@pytest.mark.slow
def test_early_episodes_of_continuous_actions_are_short_and_later_ones_whole():
    lengths = []

    class Timed(gymnasium.Wrapper):
        def reset(self, **arguments):
            self.place = len(lengths)
            lengths.append(0)
            return super().reset(**arguments)

        def step(self, action):
            lengths[self.place] += 1
            seen, _, *rest = super().step(action)
            return seen, 0.0, *rest  # A reward that never moves does not settle.

    model = NeuralModel(min_updates=1, td_update_ratio=0, max_td_update_ratio=0, max_rounds=6)
    sources = mtrl.LiveTasks(lambda task: Timed(mtrl.envs.pendulum(task)), range(2), 200)
    mtrl.explore(sources, 1200, model=model)
    played = [each for each in lengths if each]
    assert played[:2] == [200, 200]
    assert 50 in played[2:6]
    assert 50 not in played[-6:-2]
    assert sum(played) == 2400


def test_a_source_with_long_episodes_keeps_steps_for_the_later_rounds():
    lengths, counts = [40, 10, 10, 10], [0] * 4
    for share in range(200, 1000, 200):
        quota = Quota(0, 1000, share)
        while due := quota.due(counts, horizon=40):
            counts = [count + lengths[task] * (task in due) for task, count in enumerate(counts)]
        assert share <= sum(counts) / 4 <= max(counts) < share + 80
