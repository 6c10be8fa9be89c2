"""Families whose tables are read from Gymnasium environments that publish a `P` table."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import wrappers
from gymnasium.spaces import Discrete

from mtrl.core.errors import InputError, check_int, check_range
from mtrl.core.simulator import MAX_HORIZON, Spec, Tables
from mtrl.envs.finite import FiniteSimulator
from mtrl.representations.linear import RawInput

# Where the episodes of a grid family begin: on any safe cell, or at Gymnasium's own start.
STARTS = ("anywhere", "gymnasium")
_HARMLESS = (
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.RenderCollection,
    wrappers.TimeLimit,
)


@dataclass(frozen=True)
class GridTask:
    """A grid's map, in its family's form, and the chance that a move does not slip sideways."""

    layout: tuple[Any, ...]
    success_rate: float


def draw_grids(
    draw_layout: Callable[[np.random.Generator], tuple[Any, ...]],
    success_rate: Sequence[float],
    streams: Sequence[np.random.Generator],
) -> list[GridTask]:
    """A task from each stream, whose success rate is uniform in the range `success_rate`."""
    low, high = check_range("env.success_rate", success_rate, maximum=1)
    return [GridTask(draw_layout(rng), rng.uniform(low, high)) for rng in streams]


class ToyText(FiniteSimulator):
    """One Gymnasium environment for each task, observed as a one-hot state.

    A subclass sets what `gymnasium_env` needs, then calls this constructor.
    """

    def __init__(
        self, num_tasks: int, horizon: int, discount: float, device: torch.device | str
    ) -> None:
        self.device = torch.device(device)
        self.num_tasks = num_tasks
        self._horizon = check_int("env.horizon", horizon, maximum=MAX_HORIZON)
        self._tables = [self._make_tables(task) for task in range(num_tasks)]
        self.num_states, num_actions, _ = self._tables[0].probabilities.shape
        self.spec = Spec((self.num_states,), num_actions, horizon, discount, standardize=False)

    @abstractmethod
    def gymnasium_env(self, task: int) -> gymnasium.Env[Any, Any]:
        """A new Gymnasium environment of the task, which truncates episodes after H steps.

        Its observations are the numbers of the states, which are this simulator's handles.
        """

    def tables(self, task: int, level: int) -> Tables:
        return self._tables[task]

    def true_features(self) -> RawInput:
        return RawInput()

    def _make_tables(self, task: int) -> Tables:
        with closing(self.gymnasium_env(task)) as env:
            name = f"Task {task} of {env.spec.id if env.spec else type(self).__name__}"
            return _apply_wrappers(_read_tables(env.unwrapped, name, self.device), env, name)


def _apply_wrappers(tables: Tables, env: gymnasium.Env[Any, Any], name: str) -> Tables:
    """The `tables` of an unwrapped environment, as the wrappers of `env` change them."""
    if not isinstance(env, gymnasium.Wrapper):
        return tables
    tables = _apply_wrappers(tables, env.env, name)
    if isinstance(env, gymnasium.RewardWrapper):
        values, index = tables.rewards.unique(return_inverse=True)
        changed = values.new_tensor([float(env.reward(value)) for value in values.tolist()])
        return replace(tables, rewards=changed[index])
    if not isinstance(env, _HARMLESS):
        raise InputError(
            f"{name} has the wrapper {type(env).__name__}, whose effect its `P` table does not "
            "show. Use env=episodic, which plays through all wrappers."
        )
    return tables


def _read_tables(env: Any, name: str, device: torch.device) -> Tables:
    """The tables of an unwrapped environment. `name` stands for it in errors.

    Each entry of `P[s][a]` stays an outcome of its own. Merging by next state would be wrong: one
    state can be entered with different rewards, and both with and without termination.
    """
    spaces = (env.observation_space, env.action_space)
    numbered = all(isinstance(space, Discrete) and space.start == 0 for space in spaces)
    if not (numbered and hasattr(env, "P") and hasattr(env, "initial_state_distrib")):
        raise InputError(
            f"{name} has no tables. env.id must name an environment with Discrete spaces that "
            "start at 0, a `P` table and an `initial_state_distrib`, such as FrozenLake-v1, "
            "CliffWalking-v1 or Taxi-v4."
        )
    if getattr(env, "fickle_passenger", False):
        raise InputError(
            f"{name} has fickle_passenger=true; it must be false, because the environment's `P` "
            "table does not describe such a passenger."
        )
    size, num_actions = (int(space.n) for space in spaces)
    try:
        pairs = [list(env.P[s][a]) for s in range(size) for a in range(num_actions)]
        width = max(map(len, pairs))
        padded = [outcomes + [(0, 0, 0, False)] * (width - len(outcomes)) for outcomes in pairs]
        entries = np.array(padded, dtype=np.float64).reshape(size, num_actions, width, 4)
        initial = np.array(env.initial_state_distrib, dtype=np.float64).reshape(size)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} has malformed tables ({error!r}). P[s][a] must list (probability, next_state, "
            "reward, terminated) for every pair, and initial_state_distrib needs one number for "
            "each state."
        ) from error

    chances, entered, rewards, terminated = np.moveaxis(entries, 3, 0)
    known = np.isin(entered, np.arange(size)) & np.isfinite(rewards)
    faults = np.argwhere(~(_is_distribution(chances) & known.all(2)))
    if len(faults):
        state, action = faults[0].tolist()
        raise InputError(
            f"{name} has P[{state}][{action}] = {env.P[state][action]}. Probabilities must be at "
            f"least 0 and sum to 1, next states run from 0 to {size - 1}, and rewards be finite."
        )
    if not _is_distribution(initial):
        raise InputError(
            f"{name} has an initial_state_distrib that sums to {initial.sum():g}; its entries "
            "must be at least 0 and sum to 1."
        )
    return Tables(
        probabilities=torch.tensor(chances, device=device),
        next_states=torch.tensor(entered, device=device).long(),
        rewards=torch.tensor(rewards, device=device),
        terminated=torch.tensor(terminated, device=device).bool(),
        initial=torch.tensor(initial, device=device),
    )


def _is_distribution(chances: np.ndarray) -> np.ndarray:
    """Whether each row along the last axis is a distribution. False where it holds NaN."""
    return np.asarray((chances >= 0).all(-1) & (np.abs(chances.sum(-1) - 1) < 1e-6))
