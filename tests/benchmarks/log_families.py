"""Families that make logs, and that can tell a policy's true value. All act on batches of states.

Each has a rule of thumb, which a log follows except for a share of random actions.
"""

import numpy as np

from mtrl.files import read_log


class Family:
    categorical = False

    def __init__(self, task):
        self.settings = np.random.default_rng([7, task]).uniform(*np.transpose(self.ranges))

    def play(self, choose, episodes, rng):
        """Each level's live episodes, states, actions, propensities, rewards, next states, ends."""
        alive, states = np.arange(episodes), self.start(episodes, rng)
        for level in range(1, self.horizon + 1):
            actions, chances = choose(states, level)
            following, rewards, ended = self.step(states, actions, rng)
            ended = np.broadcast_to(ended, len(alive))
            yield alive, states, actions, chances, rewards, following, ended
            alive, states = alive[~ended], following[~ended]
            if not len(alive):
                return

    def logger(self, epsilon, rng):
        def choose(states, level):
            usual, dice = self.rule(states), rng.integers(self.actions, size=len(states))
            actions = np.where(rng.random(len(states)) < epsilon, dice, usual)
            return actions, epsilon / self.actions + (1 - epsilon) * (actions == usual)

        return choose

    def value(self, choose, episodes=10_000):
        steps = self.play(choose, episodes, np.random.default_rng(0))
        return sum(step[4].sum() for step in steps) / episodes

    def value_of(self, policy):
        def choose(states, level):
            records = {f"obs_{place}": column for place, column in enumerate(states.T)}
            return policy.act(records, level).numpy(), None

        return self.value(choose)

    def frame(self, episodes, epsilon, rng):
        steps = self.play(self.logger(epsilon, rng), episodes, rng)
        numbers, states, actions, chances, rewards, following, ended = (
            np.concatenate(column) for column in zip(*steps, strict=True)
        )
        frame = {"episode": numbers, "action": actions, "propensity": chances, "reward": rewards}
        frame |= {f"obs_{place}": column for place, column in enumerate(states.T)}
        frame |= {f"next_obs_{place}": column for place, column in enumerate(following.T)}
        return frame | {"terminated": ended}


def log_of(family, tasks, episodes, epsilon, rng, propensities=True, layout=None):
    """The log of a `family`'s `tasks`. One without `propensities` is declared unconfounded."""
    frames = [family(task).frame(episodes, epsilon, rng) for task in tasks]
    frame = {name: np.concatenate([each[name] for each in frames]) for name in frames[0]}
    frame["task"] = np.repeat(tasks, [len(each["reward"]) for each in frames])
    columns = {"ignore": [] if propensities else ["propensity"]}
    columns["categorical"] = ["obs_0"] if family.categorical else []
    options = {"num_actions": family.actions, "unconfounded": not propensities}
    if family.actions is None:
        options["action_bounds"] = None if layout else (-1, 1)
    return read_log(frame, columns=columns, layout=layout, **options)


class Upkeep(Family):
    """A machine with 10 states of wear, which can be run, serviced or overhauled."""

    horizon, actions = 10, 3
    ranges = ((0.3, 0.8), (0.4, 0.9), (0.15, 0.45), (0.7, 1.4), (3.5, 6.5))

    def start(self, count, rng):
        return rng.integers(8, size=(count, 1))

    def rule(self, states):
        return np.digitize(states[:, 0], [4, 7])

    def step(self, states, actions, rng):
        (wears, mends, service, overhaul, knee), wear = self.settings, states[:, 0]
        luck, size = rng.random((2, len(wear)))
        run, serviced = (luck < wears) * (1 + (size < 0.3)), (luck < mends) * (1 + (size < 0.5))
        after = np.choose(actions, [wear + run, wear - serviced, size < 0.2]).clip(0, 9)
        output = 1 / (1 + np.exp(1.2 * (wear - knee))) + rng.normal(0, 0.3, len(wear))
        return after[:, None], output - np.array([0, service, overhaul])[actions], False


