"""What a loss module receives, and the default one."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from mtrl.core.actions import Discrete
from mtrl.core.errors import InputError
from mtrl.core.features import Features


class Batch:
    """B training rows with K labels each. Observations are as the network takes them.

    Attributes:
        observations: `[B, ...]`.
        actions: `[B]`.
        tasks: `[B]`.
        levels: `[B, K]`, the level of each label, or 0 for an auxiliary target.
        labels: `[B, K]`, each column scaled to unit spread.
        weights: `[B]`, 1 on average.
        rewards: `[B]`. This and the next two need `source.reuse`, as fresh labels are averages.
        next_observations: `[B, ...]`.
        terminated: `[B]`.
    """

    def __init__(
        self,
        columns: Mapping[str, Tensor],
        rows: Tensor,
        num_actions: int,
        inputs: Callable[[Tensor], Tensor] = lambda raw: raw,
    ) -> None:
        self._columns = columns
        self._rows = rows
        self.num_actions = num_actions
        self._inputs = inputs

    def __getattr__(self, name: str) -> Tensor:
        # A column is gathered only if the loss reads it.
        if name.startswith("_") or name not in self._columns:
            raise AttributeError(
                f"This batch has no {name}; it has {', '.join(vars(self).get('_columns', ()))}."
            )
        column = self._columns[name].index_select(0, self._rows)
        column = self._inputs(column) if name.endswith("observations") else column
        setattr(self, name, column)
        return column

    def predict(self, outputs: Tensor, heads: Tensor) -> Tensor:
        """⟨φ(s, a), w⟩ as `[B, K]`, from the network's outputs and the rows' `heads [B, k, K]`."""
        return torch.bmm(
            Features(outputs, Discrete(self.num_actions)).chosen(self.actions).unsqueeze(1), heads
        ).squeeze(1)


class SquaredError(nn.Module):
    """Line 11 of Algorithm 1.

    A loss gets the network, each row's heads `[B, k, K]` and a `Batch`. It returns named scalar
    terms, whose sum is minimised and which are logged under `loss/`.
    """

    def forward(self, network: nn.Module, heads: Tensor, batch: Batch) -> dict[str, Tensor]:
        errors = batch.predict(network(batch.observations), heads) - batch.labels
        return {"squared_error": (batch.weights[:, None] * errors.square()).mean()}


def checked_terms(terms: object) -> dict[str, Tensor]:
    """What a user's loss returned, if it is valid."""
    if (
        isinstance(terms, dict)
        and terms
        and all(isinstance(t, Tensor) and not t.ndim for t in terms.values())
    ):
        return terms
    raise InputError(
        f"A loss must return a dict of named scalar tensors; it returned {terms!r:.200}."
    )
