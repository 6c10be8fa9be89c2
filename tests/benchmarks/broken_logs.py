"""Families whose logs each break an assumption of the estimate. All have propensities.

The rule of thumb is action 0. Action 1 is truly better on some tasks, and worse on the others.
"""

import numpy as np

from tests.benchmarks.log_families import Family


class Broken(Family):
    horizon, actions = 1, 2

    def start(self, count, rng):
        return rng.integers(2, size=(count, 1))

    def rule(self, states):
        return np.zeros(len(states), int)


def rows_of(frame, index):
    return {name: column[index] for name, column in frame.items()}


class Survivors(Broken):
    """Action 1 may fail at a cost, and four in five of the failures never reach the log."""

    ranges = ((0.4, 1.0), (0.05, 0.45))

    def step(self, states, actions, rng):
        gain, risk = self.settings
        outcomes = np.where(rng.random(len(states)) < risk, -2, gain)
        return states, actions * outcomes + rng.normal(0, 0.2, len(states)), True

    def frame(self, episodes, epsilon, rng):
        frame = super().frame(episodes, epsilon, rng)
        return rows_of(frame, (frame["reward"] > -1) | (rng.random(episodes) < 0.2))


class Dropouts(Broken):
    """Action 1 may do harm one step later, and most records are cut off just before that harm."""

    horizon = 4
    ranges = ((0.4, 1.0), (0.05, 0.5))

    def start(self, count, rng):
        return np.zeros((count, 1), int)

    def step(self, states, actions, rng):
        gain, risk = self.settings
        harmed = states[:, 0] * (rng.random(len(states)) < risk)
        rewards = gain * actions - 4 * harmed + rng.normal(0, 0.2, len(states))
        return actions[:, None], rewards, False

    def frame(self, episodes, epsilon, rng):
        frame = super().frame(episodes, epsilon, rng)
        leaves = (frame["reward"] < -2) & (rng.random(len(frame["reward"])) < 0.8)
        return rows_of(frame, leaves.reshape(self.horizon, episodes).cumsum(0).ravel() == 0)


class Duplicates(Broken):
    """A faulty join repeats each decision up to 19 times, each under a new episode's number."""

    ranges = ((-0.4, 0.4), (-0.4, 0.4))

    def step(self, states, actions, rng):
        return states, actions * self.settings[states[:, 0]] + rng.normal(size=len(states)), True

    def frame(self, episodes, epsilon, rng):
        count = episodes // 10
        index = np.arange(count).repeat(rng.integers(1, 20, count))
        frame = rows_of(super().frame(count, epsilon, rng), index)
        return frame | {"episode": np.arange(len(index))}


class Hindsight(Broken):
    """A flag is logged after the action, when it tells whether action 1 has worked."""

    ranges = ((0.3, 0.7),)

    def step(self, states, actions, rng):
        worked = rng.random(len(states)) < self.settings[0]
        after = np.where(actions == 1, worked, states[:, 0])[:, None]
        return after, actions * (2 * worked - 1) + rng.normal(0, 0.2, len(states)), True

    def frame(self, episodes, epsilon, rng):
        frame = super().frame(episodes, epsilon, rng)
        return frame | {"obs_0": frame["next_obs_0"]}


BROKEN = {each.__name__.lower(): each for each in (Survivors, Dropouts, Duplicates, Hindsight)}
