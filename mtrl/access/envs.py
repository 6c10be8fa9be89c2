"""Users' Gymnasium envs: made once for each task, checked at every call, and closed."""

import math
import numbers
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from mtrl.access.remote import RemoteEnv, VectorMember, WorkerEnvs
from mtrl.core.bulk import LARGE
from mtrl.core.errors import InputError, cause_of, check_int
from mtrl.core.experience import FINAL_SUCCESS
from mtrl.files.layout import Layout
from mtrl.files.spaces import is_exact

Env = gymnasium.Env[Any, Any]
# An encoded observation, and the actions `[A]` that are legal there if the env says.
Seen = tuple[np.ndarray, np.ndarray | None]
# Beyond this, float32 skips whole numbers.
_WHOLE = 2**24


class EnvError(InputError):
    """A user's env raised an error or gave an invalid answer. Earlier steps are not affected."""


class Envs:
    """The envs that `make` gives, which are closed when this object is dropped. See `LiveTasks`.

    Args:
        first: The task whose spaces all must have.
        known: The layout that features were learned with, if there are any yet.

    Attributes:
        layout: How observations are encoded.
        knows_origin: Whether the layout's origin is settled. Until then, observations come in
            float64 and the user's units. A first one without large numbers settles it at 0.
        on_origin: Is given the layout if `find_origin` finds one.
        notes: What the user should know about the envs before the first step.
        on_note: Is told, once, of an observation outside the declared bounds. Whoever sets it also
            shows the `notes`. Otherwise all of these are warnings.
        observations: Each task's latest one, as its env gave it.
        scored: The keys of `info` to keep.
        success: The `info["success"]` that came with the very latest, if it is one of those.
        info: The numbers under the other keys, likewise.
    """

    def __init__(
        self, make: Callable[[int], Env], first: int, known: Layout | None, action_bounds: Any
    ) -> None:
        self._make = make
        self._known = known
        self._action_bounds = action_bounds
        self._envs: dict[int, Env] = {}
        self._bounds: dict[int, Callable[[Any], str | None]] = {}
        self._within_bounds = True
        weakref.finalize(self, _close_unshared, self._envs)
        self.on_note: Callable[[str], None] | None = None
        self.observations: dict[int, Any] = {}
        self.scored: Sequence[str] = ("success",)
        self.success: bool | None = None
        self.info: dict[str, float] | None = None
        env = self[first]
        self.layout = layout_for_env(env, known, action_bounds)
        self._exact = is_exact(env.observation_space)
        self.knows_origin = known is not None or not self._exact
        self.on_origin: Callable[[Layout], None] | None = None
        self._last: dict[int, np.ndarray] = {}
        self._blurred = False
        self.notes = [
            f"The observation's {name} is text, and is left out."
            for name in Layout.left_out(env.observation_space)
        ]

    def __getitem__(self, task: int) -> Env:
        if task not in self._envs:
            with _blaming(task, "the call that makes it"):
                env = self._make(task)
                if not isinstance(env, gymnasium.Env):
                    raise InputError(f"It is a {type(env).__name__}; it must be a gymnasium.Env.")
            self._check_apart(task, env)
            try:
                self._check_spaces(task, env)
            except InputError:
                _close_unshared({task: env})
                raise
            self._envs[task] = env
            self._bounds[task] = Layout.bounds_check(env.observation_space)
        return self._envs[task]

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()
        if isinstance(self._make, WorkerEnvs):
            self._make.close()

    def are_apart(self, tasks: Sequence[int]) -> bool:
        """Whether no two `tasks` share an env, so that their episodes can overlap."""
        return len({id(self[task].unwrapped) for task in tasks}) == len(tasks)

    def use_origin(self, layout: Layout | None) -> None:
        """Centre observations as `layout` does or, without one, as the known layout does."""
        self.layout = self.layout.centred_like(layout or self._known)
        self.knows_origin = True

    def find_origin(self, observations: np.ndarray) -> None:
        """Centre observations on these first ones, `[B, ...]`, where float32 would blur them."""
        layout = self.layout.centred_on(observations)
        if layout.has_origin and self.on_origin:
            self.on_origin(layout)
        self.use_origin(layout)

    def check_beside(self, task: int, env: Env) -> None:
        """Refuse the `env` of a `task` if it has other spaces than these, or is one of them."""
        self._check_apart(task, env)
        self._check_spaces(task, env)

    def reset(self, task: int, seed: int) -> Seen:
        env = self[task]
        while self.on_note is None and self.notes:
            warnings.warn(self.notes.pop(0), stacklevel=2)
        with _blaming(task, "reset"):
            observation, info = _parts(env.reset(seed=seed), "observation", "info")
            if not self.knows_origin:
                self.knows_origin = bool(abs(self.layout.encode_exactly(observation)).max() < LARGE)
            return self._see(task, observation, info, acting=True)

    def starts(self, task: int, count: int) -> np.ndarray:
        """The exact observations `[count, ...]` of so many resets."""
        env = self[task]
        with _blaming(task, "reset"):
            answers = (_parts(env.reset(seed=seed), "observation", "info") for seed in range(count))
            return np.concatenate([self.layout.encode_exactly(each) for each, _ in answers])

    def begin_step(self, task: int, action: Any, number: int) -> None:
        """Let an env in another process start on the `step` that will follow."""
        if isinstance(env := self[task], RemoteEnv):
            with _blaming(task, f"step {number} of an episode"):
                env.begin(action)

    def step(self, task: int, action: Any, number: int) -> tuple[Seen, float, bool, bool]:
        """What follows the env's own `action`: also the reward, terminated and truncated."""
        names = ("observation", "reward", "terminated", "truncated", "info")
        with _blaming(task, f"step {number} of an episode"):
            observation, *outcome, info = _parts(self[task].step(action), *names)
            reward, terminated, truncated = outcome_of(*outcome)
            seen = self._see(task, observation, info, acting=not (terminated or truncated))
        return seen, reward, terminated, truncated

    def _see(self, task: int, observation: Any, info: Any, acting: bool) -> Seen:
        given = info.get("action_mask") if isinstance(info, dict) else None
        keys = [*self.scored, FINAL_SUCCESS]
        kept = ((key, info.get(key)) for key in keys if isinstance(info, dict))
        figures = {
            key: float(each) for key, each in kept if isinstance(each, numbers.Real | np.bool_)
        }
        self.observations[task] = observation
        self.success = bool(figures.pop("success")) if "success" in figures else None
        self.info = figures or None
        if self.knows_origin:
            encoded = self.layout.encode_one(observation, given)
            self._check_resolution(task, observation, encoded)
        else:
            encoded = self.layout.encode_exactly(observation, given)[0]
        if self._within_bounds and (excess := self._bounds[task](observation)):
            self._within_bounds = False
            tell = self.on_note or warnings.warn
            tell(f"Task {task}: {excess} Observations are used as they come.")
        mask = self.layout.mask_of(observation, given)
        if mask is None or mask.any():
            return encoded, mask
        if acting:
            raise InputError("Its action mask allows no action, although the episode goes on.")
        return encoded, None

    def _check_resolution(self, task: int, observation: Any, encoded: np.ndarray) -> None:
        """Say, once, if a number is so far from its origin that a change of 1 or more was lost."""
        last = self._last.pop(task, None)
        if not self._exact or self._blurred or abs(encoded).max() < _WHOLE:
            return
        self._last[task] = exact = self.layout.encode_exactly(observation)
        if last is None:
            return
        lost = (self.layout.prepared(last) == encoded) & (abs(exact - last) >= 1)
        if lost.any():
            self._blurred = True
            (self.on_note or warnings.warn)(
                f"Task {task}: the observations {last[lost][0]:.12g} and {exact[lost][0]:.12g} "
                "look the same in float32, as they are far from those of the first episode. If "
                "the difference matters, subtract that number's offset in a wrapper."
            )

    def _check_apart(self, task: int, env: Env) -> None:
        for other, theirs in self._envs.items():
            shared = other != task and theirs.unwrapped is env.unwrapped
            if shared and not _resets_apart(env, theirs):
                del self._envs[other]  # It stays open, as the user will need it for the remedy.
                raise InputError(
                    f"Tasks {other} and {task} are the same env object, so setting one task undoes "
                    "the other. Make a new env for each task or, if there can be only one, give "
                    "each task a gymnasium.Wrapper whose reset sets the task."
                )

    def _check_spaces(self, task: int, env: Env) -> None:
        theirs = next(iter(self._envs.values()), None)
        if theirs is not None and self._layout_of(env) != self._layout_of(theirs):
            raise InputError(
                f"Task {task} has the spaces {env.observation_space} and {env.action_space}, but "
                f"another has {theirs.observation_space} and {theirs.action_space}. All tasks "
                "must share their shapes, categories and actions."
            )

    def _layout_of(self, env: Env) -> Layout:
        return layout_for_env(env, self._known, self._action_bounds)


