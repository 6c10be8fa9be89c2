"""Families of logs with continuous actions in [−1, 1]. A log is a rule of thumb with noise."""

import numpy as np

from tests.benchmarks.log_families import Family


class Continuous(Family):
    actions = None

    def logger(self, epsilon, rng):
        def choose(states, level):
            usual = self.rule(states)
            noisy = usual + rng.normal(0, 0.1 + epsilon / 1.5, usual.shape)
            return noisy.clip(-1, 1), np.ones(len(states))

        return choose

    def frame(self, episodes, epsilon, rng):
        frame = super().frame(episodes, epsilon, rng)
        actions = frame.pop("action")
        return frame | {f"action_{place}": column for place, column in enumerate(actions.T)}


class Boiler(Continuous):
    """A room's temperature and the weather. The rule heats too timidly."""

    horizon = 12
    ranges = ((0.1, 0.25), (1.0, 1.6), (0.1, 0.4), (19, 22))

    def start(self, count, rng):
        return rng.normal([18, 14], 2, (count, 2))

    def rule(self, states):
        return (0.1 * (18 - states[:, :1])).clip(-1, 1)

    def step(self, states, actions, rng):
        (leak, power, price, wanted), (inside, outside) = self.settings, states.T
        heat = actions[:, 0] + 1
        change = [leak * (outside - inside) + power * heat, 0.1 * (14 - outside)]
        after = states + np.transpose(change) + rng.normal(0, [0.3, 0.8], states.shape)
        return after, -np.abs(after[:, 0] - wanted) - price * heat, False


class Pricing(Continuous):
    """One price for a customer with four features, who may buy. The rule is nearly right."""

    horizon = 1
    ranges = ((-0.5, 1.5), (0.3, 1.2), (1.5, 3))

    def start(self, count, rng):
        return rng.normal(size=(count, 4))

    def rule(self, states):
        return 0.2 * states[:, :1].clip(-3, 3) - 0.2

    def step(self, states, actions, rng):
        (base, wealth, slope), (x, y) = self.settings, states.T[:2]
        appeal = base + wealth * x + np.abs(y) - 0.8 - slope * actions[:, 0]
        return states, (actions[:, 0] + 1.2) * (rng.logistic(size=len(x)) < appeal), True


class Docking(Continuous):
    """A boat in a current, with two thrusters. Running aground ends the episode."""

    horizon = 10
    ranges = ((-0.08, 0.08), (0.15, 0.3), (-0.5, 0.5))

    def start(self, count, rng):
        return np.hstack([rng.uniform([-1, 0.6], [1, 1.4], (count, 2)), np.zeros((count, 2))])

    def rule(self, states):
        return (-0.4 * states[:, :2]).clip(-1, 1)

    def step(self, states, actions, rng):
        (current, thrust, berth), place, speed = self.settings, states[:, :2], states[:, 2:]
        speed = 0.6 * speed + thrust * actions + rng.normal(0, 0.03, speed.shape)
        place = place + speed + np.array([current, 0])
        aground = place[:, 1] < -0.4
        costs = np.linalg.norm(place - [berth, 0], axis=1) + 0.1 * (actions**2).sum(1)
        return np.hstack([place, speed]), -costs - 5 * aground, aground


CONTINUOUS = {each.__name__.lower(): each for each in (Boiler, Pricing, Docking)}
