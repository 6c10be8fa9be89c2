"""Find the episodes of a log, and each row's successor within its own."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Episodes:
    """How M rows form episodes.

    Attributes:
        numbers: `[M]`, each row's episode, counted from 0 over all tasks in the file's order.
        successors: `[M]`, the next row of the same episode, or −1 for its last.
        splits: How often a label was used again after its episode had ended.
    """

    numbers: np.ndarray
    successors: np.ndarray
    splits: int

    @property
    def first(self) -> np.ndarray:
        """`[M]`, true for the first row of each episode."""
        first = np.ones(len(self.numbers), bool)
        first[self.successors[~self.last]] = False
        return first

    @property
    def last(self) -> np.ndarray:
        """`[M]`, true for the last row of each episode."""
        return self.successors < 0


def find_episodes(tasks: np.ndarray, labels: np.ndarray, ended: np.ndarray) -> Episodes:
    """Group rows by `tasks [M]` and `labels [M]`, and start anew after each row that `ended [M]`.

    Episodes may be interleaved; the rows of each keep the file's order.
    """
    order = np.lexsort((labels, tasks))
    same_label = (np.diff(tasks[order]) == 0) & (np.diff(labels[order]) == 0)
    continues = same_label & ~ended[order[:-1]]
    successors = np.full(len(order), -1)
    successors[order[:-1][continues]] = order[1:][continues]
    starts = np.concatenate([[True], ~continues])
    ranks = order[starts].argsort().argsort()
    numbers = np.empty(len(order), np.int64)
    numbers[order] = ranks[starts.cumsum() - 1]
    return Episodes(numbers, successors, int((same_label & ~continues).sum()))


def steps(episodes: np.ndarray) -> np.ndarray:
    """How many earlier rows share each row's episode, `[M]`."""
    order = episodes.argsort(kind="stable")
    counts = np.empty(len(order), np.int64)
    counts[order] = np.arange(len(order)) - episodes[order].searchsorted(episodes[order])
    return counts
