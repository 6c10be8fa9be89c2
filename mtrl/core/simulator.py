"""The generative model: what a task family offers to the learner and to the evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from mtrl.core.actions import Discrete
from mtrl.core.box import Box
from mtrl.core.errors import InputError, check_flag, check_float, check_int
from mtrl.core.reprs import brief

MAX_ACTIONS = 10_000
MAX_HORIZON = 100_000


@dataclass(frozen=True)
class Spec:
    """What all tasks of a family have in common.

    Attributes:
        observation_shape: The shape of one observation.
        num_actions: A. Actions are 0 to A − 1. With a `box`, it is the m numbers of one action.
        horizon: H. Levels count from 1 to H.
        discount: γ.
        level_dependent: Whether states, rewards or dynamics change with the level. If so, a
            transition serves only the level at which it was queried.
        standardize: Whether the learner should standardise observations and add an intercept.
        box: The bounds of continuous actions.
        flags: Where an observation says which actions are legal. See `Discrete`.
    """

    observation_shape: tuple[int, ...]
    num_actions: int
    horizon: int
    discount: float = 1.0
    level_dependent: bool = False
    standardize: bool = True
    box: Box | None = None
    flags: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        shape = tuple(check_int("an observation's size", size) for size in self.observation_shape)
        object.__setattr__(self, "observation_shape", shape)
        object.__setattr__(
            self, "num_actions", check_int("env.num_actions", self.num_actions, 1, MAX_ACTIONS)
        )
        object.__setattr__(self, "flags", tuple(self.flags))
        check_int("env.horizon", self.horizon, maximum=MAX_HORIZON)
        check_float("env.discount", self.discount, maximum=1, open=True)
        check_flag("level_dependent", self.level_dependent)
        if self.box is not None:
            self._check_box(self.box)

    def _check_box(self, box: Box) -> None:
        if not isinstance(box, Box) or box.size != self.num_actions:
            raise InputError(
                f"box is {box!r}; it must be an mtrl.Box of num_actions = {self.num_actions} "
                "numbers, such as Box.between(low, high) gives."
            )
        if self.level_dependent:
            raise InputError(
                "Continuous actions need the same dynamics at every level. Put the level into the "
                "observation instead of setting level_dependent."
            )

    @property
    def actions(self) -> Discrete:
        """The action space, for all that needs to list its actions."""
        if self.box is not None:
            raise InputError(
                "This needs discrete actions. For continuous ones, use mtrl.explore or "
                "Trainer.fit, and then the default method."
            )
        return Discrete(self.num_actions, self.flags)

    @property
    def space(self) -> Discrete | Box:
        """The action space, of either kind."""
        return self.box or self.actions

    @property
    def stages(self) -> range:
        """The levels that need transitions of their own: all of them, or just level 1."""
        return range(1, (self.horizon if self.level_dependent else 1) + 1)

    def stage(self, level: int) -> int:
        """The level whose transitions serve `level`."""
        return level if self.level_dependent else 1


@dataclass(frozen=True)
class States:
    """A batch of states.

    Attributes:
        handles: `[B, ...]`. What the simulator needs to restore each state. The learner hands
            them back and never reads them.
        observations: `[B, *observation_shape]`, float32, or float64 for a large offset.
    """

    handles: Tensor
    observations: Tensor

    __repr__ = brief

    def __len__(self) -> int:
        return len(self.handles)

    def __getitem__(self, index: Tensor | slice) -> "States":
        return States(self.handles[index], self.observations[index])

    def to(self, device: torch.device) -> "States":
        return States(self.handles.to(device), self.observations.to(device))


@dataclass(frozen=True)
class Step:
    """The answers to a batch of queries.

    Attributes:
        rewards: `[B]`, float64.
        next_states: The states that were entered.
        terminated: `[B]`, Boolean. True where the episode ended; a time limit does not count.
    """

    rewards: Tensor
    next_states: States
    terminated: Tensor

    __repr__ = brief


@dataclass(frozen=True)
class Reference:
    """The best value from the start distribution, and the `name` of how it is known."""

    value: float
    name: str


@dataclass(frozen=True)
class Maze:
    """A task's map.

    Attributes:
        cells: The (row, column) of each hidden state.
        moves: The (row, column) step of each action.
        marks: A short label for each special hidden state.
    """

    cells: Sequence[tuple[int, int]]
    moves: Sequence[tuple[int, int]]
    marks: dict[int, str]


class Simulator(ABC):
    """A family of tasks over one state and action space, which can be queried at any state.

    A subclass sets `spec` and `num_tasks` and defines `states` and `step`. Source tasks come
    first and target tasks last. All randomness must come from the generator that is passed in.

    Attributes:
        device: Where the simulator wants its handles, actions and generators.
        max_batch: The most queries in one call of `step`. Target queries are journalled call by
            call, so a slow simulator should keep this small.
        episode_length: For open-ended control: episodes last this long, and act on level 1's
            Q-function throughout. None means H steps, each at its own level.
    """

    spec: Spec
    num_tasks: int
    device: torch.device = torch.device("cpu")
    max_batch: int = 65_536
    episode_length: int | None = None

    @abstractmethod
    def states(self, count: int, level: int, generator: torch.Generator) -> States:
        """Draw `count` fresh states at which a query could be made. This costs no query."""

    @abstractmethod
    def step(
        self, task: int, handles: Tensor, actions: Tensor, level: int, generator: torch.Generator
    ) -> Step:
        """Answer one query for each of `handles [B, ...]` and `actions [B]`, or `[B, m]`."""

    def starts(self, task: int, count: int, generator: torch.Generator) -> States:
        """Draw the first states of `count` episodes. By default they start anywhere."""
        return self.states(count, 1, generator)

    def all_states(self, level: int) -> States | None:
        """Every state once, if `states` is uniform over finitely many observations."""
        return None

    def basis(self, name: str, level: int) -> States:
        """A named, fixed set of states, such as section 7.4's `balanced`."""
        raise InputError(
            f"The sampler's basis is {name!r}, but {type(self).__name__} has no such basis. "
            "Use uniform, variance, e_optimal or g_optimal."
        )

    def task_id(self, task: int) -> str | None:
        """A fingerprint that is equal for equal tasks, so that a source is refused as a target."""
        return None

    def true_features(self) -> nn.Module | None:
        """A module from `mtrl.representations` that computes φ*, if it is known."""
        return None

    def reference(self, task: int) -> Reference | None:
        """The value that gaps are measured against where there are no tables, if one is known."""
        return None

    def optimal_q(self, task: int) -> tuple[Tensor, Tensor] | None:
        """Some observations `[B, ...]` and Q* `[B, A]` at them, if that is known."""
        return None

    def maze(self, task: int) -> Maze | None:
        """The map whose cells are the hidden states, if there is one to draw a policy on."""
        return None


