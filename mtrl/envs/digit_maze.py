"""The maze tasks, seen through handwritten digits.

The images are the Optical Recognition of Handwritten Digits data of E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository), in the copy that scikit-learn ships.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mtrl.core.errors import InputError
from mtrl.core.simulator import Spec
from mtrl.envs.maze import MOVES, MazeFamily

_DIGITS = 10
_DARKEST = 16


@dataclass(frozen=True)
class _ImagePool:
    """`images [N, 8, 8]` sorted by digit, with each digit's `first [10]` and `count [10]`."""

    images: Tensor
    first: Tensor
    count: Tensor


class DigitMaze(MazeFamily):
    """Maze tasks observed as `[1, 8, 16]` pixels in [0, 1]: the row's digit beside the column's.

    Both images are drawn afresh for each observation. Every fourth image of each digit is kept
    for the evaluation, and no query ever shows it. No linear function of the pixels singles out a
    cell, so this takes a network.

    Args:
        **tasks: `num_sources`, `num_targets`, `seed`, `device`, and the other keys of
            `env=digit_maze`. The maze has at most ten rows and ten columns.

    Example:
        >>> DigitMaze(num_sources=5, num_targets=1).spec.observation_shape
        (1, 8, 16)
    """

    def __init__(self, *, horizon: int = 10, discount: float = 1.0, **tasks: Any) -> None:
        super().__init__(**tasks)
        self.spec = Spec((1, 8, 16), len(MOVES), horizon, discount, standardize=False)
        self._digits = torch.tensor(self.cells, device=self.device)
        if self._digits.max() >= _DIGITS:
            raise InputError(
                f"env.maze has a vacant cell in row or column {int(self._digits.max())}; one digit "
                f"names each, so they must lie from 0 to {_DIGITS - 1}."
            )
        self._seen, self._unseen = _load_pools(self.device)

    def observe(
        self, hidden: Tensor, level: int, generator: torch.Generator, unseen: bool = False
    ) -> Tensor:
        pool = self._unseen if unseen else self._seen
        digits = self._digits[hidden]
        draws = torch.randint(2**62, digits.shape, generator=generator, device=self.device)
        row, column = pool.images[pool.first[digits] + draws % pool.count[digits]].unbind(1)
        return torch.cat([row, column], dim=2)[:, None]


def _load_pools(device: torch.device) -> tuple[_ImagePool, _ImagePool]:
    """The images that queries show, and those that only the evaluation sees."""
    try:
        from sklearn.datasets import load_digits
    except ImportError as error:
        raise InputError(
            f"env=digit_maze takes its images from scikit-learn, which cannot be imported "
            f"({error}). Run `pip install scikit-learn`."
        ) from error
    data = load_digits()
    images = torch.tensor(data.images / _DARKEST, dtype=torch.float32, device=device)
    by_digit = [images[torch.from_numpy(data.target == digit)] for digit in range(_DIGITS)]

    def pool(unseen: bool) -> _ImagePool:
        parts = [part[(torch.arange(len(part)) % 4 == 3) == unseen] for part in by_digit]
        count = torch.tensor([len(part) for part in parts], device=device)
        return _ImagePool(torch.cat(parts), count.cumsum(0) - count, count)

    return pool(unseen=False), pool(unseen=True)
