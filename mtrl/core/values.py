"""Linear Q-functions over a feature map, for one level and any number of tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mtrl.core.features import FeatureMap, Features
from mtrl.core.reprs import brief
from mtrl.linalg.groups import Groups
from mtrl.linalg.sizes import chunks, is_tracing


@dataclass(frozen=True, eq=False)
class QFunction:
    """Q_h(s, a) = ⟨φ(s, a), w⟩ for T tasks.

    Attributes:
        features: φ.
        heads: w, `[T, C, k]`, float64.
        bounds: `[T, 2]`. If given, V is clipped to this range.
        caution: `[C, k, k]`. If given, ‖φᵀ·caution‖ is subtracted from Q.
    """

    features: FeatureMap
    heads: Tensor
    bounds: Tensor | None = None
    caution: Tensor | None = None

    __repr__ = brief

    @property
    def dim(self) -> int:
        """d, the number of weights on φ. Those on a skip connection do not count."""
        (_, blocks, width), skip = self.heads.shape, self.features.skip
        copies = 1 if self.features.tied else self.features.actions.count
        return blocks * width - (0 if skip is None else (1 + skip) * copies)

    @property
    def module(self) -> nn.Module:
        return self.features.module

    def select(self, tasks: slice | list[int]) -> "QFunction":
        """The Q-function of some of the tasks."""
        bounds = None if self.bounds is None else self.bounds[tasks]
        return replace(self, heads=self.heads[tasks], bounds=bounds)

    def q_values(self, features: Features) -> Tensor:
        """Q for every task, `[T, B, A]`. That of an illegal action is −∞."""
        return self.guarded(features, features.q_values(self.heads))

    def guarded(self, features: Features, q_values: Tensor) -> Tensor:
        """The heads' `q_values [..., B, A]`, less the caution, and without the illegal actions."""
        if self.caution is not None:
            q_values = q_values - _penalty(features, self.caution)
        return features.masked(q_values)

    def at(self, observations: Tensor) -> Tensor:
        """The first task's Q `[B, A]` at `observations [B, ...]`, on their device."""
        features = self.features(observations.to(self.heads.device))
        return self.q_values(features)[0].to(observations.device)

    def act(self, observations: Tensor) -> Tensor:
        """The first task's greedy actions `[B]`."""
        return self.features.actions.greedy(self.at(observations))

    @classmethod
    def stack(cls, levels: Sequence["QFunction"]) -> nn.Module:
        """See `Level.stack`."""
        return StackedQ(levels)

    def state_values(self, features: Features) -> Tensor:
        """V for every task, `[T, B]`."""
        values = features.actions.value(self.q_values(features))
        if self.bounds is None:
            return values
        return values.clamp(self.bounds[:, :1], self.bounds[:, 1:])

    def __call__(self, observations: Tensor) -> Tensor:
        """V for every task, `[T, B]`."""
        return torch.cat([self.state_values(self.features(c)) for c in observations.split(4096)], 1)


@dataclass(frozen=True, eq=False)
class _SharedFeatures:
    """The first task's Q at the L of H levels that have the same `features`.

    Attributes:
        serves: `[H]`, Boolean: which levels those are.
        heads: `[L, C, k]`.
        cautions: `[L, C, k, k]`, unless no level has one.
    """

    features: FeatureMap
    serves: Tensor
    heads: Tensor
    cautions: Tensor | None

    @classmethod
    def among(cls, levels: Sequence[QFunction], features: FeatureMap) -> "_SharedFeatures":
        served = [q for q in levels if q.features is features]
        heads = torch.stack([q.heads[0] for q in served])
        serves = torch.tensor([q.features is features for q in levels], device=heads.device)
        if all(q.caution is None for q in served):
            return cls(features, serves, heads, None)
        zero = heads.new_zeros(*heads.shape[1:], heads.shape[2], dtype=torch.float32)
        cautions = [zero if q.caution is None else q.caution.float() for q in served]
        return cls(features, serves, heads, torch.stack(cautions))

    def q_values(self, observations: Tensor, index: Tensor) -> Tensor:
        """Q `[B, A]` at the level with this `index [1]`, if it `serves` that one."""
        place = (self.serves.long().cumsum(0).index_select(0, index) - 1).clamp(min=0)
        caution = None if self.cautions is None else self.cautions.index_select(0, place)[0]
        q = QFunction(self.features, self.heads.index_select(0, place), caution=caution)
        return q.at(observations)


class StackedQ(nn.Module):
    """The greedy actions of a policy's Q-functions, at a level that a tensor chooses.

    The features that several `levels` share are computed once.
    """

    def __init__(self, levels: Sequence[QFunction]) -> None:
        super().__init__()
        self._levels = levels
        self._features = list(dict.fromkeys(q.features for q in levels))
        # Few policies are ever called as modules, so the heads are stacked on demand.
        self._groups: list[_SharedFeatures] = []
        self.networks = nn.ModuleList(dict.fromkeys(each.module for each in self._features))

    def forward(self, observations: Tensor, index: Tensor, mask: Tensor | None) -> Tensor:
        groups = self._groups or [_SharedFeatures.among(self._levels, f) for f in self._features]
        if not is_tracing():  # A tracer's tensors hold no numbers.
            self._groups = groups
        q_values = groups[0].q_values(observations, index)
        for group in groups[1:]:
            serves = group.serves.index_select(0, index)
            q_values = group.q_values(observations, index).where(serves, q_values)
        return q_values.argmax(1) if mask is None else best_allowed(q_values, mask)


class TaskStates:
    """States that each belong to one task, encoded once so that many levels can value them.

    Args:
        features: Of M states.
        tasks: `[M]`, each below `num_tasks`.
    """

    def __init__(self, features: Features, tasks: Tensor, num_tasks: int) -> None:
        self._features, self._tasks = features, tasks
        self._groups = Groups(tasks, num_tasks)
        self._tiles = self._groups.pack(features.values).double()

    def q_values(self, q: QFunction) -> Tensor:
        """Q of each state's own task, `[M, A]`."""
        heads = self._groups.for_tiles(q.heads).mT
        if self._tiles.ndim == 3:
            tiles = self._tiles @ heads
        else:
            tiles = (self._tiles.flatten(1, 2) @ heads).view(self._tiles.shape[:3])
        return q.guarded(self._features, self._groups.unpack(tiles))

    def values(self, q: QFunction) -> Tensor:
        """V of each state's own task, `[M]`."""
        values = self._features.actions.value(self.q_values(q))
        return values if q.bounds is None else values.clamp(*q.bounds[self._tasks].T)


def best_allowed(q_values: Tensor, mask: Tensor) -> Tensor:
    """The best actions `[B]` under `q_values [B, A]` that a Boolean `mask [B, A]` allows.

    The mask holds even where all that it allows has a Q of −∞. An empty row allows everything.
    """
    allowed = mask | ~mask.any(-1, keepdim=True)
    least = q_values.new_tensor([torch.finfo(q_values.dtype).min])
    return q_values.maximum(least).where(allowed, -torch.inf).argmax(1)


def _penalty(features: Features, caution: Tensor) -> Tensor:
    """‖φᵀ·caution‖, `[B, A]`."""
    matrix = caution.to(features.values).transpose(0, 1).flatten(1)
    shape = (features.actions.count, features.width)
    # In chunks, as the product is A times the size of the features.
    parts = chunks(features.values, 2048)
    return torch.cat([(part @ matrix).view(-1, *shape).norm(dim=2) for part in parts])
