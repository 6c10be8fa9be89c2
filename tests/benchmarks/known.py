"""Published problems as task families, each with a known optimal value.

From the repository's root, run `mtrl env=custom target.tasks=5` with the overrides in `FAMILIES`.
The run's seed shuffles or redraws the tasks, so that each seed has its own targets.
"""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import sparse

from mtrl import Reference
from mtrl.envs import StepwiseSimulator, Tabular

# Staying put, and then a step each way along each axis.
MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])


def overrides(family, horizon):
    """What `mtrl env=custom` needs in order to build the class `family`."""
    return [f"env._target_=tests.benchmarks.{family}", f"env.horizon={horizon}"]


FAMILIES = {
    "dark_room": overrides("known.DarkRoom", 20),
    "dark_room_xy": overrides("known.DarkRoomXY", 20),
    "river_swim": overrides("known.RiverSwim", 40),
    "point": overrides("known.Point", 20),
    "replace": overrides("known.Replace", 30),
    "crossing": overrides("known.Crossing", 30),
}


class FromArrays(Tabular):
    """The arrays of a tabular file, read just as `env=tabular` reads them."""

    def __init__(self, arrays, horizon, discount):
        with TemporaryDirectory() as folder:
            path = Path(folder) / "tasks.npz"
            np.savez(path, **arrays)
            super().__init__(path, horizon, discount)


@dataclass(frozen=True)
class Model:
    """One task on S nodes, which are either its states or a fine grid over them.

    Attributes:
        transitions: One matrix `[S, S]` for each action, dense or sparse. What a row lacks of 1
            is the probability that the episode ends.
        rewards: `[S, A]`, the mean rewards.
        initial: `[S]`, the start distribution.
    """

    transitions: list
    rewards: np.ndarray
    initial: np.ndarray


@dataclass(frozen=True)
class Solution:
    """The optimal and the uniformly random policy's values, and the best actions `[H, S]`."""

    optimal: float
    random: float
    actions: np.ndarray


class Solvable(StepwiseSimulator):
    """A simulator that offers a run no tables, but finds its optimum by dynamic programming.

    A run takes the optimal value from `reference`, and estimates the learned and the random
    policy's values from `evaluation.episodes` rollouts. `solve` has the latter without that noise.

    Attributes:
        known_by: "exact" if the nodes are all the states that an episode can reach, or "grid".
    """

    known_by = "exact"

    @abstractmethod
    def model(self, task):
        """The task's `Model`. No learner sees it."""

    @abstractmethod
    def node(self, state):
        """The number of the node that is nearest to `state`."""

    def solve(self, task):
        """The task's `Solution`, by backward induction."""
        model, actions = self.model(task), []
        values = np.zeros((len(model.initial), 2))
        for _ in range(self.horizon):
            ahead = np.array([matrix @ values for matrix in model.transitions])
            best, random = model.rewards + self.discount * ahead.T
            values = np.stack([best.max(1), random.mean(1)], axis=1)
            actions.append(best.argmax(1))
        return Solution(*(model.initial @ values).tolist(), np.array(actions[::-1]))

    def reference(self, task):
        return Reference(self.solve(task).optimal, self.known_by)

    def _deterministic_model(self, task, states):
        """The model of a task with no randomness, from one query of each node and action."""
        size = len(states)
        transitions = [sparse.dok_array((size, size)) for _ in range(self.num_actions)]
        rewards, initial = np.zeros((size, self.num_actions)), np.zeros(size)
        for state in states:
            here = self.node(state)
            for action, matrix in enumerate(transitions):
                entered, rewards[here, action], ended = self.transition(task, state, action, None)
                matrix[here, self.node(entered)] = not ended
        initial[self.node(self.start(task, None))] = 1
        return Model([matrix.tocsr() for matrix in transitions], rewards, initial)


def discretize(grid, cdf):
    """The probability `[..., S]` that a draw with the distribution `cdf` is nearest each node."""
    return np.diff(cdf((grid[:-1] + grid[1:]) / 2), prepend=0, append=1)


def nearest(grid, value):
    """The number of the node of an evenly spaced grid that is nearest to `value`."""
    return round((value - grid[0]) / (grid[1] - grid[0]))


class DarkRoom(FromArrays):
    """The dark room of Laskin et al., "In-context RL with Algorithm Distillation" (2022).

    Episodes start in the centre of a 9×9 room, and every step that ends on the goal pays 1. Each
    cell is the goal of one task. Observations are one-hot.
    """

    coordinates = False

    def __init__(self, horizon, discount=1.0, seed=0):
        cells = np.array(list(np.ndindex(9, 9)))
        entered = np.ravel_multi_index((cells + MOVES[:, None]).T, (9, 9), mode="clip")
        transitions = entered[..., None] == np.arange(81)
        goals = np.random.default_rng(seed).permutation(81)
        arrays = {
            "transitions": np.tile(transitions.astype(float), (81, 1, 1, 1)),
            "rewards": (entered == goals[:, None, None]).astype(float),
            "initial": (cells == 4).all(1).astype(float),
        }
        if self.coordinates:
            arrays["observations"] = cells.astype(float)
        super().__init__(arrays, horizon, discount)


class DarkRoomXY(DarkRoom):
    """The dark room, observed as two coordinates."""

    coordinates = True


