"""Turns wide observations, such as images, into the few numbers that the world model predicts.

The latent state is s = P·φ(observation). φ and P are trained so that s predicts the next s, the
reward and the termination, and so that two consecutive ones reveal the action between them. A
penalty keeps the covariance of s near I, without which a constant s would predict itself best.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.box import Box
from mtrl.core.errors import DivergenceError
from mtrl.core.features import Scaling, set_training
from mtrl.core.simulator import Spec
from mtrl.linalg.sizes import by_chunks
from mtrl.models.neural import shards
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.layers import initialize, mlp, one_cycle
from mtrl.models.neural.user_loss import user_terms

# The width of the embedding by which the training heads tell the tasks apart.
_EMBEDDING = 8


def is_wide(spec: Spec, config: NeuralConfig) -> bool:
    """Whether observations have too many numbers to be predicted one by one."""
    return math.prod(spec.observation_shape) > config.max_predicted


def latent_spec(spec: Spec, config: NeuralConfig) -> Spec:
    """The tasks as the world model sees them."""
    if not is_wide(spec, config):
        return spec
    return replace(spec, observation_shape=(config.latent_dim,), flags=())


class LatentEncoder(nn.Module):
    """From observations `[B, ...]`, which may be bytes, to s `[B, latent_dim]`.

    Args:
        representation: φ, whose output has `encoded_dim` numbers for each observation.
        num_tasks: How many it is trained on.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        representation: nn.Module,
        observation_shape: Sequence[int],
        encoded_dim: int,
        space: Discrete | Box,
        num_tasks: int,
        config: NeuralConfig,
    ) -> None:
        super().__init__()
        self.representation = representation
        self.observation_shape = tuple(observation_shape)
        self.encoded_dim = encoded_dim
        self.space = space
        self.num_tasks = num_tasks
        self.config = config
        self.mean = nn.Buffer(torch.zeros(self.observation_shape))
        self.deviation = nn.Buffer(torch.ones(self.observation_shape))
        size, width, action_dim = config.latent_dim, config.reward_width, space.size
        self.projection = mlp(encoded_dim, encoded_dim, 0, size)
        self.embeddings = nn.Parameter(torch.zeros(num_tasks, _EMBEDDING))
        self.next_state = mlp(size + action_dim + _EMBEDDING, width, 1, size)
        self.outcomes = mlp(2 * size + action_dim + _EMBEDDING, width, 2, 2)
        self.action = mlp(2 * size + _EMBEDDING, width, 1, action_dim)
        self.eval()

    def forward(self, observations: Tensor) -> Tensor:
        features = self.representation(self._standardised(observations))
        latents: Tensor = self.projection(features.flatten(1))
        return latents

    def _standardised(self, observations: Tensor) -> Tensor:
        return (observations.float() - self.mean) / self.deviation

    @torch.no_grad()
    def encode(self, rows: Transitions) -> Transitions:
        """The `rows` with s in place of their observations, whose flags become masks."""
        return replace(
            rows,
            legal=self.space.legal(rows.observations, rows.legal),
            next_legal=self.space.legal(rows.next_observations, rows.next_legal),
            observations=by_chunks(self, rows.observations),
            next_observations=by_chunks(self, rows.next_observations),
        )

    def take_in(self, num_tasks: int) -> None:
        """Give tasks that have joined an embedding of 0."""
        known = self.embeddings.detach()
        self.embeddings = nn.Parameter(functional.pad(known, (0, 0, 0, num_tasks - len(known))))
        self.num_tasks = num_tasks

    def losses(
        self, rows: Transitions, actions: Tensor, outcomes: Tensor, loss: nn.Module | None
    ) -> dict[str, Tensor]:
        """For B `rows`, their `actions [B, m]`, and their rewards and terminations `[B, 2]`.

        A user's `loss` takes the place of the squared error of those `outcomes`.
        """
        latents = self(torch.cat([rows.observations, rows.next_observations]))
        before, after = latents.chunk(2)
        change, task = after - before, self.embeddings[rows.tasks]
        predicted = self.next_state(torch.cat([before, actions, task], 1))
        taken = self.action(torch.cat([before, change, task], 1))
        excess = latents.T.cov() - torch.eye(latents.shape[1], device=latents.device)
        losses = {
            "next_state": (predicted - change).square().mean(),
            "action": (taken - actions).square().mean() / actions.var(0).mean().clamp(min=1e-3),
            "covariance": self.config.whitening_weight * excess.square().sum(1).mean(),
        }
        if loss is None:
            paid = self.outcomes(torch.cat([after, change, actions, task], 1))
            return losses | {"outcomes": (paid - outcomes).square().mean(0).sum()}

        def layers(outputs: Tensor) -> Tensor:
            moved = after - self.projection(outputs.flatten(1))
            hidden = self.outcomes[:-1](torch.cat([after, moved, actions, task], 1))
            return functional.pad(hidden, (0, 1), value=1.0)

        last: Any = self.outcomes[-1]
        return losses | user_terms(
            loss,
            self.representation,
            layers,
            torch.cat([last.weight.T, last.bias[None]]).expand(len(rows), -1, -1),
            actions,
            discrete=isinstance(self.space, Discrete),
            observations=self._standardised(rows.observations),
            next_observations=self._standardised(rows.next_observations),
            tasks=rows.tasks,
            labels=outcomes,
            rewards=outcomes[:, 0],
            terminated=rows.terminated,
        )


