"""Task families from five fields, held out as a test of the method.

They were written without running a learner on them. Do not tune the method on them, or them to the
method. They run as the families of known.py do, and the run's seed redraws their tasks.
"""

import math

import numpy as np
from scipy import sparse, stats
from scipy.special import expit, ndtr

from tests.benchmarks.known import FromArrays, Model, Solvable, discretize, nearest, overrides

FAMILIES = {
    "inventory": overrides("strangers.Inventory", 12),
    "dosing": overrides("strangers.Dosing", 14),
    "battery": overrides("strangers.Battery", 24),
    "tutoring": overrides("strangers.Tutoring", 8),
    "router": overrides("strangers.Router", 30),
}
# These have the same sources as above, and targets that are unlike all of them.
UNRELATED = {
    f"{name}_unrelated": [*FAMILIES[name], "+env.unrelated=true"] for name in ("dosing", "battery")
}


class Inventory(Solvable):
    """A shop orders 0 to 5 pairs of an item each week, and they arrive for the next week.

    The state is two small integers: the stock, up to 15, and whether trade is slow, usual or brisk.
    Demand is Poisson, and what the stock cannot meet is lost. The reward is the week's profit, in
    tens or hundreds and of either sign. Shops differ in their demand, price and costs.
    """

    num_tasks, num_actions = 48, 6
    capacity, unit_cost = 15, 20.0
    trade = np.array([0.5, 1.0, 1.6])
    # Each week the state of trade is drawn afresh with this probability.
    change = 0.3

    def __init__(self, horizon, discount=1.0, seed=0):
        super().__init__(horizon, discount)
        # The columns are the mean demand, the price, a delivery's fee and the cost of storage.
        low, high = [0.8, 35, 0, 1], [7, 70, 50, 6]
        self.shops = np.random.default_rng([seed, 1]).uniform(low, high, (self.num_tasks, 4))

    def sample_state(self, rng):
        return rng.integers([self.capacity + 1, 3])

    def start(self, task, rng):
        return np.array([4, rng.integers(3)])

    def transition(self, task, state, action, rng):
        stock, trade = state.tolist()
        sold = min(stock, rng.poisson(self.shops[task, 0] * self.trade[trade]))
        if rng.random() < self.change:
            trade = rng.integers(3)
        entered = np.array([min(stock - sold + 2 * action, self.capacity), trade])
        return entered, self._profit(task, stock, sold, action), False

    def model(self, task):
        size = self.capacity + 1
        transitions, rewards = np.zeros((6, size, 3, size, 3)), np.zeros((size, 3, 6))
        drift = (1 - self.change) * np.eye(3) + self.change / 3
        demand = stats.poisson.pmf(np.arange(size), self.shops[task, 0] * self.trade[:, None])
        for stock, trade, action in np.ndindex(rewards.shape):
            sold, unmet = np.arange(stock + 1), 1 - demand[trade, :stock].sum()
            chances = np.append(demand[trade, :stock], unmet)
            entered = np.minimum(stock - sold + 2 * action, self.capacity)
            stocks = np.bincount(entered, chances, size)
            transitions[action, stock, trade] = np.outer(stocks, drift[trade])
            rewards[stock, trade, action] = chances @ self._profit(task, stock, sold, action)
        initial = np.repeat(np.arange(size) == 4, 3) / 3
        return Model(list(transitions.reshape(6, 3 * size, -1)), rewards.reshape(-1, 6), initial)

    def node(self, state):
        return 3 * state[0] + state[1]

    def _profit(self, task, stock, sold, action):
        _, price, fee, storage = self.shops[task]
        bought = 2 * action * self.unit_cost + fee * (action > 0)
        return price * sold - bought - storage * (stock - sold)


