"""All that the neural model has learned of a family of tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mtrl.core.batches import Transitions
from mtrl.core.reprs import brief
from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.encoder import LatentEncoder
from mtrl.models.neural.history import WithHistory, rows_with_history, with_change
from mtrl.models.neural.networks import PolicyNetworks
from mtrl.models.neural.posterior import VectorPosterior, VectorPrior
from mtrl.models.neural.reward_scales import RewardScales
from mtrl.models.neural.world_model import WorldModel


@dataclass(frozen=True, eq=False)
class TrainedControl:
    """Further training works on copies of its modules.

    Attributes:
        config: How it infers z and searches. Each module keeps the config that it was built with.
        depth: D, the steps that a search looks ahead. At 0 the actor acts alone.
        held_out_misfit: The largest misfit on sources that the model had not seen, or 0 if none.
        encoder: Gives the latent states that stand for wide observations in all other modules.
        poor_return: The mean return of the worst live source while it last explored, if known.
        poor_streak: How many episodes in a row must return no more than that, to be more than luck.
        reward_scales: By which the tasks' rewards are divided, where some pay in other units.
        overlap: How far the tasks share their states, up to 1.
    """

    model: WorldModel
    prior: VectorPrior
    actor_critic: PolicyNetworks
    config: NeuralConfig
    depth: int = 0
    held_out_misfit: float = 0.0
    encoder: LatentEncoder | None = None
    poor_return: float | None = None
    poor_streak: int = 1
    reward_scales: RewardScales | None = None
    overlap: float = 1.0

    __repr__ = brief

    @property
    def device(self) -> torch.device:
        return self.prior.vectors.device

    @property
    def history(self) -> bool:
        """Whether the previous observation is a part of the state."""
        return isinstance(self.model.representation, WithHistory)

    @property
    def rooted(self) -> bool:
        """Whether the critics learn the root of a value."""
        return isinstance(self.actor_critic, ActorCritic) and self.actor_critic.root is not None

    @property
    def predicts(self) -> bool:
        """Whether the dynamics that differ are free of jumps that the model misses."""
        return self.prior.jump_error <= self.config.max_jump_error

    @property
    def relabels(self) -> float:
        """How far, from 0 to 1, the model may turn one task's transitions into another's.

        A relabelled step keeps its noise. But a jump, such as an impact, would come at another time
        under other dynamics. Where the model misses those, a step can only get another goal.
        """
        useful = self.prior.varies.any() if self.predicts else self.prior.goals_differ
        return self.overlap if useful else 0.0

    @property
    def representation(self) -> nn.Module:
        """The trained copy of the module that it was given."""
        module = (self.encoder or self.model).representation
        return module.module if isinstance(module, WithHistory) else module

    def states(self, observations: Tensor) -> Tensor:
        """x `[B, n]`, from `observations [B, ...]`. With `history`, see `Level.history`."""
        parts = observations.chunk(2, 1) if self.history else [observations]
        seen = [self.encoder(part) if self.encoder else part for part in parts]
        return self.model.normalizer.states(with_change(*seen) if self.history else seen[0])

    def encoded(self, rows: Transitions) -> Transitions:
        """The `rows`, which are in the order of their steps, as the world model takes them."""
        rows = self.encoder.encode(rows) if self.encoder else rows
        return rows_with_history(rows) if self.history else rows

    def scaled(self, rows: Transitions) -> Transitions:
        """The `rows` with the rewards that the world model takes."""
        return self.reward_scales.applied(rows, self.rooted) if self.reward_scales else rows

    def in_order(self, tasks: Sequence[int]) -> "TrainedControl":
        """The same with its sources numbered anew: the first is now the first of `tasks`."""
        prior = replace(self.prior, vectors=self.prior.vectors[[*tasks]])
        scales = self.reward_scales and self.reward_scales.of_tasks(tasks)
        return replace(self, prior=prior, reward_scales=scales)

    def posterior(self, descriptor: Tensor | None = None) -> VectorPosterior:
        """That of a new task, before any of its transitions."""
        return VectorPosterior(self.model, self.prior, self.config, descriptor)
