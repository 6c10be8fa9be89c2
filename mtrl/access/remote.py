"""Envs that live in other processes, and can all be busy with a step at the same time."""

import copy
import itertools
import pickle
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from gymnasium.vector.utils import iterate

from mtrl.core.errors import InputError, cause_of
from mtrl.core.processes import Pool, leave_interruptions_to_owner, pack

Env = gymnasium.Env[Any, Any]

# These two are set in worker processes only.
_make: Callable[[int], Env]
_envs: dict[int, Env] = {}


class RemoteEnv(Env, ABC):
    """`begin` hands it an action, and the next `step`, with the same action, awaits the answer."""

    @abstractmethod
    def begin(self, action: Any) -> None: ...


class WorkerEnvs:
    """Makes each task's env in one of `count` processes, which start when they are first needed."""

    def __init__(self, make: Callable[[int], Env], count: int) -> None:
        self._prepare = partial(_set_up, pack(make, "the function that makes the envs"))
        self._count = count
        self._pools: dict[int, Pool] = {}
        weakref.finalize(self, _close, self._pools)

    def __call__(self, task: int) -> RemoteEnv:
        worker = task % self._count
        if worker not in self._pools or self._pools[worker].closed:
            self._pools[worker] = Pool(1, self._prepare)
        return _WorkerEnv(self._pools[worker], task)

    def close(self) -> None:
        _close(self._pools)


class _WorkerEnv(RemoteEnv):
    def __init__(self, pool: Pool, task: int) -> None:
        self._pool = pool
        self._task = task
        self._begun: Future[Any] | None = None
        self.observation_space, self.action_space = self._await(self._ask("make"))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self._pool.closed:
            raise InputError("Its worker process has ended. Close the tasks to start another.")
        self._begun = None
        return self._await(self._ask("reset", seed=seed))

    def begin(self, action: Any) -> None:
        self._begun = self._ask("step", action)

    def step(self, action: Any) -> Any:
        begun, self._begun = self._begun, None
        return self._await(begun or self._ask("step", action))

    def close(self) -> None:
        if not self._pool.closed:
            self._await(self._ask("close"))

    def _ask(self, method: str, *arguments: Any, **keywords: Any) -> Future[Any]:
        return self._pool.submit(_answer, self._task, method, arguments, keywords)

    def _await(self, future: Future[Any]) -> Any:
        with self._pool.watching("an env"):
            answer = future.result()
        if isinstance(answer, InputError):
            raise answer
        return answer


class VectorMember(RemoteEnv):
    """One env of an `AsyncVectorEnv`, whose own `step` would also spend a step of all others."""

    def __init__(self, vector: AsyncVectorEnv, index: int) -> None:
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self._vector = vector
        self._index = index
        self._pipe = vector.parent_pipes[index]
        self._begun = False
        self._ended = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self._begun:
            self.step(None)
        if self._ended and self._vector.autoreset_mode == AutoresetMode.NEXT_STEP:
            self.step(None)  # The worker would take the episode's first action for this autoreset.
        self._ended = False
        self._pipe.send(("reset", {"seed": seed}))
        return self._receive()

    def begin(self, action: Any) -> None:
        self._pipe.send(("step", action))
        self._begun = True

    def step(self, action: Any) -> Any:
        if not self._begun:
            self.begin(action)
        self._begun = False
        observation, reward, terminated, truncated, info = self._receive()
        self._ended = terminated or truncated
        if self._ended and self._vector.autoreset_mode == AutoresetMode.SAME_STEP:
            observation, info = info["final_obs"], info["final_info"]
        return observation, reward, terminated, truncated, info

    def _receive(self) -> tuple[Any, ...]:
        answer, succeeded = self._pipe.recv()
        if not succeeded:
            raise InputError(f"Its process ended with {self._vector.error_queue.get()[-1]}")
        observation, *rest = answer
        if self._vector.shared_memory:
            observations = iterate(self._vector.observation_space, self._vector.observations)
            observation = copy.deepcopy(next(itertools.islice(observations, self._index, None)))
        return observation, *rest


def _close(pools: dict[int, Pool]) -> None:
    while pools:
        pools.popitem()[1].close()


def _set_up(packed: bytes) -> None:
    global _make
    leave_interruptions_to_owner()
    _make = pickle.loads(packed)


def _answer(task: int, method: str, arguments: Any, keywords: Any) -> Any:
    """An error is returned, as one that is raised would end the worker and all of its envs."""
    try:
        if method == "make":
            return _add(task)
        env = _envs.pop(task) if method == "close" else _envs[task]
        return getattr(env, method)(*arguments, **keywords)
    except Exception as error:
        return InputError(cause_of(error))


def _add(task: int) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
    env = _make(task)
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"It is a {type(env).__name__}; it must be a gymnasium.Env.")
    if any(env.unwrapped is other.unwrapped for other in _envs.values()):
        raise InputError("It is the env object of another task. Leave env.workers at 1.")
    _envs[task] = env
    return env.observation_space, env.action_space
