"""Action masks: those of the moment, and those that are remembered for each cell.

A mask is Boolean, `[A]`, and None stands for no mask. One that allows nothing allows everything.
"""

import numpy as np
import torch
from torch import Tensor

from mtrl.core.actions import Discrete
from mtrl.core.errors import InputError
from mtrl.models.tabular.cells import MAX_CELLS
from mtrl.models.tabular.components import Array


def or_all(legal: Array) -> Array:
    """`legal [..., A]`, in which a row that allows nothing allows everything."""
    allowed: Array = legal | ~legal.any(-1, keepdims=True)
    return allowed


def best_actions(values: Array, mask: Array | None = None) -> Array:
    """The legal actions that have the largest of `values [A]`, up to rounding."""
    if mask is not None:
        values = np.where(or_all(mask), values, -np.inf)
    return np.flatnonzero(values >= values.max() - 1e-9 * np.abs(values[values > -np.inf]).max())


def step_mask(actions: Discrete, observation: Array, mask: Array | None) -> Array | None:
    """What both the flags in one `observation` and the `mask` beside it allow."""
    if mask is not None:
        mask = np.array(mask, bool)  # An env may reuse its buffer.
        if mask.shape != (actions.count,):
            raise InputError(
                f"The action mask has shape {list(mask.shape)}; it must be [{actions.count}]."
            )
    flags = actions.legal(torch.tensor(observation)[None]) if actions.flags else None
    if flags is None:
        return mask
    return flags[0].numpy() if mask is None else flags[0].numpy() & mask


def row_masks(actions: Discrete, observations: Tensor, masks: Tensor | None) -> Tensor | None:
    """`step_mask` of `observations [B, ...]` and `masks [B, A]`."""
    flags = actions.legal(observations)
    if flags is None:
        return masks
    return flags if masks is None else flags & masks


class MaskMemory:
    """The actions that were ever legal in each cell.

    Attributes:
        seen: `[S, A]`, or None before the first mask. A cell that showed none has an empty row.
    """

    def __init__(self, seen: Array | None = None) -> None:
        self.seen = None if seen is None else _resize(seen, MAX_CELLS)

    def remember(self, cell: int, mask: Array | None, acted: bool = True) -> bool:
        """Add a cell's `mask`, and say whether that was news.

        An empty mask allows everything only where an action was due, not at an episode's end.
        """
        if mask is None:
            return False
        if self.seen is None:
            self.seen = np.zeros((MAX_CELLS, len(mask)), bool)
        added = (or_all(mask) if acted else mask) & ~self.seen[cell]
        self.seen[cell] |= added
        return bool(added.any())

    def legal(self, num_cells: int, others: Array | None = None) -> Array | None:
        """The legal actions `[S, A]`, or None if no mask is known.

        Tasks may differ in their masks, so what `others [S′, A]` have seen holds only in the cells
        where this task has seen nothing. Where nobody has, every action is legal.
        """
        known = [_resize(each, num_cells) for each in (self.seen, others) if each is not None]
        if not known:
            return None
        return or_all(np.where(known[0].any(1, keepdims=True), known[0], known[-1]))


def _resize(seen: Array, num_cells: int) -> Array:
    resized = np.zeros((num_cells, seen.shape[1]), bool)
    resized[: len(seen)] = seen[:num_cells]
    return resized