class Stock(Family):
    """A shelf for 20 items, with orders of 0, 3, 6 or 9 and a Poisson demand."""

    horizon, actions = 8, 4
    ranges = ((2, 6), (0.3, 0.6), (0.02, 0.15), (0.3, 1.5))

    def start(self, count, rng):
        return rng.integers(10, size=(count, 1))

    def rule(self, states):
        return 2 * (states[:, 0] < 4)

    def step(self, states, actions, rng):
        demand, price, holding, delivery = self.settings
        shelf = np.minimum(states[:, 0] + 3 * actions, 20)
        sold = np.minimum(shelf, rng.poisson(demand, len(shelf)))
        costs = 3 * price * actions + holding * (shelf - sold) + delivery * (actions > 0)
        return (shelf - sold)[:, None], sold - costs, False


class Offers(Family):
    """One of three offers to a customer with five features, who may buy."""

    horizon, actions = 1, 3
    ranges = ((-1.5, 1.5), (0.5, 2), (-1, 1), (-0.5, 0.5))

    def start(self, count, rng):
        return rng.normal(size=(count, 5))

    def rule(self, states):
        return (states[:, 0] > 0).astype(int)

    def step(self, states, actions, rng):
        (taste, need, pair, base), (x, y, z) = self.settings, states.T[:3]
        appeal = np.choose(
            actions, [base - x, taste * y + x / 2, need * np.abs(z) - 1 + pair * x * y]
        )
        return states, 1.0 * (rng.logistic(size=len(x)) < appeal), True


class Heating(Family):
    """A room's temperature and the weather, with three levels of heating."""

    horizon, actions = 15, 3
    ranges = ((0.1, 0.3), (0.8, 1.6), (0.1, 0.5), (19, 22))

    def start(self, count, rng):
        return rng.normal([19, 14], 2, (count, 2))

    def rule(self, states):
        return 2 * (states[:, 0] < 19.5)

    def step(self, states, actions, rng):
        (leak, power, price, wanted), (inside, outside) = self.settings, states.T
        change = [leak * (outside - inside) + power * actions, 0.1 * (14 - outside)]
        after = states + np.transpose(change) + rng.normal(0, [0.3, 0.8], states.shape)
        return after, -np.abs(after[:, 0] - wanted) - price * actions, False


class Ledge(Family):
    """Eight named cells on the way to a prize. To hurry risks a fall, which ends the episode."""

    horizon, actions, categorical = 12, 3, True
    ranges = ((0.5, 0.9), (0.02, 0.3), (0.02, 0.3))

    def start(self, count, rng):
        return rng.integers(2, size=(count, 1))

    def rule(self, states):
        return np.ones(len(states), int)

    def step(self, states, actions, rng):
        (grip, early, late), cell = self.settings, states[:, 0]
        luck = rng.random(len(cell))
        after = (cell + np.choose(actions, [-1, luck < grip, 2])).clip(0, 7)
        fell = (actions == 2) & (luck < np.where(cell < 3, early, late))
        won = (after == 7) & ~fell
        return after[:, None], 10.0 * won - 3 * fell - 0.5, won | fell


class Patients(Family):
    """Twelve readings that reflect two hidden needs, each of which one treatment meets."""

    horizon, actions = 5, 3
    ranges = ((0.3, 1.2), (0.3, 1.2), (0.1, 0.5))
    readings = np.linalg.qr(np.random.default_rng(0).normal(size=(12, 2)))[0]

    def start(self, count, rng):
        return rng.normal(size=(count, 12)) + self.readings.sum(1)

    def rule(self, states):
        return (states @ self.readings[:, 0] > 0.5).astype(int)

    def step(self, states, actions, rng):
        first, second, cost = self.settings
        relief = np.array([[0, 0], [first, 0], [0, second]])[actions] @ self.readings.T
        after = 0.9 * states - relief + rng.normal(0, 0.4, states.shape)
        harm = np.maximum(after @ self.readings, 0).sum(1)
        return after, -harm - cost * (actions > 0), False


FAMILIES = {
    each.__name__.lower(): each for each in (Upkeep, Stock, Offers, Heating, Ledge, Patients)
}