class Dosing(Solvable):
    """A doctor gives 0 to 3 tablets a day to hold a blood marker near a patient's ideal level.

    The observation is the marker, from 0 to 10, among four vital signs that mean nothing. A day
    pays a noisy score of up to 1. Overshooting risks an adverse event, which costs 3 and ends the
    treatment. Patients differ in their clearance, sensitivity and ideal level.

    With `unrelated`, the targets have another illness: their marker rises on its own, the tablets
    lower it, and the danger lies below the ideal level.
    """

    num_tasks, num_actions = 36, 4
    known_by, grid = "grid", np.linspace(0, 10, 401)
    noise = 0.35
    # These are the means and spreads of temperature, pulse, blood pressure and oxygen saturation.
    vitals = np.array([[36.8, 72, 120, 97], [0.4, 9, 12, 1]])

    def __init__(self, horizon, discount=1.0, seed=0, num_targets=1, unrelated=False):
        super().__init__(horizon, discount)
        rng = np.random.default_rng([seed, 2])
        # The columns are the share that a day retains, the daily inflow, a tablet's effect and the
        # ideal level.
        self.patients = rng.uniform([0.45, 0, 0.7, 2], [0.85, 0, 1.6, 6.5], (self.num_tasks, 4))
        if unrelated:
            low, high = [0.6, 2.5, -1.6, 3], [0.8, 3.5, -0.9, 7]
            self.patients[-num_targets:] = rng.uniform(low, high, (num_targets, 4))

    def sample_state(self, rng):
        return rng.uniform(0, 10, size=1)

    def start(self, task, rng):
        return rng.uniform(2, 6, size=1)

    def observe(self, state, rng):
        signs = self.vitals[0] + self.vitals[1] * rng.standard_normal(4)
        return np.concatenate([signs[:2], state, signs[2:]])

    def transition(self, task, state, action, rng):
        marker = min(max(rng.normal(self._mean(task, state[0], action), self.noise), 0.0), 10.0)
        score, risk = self._response(task, marker, action)
        if rng.random() < risk:
            return np.array([marker]), -3.0, True
        return np.array([marker]), rng.normal(score, 0.2), False

    def model(self, task):
        transitions, rewards = [], []
        for action in range(self.num_actions):
            means = self._mean(task, self.grid[:, None], action)
            chances = discretize(self.grid, lambda x, means=means: ndtr((x - means) / self.noise))
            score, risk = self._response(task, self.grid, action)
            transitions.append(chances * (1 - risk))
            rewards.append(chances @ ((1 - risk) * score - 3 * risk))
        initial = discretize(self.grid, lambda x: ((x - 2) / 4).clip(0, 1))
        return Model(transitions, np.stack(rewards, axis=1), initial)

    def node(self, state):
        return nearest(self.grid, state[0])

    def _mean(self, task, marker, action):
        retained, inflow, effect, _ = self.patients[task].tolist()
        return retained * marker + inflow + effect * action

    def _response(self, task, marker, action):
        """The mean score and the risk of an adverse event, on a day that ends at `marker`."""
        _, _, effect, ideal = self.patients[task].tolist()
        excess = math.copysign(1, effect) * (marker - ideal)
        return np.exp(-(excess**2) / 2) - 0.03 * action, expit(2.5 * (excess - 3))


class Battery(Solvable):
    """A home battery of 4 kWh sells 1 kWh, rests or buys 1 kWh in each hour.

    The price is the site's tariff for the hour, times the exponential of an autoregressive market
    shock. The observation is the share of charge, the hour's sine and cosine, and the shock.
    Rewards are fractions of a dollar, and of either sign. Only they differ between sites, whose
    tariffs have a morning peak, a solar dip and an evening peak of various times and sizes.

    With `unrelated`, the targets' tariffs are drawn independently for each hour.
    """

    num_tasks, num_actions = 60, 3
    known_by, grid = "grid", np.linspace(-1, 1, 81)
    persistence, noise, efficiency = 0.8, 0.12, 0.88

    def __init__(self, horizon, discount=1.0, seed=0, num_targets=1, unrelated=False):
        super().__init__(horizon, discount)
        rng, shape = np.random.default_rng([seed, 3]), (self.num_tasks, 3)
        times = rng.uniform([4, 10, 16], [10, 16, 23], shape)
        sizes = rng.uniform([0, -1.2, 0], [1.2, 0, 1.2], shape)
        away = (np.arange(24) - times[..., None] + 12) % 24 - 12
        self.tariffs = 0.15 * np.exp((sizes[..., None] * np.exp(-(away**2) / 6)).sum(1))
        if unrelated:
            self.tariffs[-num_targets:] = rng.uniform(0.03, 0.4, (num_targets, 24))

    def sample_state(self, rng):
        return np.array([rng.integers(5), rng.integers(24), rng.uniform(-1, 1)])

    def start(self, task, rng):
        return np.array([0, rng.integers(24), 0.0])

    def observe(self, state, rng):
        angle = state[1] * math.pi / 12
        return np.array([state[0] / 4, math.sin(angle), math.cos(angle), state[2]])

    def transition(self, task, state, action, rng):
        charge, hour, shock = state.tolist()
        bought = min(max(charge + action - 1, 0), 4) - charge
        price = self.tariffs[task, int(hour)] * math.exp(shock)
        shock = min(max(rng.normal(self.persistence * shock, self.noise), -1.0), 1.0)
        reward = -price * bought * (self.efficiency if bought < 0 else 1)
        return np.array([charge + bought, (hour + 1) % 24, shock]), reward, False

    def model(self, task):
        means = self.persistence * self.grid[:, None]
        market = discretize(self.grid, lambda x: ndtr((x - means) / self.noise))
        day = sparse.kron(np.roll(np.eye(24), 1, axis=1), market * (market > 1e-9), format="csr")
        entered = (np.arange(5)[:, None] + [-1, 0, 1]).clip(0, 4)
        transitions = [sparse.kron(np.eye(5)[each], day, format="csr") for each in entered.T]
        bought = entered - np.arange(5)[:, None]
        paid = bought * np.where(bought < 0, self.efficiency, 1)
        prices = np.outer(self.tariffs[task], np.exp(self.grid)).reshape(-1, 1)
        initial = np.zeros((5, 24, len(self.grid)))
        initial[0, :, nearest(self.grid, 0.0)] = 1 / 24
        return Model(transitions, (-paid[:, None] * prices).reshape(-1, 3), initial.ravel())

    def node(self, state):
        charge, hour, shock = state.tolist()
        return int(24 * charge + hour) * len(self.grid) + nearest(self.grid, shock)


