"""Transitions in the world model's units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.box import Box
from mtrl.core.features import Scaling
from mtrl.core.tails import compress, no_tails
from mtrl.linalg.sizes import by_chunks, spaced

# A number that changes by the same amount in every step, as a clock does, varies only by rounding.
_LEAST_CHANGE = 1e-4
# No standardised number has a larger fourth moment. One that rarely leaves its rest, as the pose of
# an object does, would else reach a hundred deviations there and drown all other inputs.
_MOST_KURTOSIS = 40.0


@dataclass(frozen=True, eq=False)
class NormalizedBatch:
    """B transitions in a model's units, as float32.

    Attributes:
        tasks: `[B]`, int64.
        states: x, the standardised observations, `[B, n]`.
        actions: u, within [−1, 1] or one-hot, `[B, m]`.
        deltas: The standardised x′ − x, `[B, n]`.
        outcomes: `[B, 2]`: the standardised reward less any `end_reward`, and whether the step
            terminated.
        legal: `[B, m]`, Boolean, if only some discrete actions are. `next_legal` likewise.
    """

    tasks: Tensor
    states: Tensor
    actions: Tensor
    deltas: Tensor
    outcomes: Tensor
    legal: Tensor | None = None
    next_legal: Tensor | None = None

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, index: Tensor | slice) -> "NormalizedBatch":
        columns = (each for each in vars(self).values() if each is not None)
        if isinstance(index, Tensor) and index.dtype == torch.long:  # Several times as fast.
            return NormalizedBatch(*(each.index_select(0, index) for each in columns))
        return NormalizedBatch(*(each[index] for each in columns))

    @staticmethod
    def join(parts: Sequence["NormalizedBatch"]) -> "NormalizedBatch":
        """All their rows, without any masks."""
        names = ("tasks", "states", "actions", "deltas", "outcomes")
        return NormalizedBatch(*(torch.cat([vars(part)[n] for part in parts]) for n in names))

    @property
    def outputs(self) -> Tensor:
        """What the model predicts, `[B, n + 2]`."""
        return torch.cat([self.deltas, self.outcomes], 1)


class Normalizer(nn.Module):
    """Standardises a family's transitions. It is the identity until it is `fit`.

    Attributes:
        tails: `[3, ...]`, beyond which an observation is compressed before it is standardised.
        limits: `[2, n]`, the least and the greatest x that was seen.
        end_reward: `[1]`, standardised: how much more a step pays on average if it terminates. The
            model predicts rewards without it, lest a rare prize or fine drown all others.
    """

    observation_mean: Tensor
    observation_std: Tensor
    tails: Tensor
    delta_mean: Tensor
    delta_std: Tensor
    reward_mean: Tensor
    reward_std: Tensor
    end_reward: Tensor
    limits: Tensor

    def __init__(self, space: Discrete | Box, observation_shape: Sequence[int]) -> None:
        super().__init__()
        self.space = space
        self.observation_shape = tuple(observation_shape)
        self.state_dim = math.prod(observation_shape)
        self.observation_mean = nn.Buffer(torch.zeros(self.observation_shape))
        self.observation_std = nn.Buffer(torch.ones(self.observation_shape))
        self.tails = nn.Buffer(no_tails(self.observation_shape))
        self.delta_mean = nn.Buffer(torch.zeros(self.state_dim))
        self.delta_std = nn.Buffer(torch.ones(self.state_dim))
        # Rewards may differ by far less than their size.
        self.reward_mean = nn.Buffer(torch.zeros(1, dtype=torch.float64))
        self.reward_std = nn.Buffer(torch.ones(1, dtype=torch.float64))
        self.end_reward = nn.Buffer(torch.zeros(1))
        self.limits = nn.Buffer(torch.zeros(2, self.state_dim))

    def fit(self, rows: Transitions) -> None:
        """Take the means, the standard deviations and the limits from `rows`."""
        both = rows.observations, rows.next_observations
        observations = torch.cat([spaced(each, len(rows)) for each in both])
        scaling = Scaling.of(observations)
        _set_moments(self.observation_mean, self.observation_std, scaling)
        self.tails.copy_(
            no_tails(self.observation_shape) if scaling.tails is None else scaling.tails
        )
        excess = self.states(observations).square_().square_().mean(0) / _MOST_KURTOSIS
        self.observation_std *= excess.clamp(min=1).pow(0.25).view(self.observation_shape)
        before, after = self.states(observations).chunk(2)
        _set_moments(self.delta_mean, self.delta_std, Scaling.plain(after - before))
        self.delta_std.clamp_(min=_LEAST_CHANGE)
        _set_moments(self.reward_mean, self.reward_std, Scaling.plain(rows.rewards[:, None]))
        extremes = [end for each in both for end in each.aminmax(dim=0)]
        self.limits = torch.stack(self.states(torch.stack(extremes)).aminmax(dim=0))
        excess = rows.rewards[rows.terminated].mean() - rows.rewards[~rows.terminated].mean()
        self.end_reward.copy_((excess / self.reward_std).nan_to_num())

    def widen_limits(self, rows: Transitions) -> None:
        """Let the limits take in the states that `rows` reach."""
        seen = torch.cat([self.limits, self.states(rows.next_observations)])
        self.limits = torch.stack(seen.aminmax(dim=0))

    def states(self, observations: Tensor) -> Tensor:
        """x `[B, n]`, from `observations [B, ...]`."""
        compressed = compress(observations, self.tails)
        return ((compressed - self.observation_mean) / self.observation_std).flatten(1)

    def next_states(self, states: Tensor, deltas: Tensor) -> Tensor:
        """x′ `[B, n]`."""
        return torch.addcmul(states + self.delta_mean, deltas, self.delta_std)

    def clamp(self, states: Tensor) -> Tensor:
        """`states [B, n]` within the limits, beyond which a rollout of the model would diverge."""
        return states.clamp(self.limits[0], self.limits[1])

    def batch(self, rows: Transitions) -> NormalizedBatch:
        states = by_chunks(self.states, rows.observations)
        deltas = by_chunks(self.states, rows.next_observations).sub_(states)
        rewards = (rows.rewards - self.reward_mean) / self.reward_std
        rewards = rewards - rows.terminated * self.end_reward
        return NormalizedBatch(
            tasks=rows.tasks,
            states=states,
            actions=self.space.to_unit(rows.actions),
            deltas=deltas.sub_(self.delta_mean).div_(self.delta_std),
            outcomes=torch.stack([rewards.float(), rows.terminated.float()], 1),
            legal=self.space.legal(rows.observations, rows.legal),
            next_legal=self.space.legal(rows.next_observations, rows.next_legal),
        )

    def raw_values(self, values: Tensor, discount: float) -> Tensor:
        """Discounted sums of standardised rewards, as sums of the task's own."""
        return (values - self.zero_reward / (1 - discount)) * self.reward_std.float()

    def reward_units(self, earlier: "Normalizer") -> tuple[float, float]:
        """The factor and the offset that turn the `earlier` standardised rewards into these."""
        offset = (earlier.reward_mean - self.reward_mean) / self.reward_std
        return float(earlier.reward_std / self.reward_std), float(offset)

    @property
    def zero_reward(self) -> Tensor:
        """The standardised reward `[1]` of 0, which every step after a termination pays."""
        return (-self.reward_mean / self.reward_std).float()


def _set_moments(mean: Tensor, std: Tensor, scaling: Scaling) -> None:
    mean.copy_(scaling.mean)
    std.copy_(scaling.deviation)