def maker_of(given: Any, workers: int = 1) -> tuple[Callable[[int], Env], int | None]:
    """What gives each task's env, and the last task's number if the envs are already there."""
    if check_int("env.workers", workers, 1, 1024) > 1 and not callable(given):
        raise InputError("Workers make their own envs, so they need a function that makes one.")
    # Each env of a vector is reset here, so its autoreset mode does not matter.
    if isinstance(given, SyncVectorEnv):
        given = given.envs
    elif isinstance(given, AsyncVectorEnv):
        given = [VectorMember(given, index) for index in range(given.num_envs)]
    elif isinstance(given, VectorEnv):
        raise InputError(
            f"A {type(given).__name__} cannot step one env without paying for a step of all "
            "others. Give a SyncVectorEnv or an AsyncVectorEnv without vector wrappers, a list of "
            "envs, or a function that makes one."
        )
    if isinstance(given, Sequence):
        return given.__getitem__, len(given) - 1
    if not callable(given):
        raise InputError(
            f"The envs are {given!r:.80}; give a function from a task's number to its env, or a "
            "list of envs."
        )
    return (WorkerEnvs(given, workers) if workers > 1 else given), None


def layout_for_env(env: Env, known: Layout | None, action_bounds: Any = None) -> Layout:
    """How `env` is read, for features that were learned with the layout `known`, if any.

    Unbounded actions get the bounds that the sources had, unless `action_bounds` are given.
    """
    space, box = env.action_space, known and known.box
    unbounded = isinstance(space, gymnasium.spaces.Box) and not space.is_bounded()
    if action_bounds is None and box and unbounded:
        action_bounds = np.reshape([box.low, box.high], (2, *box.shape))
    layout = Layout.from_space(env.observation_space, space, action_bounds, like=known)
    if known is None:
        return layout
    if (layout.box is None) != (box is None):
        raise InputError(
            "One of the sources and the target has continuous actions, and the other discrete "
            "ones. They must have the same kind."
        )
    return replace(known.reading(layout), num_actions=layout.num_actions)


