"""The policies of all sources as one module, which takes the task as an input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mtrl.core.errors import InputError, check_choice, check_int
from mtrl.core.policy import Policy
from mtrl.linalg.sizes import is_tracing


class MultitaskPolicy(nn.Module):
    """The `policies` of T tasks with these `names`. They share their networks."""

    def __init__(self, policies: Sequence[Policy[Any]], names: Sequence[str]) -> None:
        super().__init__()
        self.policies = nn.ModuleList(policies)
        self.names = list(names)
        self.eval()

    def __getitem__(self, task: int | str) -> Policy[Any]:
        """That of one task, by its name or its position."""
        if isinstance(task, str):
            task = self.names.index(check_choice("task", task, self.names))
        policy: Any = self.policies[check_int("task", task, 0, len(self.names) - 1)]
        return policy  # type: ignore[no-any-return]

    def forward(
        self,
        observations: Tensor,
        level: Tensor | int,
        task: Tensor | int | str,
        mask: Tensor | None = None,
        previous: Tensor | None = None,
    ) -> Tensor:
        """`Policy.forward`, for one `task` or for that of each row, `[B]`.

        The latter computes the actions of all T tasks. An exported graph can refuse nothing, and
        takes a task outside 0 to T − 1 for the nearest.
        """
        if not isinstance(observations, Tensor):
            raise InputError("The observations must be a tensor. policy[task].act takes any form.")
        if not isinstance(task, Tensor):
            return self[task].forward(observations, level, mask, previous)
        for each in () if is_tracing() else task.unique().tolist():
            check_int("task", each, 0, len(self.names) - 1)
        actions = torch.stack([each(observations, level, mask, previous) for each in self.policies])
        rows = torch.arange(observations.shape[0], device=observations.device)
        return actions[task.clamp(0, len(self.names) - 1), rows]
