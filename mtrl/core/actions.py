"""A discrete action space: what can be done in a state, and how a Q-function chooses among it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mtrl.core.errors import InputError, check_int


@dataclass(frozen=True)
class Discrete:
    """The actions 0 to `count` − 1. The pairs of S states are numbered from 0, state by state.

    Attributes:
        flags: For each action, the place in an observation of the number that is 0 where it is
            illegal, or −1 if it never is. Without them every action is legal.
    """

    count: int
    flags: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        """The width of `to_unit`."""
        return self.count

    def to_unit(self, actions: Tensor) -> Tensor:
        """`actions [B]` as a network takes them: one-hot, `[B, A]` of float32."""
        return self.one_hot(actions).float()

    def from_unit(self, actions: Tensor) -> Tensor:
        """Undo `to_unit`."""
        return actions.argmax(1)

    def legal(self, observations: Tensor, mask: Tensor | None = None) -> Tensor | None:
        """Which actions are, `[B, A]`, at `observations [B, n]` with any `mask`. None is all."""
        if not self.flags:
            return mask
        places = torch.tensor(self.flags, device=observations.device)
        flagged = (observations[:, places.clamp(min=0)] > 0.5) | (places < 0)
        return flagged if mask is None else flagged & mask

    def sample(self, size: int, generator: torch.Generator) -> Tensor:
        """Uniform actions `[size]`, on the generator's device."""
        return torch.randint(self.count, (size,), generator=generator, device=generator.device)

    def checked(self, actions: object, size: int) -> Tensor:
        """A user's array as `size` actions."""
        given = torch.as_tensor(actions)
        if given.shape != (size,) or (given != given.long().clamp(0, self.count - 1)).any():
            raise InputError(
                f"The actions must be {size} whole numbers from 0 to {self.count - 1}, "
                "one for each observation."
            )
        return given.long()

    def examples(self, size: int, generator: torch.Generator) -> Tensor:
        """Actions `[size]` to try a simulator with: evenly spaced, from the first to the last."""
        return torch.linspace(0, self.count - 1, size).round().long()

    def for_env(self, action: Any) -> int:
        """One action, as a simulator's `transition` takes it."""
        return int(action)

    def from_env(self, action: Any) -> Tensor:
        """A user's one action, as a batch `[1]`."""
        if getattr(action, "shape", None) in ((), (1,)):
            action = action.item()
        return torch.tensor([check_int("action", action, 0, self.count - 1)])

    def split(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The states `[P]` and the actions `[P]` of numbered `pairs [P]`."""
        return pairs // self.count, pairs % self.count

    def pairs(self, states: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """`split` of all pairs of so many states."""
        return self.split(torch.arange(states * self.count, device=device))

    def one_hot(self, actions: Tensor) -> Tensor:
        """`actions [...]` as `[..., A]`."""
        return torch.nn.functional.one_hot(actions, self.count)

    def greedy(self, q_values: Tensor) -> Tensor:
        """The best actions `[...]` under `q_values [..., A]`."""
        return q_values.argmax(-1)

    def value(self, q_values: Tensor) -> Tensor:
        """V `[...]` of the greedy policy under `q_values [..., A]`, which are −∞ if illegal."""
        return q_values.amax(-1)
