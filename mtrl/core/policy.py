"""The greedy policy of one task, as a module that speaks its env's own spaces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import TypeVar

from mtrl.core.errors import InputError, check_int
from mtrl.core.simulator import Spec
from mtrl.core.values import QFunction

_Level = TypeVar("_Level", bound=Any, default=QFunction)


@dataclass(eq=False, repr=False)
class Policy(nn.Module, Generic[_Level]):
    """π_h(s) = argmax_a Q_h(s, a), or with continuous actions what a planner chooses.

    Attributes:
        spec: The family that the policy acts in.
        levels: One task's Q-function, or its controller, at each level from 1 to H.
        encode: Turns records, such as Dict observations, into an array `[B, ...]`.
        first_action: What the env calls the action of Q's first column.
        action_values: The user's number for each of Q's columns, in place of that.
    """

    spec: Spec
    levels: Sequence[_Level]
    encode: Callable[[Any], Any] | None = None
    first_action: int = 0
    action_values: Sequence[int] = ()

    def __post_init__(self) -> None:
        super().__init__()

    def forward(self, observations: Any, level: int | None = None, mask: Any = None) -> Tensor:
        """See `act`."""
        return self.act(observations, level, mask)

    def with_spec(self, spec: Spec) -> "Policy[_Level]":
        """The same levels, for tasks of another discount or with other bounds."""
        return replace(self, spec=spec)

    def q_values(self, observations: Any, level: int | None = None) -> Tensor:
        """Q as `[B, A]`, for raw observations `[B, ...]` in a NumPy array or a tensor.

        No level means level 1, for open-ended control. The result is on the observations' device.
        The Q of an illegal action is −∞.
        """
        if self.spec.box is not None:
            raise InputError("Continuous actions have no table of Q-values. Use act.")
        values: Tensor = self._at(level).at(self._checked(observations))
        return values

    def act(self, observations: Any, level: int | None = None, mask: Any = None) -> Tensor:
        """The greedy actions `[B]`, or continuous ones `[B, m]`. See `q_values`.

        A `mask`, `[B, A]` or `[A]`, is false for the actions that may not be taken.
        """
        if mask is not None:
            return self.for_user(best_legal(self.q_values(observations, level), mask))
        return self.for_user(self._at(level).act(self._checked(observations)))

    def for_user(self, actions: Tensor) -> Tensor:
        """A level's `actions` as the user numbers them, or in the dtype of their box."""
        if self.spec.box is not None:
            return self.spec.box.nearest(actions)
        if self.action_values:
            return torch.tensor(self.action_values, device=actions.device)[actions]
        return actions + self.first_action

    def for_users_of(self, layout: Any) -> "Policy[_Level]":
        """The policy that takes observations, and gives actions, as a `Layout` says, if any."""
        if layout is None:
            return self
        spec = replace(self.spec, box=layout.box)
        return Policy(
            spec, self.levels, layout.encode_records, layout.first_action, layout.action_values
        )

    def _at(self, level: int | None) -> _Level:
        if level is None and self.spec.level_dependent:
            raise InputError(
                f"These dynamics depend on the level, so give one from 1 to {self.spec.horizon}."
            )
        return self.levels[
            check_int("level", 1 if level is None else level, 1, self.spec.horizon) - 1
        ]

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


def action_of(level: Any, observation: np.ndarray, mask: np.ndarray | None) -> Any:
    """The greedy action of one of a policy's levels, at one encoded `observation`."""
    batch = torch.tensor(observation)[None]
    return (level.act(batch) if mask is None else best_legal(level.at(batch), mask))[0].tolist()


def best_legal(q_values: Tensor, mask: Any) -> Tensor:
    """The best actions `[B]` under `q_values [B, A]` that a `mask`, `[B, A]` or `[A]`, allows."""
    legal = torch.as_tensor(mask, device=q_values.device) != 0
    if legal.shape not in (q_values.shape, q_values.shape[1:]) or not legal.any(-1).all():
        raise InputError(
            f"The mask has shape {list(legal.shape)}; it must be {list(q_values.shape)} or "
            f"[{q_values.shape[1]}], and allow some action for each observation."
        )
    least = torch.finfo(q_values.dtype).min
    return q_values.clamp(min=least).where(legal, -torch.inf).argmax(1)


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
