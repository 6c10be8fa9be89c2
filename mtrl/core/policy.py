"""The greedy policy of one task, as a module that speaks its env's own spaces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import TypeVar

from mtrl.core.copies import map_tensors
from mtrl.core.errors import InputError, check_int
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction, best_allowed


class Level(Protocol):
    """What chooses a policy's actions at one level. Discrete ones count from 0 here.

    One that has a true attribute `history` also needs the previous observations. It takes them
    after the present ones, along the axis after B.
    """

    def act(self, observations: Tensor) -> Tensor:
        """The actions `[B, ...]` at `observations [B, ...]`, on their device."""
        ...

    @classmethod
    def stack(cls, levels: Sequence[Self]) -> nn.Module:
        """One module for all `levels`, which holds their networks and is cheap to make.

        Its `forward(observations, index, mask)` is `levels[index].act(observations)` for a tensor
        `index [1]`, among the actions that a Boolean `mask [B, A]` allows, unless that is None. It
        must branch neither on a tensor's values nor on B.
        """
        ...


_Level = TypeVar("_Level", bound=Level, default=QFunction)


@dataclass(init=False, eq=False, repr=False)
class Policy(nn.Module, Generic[_Level]):
    """π_h(s) = argmax_a Q_h(s, a), or with continuous actions what a planner chooses.

    It is a frozen module, whose networks other policies may share. So it stays in evaluation mode,
    `to(device)` moves a copy of them, and it takes neither another dtype nor a `state_dict`.

    Attributes:
        spec: The family that the policy acts in.
        levels: One task's Q-function, or its controller, at each level from 1 to H.
        encode: Turns records, such as Dict observations, into an array `[B, ...]`.
        first_action: What the env calls the action of Q's first column.
        action_values: The user's number for each of Q's columns, in place of that.
        layout: The `Layout` that it was made `for_users_of`, if any.
    """

    spec: Spec
    levels: Sequence[_Level]
    encode: Callable[[Any], Any] | None
    first_action: int
    action_values: Sequence[int]
    layout: Any

    def __init__(
        self,
        spec: Spec,
        levels: Sequence[_Level],
        encode: Callable[[Any], Any] | None = None,
        first_action: int = 0,
        action_values: Sequence[int] = (),
        *,
        layout: Any = None,
    ) -> None:
        if not levels or not hasattr(levels[0], "stack"):
            raise InputError(
                f"The levels are {levels!r:.80}; a policy needs one for each level from 1 to H, "
                "with the methods `act` and `stack` that a QFunction has."
            )
        super().__init__()
        self.training = False
        self.spec = spec
        self.levels = levels
        self.encode = encode
        self.first_action = first_action
        self.action_values = action_values
        self.layout = layout
        self.stacked = levels[0].stack(levels)

    def forward(
        self,
        observations: Tensor,
        level: Tensor | int,
        mask: Tensor | None = None,
        previous: Tensor | None = None,
    ) -> Tensor:
        """`act` on tensors alone and without its checks, so that `torch.export` can trace it.

        Args:
            observations: `[B, ...]`, on the policy's device. They are the raw numbers, in which a
                category has a 0 or a 1 for each of its values.
            level: A scalar. One outside 1 to H counts as the nearest.
            mask: `[B, A]` or `[A]`. A row that allows no action allows them all.
            previous: Like `observations`, for a policy with `history`.
        """
        parts = [observations, _required(previous)] if self.history else [observations]
        if self.layout is not None and self.layout.ranges:
            parts = [self.layout.preparation.of_tensor(part) for part in parts]
        observations = torch.cat(parts, 1) if self.history else parts[0]
        levels = torch.as_tensor(level, device=observations.device).reshape(1)
        index = levels.clamp(1, len(self.levels)) - 1
        allowed = None if mask is None else mask.bool()
        return self.for_user(self.stacked(observations.float(), index, allowed))

    @property
    def history(self) -> bool:
        """Whether it needs the `previous` observations, as one of them does not show the state."""
        return needs_history(self.levels[0])

    def with_spec(self, spec: Spec) -> "Policy[_Level]":
        """The same levels, for tasks of another discount or with other bounds."""
        return replace(self, spec=spec)

    def q_values(self, observations: Any, level: int | None = None, previous: Any = None) -> Tensor:
        """Q as `[B, A]`, for raw observations `[B, ...]` in a NumPy array or a tensor.

        No level means level 1, for open-ended control. The result is on the observations' device.
        The Q of an illegal action is −∞. A policy with `history` needs the `previous` observations
        too, except at level 1. Any other ignores them.
        """
        if self.spec.box is not None:
            raise InputError("Continuous actions have no table of Q-values. Use act.")
        q: Any = self._at(level)
        values: Tensor = q.at(self._inputs(observations, level, previous))
        return values

    def act(
        self, observations: Any, level: int | None = None, mask: Any = None, previous: Any = None
    ) -> Tensor:
        """The greedy actions `[B]`, or those of several numbers `[B, m]`. See `q_values`.

        A `mask`, `[B, A]` or `[A]`, is false for the actions that may not be taken.
        """
        if mask is None:
            return self.for_user(self._at(level).act(self._inputs(observations, level, previous)))
        if self.spec.box is not None:
            raise InputError("Continuous actions take no mask.")
        return self.for_user(best_legal(self.q_values(observations, level, previous), mask))

    def for_user(self, actions: Tensor) -> Tensor:
        """A level's `actions` as the user numbers them, or in the dtype of their box."""
        if self.spec.box is not None:
            return self.spec.box.nearest(actions)
        if self.layout is not None and self.layout.action_grid:
            return torch.tensor(self.layout.combinations.tolist(), device=actions.device)[actions]
        if self.action_values:
            return torch.tensor(self.action_values, device=actions.device)[actions]
        return actions + self.first_action

    def for_users_of(self, layout: Any) -> "Policy[_Level]":
        """The policy that takes observations, and gives actions, as a `Layout` says, if any."""
        if layout is None:
            return self
        return Policy(
            spec=replace(self.spec, box=layout.box),
            levels=self.levels,
            encode=layout.encode_records,
            first_action=layout.first_action,
            action_values=layout.action_values,
            layout=layout,
        )

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, also as a part of a module that is trained."""
        return super().train(False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """What `to`, `cuda` and the like call. Heads move too, and what is shared is copied."""

        def move(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            if moved.dtype != tensor.dtype:
                raise InputError(
                    f"A policy cannot be cast to {moved.dtype}: it would not act as it was scored."
                )
            return moved

        self.levels = map_tensors(move, self.levels)
        self.stacked = self.levels[0].stack(self.levels)
        return self

    def _load_from_state_dict(self, *arguments: Any) -> None:
        raise InputError(
            "A policy cannot load a state_dict, which lacks its heads and would change the "
            "policies that share its networks. Open its run with mtrl.load, or pickle it whole."
        )

    def _at(self, level: int | None) -> _Level:
        if level is None and self.spec.level_dependent:
            raise InputError(
                f"These dynamics depend on the level, so give one from 1 to {self.spec.horizon}."
            )
        return self.levels[
            check_int("level", 1 if level is None else level, 1, self.spec.horizon) - 1
        ]

    def _inputs(self, observations: Any, level: int | None, previous: Any) -> Tensor:
        present = self._checked(observations)
        if not self.history:
            return present
        before = present if previous is None and level == 1 else self._checked(_required(previous))
        if len(before) != len(present):
            raise InputError(f"There are {len(present)} observations and {len(before)} previous.")
        return torch.cat([present, before.to(present.device)], 1)

    def _checked(self, observations: Any) -> Tensor:
        given = observations
        if self.encode is not None:
            observations = self.encode(observations)
        batch = checked_observations(observations, self.spec.observation_shape)
        legal = self.spec.actions.legal(batch) if self.spec.flags else None
        if legal is not None and not legal.any(1).all():
            row = int(legal.any(1).int().argmin())
            raise InputError(f"No action is legal in the observation with index {row}.")
        return batch.to(given.device) if isinstance(given, Tensor) else batch

    def __repr__(self) -> str:
        return f"Policy({self.spec})"


def needs_history(level: object) -> bool:
    """See `Level`."""
    return bool(getattr(level, "history", False))


def _required(previous: Any) -> Any:
    if previous is None:
        raise InputError(
            "One observation does not show these tasks' state, so the policy needs the one before "
            "it too. Pass that as previous=, or at an episode's first step the present one. To do "
            "without, learn with model.history=false."
        )
    return previous


def action_of(
    level: Any, observation: np.ndarray, mask: np.ndarray | None, previous: np.ndarray
) -> Any:
    """The greedy action of one of a policy's levels, at one encoded `observation`."""
    batch = torch.tensor(
        np.concatenate([observation, previous]) if needs_history(level) else observation
    )[None]
    return (level.act(batch) if mask is None else best_legal(level.at(batch), mask))[0].tolist()


