"""A simulator of your own, written for one state at a time. From this folder:

mtrl env=custom env._target_=custom_simulator.Shops env.horizon=10 target.tasks=2
"""

import numpy as np

from mtrl.envs import StepwiseSimulator


class Shops(StepwiseSimulator):
    """Shops that restock one product each morning. They differ in demand and in price."""

    num_tasks = 12
    num_actions = 4  # Order 0 to 3 items.

    def sample_state(self, rng):
        return rng.integers(6)  # The items on a shelf that holds 5.

    def observe(self, state, rng):
        # Which readings show the stock and which are noise is what the shops have in common.
        return np.concatenate([np.eye(6)[state], rng.normal(size=24)])

    def transition(self, task, state, action, rng):
        demand, price = 0.5 + 0.5 * (task % 5), 2.0 + task % 3
        stock = min(state + action, 5)
        sold = min(stock, rng.poisson(demand))
        profit = price * sold - action - 0.3 * (stock - sold)
        return stock - sold, profit, False
