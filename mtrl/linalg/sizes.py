"""How many rows to take at once, so that wide rows, such as images, stay within memory."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_MAX_NUMBERS = 1 << 23
_MIN_ROWS = 64


def affordable(rows: int, shape: Sequence[int]) -> int:
    """So many `rows` of this `shape`, or fewer if they would hold over 8 million numbers."""
    return min(rows, max(_MAX_NUMBERS // max(math.prod(shape), 1), _MIN_ROWS))


def is_tracing() -> bool:
    """Whether a graph is being recorded, which must hold for any number of rows."""
    return torch.compiler.is_compiling()


def chunks(rows: Tensor, size: int) -> Sequence[Tensor]:
    """`rows [B, ...]` in parts of this `size`. A graph takes them whole."""
    return [rows] if is_tracing() or len(rows) <= size else rows.split(size)


def by_chunks(function: Callable[[Tensor], Tensor], rows: Tensor, most: int = 4096) -> Tensor:
    """`function`, which keeps the first axis, on parts of `rows [B, ...]` that fit in a cache.

    Small results that were kept between large temporaries would stop the heap from shrinking.
    """
    first, *rest = chunks(rows, affordable(most, (8, *rows.shape[1:])))
    head = function(first)
    if not rest:
        return head
    whole = head.new_empty(len(rows), *head.shape[1:])
    for number, part in enumerate(whole.split(len(first))):
        part.copy_(function(rest[number - 1]) if number else head)
    return whole


def spaced(rows: Tensor, most: int) -> Tensor:
    """An evenly spaced view of `rows [B, ...]`, which has an `affordable` number of them."""
    return rows[:: max(-(-len(rows) // affordable(most, rows.shape[1:])), 1)]
