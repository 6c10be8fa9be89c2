"""Brings tasks that pay in far larger or smaller units than the others to the same size.

Dividing a task's rewards by a number changes none of its best actions. Without that, the large
tasks would take all of the model's and the critics' capacity, and the small ones would look alike.

A task's size is the median and the largest of its rewards' absolute values, zeros aside. It is
scaled only if both are far from the usual ones, so a prize that it has not found yet is no reason.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mtrl.core.batches import Transitions

# A scale is a power of the first number, and none is used for a size within the second factor.
_BASE, _FAR = 2.0, 8.0
# A task is faint if this share of its rewards lies far below as many of another's.
_MOST = 0.9


@dataclass(frozen=True, eq=False)
class RewardScales:
    """The `scales [T]` of some tasks, and the `usual [2]` log size, both in float64."""

    scales: Tensor
    usual: Tensor

    @classmethod
    def of(cls, rows: Transitions, rooted: bool = False) -> "RewardScales | None":
        """None if no task of the `rows` needs one. `rooted` critics see the root of a ratio."""
        sizes = torch.stack([_size(rows.rewards[rows.tasks == t]) for t in range(rows.num_tasks)])
        usual = sizes.nanmedian(0).values
        scales = _scales(sizes - usual, rooted)
        return cls(scales, usual) if (scales != 1).any() else None

    def candidates(self) -> list["RewardScales"]:
        """Those that a new task may have: each of the sources' scales."""
        return [replace(self, scales=scale[None]) for scale in self.scales.unique()]

    def of_tasks(self, tasks: Sequence[int]) -> "RewardScales":
        return replace(self, scales=self.scales[[*tasks]])

    def applied(self, rows: Transitions, rooted: bool = False) -> Transitions:
        """The `rows` with their rewards divided. Tasks that have no scale yet get their own."""
        joined = range(len(self.scales), rows.num_tasks)
        sizes = (_size(rows.rewards[rows.tasks == task])[None] for task in joined)
        scales = torch.cat([self.scales, *(_scales(size - self.usual, rooted) for size in sizes)])
        return replace(rows, rewards=rows.rewards / scales[rows.tasks])


def any_faint(rows: Transitions) -> bool:
    """Whether most rewards of some task, zeros aside, are far smaller than another task's."""
    tasks, rewards = (each[rows.rewards != 0] for each in (rows.tasks, rows.rewards))
    sizes = [rewards[tasks == task].abs().quantile(_MOST) for task in tasks.unique()]
    return bool(sizes and max(sizes) > _FAR * min(sizes))


def _size(rewards: Tensor) -> Tensor:
    """`[2]`, NaN if nothing was paid."""
    logs = rewards[rewards != 0].abs().double().log()
    return torch.stack([logs.median(), logs.max()]) if len(logs) else logs.new_full([2], torch.nan)


def _scales(excess: Tensor, rooted: bool) -> Tensor:
    """`[T]`, from the `excess [T, 2]` of each log size over the usual one."""
    far = _FAR**2 if rooted else _FAR
    low, high = excess.nan_to_num().aminmax(dim=1)
    ratios = (low.clamp(min=0) + high.clamp(max=0)).exp()
    powers = _BASE ** (ratios.log() / ratios.new_tensor(_BASE).log()).round()
    scales: Tensor = powers.where((ratios > far) | (ratios < 1 / far), 1.0)
    return scales
