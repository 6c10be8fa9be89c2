"""Finite tasks that hide their tables from the learner, and score its policies exactly."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import gymnasium
import numpy as np

from mtrl.envs import StepwiseSimulator


@dataclass(frozen=True)
class Tables:
    """One task at one time. No episode ends before the horizon."""

    moves: np.ndarray  # [S, A, S]
    rewards: np.ndarray  # [S, A], the means.
    start: np.ndarray  # [S]
    shown: np.ndarray  # The observation of each state: [S] categories if live, else [S, d].
    noise: float  # The rewards' standard deviation.
    sampled: int | None = None  # Queries are offered at so many first states, or else at all.

    def draw_start(self, rng):
        return int(rng.choice(len(self.start), p=self.start))

    def draw_step(self, state, action, rng):
        following = self.moves[state, action].cumsum()[:-1].searchsorted(rng.random(), "right")
        return int(following), float(rng.normal(self.rewards[state, action], self.noise))

    def plan(self, horizon):
        """The optimal actions [H, S] of one who sees the state."""
        values, actions = np.zeros(len(self.start)), []
        for _ in range(horizon):
            q_values = self.rewards + self.moves @ values
            values = q_values.max(1)
            actions.append(q_values.argmax(1))
        return np.array(actions[::-1])

    def value(self, chances):
        """The expected return of taking actions with these `chances` [H, S, A]."""
        values = np.zeros(len(self.start))
        for level in chances[::-1]:
            values = (level * (self.rewards + self.moves @ values)).sum(1)
        return float(self.start @ values)

    def gap(self, actions):
        """(V* − V) / (V* − V of uniformly random actions), for the policy `actions` [H, S]."""
        one_hot = np.eye(self.rewards.shape[1])
        optimal = self.value(one_hot[self.plan(len(actions))])
        random = self.value(np.full_like(one_hot[actions], 1 / len(one_hot)))
        return (optimal - self.value(one_hot[actions])) / (optimal - random)


@dataclass(frozen=True)
class Situation:
    """What a task's tables may depend on, beside its random parameters."""

    broken: bool
    target: bool
    steps: int  # Those that the task has served.


@dataclass(frozen=True)
class Family:
    build: Callable[[np.random.Generator, Situation], Tables]
    breaks: str
    live: bool
    sources: int
    horizon: int
    budget: int  # Episodes if live, or else queries.


class Instance:
    """A family's tasks under one seed. The first are the sources, and all others are targets."""

    def __init__(self, family, seed, broken):
        self.family = family
        self.seed = seed
        self.broken = broken
        self.steps = Counter()

    def tables(self, task):
        """The task as its next episode would find it."""
        situation = Situation(self.broken, task >= self.family.sources, self.steps[task])
        return self.family.build(np.random.default_rng([self.seed, task]), situation)


class LiveEnv(gymnasium.Env):
    """A task through `reset` and `step`. It changes only between episodes."""

    def __init__(self, instance, task):
        self._instance = instance
        self._task = task
        tables = instance.tables(task)
        self.observation_space = gymnasium.spaces.Discrete(int(tables.shown.max()) + 1)
        self.action_space = gymnasium.spaces.Discrete(tables.rewards.shape[1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._tables = self._instance.tables(self._task)
        self._state = self._tables.draw_start(self.np_random)
        return int(self._tables.shown[self._state]), {}

    def step(self, action):
        self._instance.steps[self._task] += 1
        self._state, reward = self._tables.draw_step(self._state, action, self.np_random)
        return int(self._tables.shown[self._state]), reward, False, False, {}


class Queried(StepwiseSimulator):
    """The sources and so many `targets` as a simulator. A state is its row of the tables."""

    def __init__(self, instance, targets):
        self.num_tasks = instance.family.sources + targets
        self._tasks = [instance.tables(task) for task in range(self.num_tasks)]
        self.num_actions = self._tasks[0].rewards.shape[1]
        super().__init__(instance.family.horizon)

    def sample_state(self, rng):
        return int(rng.integers(self._tasks[0].sampled or len(self._tasks[0].start)))

    def start(self, task, rng):
        return self._tasks[task].draw_start(rng)

    def observe(self, state, rng):
        return self._tasks[0].shown[int(state)]

    def transition(self, task, state, action, rng):
        return *self._tasks[task].draw_step(int(state), action, rng), False
