"""The world model of a family of tasks. Its predictions are linear in a task vector z.

    x′ − x           = φ(x, u)ᵀ·(W₀ + Σᵢ zᵢ·Wᵢ)                  over the first k numbers of z
    (r, terminated)  = [φ(x, u), ψ(x, u, x′)]ᵀ·(V₀ + Σⱼ zⱼ·Vⱼ)   over the other K − k

Here x is the standardised observation, with n numbers, and u the action: within [−1, 1]ᵐ, or
one-hot. The n + 2 outputs are standardised too. φ is the representation, and ψ lets a reward depend
on where a step leads. Where the representation is an encoder e(x), φ is a network of (e(x), u), and
ψ one of φ and e(x′).
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mtrl.core.actions import Discrete
from mtrl.core.box import Box
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.layers import mlp
from mtrl.models.neural.normalizer import NormalizedBatch, Normalizer


class WorldModel(nn.Module):
    """See the module's formulas. Its `vectors` are `[B, K]`, or `[1, K]` for all rows.

    `build_world_model` draws its initial weights.

    Args:
        representation: φ, from observations `[B, ...]` and actions `[B, m]` to `[B, d]`, or an
            encoder of the observations alone.
        feature_dim: d.
        ranks: k and K − k.
        encoded_dim: The width of the encoder's output, or 0 if the representation is none.

    Attributes:
        reward_encoder: ψ, to `[B, e]`.
        dynamics_heads: W, `[d + 1, 1 + k, n]`.
        reward_heads: V, `[d + 1 + e, 1 + K − k, 2]`.
        ignored: `[n]`, Boolean: the numbers of x that φ and ψ get as 0. See `identifiers`.
    """

    ignored: Tensor

    def __init__(
        self,
        representation: nn.Module,
        space: Discrete | Box,
        observation_shape: Sequence[int],
        feature_dim: int,
        ranks: Sequence[int],
        config: NeuralConfig,
        encoded_dim: int = 0,
    ) -> None:
        super().__init__()
        self.config = config
        self.feature_dim = feature_dim
        self.ranks = list(ranks)
        self.normalizer = Normalizer(space, observation_shape)
        self.representation = representation
        size, extra = self.normalizer.state_dim, config.reward_features
        self.encoded_dim = encoded_dim
        inputs = 2 * size + space.size
        if encoded_dim:
            self.trunk = mlp(encoded_dim + space.size, config.reward_width, 2, extra)
            inputs = feature_dim + 1 + encoded_dim
        self.reward_encoder = mlp(inputs, config.reward_width, config.reward_layers, extra)
        self.dynamics_heads = nn.Parameter(torch.zeros(feature_dim + 1, 1 + ranks[0], size))
        self.reward_heads = nn.Parameter(torch.zeros(feature_dim + 1 + extra, 1 + ranks[1], 2))
        self.ignored = nn.Buffer(torch.zeros(size, dtype=torch.bool))
        self.eval()

    @property
    def student_degrees(self) -> float:
        """Those of the dynamics' errors. See `outliers`."""
        continuous = isinstance(self.normalizer.space, Box)
        return self.config.student_degrees if continuous else self.config.q_student_degrees

    def forward(self, batch: NormalizedBatch, vectors: Tensor) -> Tensor:
        """The prediction `[B, n + 2]` of `batch.outputs`."""
        features = self.encode(batch.states, batch.actions)
        outcomes = self.outcomes(features, batch.states, batch.actions, batch.deltas, vectors)
        return torch.cat([self.deltas(features, vectors), outcomes], 1)

    def observations(self, states: Tensor) -> Tensor:
        """What the representation gets for `states [B, n]`, as `[B, ...]`."""
        seen = states.masked_fill(self.ignored, 0.0)
        return torch.unflatten(seen, 1, self.normalizer.observation_shape)

    def encode(self, states: Tensor, actions: Tensor) -> Tensor:
        """φ(x, u) and a 1, `[B, d + 1]`."""
        observations = self.observations(states)
        inputs = [observations] if self.encoded_dim else [observations, actions]
        return self._features(self.representation(*inputs), actions)

    def deltas(self, features: Tensor, vectors: Tensor) -> Tensor:
        """The standardised x′ − x, `[B, n]`."""
        return _apply_heads(features, self.dynamics_heads, vectors[:, : self.ranks[0]])

    def delta_changes(self, features: Tensor, changes: Tensor) -> Tensor:
        """How much the `deltas` grow if the vectors grow by these `changes [B, K]`."""
        return _apply_heads(features, self.dynamics_heads, changes[:, : self.ranks[0]], 0.0)

    def outcomes(
        self, features: Tensor, states: Tensor, actions: Tensor, deltas: Tensor, vectors: Tensor
    ) -> Tensor:
        """The reward and the termination `[B, 2]` of steps that made these `deltas`."""
        features = self._reward_features(features, states, actions, deltas)
        return _apply_heads(features, self.reward_heads, vectors[:, self.ranks[0] :])

    def linearize(self, batch: NormalizedBatch) -> tuple[Tensor, Tensor]:
        """The outputs at z = 0, `[B, n + 2]`, and their slopes in z, `[B, K, n + 2]`."""
        features = self.encode(batch.states, batch.actions)
        deltas = _each_head(features, self.dynamics_heads)
        features = self._reward_features(features, batch.states, batch.actions, batch.deltas)
        outcomes = _each_head(features, self.reward_heads)
        slopes = (
            functional.pad(deltas[:, 1:], (0, 2)),
            functional.pad(outcomes[:, 1:], (deltas.shape[2], 0)),
        )
        return torch.cat([deltas[:, 0], outcomes[:, 0]], 1), torch.cat(slopes, 1)

    def all_features(self, batch: NormalizedBatch, outputs: Tensor) -> Tensor:
        """φ, a 1 and ψ, `[B, d + 1 + e]`, from the representation's `outputs` on `batch`."""
        features = self._features(outputs, batch.actions)
        return self._reward_features(features, batch.states, batch.actions, batch.deltas)

    def heads(self, vectors: Tensor) -> Tensor:
        """Each row's own `[B, d + 1 + e, n + 2]`, whose product with `all_features` predicts."""
        dynamics, rewards = (
            torch.einsum("bk,dko->bdo", functional.pad(part, (1, 0), value=1.0), heads)
            for part, heads in zip(
                vectors.split(self.ranks, 1), (self.dynamics_heads, self.reward_heads), strict=True
            )
        )
        padding = (0, 0, 0, rewards.shape[1] - dynamics.shape[1])
        return torch.cat([functional.pad(dynamics, padding), rewards], 2)

    def _features(self, outputs: Tensor, actions: Tensor) -> Tensor:
        if self.encoded_dim:
            pairs = torch.cat([outputs.flatten(1), actions], 1)
            outputs = torch.cat([self.trunk(pairs), pairs], 1)
        return functional.pad(outputs, (0, 1), value=1.0)

    def _reward_features(
        self, features: Tensor, states: Tensor, actions: Tensor, deltas: Tensor
    ) -> Tensor:
        entered = self.observations(self.normalizer.next_states(states, deltas))
        if self.encoded_dim:
            inputs = [features, self.representation(entered).flatten(1)]
        else:
            inputs = [entered.flatten(1), actions, deltas]
        return torch.cat([features, self.reward_encoder(torch.cat(inputs, 1))], 1)


def termination_probability(predictions: Tensor, margin: float) -> Tensor:
    """clip((y − margin) / (1 − 2·margin), 0, 1), for a regression's `predictions` y.

    Without the margin, small errors around 0 would end every long plan.
    """
    return ((predictions - margin) / (1 - 2 * margin)).clamp(0, 1)


def _apply_heads(features: Tensor, heads: Tensor, vectors: Tensor, shared: float = 1.0) -> Tensor:
    weights = functional.pad(vectors, (1, 0), value=shared)
    if len(weights) == 1:
        return features @ (weights[0] @ heads)
    return torch.sum(_each_head(features, heads) * weights[:, :, None], 1)


def _each_head(features: Tensor, heads: Tensor) -> Tensor:
    """`[B, k, O]`, from `features [B, d]` and `heads [d, k, O]`."""
    return torch.unflatten(features @ heads.flatten(1), 1, heads.shape[1:])