def best_legal(q_values: Tensor, mask: Any) -> Tensor:
    """The best actions `[B]` under `q_values [B, A]` that a `mask`, `[B, A]` or `[A]`, allows."""
    legal = torch.as_tensor(mask, device=q_values.device) != 0
    if legal.shape not in (q_values.shape, q_values.shape[1:]) or not legal.any(-1).all():
        raise InputError(
            f"The mask has shape {list(legal.shape)}; it must be {list(q_values.shape)} or "
            f"[{q_values.shape[1]}], and allow some action for each observation."
        )
    return best_allowed(q_values, legal)


def checked_observations(observations: Any, shape: Sequence[int]) -> Tensor:
    """A user's array as a finite batch `[B, *shape]` of float32."""
    if not isinstance(observations, Tensor):
        try:
            observations = torch.from_numpy(np.array(observations, dtype=np.float32))
        except (TypeError, ValueError) as error:
            raise InputError(f"The observations are not an array of numbers: {error}") from None
    batch: Tensor = observations.float()
    if batch.ndim == 0 or batch.shape[1:] != shape:
        raise InputError(
            f"The observations have shape {list(batch.shape)}; they must be a batch "
            f"[{', '.join(['B', *map(str, shape)])}]. For a single one, pass observation[None]."
        )
    if not batch.isfinite().all():
        raise InputError("The observations contain NaN or infinity.")
    return batch
