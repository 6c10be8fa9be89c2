"""How users' envs are made, read and closed."""

import gc
import warnings

import gymnasium
import minigrid
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import ClipAction, TimeLimit, TransformObservation

import mtrl
from mtrl import Agent, InputError, LiveTasks
from mtrl.core.experience import RandomActor
from tests.fixtures import sliders
from tests.fixtures.live import Ring, best_return, play, unrehearsed

HORIZON = 8


def random_steps(tasks, task=0):
    return tasks.episode(task, (0,), RandomActor(tasks.spec, 0))


def shown_as(space, show):
    return lambda task: TransformObservation(Ring(task), show, space)


class Closing(Ring):
    closed = False

    def step(self, action):
        assert not self.closed
        return super().step(action)

    def close(self):
        self.closed = True


class SetsGoal(gymnasium.Wrapper):
    def __init__(self, env, task):
        super().__init__(env)
        self.task = task

    def reset(self, **keywords):
        self.unwrapped.goal = 1 + self.task % 5
        return self.env.reset(**keywords)


def test_an_observation_beyond_its_bounds_gets_one_note_and_is_used_as_it_is():
    make = shown_as(spaces.Box(0, 1, (2,)), lambda cell: np.float32([0, 2.5 + cell]))
    tasks = LiveTasks(make, range(2), HORIZON)
    with pytest.warns(UserWarning, match=r"obs\[1\] is 2.5, above .* bound of 1") as notes:
        steps = random_steps(tasks) + random_steps(tasks, 1)
    assert (len(notes), len(steps)) == (1, 2 * HORIZON)
    assert steps[0].observation.tolist() == [0, 2.5]


@pytest.mark.parametrize(("shown", "cause"), [([np.nan], "NaN|finite"), ([0, 0], "shape|numbers")])
def test_nan_and_a_wrong_shape_are_errors(shown, cause):
    make = shown_as(spaces.Box(0, 1, (1,)), lambda cell: np.float32(shown))
    with pytest.raises(InputError, match=f"task 3 failed in reset.*({cause})"):
        random_steps(LiveTasks(make, [3], HORIZON))


@pytest.mark.parametrize(
    ("space", "show"),
    [
        (spaces.Discrete(2), lambda cell: cell % 2 == 1),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), lambda cell: [*divmod(cell, 3)]),
        (spaces.Discrete(100, start=28, dtype=np.int8), lambda cell: np.int8(127 - cell)),
    ],
    ids=["bool", "list", "int8"],
)
def test_whatever_a_space_contains_is_read(space, show):
    make = shown_as(space, show)
    tasks = LiveTasks(make, [0], HORIZON)
    cell = 0
    for step in random_steps(tasks):
        cell = (cell + (0, 1, -1)[step.action]) % 6
        assert step.entered.tolist() == spaces.flatten(space, np.int64(show(cell))[()]).tolist()


def test_minigrid_plays_as_shipped_with_one_note_on_its_mission():
    gymnasium.register_envs(minigrid)
    tasks = LiveTasks(lambda task: gymnasium.make("MiniGrid-Empty-5x5-v0"), range(2), 10)
    with pytest.warns(UserWarning, match="obs.mission is text, and is left out") as notes:
        steps = random_steps(tasks) + random_steps(tasks, 1)
    assert len(notes) == 1
    assert steps[0].observation.shape == (4 + 7 * 7 * 3,)


def test_an_agent_learns_beside_a_text_part():
    space = spaces.Dict(cell=spaces.Discrete(6), mission=spaces.Text(9))
    make = shown_as(space, lambda cell: {"cell": cell, "mission": "go"})
    with pytest.warns(UserWarning, match="obs.mission"):
        agent = Agent(unrehearsed(make, 10, 40, HORIZON), make(12))
    assert play(agent, make(12), 2, HORIZON)[1] == best_return(12, HORIZON)


def test_whoever_listens_to_the_notes_gets_no_warning():
    space = spaces.Dict(cell=spaces.Box(1, 2), mission=spaces.Text(9))
    tasks = LiveTasks(shown_as(space, lambda cell: {"cell": [cell], "mission": "go"}), [0], 3)
    heard = []
    tasks.envs.on_note = heard.append
    with warnings.catch_warnings(action="error"):
        random_steps(tasks)
    assert (len(heard), len(tasks.envs.notes)) == (1, 1)


def test_clipped_actions_need_bounds_and_keep_to_them():
    def make(task):
        return ClipAction(sliders.Slider(task))

    with pytest.raises(InputError, match=r"unbounded.*action_bounds"):
        LiveTasks(make, [0], 50)
    steps = random_steps(LiveTasks(make, [0], 50, action_bounds=(110, 120)))
    actions = np.array([step.action for step in steps])
    assert 110 <= actions.min() < 112 < 118 < actions.max() <= 120


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env, task: env,
        lambda env, task: TimeLimit(env, HORIZON),
        lambda env, task: TimeLimit(SetsGoal(env, task), HORIZON) if task else env,
    ],
    ids=["bare", "Gymnasium's wrapper", "only one sets its task"],
)
@pytest.mark.parametrize("inner", [False, True], ids=["env", "wrapped env"])
def test_tasks_that_share_an_env_are_refused_before_any_step(wrap, inner):
    shared = SetsGoal(Closing(0), 0) if inner else Closing(0)
    with pytest.raises(InputError, match=r"Tasks 0 and 1 are the same env.*reset sets the task"):
        LiveTasks(lambda task: wrap(shared, task), range(3), HORIZON)
    gc.collect()
    assert not shared.unwrapped.closed


def test_wrappers_that_set_their_task_may_share_an_env_which_then_stays_open():
    shared = Closing(0)

    def make(task):
        return TimeLimit(SetsGoal(shared, task), HORIZON)

    knowledge = unrehearsed(make, 10, 40, HORIZON)
    for task in (10, 12):
        gc.collect()
        (solution,) = mtrl.transfer(knowledge, LiveTasks(make, [task], HORIZON), 2)
        assert solution.returns[1] == best_return(task, HORIZON)
    LiveTasks(make, [0], HORIZON).close()
    assert shared.closed


@pytest.mark.parametrize("ending", ["with", "dropped", "refused"])
def test_every_env_is_closed(ending):
    made = []

    def make(task):
        made.append(Closing(task))
        if ending == "refused" and task:
            made[-1].action_space = spaces.Discrete(4)
        return made[-1]

    if ending == "with":
        with LiveTasks(make, range(2), HORIZON) as tasks:
            random_steps(tasks)
    elif ending == "dropped":
        mtrl.explore(LiveTasks(make, range(2), HORIZON), 8, episodes=1)
    else:
        with pytest.raises(InputError, match="must share"):
            LiveTasks(make, range(2), HORIZON)
    gc.collect()
    assert [env.closed for env in made] == [True, True]
