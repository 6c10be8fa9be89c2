"""Chooses actions for one task vector: the actor's own, or better ones that a search finds.

The search is model-predictive path integral control (MPPI) around the actor. A candidate adds a
smooth offset δ to the actor's actions for D steps, and scores

    Σₜ γᵗ·r(xₜ, π(xₜ) + δₜ) + γᴰ·V(x_D) − offset_penalty·Σₜ |δₜ|²

in the world model. Its random numbers are fixed, so an action depends on the observation and the
steps left alone. With discrete actions there is one candidate for each first action, after which
the actor's own follow.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from mtrl.core.errors import InputError
from mtrl.core.reprs import brief
from mtrl.core.seeding import stream
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.q_network import DuelingQ, greedy
from mtrl.models.neural.world_model import termination_probability

# `act` searches from so many observations at a time.
_CHUNK = 64
# An offset that makes an action the greedy one, whatever the Q-values.
_CERTAIN = 1e30
# An encoder rounds a state by less than this, whatever else is in its batch.
_SAME_STATE = 1e-3


class QTable(nn.Module):
    """One task's `q_values [S, A]` at some `states [S, n]`, which overrule a network's there."""

    def __init__(self, states: Tensor, q_values: Tensor) -> None:
        super().__init__()
        self.states = nn.Buffer(states)
        self.q_values = nn.Buffer(q_values)

    def forward(self, states: Tensor, q_values: Tensor) -> Tensor:
        """The network's `q_values [B, A]` at these `states [B, n]`, or the table's own."""
        nearest = (2 * states @ self.states.T - self.states.square().sum(1)).argmax(1)
        same = (states - self.states[nearest]).abs().amax(1, keepdim=True) < _SAME_STATE
        return self.q_values[nearest].where(same, q_values)


class Controller(nn.Module):
    """The policy of the task with one `vector [1, K]`. It shares the modules of its `control`.

    Any `reward_scales` of that are this task's alone, and so is a `table`.

    `forward` draws nothing, treats each row apart and branches on no tensor, so `torch.export`
    traces it for any batch size.
    """

    vector: Tensor
    embedding: Tensor
    noise: Tensor

    def __init__(
        self, control: TrainedControl, vector: Tensor, table: QTable | None = None
    ) -> None:
        super().__init__()
        self.training = False
        self.control = control
        self.table = table
        self.encoder = control.encoder
        self.model = control.model
        self.actor_critic = control.actor_critic
        self.register_buffer("vector", vector)
        self.register_buffer("embedding", control.prior.embed(vector))
        if control.depth and not self.discrete:
            noise = _search_noise(control.depth, self.actor_critic.action_dim, control.config)
            self.register_buffer("noise", noise.to(vector, copy=True))

    @property
    def discrete(self) -> bool:
        return isinstance(self.actor_critic, DuelingQ)

    @torch.no_grad()
    def forward(
        self, observations: Tensor, steps_left: Tensor | int, mask: Tensor | None = None
    ) -> Tensor:
        """Actions `[B]` that a `mask` allows, or `[B, m]` within the box, for `observations`.

        `steps_left` counts the present step, so it is 1 at the last. It broadcasts to `[B]`.
        """
        space = self.model.normalizer.space
        if self.discrete:
            return space.from_unit(greedy(self.q_values(observations, steps_left), mask))
        if mask is not None:
            raise InputError("Continuous actions take no mask.")
        states = self.control.states(observations)
        actions = self.actor_critic.act(states, self.embedding)
        if self.control.depth:
            actions = actions + self.search(states, _for_each_row(steps_left, states))
        return space.from_unit(actions)

    @torch.no_grad()
    def q_values(self, observations: Tensor, steps_left: Tensor | int) -> Tensor:
        """Q `[B, A]` in the task's own rewards, and −∞ where the observation's flags say so."""
        normalizer, networks = self.model.normalizer, cast(DuelingQ, self.actor_critic)
        states = self.control.states(observations)
        if self.control.depth:
            q_values = self._try_each_action(states, _for_each_row(steps_left, states))
        else:
            q_values = networks.q_values(states, self.embedding)
        q_values = normalizer.raw_values(q_values, networks.discount)
        if scales := self.control.reward_scales:
            q_values = q_values * scales.scales[0].to(q_values)
        if self.table is not None:
            q_values = self.table(states, q_values)
        legal = (self.encoder or normalizer).space.legal(observations)
        return q_values if legal is None else q_values.where(legal, -torch.inf)

    @torch.no_grad()
    def foresight(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """φ `[B, d]` of some pairs, and what the model expects of them, `[B, n + 3]`.

        That is the next state, which counts as one number, its value, the reward and termination.
        """
        model, states = self.model, self.control.states(observations)
        actions = model.normalizer.space.to_unit(actions)
        features = model.encode(states, actions)
        deltas = model.deltas(features, self.vector)
        entered = model.normalizer.clamp(model.normalizer.next_states(states, deltas))
        later = (1 - self.actor_critic.discount) * self.actor_critic.value(entered, self.embedding)
        outcomes = model.outcomes(features, states, actions, deltas, self.vector)
        parts = [entered / entered.shape[1] ** 0.5, later[:, None], outcomes]
        return features[:, :-1], torch.cat(parts, 1)

    def _try_each_action(self, states: Tensor, steps_left: Tensor) -> Tensor:
        """The returns `[B, A]` of each first action, with the actor's after it."""
        count = self.actor_critic.action_dim
        starts = states[:, None].expand(-1, count, -1).flatten(0, 1)
        lefts = steps_left[:, None].expand(-1, count).flatten()
        forced = _CERTAIN * torch.eye(count, device=states.device).repeat(states.shape[0], 1)
        offsets = functional.pad(forced[None], (0, 0, 0, 0, 0, self.control.depth - 1))
        returns = self.estimate_returns(starts, offsets, lefts).view(-1, count)
        # The steps after the episode's end pay a raw reward of 0.
        discount = self.actor_critic.discount
        beyond = (
            (steps_left <= self.control.depth) * discount ** steps_left.float() / (1 - discount)
        )
        return returns + beyond[:, None] * self.model.normalizer.zero_reward

    def act(self, observations: Tensor, steps_left: Tensor | int) -> Tensor:
        """`forward` in bounded memory, for `observations` on any device, which the result is on."""
        space = self.model.normalizer.space
        if not len(observations):
            return space.from_unit(observations.new_zeros(0, space.size))
        return self.in_chunks(self.forward, observations, steps_left)

    def in_chunks(
        self, call: Callable[[Tensor, Any], Tensor], observations: Tensor, steps_left: Tensor | int
    ) -> Tensor:
        """`call`, which is `forward` or `q_values`, with the result on the observations' device."""
        inputs = observations.to(self.vector.device)
        if not self.control.depth:
            return call(inputs, steps_left).to(observations.device)
        lefts = _for_each_row(steps_left, inputs).split(_CHUNK)
        results = [call(*part) for part in zip(inputs.split(_CHUNK), lefts, strict=True)]
        return torch.cat(results).to(observations.device)

    def search(self, states: Tensor, steps_left: Tensor) -> Tensor:
        """The first offsets `[B, m]` of the best plans from `states [B, n]`."""
        config = self.control.config
        _, depth, samples, size = self.noise.shape
        starts = states[:, None].expand(-1, samples, -1).flatten(0, 1)
        lefts = steps_left[:, None].expand(-1, samples).flatten()
        within_episode = torch.arange(depth, device=states.device)[:, None] < steps_left
        mean = states.new_zeros(depth, states.shape[0], 1, size)
        for noise in self.noise.unbind():
            # Sample plans [D, B, samples, m] around the mean.
            offsets = (mean + noise[:, None]) * within_episode[:, :, None, None]
            # Score them.
            returns = self.estimate_returns(starts, offsets.flatten(1, 2), lefts)
            penalties = config.offset_penalty * offsets.square().sum((0, 3))
            scores = returns.unflatten(0, (-1, samples)) - penalties
            # Move the mean to the elites, weighed by a softmax of their standardised scores.
            best, places = scores.topk(config.search_elites)
            advantages = best - best[:, :1]
            weights = (advantages / (advantages.std(1, keepdim=True) + 1e-9)).softmax(1)
            elites = offsets.gather(2, places[None, :, :, None].expand(depth, -1, -1, size))
            mean = (weights[:, :, None] * elites).sum(2, keepdim=True)
        return mean[0, :, 0]

    def estimate_returns(self, states: Tensor, offsets: Tensor, steps_left: Tensor) -> Tensor:
        """The D-step returns `[N]` of adding `offsets [D, N, m]` to the actor's actions.

        Steps beyond `steps_left [N]` count for nothing, and those after a termination pay a raw
        reward of 0.
        """
        discount, depth = self.actor_critic.discount, len(offsets)
        outcomes, last_states = self._roll_out(states, offsets)
        # The value of the last state stands for all later steps, so it is kept as a mean reward.
        later = (1 - discount) * self.actor_critic.value(last_states, self.embedding)
        weights = [discount**step for step in range(depth)] + [discount**depth / (1 - discount)]
        ends = termination_probability(outcomes[..., 1], self.control.config.termination_margin)
        paid = outcomes[..., 0] + ends * self.model.normalizer.end_reward
        rewards = torch.cat([paid, later[None]])
        alive = functional.pad((-ends).log1p().cumsum(0), (0, 0, 1, 0)).exp()
        rewards = alive * rewards + (1 - alive) * self.model.normalizer.zero_reward
        within_episode = torch.arange(depth + 1, device=states.device)[:, None] < steps_left
        return (rewards.new_tensor(weights)[:, None] * rewards * within_episode).sum(0)

    def _roll_out(self, states: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted rewards and terminations `[D, N, 2]`, and the last states `[N, n]`."""
        model, steps = self.model, []
        for offset in offsets.unbind():
            actions = self.actor_critic.act(states, self.embedding, offsets=offset)
            features = model.encode(states, actions)
            deltas = model.deltas(features, self.vector)
            steps.append((features, states, actions, deltas))
            states = model.normalizer.clamp(model.normalizer.next_states(states, deltas))
        features, visited, actions, deltas = map(torch.cat, zip(*steps, strict=True))
        outcomes = model.outcomes(features, visited, actions, deltas, self.vector)
        return outcomes.unflatten(0, (len(offsets), -1)), states


@dataclass(frozen=True, eq=False)
class ControllerLevel:
    """A `controller` with so many `steps_left`. It stands where a Q-function does in a `Policy`."""

    controller: Controller
    steps_left: int

    __repr__ = brief
    # Unlike a Q-function, it knows no range of the values.
    bounds = None

    @property
    def dim(self) -> int:
        """d."""
        return self.controller.model.feature_dim

    @property
    def history(self) -> bool:
        return self.controller.control.history

    @property
    def module(self) -> nn.Module:
        return self.controller.control.representation

    def act(self, observations: Tensor) -> Tensor:
        return self.controller.act(observations, self.steps_left)

    def at(self, observations: Tensor) -> Tensor:
        """Q `[B, A]` of discrete actions."""
        return self.controller.in_chunks(self.controller.q_values, observations, self.steps_left)

    def foresight(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        return self.controller.foresight(observations, actions)

    @classmethod
    def stack(cls, levels: Sequence["ControllerLevel"]) -> nn.Module:
        """See `Level.stack`."""
        return StackedController(levels)


def levels_of(
    control: TrainedControl, vector: Tensor, horizon: int, table: QTable | None = None
) -> list[ControllerLevel]:
    """The policy of the task with this `vector [1, K]`, at each level from 1 to H."""
    controller = Controller(control, vector, table)
    # Beyond D + 1, the number of steps that are left changes no action.
    distinct = [ControllerLevel(controller, left) for left in range(1, control.depth + 2)]
    return [distinct[min(left - 1, control.depth)] for left in range(horizon, 0, -1)]


class StackedController(nn.Module):
    """The controller of one task's `levels`, at a level that a tensor chooses."""

    def __init__(self, levels: Sequence[ControllerLevel]) -> None:
        super().__init__()
        self.controller = levels[0].controller
        self._steps_left = [level.steps_left for level in levels]

    def forward(self, observations: Tensor, index: Tensor, mask: Tensor | None) -> Tensor:
        steps_left = index.new_tensor(self._steps_left).index_select(0, index)
        actions: Tensor = self.controller(observations, steps_left, mask)
        return actions


def _for_each_row(steps_left: Tensor | int, rows: Tensor) -> Tensor:
    """`[B]`. A step beyond the horizon counts as the last."""
    zeros = rows.new_zeros(rows.shape[0], dtype=torch.int64)
    if isinstance(steps_left, Tensor):
        steps_left = steps_left.to(rows.device)
    return (zeros + steps_left).clamp(min=1)


@cache
def _search_noise(depth: int, size: int, config: NeuralConfig) -> Tensor:
    """`[iterations, D, samples, m]`. It grows from 0 over the samples, and shrinks by iteration."""
    iterations = max(config.search_budget // depth, config.min_search_iterations)
    iterations = min(iterations, config.max_search_iterations)
    samples = config.search_samples
    shape = (iterations * samples, size, min(depth, config.search_knots))
    knots = torch.randn(shape, generator=stream("search"))
    smooth = functional.interpolate(knots, depth, mode="linear", align_corners=True)
    scales = torch.linspace(0, config.search_std / size**0.5, samples)[:, None]
    decay = torch.tensor([config.search_std_decay**each for each in range(iterations)])
    noise = smooth.view(iterations, samples, size, depth).permute(0, 3, 1, 2) * scales
    return (decay[:, None, None, None] * noise).contiguous()