@dataclass(frozen=True)
class Tables:
    """One task's exact model at one level, as K possible outcomes of each state and action.

    An outcome may repeat a next state, and padding has probability 0.

    Attributes:
        probabilities: `[S, A, K]`, float64.
        next_states: `[S, A, K]`, int64.
        rewards: `[S, A, K]`, float64, the mean reward of each outcome.
        terminated: `[S, A, K]`, Boolean.
        initial: `[S]`, float64, the start distribution.
    """

    probabilities: Tensor
    next_states: Tensor
    rewards: Tensor
    terminated: Tensor
    initial: Tensor


@runtime_checkable
class HasTables(Protocol):
    """A simulator with finitely many hidden states. Only the evaluation may use this view."""

    num_states: int
    noisy: bool

    def tables(self, task: int, level: int) -> Tables: ...

    def observe(
        self, hidden: Tensor, level: int, generator: torch.Generator, unseen: bool = False
    ) -> Tensor: ...


@runtime_checkable
class Aggregates(Protocol):
    """A simulator that can total many queries of one pair without making each."""

    def aggregate(
        self,
        tasks: Sequence[int],
        handles: Sequence[Tensor],
        actions: Sequence[Tensor],
        counts: Sequence[Tensor],
        value: Callable[[Tensor], Tensor] | None,
        level: int,
        generators: Sequence[torch.Generator],
        shared_generator: torch.Generator,
    ) -> list[Tensor]:
        """For each task, the sums `[P]` of r + γ·V(s′) over `counts [P]` queries of P pairs.

        `value` maps observations `[B, ...]` to V for every task, `[T, B]`. None means V = 0.
        """
        ...