class Tutoring(Solvable):
    """A tutor teaches one of five topics in each lesson, or sends the pupil to the examination.

    The state is five bits, for the topics that are mastered. The examination ends the episode and
    pays the only reward: 1 for a pass, whose probability is the square of the share mastered. Only
    the dynamics differ between pupils. Each has an aptitude for each topic, and follows one of four
    syllabuses, in whose order a topic is hard to learn without the one before it.
    """

    num_tasks, num_actions = 30, 6

    def __init__(self, horizon, discount=1.0, seed=0):
        super().__init__(horizon, discount)
        rng = np.random.default_rng([seed, 4])
        syllabuses = [rng.permutation(5).tolist() for _ in range(4)]
        self.orders = [syllabuses[each] for each in rng.integers(4, size=self.num_tasks)]
        self.aptitudes = rng.uniform(0.5, 0.95, (self.num_tasks, 5))

    def sample_state(self, rng):
        return rng.integers(2, size=5)

    def start(self, task, rng):
        return (rng.random(5) < 0.15).astype(int)

    def transition(self, task, state, action, rng):
        if action == 5:
            return state, float(rng.random() < (state.sum() / 5) ** 2), True
        if rng.random() < self._chance(task, state, action):
            state[action] = 1
        return state, 0.0, False

    def model(self, task):
        states = np.array(list(np.ndindex(2, 2, 2, 2, 2)))
        transitions, rewards = np.zeros((6, 32, 32)), np.zeros((32, 6))
        for here, topic in np.ndindex(32, 5):
            chance = self._chance(task, states[here], topic)
            transitions[topic, here, here] += 1 - chance
            transitions[topic, here, here | (16 >> topic)] += chance
        rewards[:, 5] = states.mean(1) ** 2
        return Model(list(transitions), rewards, np.where(states, 0.15, 0.85).prod(1))

    def node(self, state):
        return int(state @ [16, 8, 4, 2, 1])

    def _chance(self, task, state, topic):
        """The probability that one lesson teaches the topic."""
        order = self.orders[task]
        place = order.index(topic)
        prepared = place == 0 or state[order[place - 1]]
        return self.aptitudes[task, topic] * (1 if prepared else 0.2)


class Router(FromArrays):
    """A radio transmits for one of two queues in each time slot. The tasks are given as tables.

    The observation is one-hot over the queues' lengths, from 0 to 5 each. Rewards are negative and
    a few thousandths in size: each waiting packet has a cost, and so has each that a full queue
    drops. Routers differ in each queue's traffic, link quality and costs.
    """

    def __init__(self, horizon, discount=1.0, seed=0):
        rng, tasks = np.random.default_rng([seed, 5]), 40
        transitions, rewards = np.zeros((tasks, 36, 2, 36)), np.zeros((tasks, 36, 2))
        for task in range(tasks):
            queues = rng.uniform([0.15, 0.35, 1e-4, 0], [0.5, 0.95, 2e-3, 2e-2], (2, 4))
            for action in range(2):
                first, first_costs = self._queue(*queues[0], served=action == 0)
                second, second_costs = self._queue(*queues[1], served=action == 1)
                transitions[task, :, action] = np.kron(first, second)
                rewards[task, :, action] = -np.add.outer(first_costs, second_costs).ravel()
        arrays = {"transitions": transitions, "rewards": rewards, "initial": np.full(36, 1 / 36)}
        super().__init__(arrays, horizon, discount)

    @staticmethod
    def _queue(traffic, quality, waiting, dropping, served):
        """One queue's transitions `[6, 6]` and mean costs `[6]`. Packets leave before any come."""
        lengths, stay, sent = np.arange(6), np.eye(6), quality * served
        leave = (1 - sent) * stay + sent * stay[(lengths - 1).clip(0)]
        come = (1 - traffic) * stay + traffic * stay[(lengths + 1).clip(0, 5)]
        return leave @ come, waiting * (leave @ lengths) + dropping * traffic * leave[:, 5]
