"""Frozen feature maps, and the features that they produce."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from mtrl.core.actions import Discrete
from mtrl.core.errors import InputError
from mtrl.core.reprs import brief
from mtrl.core.tails import compress, tails_of
from mtrl.linalg.sizes import by_chunks


@dataclass(frozen=True)
class Features:
    """φ(s, a) for a batch of states and all actions, in whichever form the module returned.

    An encoder's output `[B, k]` stands for C = A blocks of width k, of which the action's block
    is filled. Joint features `[B, A, d]` are C = 1 block of width k = d. Heads are `[C, k]`, so
    the block structure is used and never built. Where not all actions are, `legal` is `[B, A]`.
    """

    values: Tensor
    actions: Discrete
    legal: Tensor | None = None

    __repr__ = brief

    @property
    def num_blocks(self) -> int:
        return self.actions.count if self.values.ndim == 2 else 1

    @property
    def width(self) -> int:
        return self.values.shape[-1]

    @property
    def dim(self) -> int:
        return self.num_blocks * self.width

    def __getitem__(self, index: Tensor | slice) -> "Features":
        legal = None if self.legal is None else self.legal[index]
        return Features(self.values[index], self.actions, legal)

    def masked(self, q_values: Tensor) -> Tensor:
        """`q_values [..., B, A]`, with −∞ for each illegal action."""
        return q_values if self.legal is None else q_values.where(self.legal, -torch.inf)

    def blocks(self, actions: Tensor) -> Tensor:
        """The block `[B]` that each of `actions [B]` fills."""
        return actions if self.values.ndim == 2 else torch.zeros_like(actions)

    def chosen(self, actions: Tensor) -> Tensor:
        """The content `[B, k]` of that block."""
        if self.values.ndim == 2:
            return self.values
        return self.values[torch.arange(len(actions), device=actions.device), actions]

    def of_states(self) -> Tensor:
        """Features `[B, k]` of the states alone."""
        return self.values if self.values.ndim == 2 else self.values.mean(1)

    def by_action(self) -> Tensor:
        """The content of each action's block, `[B, A, k]`."""
        if self.values.ndim == 3:
            return self.values
        return self.values[:, None].expand(-1, self.actions.count, -1)

    def dense(self, actions: Tensor) -> Tensor:
        """φ(s, a) written out in float64, `[B, d]`."""
        rows = self.values.new_zeros(len(actions), self.num_blocks, self.width, dtype=torch.float64)
        index = torch.arange(len(actions), device=actions.device)
        rows[index, self.blocks(actions)] = self.chosen(actions).double()
        return rows.flatten(1)

    def table(self) -> Tensor:
        """φ(s, a) written out for every action, `[B, A, d]`."""
        if self.values.ndim == 3:
            return self.values.double()
        identity = torch.eye(self.actions.count, dtype=torch.float64, device=self.values.device)
        return (identity[None, :, :, None] * self.values[:, None, None]).flatten(2)

    def q_values(self, heads: Tensor) -> Tensor:
        """⟨φ(s, a), w⟩ as `[T, B, A]`, for `heads [T, C, k]`."""
        values = self.values.to(heads.dtype)
        if values.ndim == 2:
            return torch.einsum("bk,tak->tba", values, heads)
        return torch.einsum("bak,tk->tba", values, heads[:, 0])


@dataclass(frozen=True)
class Scaling:
    """Standardises each number of an observation, once its `tails` are compressed.

    `mean` and `deviation` have an observation's shape. See `compress` for `tails [3, ...]`.
    """

    mean: Tensor
    deviation: Tensor
    tails: Tensor | None = None

    __repr__ = brief

    @classmethod
    def of(cls, observations: Tensor) -> "Scaling":
        """The moments of the ordinary values, so that far-out ones do not squash them."""
        sample = _thinned(observations)
        tails = tails_of(sample)
        scaling = cls.plain(sample)
        far = ((sample < tails[0]) | (sample > tails[1])).flatten(1)
        for place in far.any(0).nonzero()[:, 0].tolist():
            ordinary = cls.plain(sample.flatten(1)[~far[:, place], place])
            scaling.mean.view(-1)[place] = ordinary.mean
            scaling.deviation.view(-1)[place] = ordinary.deviation
        return replace(scaling, tails=tails if tails[0].isfinite().any() else None)

    @classmethod
    def plain(cls, values: Tensor) -> "Scaling":
        """The moments of all `values [M, ...]`, with no tails."""
        sample = _thinned(values).double()
        deviation, mean = torch.std_mean(sample, 0, correction=0)
        # A constant column has no spread, so its own size sets its unit.
        unit = torch.where(mean != 0, mean.abs(), 1.0)
        deviation = torch.where(sample.amax(0) > sample.amin(0), deviation, unit)
        return cls(mean.contiguous(), deviation.contiguous())

    def hiding(self, actions: Discrete) -> "Scaling":
        """One that makes 0 of the flags of legal `actions`, which say nothing about an outcome."""
        deviation = self.deviation.clone()
        deviation[[place for place in actions.flags if place >= 0]] = torch.inf
        return replace(self, deviation=deviation)

    def __call__(self, observations: Tensor) -> Tensor:
        return (compress(observations, self.tails) - self.mean.float()).div_(self.deviation.float())

    def without_tails(self, observations: Tensor, scaled: Tensor) -> Tensor:
        """The `scaled` form of `observations [B, ...]`, with 0 for each number that is far out."""
        if self.tails is None:
            return scaled
        return scaled * ((observations >= self.tails[0]) & (observations <= self.tails[1]))


