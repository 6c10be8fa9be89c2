"""A user's own tasks, given as tables in an .npz file."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mtrl.core.errors import check_memory
from mtrl.core.simulator import Spec, Tables
from mtrl.envs.finite import FiniteSimulator
from mtrl.files.mdp import Mdp, read_mdp
from mtrl.representations.linear import RawInput

# A probability, a next state, a reward and a flag.
_OUTCOME_BYTES = 25


class Tabular(FiniteSimulator):
    """The tasks of a tabular file, which docs/file-formats.md describes.

    Entering a terminal state ends the episode. A query at one pays nothing and terminates,
    whatever the file says about it.

    Args:
        path: The .npz file.
    """

    def __init__(
        self,
        path: str | Path,
        horizon: int,
        discount: float = 1.0,
        device: torch.device | str = "cpu",
    ) -> None:
        self.device = torch.device(device)
        mdp = read_mdp(path)
        self.num_tasks, self.num_states, num_actions, _ = mdp.transitions.shape
        given = mdp.observations
        shape = (self.num_states,) if given is None else given.shape[1:]
        self.spec = Spec(shape, num_actions, horizon, discount, standardize=given is not None)
        self._observations = None if given is None else torch.tensor(given, device=self.device)

        successors = np.count_nonzero(mdp.transitions, axis=3) * ~mdp.terminal[..., None]
        widths = successors.max((1, 2))
        needed = mdp.transitions.nbytes + _OUTCOME_BYTES * successors[0].size * int(widths.sum())
        check_memory(f"The tables of {path}", needed, "Use fewer tasks or states.")
        self._tables = [self._sparse(mdp, task, int(width)) for task, width in enumerate(widths)]

    def tables(self, task: int, level: int) -> Tables:
        return self._tables[task]

    def observe(
        self, hidden: Tensor, level: int, generator: torch.Generator, unseen: bool = False
    ) -> Tensor:
        if self._observations is None:
            return super().observe(hidden, level, generator)
        return self._observations[hidden]

    def true_features(self) -> RawInput | None:
        return RawInput() if self._observations is None else None

    def _sparse(self, mdp: Mdp, task: int, width: int) -> Tables:
        """One task's tables, with K = `width` outcomes for each state and action."""
        terminal = mdp.terminal[task]
        dense = mdp.transitions[task]
        # Each task has a width of its own, so that its fingerprint is the same in any file.
        entered = np.argsort(dense == 0, axis=2, kind="stable")[..., :width].copy()
        probabilities = np.take_along_axis(dense, entered, 2).astype(np.float64)
        rewards = np.take_along_axis(mdp.rewards[task], entered, 2).astype(np.float64)
        probabilities[terminal] = np.eye(1, width)
        entered[terminal] = np.flatnonzero(terminal)[:, None, None]
        rewards[terminal] = 0.0
        rewards[probabilities == 0] = 0.0
        probabilities /= probabilities.sum(2, keepdims=True)
        tables = (probabilities, entered, rewards, terminal[entered], mdp.initial[task])
        return Tables(*(torch.tensor(table, device=self.device) for table in tables))
