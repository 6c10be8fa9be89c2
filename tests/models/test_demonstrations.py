"""A controller and logs start the learning of live sources, whether they are good or not."""

from collections import Counter

import numpy as np
import pytest
import torch

import mtrl
from mtrl.core.batches import Transitions
from mtrl.core.simulator import Spec
from mtrl.models import NeuralModel, TabularModel
from mtrl.models.neural import live_rounds
from mtrl.models.neural.imitation import Imitated, worth_imitating
from mtrl.models.neural.sac import SoftActorCritic
from tests.fixtures.drifters import HORIZON, Corridor, Puck, Smooth, loss_of
from tests.models.neural.test_actions import SMALL

LONG = 15
OWN, SHOWN, AIMLESS = range(3)
TWO_STEPS = Spec((1,), num_actions=2, horizon=2)


def guide(task):
    onward = Corridor(task).onward
    return lambda observation: onward[observation.argmax()]


def log_of(make, controller, tasks, horizon, episodes):
    """The columns of a log. `tasks` maps each task's number to what the log calls it."""
    rows = []
    for task, name in tasks.items():
        for episode in range(episodes):
            env, act = make(task), controller(task)
            seen, _ = env.reset(seed=episode)
            for _ in range(horizon):
                following, reward, ended, *_ = env.step(action := act(seen))
                rows.append((name, f"{task}/{episode}", seen, action, reward, following, ended))
                seen = following
                if ended:
                    break
    names = "task episode observation action reward next_observation terminated"
    return dict(zip(names.split(), map(np.array, zip(*rows, strict=True)), strict=True))


NEAR = log_of(Corridor, guide, {0: 0}, LONG, 1)


def reaches_the_end(policy):
    env = Corridor(0)
    seen, _ = env.reset()
    for level in range(1, LONG + 1):
        seen, _, ended, *_ = env.step(int(policy.act(seen[None], level)[0]))
        if ended:
            return True
    return False


@pytest.mark.parametrize("model", [NeuralModel(**SMALL), TabularModel()], ids=["neural", "table"])
@pytest.mark.parametrize("given", ["controller", "logs", None])
@pytest.mark.slow
def test_a_reward_that_exploring_would_not_find_is_learned_from_them(model, given):
    shown = {"controller": guide, "logs": log_of(Corridor, guide, {0: "0", 1: "B"}, LONG, 1)}
    more = {given: shown[given]} if given else {}
    seed = 0 if given else 1  # On one seed in twenty, such as 0, the table guesses its way there.
    sources = mtrl.LiveTasks(Corridor, range(2), LONG, seed=seed, names=["a", "b"], **more)
    knowledge = mtrl.explore(sources, 30, model=model)
    assert sources.queries == [30, 30]
    assert reaches_the_end(knowledge.source_policy(1)) == bool(given)


@pytest.mark.parametrize("make", [Puck, Smooth])
@pytest.mark.slow
def test_a_controller_that_does_harm_is_left_behind(make):
    def flee(task):
        def act(seen):
            push = np.sign(seen) * Puck(task).sign
            return int(push[0]) if make is Puck else push

        return act

    sources = mtrl.LiveTasks(make, range(4), HORIZON, controller=flee)
    knowledge = mtrl.explore(sources, 240, model=NeuralModel(**SMALL))
    assert max(loss_of(knowledge.source_policy(task), make(task)) for task in range(4)) < 2


@pytest.mark.parametrize("taught", [True, False])
@pytest.mark.slow
def test_a_new_actor_learns_it_all_again_where_there_is_something_to_imitate(taught, monkeypatch):
    def home(task):
        return lambda seen: np.clip(-3 * seen * Puck(task).sign, -1, 1)

    restarts, restart = [], SoftActorCritic.restart_actor
    monkeypatch.setattr(live_rounds, "_RELEARNING", 200)
    monkeypatch.setattr(SoftActorCritic, "restart_actor", lambda s: restarts.append(restart(s)))
    sources = mtrl.LiveTasks(Smooth, range(4), HORIZON, controller=home if taught else None)
    knowledge = mtrl.explore(sources, 240, model=NeuralModel(**SMALL, annealing_share=1.0))
    assert len(restarts) == taught
    assert max(loss_of(knowledge.source_policy(task), Smooth(task)) for task in range(4)) < 2


