"""What a loss module receives, and the default one."""

from dataclasses import dataclass

from torch import Tensor, nn

from mtrl.core.features import Features


@dataclass(frozen=True)
class Batch:
    """B training rows with K labels each. Observations are as the network takes them.

    Attributes:
        observations: `[B, ...]`.
        actions: `[B]`.
        tasks: `[B]`.
        levels: `[B, K]`, the level of each label, or 0 for an auxiliary target.
        labels: `[B, K]`, each column scaled to unit spread.
        weights: `[B]`, 1 on average.
        rewards: `[B]`. This and the next two are None where labels average several queries.
        next_observations: `[B, ...]`.
        terminated: `[B]`.
    """

    observations: Tensor
    actions: Tensor
    tasks: Tensor
    levels: Tensor
    labels: Tensor
    weights: Tensor
    num_actions: int
    rewards: Tensor | None = None
    next_observations: Tensor | None = None
    terminated: Tensor | None = None

    def predict(self, outputs: Tensor, heads: Tensor) -> Tensor:
        """⟨φ(s, a), w⟩ as `[B, K]`, from the network's outputs and the rows' `heads [B, k, K]`."""
        return (Features(outputs, self.num_actions).chosen(self.actions)[:, None] @ heads)[:, 0]


class SquaredError(nn.Module):
    """Line 11 of Algorithm 1.

    A loss gets the network, each row's heads `[B, k, K]` and a `Batch`. It returns named scalar
    terms, whose sum is minimised and which are logged under `loss/`.
    """

    def forward(self, network: nn.Module, heads: Tensor, batch: Batch) -> dict[str, Tensor]:
        errors = batch.predict(network(batch.observations), heads) - batch.labels
        return {"squared_error": (batch.weights[:, None] * errors.square()).mean()}