def _thinned(values: Tensor) -> Tensor:
    return values[:: -(-values.numel() // (1 << 24))]


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Observations to features: `scaling`, then `module`, then a product with `mix [k′, k]`.

    The module is never trained in place: a fitter trains a copy and returns a new map.

    Attributes:
        skip: A skip connection around the module. The features end with a 1 and this many numbers
            of the scaled input: all of them, none, or those of `projection [n, r]`.
        tied: Whether features of pairs have those columns once for all actions. See `copies`.
    """

    module: nn.Module
    actions: Discrete
    scaling: Scaling | None = None
    mix: Tensor | None = None
    skip: int | None = None
    projection: Tensor | None = None
    tied: bool = False

    __repr__ = brief

    @property
    def num_actions(self) -> int:
        return self.actions.count

    def copies(self, states: Features) -> int:
        """How many columns of its `states` each number of the skip connection takes."""
        return 1 if self.tied else self.actions.count // states.num_blocks

    @cached_property
    def learned(self) -> "FeatureMap":
        """φ alone, without the skip connection."""
        return self if self.skip is None else replace(self, skip=None, projection=None, tied=False)

    def inputs(self, observations: Tensor) -> Tensor:
        """What the module receives for `observations [B, ...]`."""
        return observations.float() if self.scaling is None else self.scaling(observations)

    @torch.no_grad()
    def __call__(self, observations: Tensor | np.ndarray) -> Features:
        if not isinstance(observations, Tensor):
            held = (*self.module.parameters(), *self.module.buffers(), torch.empty(0))[0]
            observations = torch.from_numpy(np.array(observations, np.float32)).to(held.device)
        bare = self.scaling is None and self.mix is None and self.skip is None
        if bare and isinstance(self.module, nn.Identity):
            return Features(observations, self.actions)  # Already features: copy nothing.
        self.module.eval()
        values = by_chunks(self._encode, observations, 16_384)
        return Features(values, self.actions, self.actions.legal(observations))

    def _encode(self, observations: Tensor) -> Tensor:
        inputs = self.inputs(observations)
        output = self.module(inputs)
        check_output(self.module, output, observations.shape[0], self.actions.count)
        values: Tensor = output.detach().float() if self.mix is None else output.float() @ self.mix
        if self.skip is None:
            return values
        if self.scaling is not None:  # A linear trend says nothing about a far-out reading.
            inputs = self.scaling.without_tails(observations, inputs)
        raw = inputs.flatten(1) if self.projection is None else inputs.flatten(1) @ self.projection
        return self.appended(values, raw[:, : self.skip])

    def appended(self, values: Tensor, raw: Tensor) -> Tensor:
        """φ, as `values [B, k]` or `[B, A, d]`, followed by a 1 and `raw [B, skip]`."""
        raw = nn.functional.pad(raw, (1, 0), value=1.0)
        if self.tied:
            raw = raw[:, None].expand(-1, self.actions.count, -1)
        elif values.ndim == 3:  # Each number of the input gets a column for every action.
            each = torch.eye(self.actions.count, device=raw.device)
            raw = (raw[:, None, :, None] * each[:, None]).flatten(2)
        return torch.cat([values, raw], dim=-1)


def check_output(module: nn.Module, output: object, batch: int, num_actions: int) -> None:
    """Refuse a module's output unless it is `[B, k]` or `[B, A, d]`."""
    if isinstance(output, Tensor):
        if output.shape[:-1] in ((batch,), (batch, num_actions)) and output.shape[-1]:
            return
        found = f"shape {list(output.shape)}"
    else:
        found = f"a {type(output).__name__}"
    raise InputError(
        f"The representation {type(module).__name__} returned {found} for {batch} observations; "
        f"it must return a tensor [{batch}, k] or [{batch}, {num_actions}, d]."
    )


def set_training(network: nn.Module) -> None:
    """Training mode, but for frozen parts, whose buffers and dropout stay as in evaluation."""
    network.train()
    for module in network.modules():
        parameters = list(module.parameters())
        if parameters and not any(parameter.requires_grad for parameter in parameters):
            module.eval()
