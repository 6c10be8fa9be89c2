"""The model of a family with continuous actions. Its predictions are linear in a task vector z.

    x′ − x     = φ(x, u)ᵀ·(W₀ + Σᵢ zᵢ·Wᵢ)                  over the first k numbers of z
    (r, ends)  = [φ(x, u), ψ(x, u, x′)]ᵀ·(V₀ + Σⱼ zⱼ·Vⱼ)   over the others

Here x is the standardised observation, with n numbers, and u the action in [−1, 1]ᵐ. The n + 2
outputs are standardised too. φ is the representation, and ψ lets a reward depend on where a step
leads.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from mtrl.core.batches import Transitions
from mtrl.core.box import Box
from mtrl.core.features import Scaling
from mtrl.models.neural.network import Network


@dataclass(frozen=True, eq=False)
class Batch:
    """B transitions in a model's units, all float32.

    Attributes:
        tasks: `[B]`, int64.
        states: x, `[B, n]`, and `actions` u, `[B, m]`.
        changes: `[B, n]`.
        payoffs: `[B, 2]`: the reward, and whether the step terminated.
    """

    tasks: Tensor
    states: Tensor
    actions: Tensor
    changes: Tensor
    payoffs: Tensor

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, index: Tensor | slice) -> "Batch":
        return Batch(*(column[index] for column in vars(self).values()))

    @property
    def outputs(self) -> Tensor:
        """`[B, n + 2]`."""
        return torch.cat([self.changes, self.payoffs], 1)


@dataclass(frozen=True, eq=False)
class Units:
    """Standardises a family's transitions.

    Attributes:
        observations: Has the shape of one.
        changes: Of x, `[n]`.
        rewards: `[1]`.
        limits: `[2, n]`, the least and the greatest x that was seen.
    """

    box: Box
    observations: Scaling
    changes: Scaling
    rewards: Scaling
    limits: Tensor

    @classmethod
    def of(cls, box: Box, rows: Transitions) -> "Units":
        both = torch.cat([rows.observations, rows.next_observations])
        observations = Scaling.of(both)
        before, after = (states := observations(both).flatten(1)).chunk(2)
        limits = torch.stack(states.aminmax(dim=0))
        changes, rewards = Scaling.of(after - before), Scaling.of(rows.rewards[:, None])
        return cls(box, observations, changes, rewards, limits)

    def states(self, observations: Tensor) -> Tensor:
        """x `[B, n]`."""
        return self.observations(observations).flatten(1)

    def entered(self, states: Tensor, changes: Tensor) -> Tensor:
        """x′ `[B, n]`."""
        return torch.addcmul(
            states + self.changes.mean.float(), changes, self.changes.deviation.float()
        )

    def batch(self, rows: Transitions) -> Batch:
        before, after = self.states(rows.observations), self.states(rows.next_observations)
        rewards = (rows.rewards - self.rewards.mean) / self.rewards.deviation
        payoffs = torch.stack([rewards.float(), rows.terminated.float()], 1)
        actions = self.box.to_unit(rows.actions)
        return Batch(rows.tasks, before, actions, self.changes(after - before), payoffs)

    @property
    def nothing(self) -> float:
        """A reward of 0, which is what every step after a termination pays."""
        return float(-self.rewards.mean / self.rewards.deviation)


@dataclass(frozen=True, eq=False)
class WorldModel:
    """See the module's formulas.

    Attributes:
        features: φ, from observations `[B, ...]` and actions `[B, m]` to `[B, d]`.
        arrivals: ψ, to `[B, e]`.
        move_heads: W, `[d + 1, 1 + k, n]`.
        payoff_heads: V, `[d + 1 + e, 1 + K − k, 2]`.
    """

    units: Units
    features: nn.Module
    arrivals: Network
    move_heads: Tensor
    payoff_heads: Tensor

    @property
    def ranks(self) -> tuple[int, int]:
        """How many numbers of z go with the moves, and how many with the payoffs."""
        return self.move_heads.shape[1] - 1, self.payoff_heads.shape[1] - 1

    def covering(self, rows: Transitions) -> "WorldModel":
        """The same model, with limits that take in the states of `rows`."""
        seen = torch.cat([self.units.limits, self.units.states(rows.next_observations)])
        return replace(self, units=replace(self.units, limits=torch.stack(seen.aminmax(dim=0))))

    def embed(self, states: Tensor, actions: Tensor) -> Tensor:
        """φ and a 1, `[B, d + 1]`."""
        observations = states.view(-1, *self.units.observations.mean.shape)
        return functional.pad(self.features(observations, actions), (0, 1), value=1.0)

    def changes(self, features: Tensor, vectors: Tensor) -> Tensor:
        """`[B, n]`, for `vectors [B, K]` or one vector `[1, K]`."""
        return _predicted(features, self.move_heads, vectors[:, : self.ranks[0]])

    def payoffs(
        self, features: Tensor, states: Tensor, actions: Tensor, changes: Tensor, vectors: Tensor
    ) -> Tensor:
        """`[B, 2]`, for steps that made these `changes`."""
        joined = self._joined(features, states, actions, changes)
        return _predicted(joined, self.payoff_heads, vectors[:, self.ranks[0] :])

    def outputs(self, batch: Batch, vectors: Tensor) -> Tensor:
        """The prediction of `batch.outputs`."""
        features = self.embed(batch.states, batch.actions)
        payoffs = self.payoffs(features, batch.states, batch.actions, batch.changes, vectors)
        return torch.cat([self.changes(features, vectors), payoffs], 1)

    def design(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The outputs at z = 0, `[B, n + 2]`, and their slopes in z, `[B, K, n + 2]`."""
        features = self.embed(batch.states, batch.actions)
        joined = self._joined(features, batch.states, batch.actions, batch.changes)
        moves = torch.tensordot(features, self.move_heads, 1)
        payoffs = torch.tensordot(joined, self.payoff_heads, 1)
        slopes = (
            functional.pad(moves[:, 1:], (0, 2)),
            functional.pad(payoffs[:, 1:], (moves.shape[2], 0)),
        )
        return torch.cat([moves[:, 0], payoffs[:, 0]], 1), torch.cat(slopes, 1)

    def _joined(self, features: Tensor, states: Tensor, actions: Tensor, changes: Tensor) -> Tensor:
        inputs = torch.cat([self.units.entered(states, changes), actions, changes], 1)
        return torch.cat([features, self.arrivals(inputs)], 1)


def _predicted(features: Tensor, heads: Tensor, vectors: Tensor) -> Tensor:
    weights = functional.pad(vectors, (1, 0), value=1.0)
    if len(weights) == 1:
        return features @ (weights[0] @ heads)
    return torch.sum(torch.tensordot(features, heads, 1) * weights[:, :, None], 1)