def outcome_of(reward: Any, terminated: Any, truncated: Any) -> tuple[float, bool, bool]:
    """A step's reward and flags as plain values, if they are valid."""
    given = (reward, terminated, truncated)
    number, *flags = (np.asarray(x.detach().cpu() if hasattr(x, "detach") else x) for x in given)
    if number.size != 1 or number.dtype.kind not in "biuf" or not math.isfinite(number.item()):
        raise InputError(f"The reward is {reward!r:.200}; it must be one finite number.")
    if any(flag.size != 1 or flag.item() not in (0, 1) for flag in flags):
        raise InputError(
            f"terminated is {terminated!r:.80} and truncated is {truncated!r:.80}; "
            "each must be True or False."
        )
    return float(number.item()), bool(flags[0].item()), bool(flags[1].item())


def _close_unshared(envs: dict[int, Env]) -> None:
    """Behind a wrapper that can set its task may be an env that other tasks still need."""
    for env in envs.values():
        if not _resetting_wrappers(env):
            env.close()


def _resets_apart(env: Env, other: Env) -> bool:
    """Whether each has a user's wrapper that the other lacks, whose `reset` can set its task."""
    first, second = _resetting_wrappers(env), _resetting_wrappers(other)
    return bool(first - second and second - first)


def _resetting_wrappers(env: Env) -> set[int]:
    """The ids of those wrappers of `env` that have a `reset` other than Gymnasium's."""
    ids = set()
    while isinstance(env, gymnasium.Wrapper):
        if not type(env).reset.__module__.startswith("gymnasium."):
            ids.add(id(env))
        env = env.env
    return ids


def _parts(answer: Any, *names: str) -> Any:
    if not isinstance(answer, tuple | list) or len(answer) != len(names):
        raise InputError(f"It returned {answer!r:.200}; it must return ({', '.join(names)}).")
    return answer


def _blaming(task: int, where: str) -> AbstractContextManager[None]:
    return blaming(f"The env of task {task} failed in {where}.")


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Say which call of a user's code it was, in whatever that raises or gets wrong."""
    try:
        yield
    except Exception as error:
        raise EnvError(f"{culprit} {cause_of(error)}") from error
