"""A continuous action space. File readers need its bounds, so importing this loads no torch."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mtrl.core.errors import InputError

if TYPE_CHECKING:
    import torch
    from torch import Tensor

# Gymnasium's own envs write the largest float for a bound that there is not.
LARGEST_BOUND = 1e30


@dataclass(frozen=True)
class Box:
    """Continuous actions of m numbers, each between its `low` and its `high`.

    Attributes:
        shape: That of one action as the env takes it. Everywhere else it is flat.
        dtype: NumPy's name for the type of its numbers.

    Example:
        >>> import torch
        >>> box = Box.between([0, -2], [10, 2])
        >>> box.from_unit(torch.tensor([[0.0, 3.0]])).tolist()
        [[5.0, 2.0]]
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"

    @classmethod
    def between(cls, low: Any, high: Any, dtype: Any = np.float32) -> Box:
        """From arrays that broadcast to the shape of one action, or from two numbers."""
        bounds = np.array(np.broadcast_arrays(low, high)).astype(dtype)
        lows, highs = bounds.reshape(2, -1).astype(float)
        if not (np.abs([lows, highs]) < LARGEST_BOUND).all():
            raise InputError(
                f"The actions are unbounded: they run from {bounds[0]} to {bounds[1]}. Give the "
                "action space the finite bounds within which good actions lie."
            )
        if not len(lows) or (lows > highs).any():
            raise InputError(f"No action lies between {bounds[0]} and {bounds[1]}.")
        return cls(tuple(lows.tolist()), tuple(highs.tolist()), bounds.shape[1:], bounds.dtype.name)

    @property
    def size(self) -> int:
        """m, the count of numbers in one action."""
        return math.prod(self.shape)

    @property
    def _bounds(self) -> Tensor:
        """`[2, m]`. It is not cached, as one that is made while exporting holds no numbers."""
        import torch

        return torch.tensor([self.low, self.high], dtype=torch.float64)

    def to_unit(self, actions: Tensor) -> Tensor:
        """`actions [B, m]` as float32 in [−1, 1]. A number that has no room is 0."""
        low, high = self._bounds.to(actions.device)
        units: Tensor = ((2 * actions.double() - low - high) / (high - low)).where(high > low, 0.0)
        return units.float()

    def from_unit(self, actions: Tensor) -> Tensor:
        """Undo `to_unit`. The result has the box's dtype, and lies within its bounds."""
        low, high = self._bounds.to(actions.device)
        return self.nearest(low.lerp(high, (actions.double() + 1) / 2))

    def legal(self, observations: Tensor, mask: Tensor | None = None) -> None:
        """All are, as for `Discrete.legal`."""

    def nearest(self, actions: Tensor) -> Tensor:
        """The box's closest actions to `actions [B, m]`, in its dtype."""
        import torch

        inside = actions.double().clamp(*self._bounds.to(actions.device))
        dtype = getattr(torch, self.dtype)
        return (inside if dtype.is_floating_point else inside.round()).to(dtype)

    def from_env(self, action: Any) -> Tensor:
        """A user's one action, as a batch `[1, m]` in the box's dtype."""
        return self.nearest(self.checked(action, 1))

    def examples(self, size: int, generator: torch.Generator) -> Tensor:
        """Actions `[size, m]` to try a simulator with."""
        return self.sample(size, generator)

    def sample(self, size: int, generator: torch.Generator) -> Tensor:
        """Uniform actions `[size, m]`, on the generator's device."""
        import torch

        uniform = torch.rand(size, self.size, generator=generator, device=generator.device)
        return self.from_unit(2 * uniform - 1)

    def checked(self, actions: object, size: int) -> Tensor:
        """A user's array as `size` actions, `[size, m]` of float64."""
        import torch

        try:
            given = torch.as_tensor(actions, dtype=torch.float64).detach().reshape(size, self.size)
        except (TypeError, ValueError, RuntimeError):
            raise self._refusal(actions) from None
        low, high = self._bounds
        slack = 1e-6 * self._bounds.abs().amax(0)  # A bound may have been rounded to float32.
        if not ((given.cpu() >= low - slack) & (given.cpu() <= high + slack)).all():
            raise self._refusal(actions)
        return given

    def _refusal(self, actions: object) -> InputError:
        return InputError(
            f"An action must be {self.size} numbers from {self.low} to {self.high}; "
            f"got {actions!r:.200}."
        )

    def for_env(self, action: Any) -> np.ndarray:
        """The closest action to `action [m]`, in the env's own shape and dtype."""
        inside = np.clip(np.ravel(action).astype(np.float64), self.low, self.high)
        whole = np.dtype(self.dtype).kind != "f"
        return (inside.round() if whole else inside).astype(self.dtype).reshape(self.shape)