def fit_encoder(
    earlier: LatentEncoder | nn.Module,
    spec: Spec,
    rows: Transitions,
    updates: int,
    config: NeuralConfig,
    loss: nn.Module | None = None,
) -> tuple[LatentEncoder, dict[str, float]]:
    """A trained copy of the `earlier` encoder, or one around the untrained φ, and its losses."""
    encoder, sample = copy.deepcopy(earlier).to(rows.rewards.device), shards.pooled(rows)
    if not isinstance(encoder, LatentEncoder):
        encoder = shards.leaders(_untrained(encoder.eval(), spec, sample, config))
    encoder.take_in(rows.num_tasks)
    rewards = Scaling.plain(sample.rewards[:, None])
    standard = (rows.rewards[:, None] - rewards.mean) / rewards.deviation
    outcomes = torch.cat([standard.float(), rows.terminated[:, None].float()], 1)
    trained = nn.ModuleList([encoder] if loss is None else [encoder, loss])
    parameters = [each for each in trained.parameters() if each.requires_grad]
    optimizer = torch.optim.Adam(parameters, config.encoder_lr * shards.lr_scale(), fused=True)
    schedule = one_cycle(optimizer, updates, config.model_warmup)
    set_training(trained)
    shared = [*parameters, *encoder.representation.buffers()]
    for _ in shards.local_updates(updates, shared, encoder.embeddings):
        picks = torch.randint(len(rows), [config.encoder_batch_size], device=outcomes.device)
        batch = rows[picks]
        losses = encoder.losses(batch, spec.space.to_unit(batch.actions), outcomes[picks], loss)
        torch.stack([*losses.values()]).sum().backward()
        nn.utils.clip_grad_norm_(parameters, config.model_grad_clip, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    figures = {f"encoder_{name}": term.item() for name, term in losses.items()}
    if not all(map(math.isfinite, figures.values())):
        raise DivergenceError(
            "The encoder's training diverged. Check the representation's outputs."
        )
    return encoder.eval(), figures


@torch.no_grad()
def _untrained(
    module: nn.Module, spec: Spec, rows: Transitions, config: NeuralConfig
) -> LatentEncoder:
    shape, device = spec.observation_shape, rows.rewards.device
    width = module(torch.zeros(2, *shape, device=device))[0].numel()
    encoder = LatentEncoder(module, shape, width, spec.space, rows.num_tasks, config)
    for network in (encoder.projection, encoder.next_state, encoder.outcomes, encoder.action):
        initialize(network)
    encoder.embeddings.normal_(std=config.init_scale)
    scaling = Scaling.plain(rows.next_observations)
    deviation = scaling.deviation
    if len(shape) > 1:  # Pixels share one unit, and one that seldom changes must not get its own.
        spread = (rows.next_observations[:: -(-len(rows) // 1000)] - scaling.mean).square().mean()
        deviation = spread.sqrt().clamp(min=1e-6).expand(shape)
    encoder.mean.copy_(scaling.mean)
    encoder.deviation.copy_(deviation)
    return encoder.to(device)