class RiverSwim(FromArrays):
    """RiverSwim, after Strehl and Littman (2008), with 12 states and 50 tasks.

    Tasks differ in the current, and in the small reward on the left bank.
    """

    def __init__(self, horizon, discount=1.0, seed=0):
        super().__init__(self.arrays(seed), horizon, discount)

    @staticmethod
    def arrays(seed=0, tasks=50, states=12):
        """The contents of the family's tabular file."""
        rng = np.random.default_rng(seed + 1)
        up, down, small = rng.uniform([0.2, 0.02, 0.02], [0.7, 0.25, 0.2], (tasks, 3)).T
        left, stay, right = (
            np.eye(states)[(np.arange(states) + step).clip(0, states - 1)] for step in (-1, 0, 1)
        )
        upstream = np.tensordot(np.stack([down, 1 - up - down, up], 1), [left, stay, right], 1)
        transitions = np.stack([np.broadcast_to(left, upstream.shape), upstream], axis=2)
        rewards = np.zeros((tasks, states, 2))
        rewards[:, 0, 0], rewards[:, -1, 1] = small, 1.0
        return {"transitions": transitions, "rewards": rewards, "initial": stay[0]}


class Point(Solvable):
    """Two-dimensional navigation, after Finn et al., "Model-Agnostic Meta-Learning" (2017).

    Each task has a goal on the unit circle, and a step costs the distance that remains. Queries
    fall anywhere in the square, but episodes start at the origin and so stay on a lattice.
    """

    num_tasks, num_actions = 45, 5
    axis = np.linspace(-1.2, 1.2, 25)

    def __init__(self, horizon, discount=1.0, seed=0):
        super().__init__(horizon, discount)
        angles = np.random.default_rng(seed + 2).uniform(0, 2 * np.pi, self.num_tasks)
        self.goals = np.stack([np.cos(angles), np.sin(angles)], axis=1)

    def sample_state(self, rng):
        return rng.uniform(-1.2, 1.2, size=2)

    def start(self, task, rng):
        return np.array([0.0, 0.0])

    def transition(self, task, state, action, rng):
        position = (state + 0.1 * MOVES[action]).clip(-1.2, 1.2)
        return position, -np.hypot(*(position - self.goals[task])), False

    def model(self, task):
        return self._deterministic_model(task, self.axis[np.array(list(np.ndindex(25, 25)))])

    def node(self, state):
        return 25 * nearest(self.axis, state[0]) + nearest(self.axis, state[1])


class Replace(Solvable):
    """Optimal replacement, from Munos and Szepesvári's analysis of fitted value iteration (2008).

    Action 0 keeps a machine whose running cost grows with its wear, and action 1 buys a new one.
    Tasks differ in the rate of wear, the running cost and the price.
    """

    num_tasks, num_actions = 45, 2
    known_by, grid = "grid", np.linspace(0, 10, 401)

    def __init__(self, horizon, discount=1.0, seed=0):
        super().__init__(horizon, discount)
        draws = np.random.default_rng(seed).uniform([0.3, 1, 10], [2, 5, 50], (self.num_tasks, 3))
        self.rates, self.costs, self.prices = draws.T

    def sample_state(self, rng):
        return rng.uniform(0, 10, size=1)

    def transition(self, task, state, action, rng):
        added = rng.exponential(self.rates[task])
        if action == 1:
            return np.minimum([added], 10), -self.prices[task], False
        return np.minimum(state + added, 10), -self.costs[task] * state[0], False

    def model(self, task):
        wear, rate = self.grid, self.rates[task]
        kept = discretize(wear, lambda x: 1 - np.exp(-(x - wear[:, None]).clip(0) / rate))
        costs = np.stack([self.costs[task] * wear, np.full_like(wear, self.prices[task])], axis=1)
        renewed = np.tile(kept[0], (len(wear), 1))
        return Model([kept, renewed], -costs, discretize(wear, lambda x: x / 10))

    def node(self, state):
        return nearest(self.grid, state[0])


class Crossing(Solvable):
    """The rules of LavaCrossingS9N1, from Chevalier-Boisvert et al., "Minigrid & Miniworld" (2023).

    A river of lava with one gap divides a walled 9×9 room. The state is (x, y, heading), seen as
    one-hot, and the actions turn left, turn right and go forward. Walking into lava or onto the
    goal ends the episode. As in MiniGrid, each task draws one of the 42 layouts independently, so
    a target may have the layout of a source.
    """

    num_tasks, num_actions = 25, 3
    headings = ((1, 0), (0, 1), (-1, 0), (0, -1))
    # MiniGrid pays 1 − 0.9 · steps / 324. The state has no clock, so each step counts as the first.
    prize = 1 - 0.9 / 324

    def __init__(self, horizon, discount=1.0, seed=0):
        super().__init__(horizon, discount)
        self.lava = np.zeros((self.num_tasks, 9, 9), dtype=bool)
        for task, room in enumerate(self.lava):
            rng = np.random.default_rng(seed * self.num_tasks + task)
            horizontal, place = divmod(rng.permutation(6)[0], 3)
            river = (room.T if horizontal else room)[2 * place + 2, 1:8]
            river[:] = np.arange(7) != rng.integers(7)

    def sample_state(self, rng):
        return rng.integers([1, 1, 0], [8, 8, 4])

    def start(self, task, rng):
        return np.array([1, 1, 0])

    def observe(self, state, rng):
        return np.eye(1, 196, self.node(state))[0]

    def transition(self, task, state, action, rng):
        x, y, heading = state.tolist()
        if action < 2:
            return np.array([x, y, (heading + 2 * action - 1) % 4]), 0.0, False
        across, down = self.headings[heading]
        x, y = x + across, y + down
        if not (1 <= x <= 7 and 1 <= y <= 7):
            return state, 0.0, False
        arrived = x == y == 7
        return np.array([x, y, heading]), self.prize * arrived, arrived or self.lava[task, x, y]

    def model(self, task):
        return self._deterministic_model(task, np.add(list(np.ndindex(7, 7, 4)), [1, 1, 0]))

    def node(self, state):
        x, y, heading = state.tolist()
        return 28 * (x - 1) + 4 * (y - 1) + heading
