"""Chooses actions for one task vector: the pilot's own, or better ones that a search finds.

The search is model-predictive path integral control around the pilot. A candidate adds a smooth
offset to the pilot's actions for some steps, and is worth its rewards in the model plus the pilot's
value of where it ends. Its random numbers are fixed, so an action depends on the observation alone.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from mtrl.core.reprs import brief
from mtrl.core.seeding import stream
from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.posterior import VectorPrior
from mtrl.models.neural.relabelling import chance_of
from mtrl.models.neural.world_model import WorldModel

_CANDIDATES, _ELITES = 64, 10
# A search rolls out about so many steps in all, so a shallow one gets more passes.
_EFFORT = 16
# An offset is drawn at so many steps, and interpolated between them.
_KNOTS = 4
# A squared offset costs so many standard deviations of the reward, which is less than a model can
# resolve. Among equal plans a search would otherwise chase the model's ripples, up to any edge.
_CAUTION = 0.003


@dataclass(frozen=True, eq=False)
class Control:
    """All that was learned of a family with continuous actions.

    Attributes:
        depth: How many steps a search looks ahead. At 0 the pilot acts alone.
    """

    model: WorldModel
    prior: VectorPrior
    pilot: ActorCritic
    depth: int = 0

    __repr__ = brief

    @property
    def device(self) -> torch.device:
        return self.prior.vectors.device

    def situations(self, states: Tensor, vectors: Tensor) -> Tensor:
        """`[B, n + K]`, from `states [B, n]` and `vectors [B, K]`. Either may have one row."""
        size, codes = len(vectors) if len(states) == 1 else len(states), self.prior.codes(vectors)
        return torch.cat([states.expand(size, -1), codes.expand(size, -1)], 1)

    def levels(self, vector: Tensor, horizon: int) -> list["Controller"]:
        """The policy of the task with this `vector [1, K]`, at each level from 1 to H."""
        # Only a search can use the number of steps that are left, and only when few are.
        distinct = [Controller(self, vector, left) for left in range(1, self.depth + 2)]
        return [distinct[min(left - 1, self.depth)] for left in range(horizon, 0, -1)]


@dataclass(frozen=True, eq=False)
class Controller:
    """One task's policy with so many steps `left`. It stands where a Q-function does otherwise."""

    control: Control
    vector: Tensor
    left: int

    __repr__ = brief

    @property
    def dim(self) -> int:
        """d."""
        return len(self.control.model.move_heads) - 1

    @property
    def module(self) -> nn.Module:
        return self.control.model.features

    @torch.no_grad()
    def act(self, observations: Tensor) -> Tensor:
        """Actions `[B, m]` within the bounds, on the device of `observations [B, ...]`."""
        control, units = self.control, self.control.model.units
        states = units.states(observations.to(self.vector.device))
        actions = control.pilot.act(control.situations(states, self.vector))
        if control.depth and len(states):
            offsets = torch.cat([self._search(part) for part in states.split(64)])
            actions = actions + offsets
        return units.box.from_unit(actions).to(observations.device)

    def _search(self, states: Tensor) -> Tensor:
        """The first offsets `[B, m]` of the best plans."""
        depth, size = min(self.control.depth, self.left), self.control.model.units.box.size
        noise = _noise(depth, size).to(states)
        mean, spread = states.new_zeros(depth, len(states), 1, size), states.new_ones(())
        for draws in noise:
            offsets = mean + spread * draws[:, None]
            starts = states.repeat_interleave(_CANDIDATES, 0)
            values = self.worth(starts, offsets.flatten(1, 2)).view(len(states), _CANDIDATES)
            best, places = (values - _CAUTION * offsets.square().sum((0, 3))).topk(_ELITES)
            weights = ((best - best[:, :1]) / (best.std(1, keepdim=True) + 1e-9)).softmax(1)
            elites = offsets.take_along_dim(places[None, :, :, None], 2)
            mean, spread = (weights[:, :, None] * elites).sum(2, keepdim=True), 0.7 * spread
        return mean[0, :, 0]

    def worth(self, states: Tensor, offsets: Tensor) -> Tensor:
        """The value `[N]` of adding `offsets [D, N, m]` to the pilot's actions from `states`."""
        model, pilot, vector = self.control.model, self.control.pilot, self.vector
        codes, steps = self.control.prior.codes(vector).expand(len(states), -1), []
        for offset in offsets:
            actions = (pilot.act(torch.cat([states, codes], 1)) + offset).clamp_(-1, 1)
            features = model.embed(states, actions)
            changes = model.changes(features, vector)
            steps.append((features, states, actions, changes))
            states = model.units.entered(states, changes).clamp_(*model.units.limits)
        features, visited, actions, changes = map(torch.cat, zip(*steps, strict=True))
        payoffs = model.payoffs(features, visited, actions, changes, vector)
        rewards, ends = payoffs.view(len(offsets), -1, 2).unbind(2)
        # Counted from what follows a termination, an episode that has ended adds nothing.
        nothing, last = model.units.nothing, rewards.new_zeros(len(states))
        if self.left > len(offsets):
            last = pilot.values(torch.cat([states, codes], 1)) - nothing / (1 - pilot.discount)
        alive = (pilot.discount * (1 - chance_of(ends))).cumprod(0)
        return rewards[0] + (alive * torch.cat([rewards[1:] - nothing, last[None]])).sum(0)


@cache
def _noise(depth: int, size: int) -> Tensor:
    """`[passes, depth, candidates, m]`. The sizes vary, from none for the first."""
    passes = min(max(_EFFORT // depth, 2), 5)
    shape = (passes * _CANDIDATES, size, min(depth, _KNOTS))
    knots = torch.randn(shape, generator=stream("search"))
    smooth = functional.interpolate(knots, depth, mode="linear", align_corners=True)
    scales = torch.linspace(0, 1.5 / size**0.5, _CANDIDATES)[:, None]
    return smooth.view(passes, _CANDIDATES, size, depth).permute(0, 3, 1, 2) * scales
