"""The base class for a user's simulator that steps one state at a time, in NumPy."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from mtrl.core.box import Box
from mtrl.core.bulk import LARGE
from mtrl.core.errors import InputError, check_float, check_int
from mtrl.core.seeding import numpy_stream
from mtrl.core.simulator import MAX_HORIZON, Simulator, Spec, States, Step
from mtrl.envs.workers import Workers


@dataclass(frozen=True)
class _Answer:
    reward: float
    state: NDArray[Any]
    observation: NDArray[Any]
    terminated: bool


class StepwiseSimulator(Simulator):
    """A family of tasks that is written for one state at a time.

    A subclass sets `num_tasks` and `num_actions` and defines `sample_state` and `transition`, and
    perhaps `observe` and `start`. A state is a number or an array of numbers that holds all that
    the next step depends on. If anything changes with the level, set `level_dependent = True` and
    read `self.level`, and perhaps `self.horizon`, in any of the four methods. For continuous
    actions, set `action_bounds = (low, high)` in place of `num_actions`; an action is then an array
    of their shape.

    Args:
        horizon: H.
        discount: γ.
        workers: How many processes answer queries. Each query has a generator of its own, so the
            answers do not depend on this. At most `max_batch` processes are busy at a time.

    Example:
        >>> class Walk(StepwiseSimulator):
        ...     num_tasks, num_actions = 5, 2
        ...
        ...     def sample_state(self, rng):
        ...         return rng.uniform(0, 4, size=1)
        ...
        ...     def transition(self, task, state, action, rng):
        ...         state = state + rng.normal(action - 0.5, 0.1)
        ...         return state, -abs(state[0] - task), False
        >>> Walk(horizon=10).spec.observation_shape
        (1,)
    """

    num_actions: int
    action_bounds: tuple[ArrayLike, ArrayLike] | None = None
    level_dependent: bool = False
    # Each call of `step` gets one generator, so a batch that grew with `workers` would change the
    # answers.
    max_batch = 16
    # That of observations. Large ones keep their digits until `Tasks` has centred them.
    __dtype: type[np.floating] = np.float32

    def __init__(self, horizon: int, discount: float = 1.0, workers: int = 1) -> None:
        self.horizon = check_int("env.horizon", horizon, maximum=MAX_HORIZON)
        self.discount = check_float("env.discount", discount, maximum=1, open=True)
        # The double underscores keep private names apart from those of a user's subclass.
        self.__workers = Workers(check_int("env.workers", workers))

    @abstractmethod
    def sample_state(self, rng: np.random.Generator) -> ArrayLike:
        """Draw a state at which a query could be made. Cover all that a policy may visit."""

    @abstractmethod
    def transition(
        self, task: int, state: NDArray[Any], action: Any, rng: np.random.Generator
    ) -> tuple[ArrayLike, float, bool]:
        """Answer one query with `(next_state, reward, terminated)`. `state` is a private copy."""

    def observe(self, state: NDArray[Any], rng: np.random.Generator) -> ArrayLike:
        """What the learner sees of `state`. By default, all of it."""
        return state

    def start(self, task: int, rng: np.random.Generator) -> ArrayLike:
        """Draw the first state of an episode. By default it starts anywhere."""
        return self.sample_state(rng)

    @property
    def level(self) -> int:
        """The level of the state in hand, from 1 to H, or H + 1 when the last one is observed."""
        if not self.level_dependent:
            raise InputError(
                f"{type(self).__name__} reads self.level, but its level_dependent is False. "
                "Set level_dependent = True in the class."
            )
        return self.__level

    @cached_property
    def spec(self) -> Spec:  # type: ignore[override]
        """Worked out on first use, when the subclass's own constructor has finished."""
        name = type(self).__name__
        if "_StepwiseSimulator__workers" not in vars(self):
            raise InputError(f"{name}.__init__ must call super().__init__(horizon, discount).")
        num_actions = getattr(self, "num_actions", None)
        box = None
        if self.action_bounds is not None:
            box = Box.between(*self.action_bounds, np.float64)
            num_actions = box.size
        if not isinstance(num_actions, Integral):
            raise InputError(
                f"{name}.num_actions is {num_actions!r}; it must be a whole number. For "
                "continuous actions, set action_bounds = (low, high) instead."
            )
        self.__level = 1
        seen = self.observe(self.__template.copy(), np.random.default_rng(0))
        first = np.atleast_1d(self.__numbers("observe", "an observation", seen))
        shape = first.shape
        if not np.can_cast(first.dtype, np.float32) and (np.abs(first) >= LARGE).any():
            self.__dtype = np.float64
        return Spec(
            shape, int(num_actions), self.horizon, self.discount, self.level_dependent, box=box
        )

    def states(self, count: int, level: int, generator: torch.Generator) -> States:
        rng = numpy_stream(generator)
        self.__enter(level)
        drawn = [self.__state("sample_state", self.sample_state(rng)) for _ in range(count)]
        return self.__batch(drawn, [self.__observation(state, rng) for state in drawn])

    def starts(self, task: int, count: int, generator: torch.Generator) -> States:
        rng = numpy_stream(generator)
        self.__enter(1)
        drawn = [self.__state("start", self.start(task, rng)) for _ in range(count)]
        return self.__batch(drawn, [self.__observation(state, rng) for state in drawn])

    def step(
        self, task: int, handles: Tensor, actions: Tensor, level: int, generator: torch.Generator
    ) -> Step:
        self.__enter(level)
        rngs = numpy_stream(generator).spawn(len(handles))
        given = map(self.spec.space.for_env, actions.tolist())
        queries = [
            (task, state.copy(), action, level, rng)
            for state, action, rng in zip(handles.numpy(), given, rngs, strict=True)
        ]
        answers = self.__workers.starmap(self._answer_query, queries)
        return Step(
            torch.tensor([answer.reward for answer in answers], dtype=torch.float64),
            self.__batch([a.state for a in answers], [a.observation for a in answers]),
            torch.tensor([answer.terminated for answer in answers], dtype=torch.bool),
        )

    def close(self) -> None:
        """Stop the worker processes now rather than at exit. A later query starts new ones."""
        self.__workers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _answer_query(
        self, task: int, state: NDArray[Any], action: Any, level: int, rng: np.random.Generator
    ) -> _Answer:
        self.__level = level
        result: object = self.transition(task, state, action, rng)
        if not isinstance(result, tuple | list) or len(result) != 3:
            raise InputError(
                f"{type(self).__name__}.transition returned {result!r}; it must return "
                "(next_state, reward, terminated)."
            )
        state = self.__state("transition", result[0])
        reward = self.__numbers("transition", "a reward", result[1], ())
        terminated = self.__numbers("transition", "a terminated flag", result[2], ())
        if terminated.item() not in (0, 1):
            raise InputError(
                f"{type(self).__name__}.transition returned {result[2]!r} as terminated; it must "
                "be True or False. The order is (next_state, reward, terminated)."
            )
        self.__level = level + 1
        return _Answer(float(reward), state, self.__observation(state, rng), bool(terminated))

    def __enter(self, level: int) -> None:
        # The spec comes first, because working it out moves the level.
        self.__level = level if self.spec.level_dependent else 1

    @cached_property
    def __template(self) -> NDArray[Any]:
        """A state whose shape and type all share. Integers stay so, to be usable as indices."""
        drawn = self.sample_state(np.random.default_rng(0))
        state = self.__numbers("sample_state", "a state", drawn)
        return state.astype(np.float64 if state.dtype.kind == "f" else np.int64)

    def __state(self, method: str, value: object) -> NDArray[Any]:
        given = self.__numbers(method, "a state", value, self.__template.shape)
        state = given.astype(self.__template.dtype)
        if given.dtype.kind == "f" and state.dtype.kind == "i" and (state != given).any():
            raise InputError(
                f"{type(self).__name__}.{method} returned the state {value!r}, but sample_state "
                "returned integers. Return floats from both."
            )
        return state

    def __observation(self, state: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        seen = self.observe(state.copy(), rng)
        shape = self.spec.observation_shape
        if shape == (1,) and np.ndim(seen) == 0:
            seen = np.atleast_1d(seen)
        return self.__numbers("observe", "an observation", seen, shape).astype(self.__dtype)

    def __batch(self, states: list[NDArray[Any]], seen: list[NDArray[Any]]) -> States:
        handles = np.array(states, self.__template.dtype).reshape(-1, *self.__template.shape)
        observations = np.array(seen, self.__dtype).reshape(-1, *self.spec.observation_shape)
        return States(torch.from_numpy(handles), torch.from_numpy(observations))

    def __numbers(
        self, method: str, what: str, value: object, shape: tuple[int, ...] | None = None
    ) -> NDArray[Any]:
        """`value` as an array, if it is one of finite numbers and has the shape."""
        try:
            array = np.asarray(value)
        except ValueError:  # Its rows differ in length.
            array = np.asarray(None)
        if array.dtype.kind not in "biuf":
            problem = f"that is {value!r}; it must be a number or an array of numbers"
        elif shape is not None and array.shape != shape:
            allowed = f"have shape {list(shape)}" if shape else "be a single number"
            problem = f"of shape {list(array.shape)}; it must {allowed}"
        elif array.dtype.kind == "f" and np.count_nonzero(np.isfinite(array)) < array.size:
            problem = f"that is {value!r}; it must have no NaN or infinity"
        else:
            return array
        raise InputError(f"{type(self).__name__}.{method} returned {what} {problem}.")
