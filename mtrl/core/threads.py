"""How many threads torch uses.

This goes through OpenMP, which MKL follows. `torch.set_num_threads` would change MKL for good, so
that the user's own batched solves could fail. See `linalg/lu.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController


def use_threads(count: int) -> None:
    _openmp().limit(limits=count)


@contextmanager
def one_thread() -> Iterator[None]:
    with _openmp().limit(limits=1):
        yield


@cache
def _openmp() -> Any:
    torch.get_num_threads()  # On its first use, torch sets the count itself.
    return ThreadpoolController().select(user_api="openmp")