@pytest.mark.slow
def test_a_controller_takes_its_share_of_the_steps_and_no_more():
    steps = Counter()

    def counted(task):
        return lambda seen: steps.update([task]) or 0

    sources = mtrl.LiveTasks(Puck, [3, 5], HORIZON, controller=counted)
    mtrl.explore(sources, 240, model=TabularModel())
    assert steps == {3: 36, 5: 36}
    assert sources.queries == [240, 240]


def rows_of(episodes):
    """Each is its task, the reward of its two steps, and its kind."""
    tasks, rewards, _ = torch.tensor(episodes).repeat_interleave(2, 0).T
    places = torch.tensor([0.0, 1.0] * len(episodes))[:, None]
    return Transitions(
        tasks=tasks,
        observations=places,
        actions=torch.zeros_like(tasks),
        rewards=rewards.double(),
        next_observations=places + 1,
        terminated=torch.zeros_like(tasks, dtype=torch.bool),
        num_tasks=3,
    )


def imitated(episodes, latest):
    """The places of those that are."""
    kinds = torch.tensor(episodes)[:, 2].repeat_interleave(2)
    chosen = worth_imitating(rows_of(episodes), kinds == SHOWN, kinds == OWN, TWO_STEPS, latest)
    return chosen[::2].nonzero()[:, 0].tolist()


def test_only_demonstrations_that_beat_their_own_tasks_latest_episodes_are_imitated():
    first = [(0, 5, OWN), (0, 1, OWN), (0, 2, SHOWN), (0, -1, SHOWN)]
    episodes = [*first, (1, 9, OWN), (1, 3, SHOWN), (2, -4, SHOWN)]
    assert imitated(episodes, latest=1) == [2, 6]
    assert imitated(episodes, latest=2) == [6]


@pytest.mark.parametrize(
    ("shown", "expected"),
    [(20, [0]), (100, [0]), (10, [0, 2, 4]), (6, [0, 2, 4]), (1, [])],
    ids=["better", "far better", "as good", "fair", "poor"],
)
def test_the_best_own_episodes_are_imitated_beside_fair_demonstrations(shown, expected):
    own = [(0, reward, OWN) for reward in (10, 4, 10)]
    assert imitated([(0, shown, SHOWN), (0, 0, AIMLESS), *own], latest=3) == expected


def test_aimless_episodes_that_happen_to_succeed_make_no_demonstration_poor():
    aimless = [(0, reward, AIMLESS) for reward in (0, 0, 10, 10, 10)]
    assert imitated([(0, 6, SHOWN), (0, 10, OWN), *aimless], latest=1) == [1, 4, 5, 6]


def test_a_fair_demonstration_is_left_behind_once_the_policy_is_better_reliably():
    first = [(0, 6, SHOWN), (0, 0, AIMLESS)]
    assert imitated([*first, *[(0, 8, OWN)] * 3], latest=3) == [2, 3, 4]
    assert imitated([*first, (0, 12, OWN), (0, 0, OWN), (0, 12, OWN)], latest=3) == [0, 2, 4]
    # Both spread alike, as their starts make them.
    starts = [(0, 10, SHOWN), (0, 2, SHOWN), (0, 0, AIMLESS), (0, 12, OWN), (0, 4, OWN)]
    assert imitated(starts, latest=3) == [0, 3]


def test_each_task_is_imitated_equally_often_however_many_rows_it_has():
    rows = rows_of([(0, 1, OWN)] * 3 + [(1, 1, OWN)] * 2 + [(2, 1, OWN)])
    chosen = torch.tensor([1, 1, 1, 0, 1, 0]).bool().repeat_interleave(2)
    found = Imitated.of(rows, chosen, TWO_STEPS)
    assert (found.firsts[2:5].tolist(), found.lasts[2:5].tolist()) == ([2, 2, 4], [3, 3, 5])
    assert found.weights[::2].tolist() == pytest.approx([1 / 6, 1 / 6, 1 / 6, 0, 1 / 2, 0])


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"names": ["a"]}, "names"),
        ({"names": ["a", "a"]}, "names"),
        ({"logs": log_of(Corridor, guide, {0: "c"}, LONG, 1)}, "task 'c', which is no source"),
        ({"logs": {k: v for k, v in NEAR.items() if k != "task"}}, "which source each row is from"),
        ({"logs": log_of(Puck, lambda task: lambda seen: 1, {0: 0}, 3, 1)}, "observation|obs"),
    ],
)
def test_what_does_not_fit_the_sources_is_refused_at_once(more, cause):
    with pytest.raises(mtrl.InputError, match=cause):
        mtrl.LiveTasks(Corridor, range(2), LONG, **more)
