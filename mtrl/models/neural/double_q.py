"""Double Q-learning (van Hasselt et al., 2016) with advantage learning (Bellemare et al., 2016).

    minimise (Q(x, u) − r − γ·continues·Q̄(x′, argmax Q(x′)) + β·(max Q̄(x) − Q̄(x, u)))² / σ(x)

The last term widens the lead of the best action, which a network would otherwise blur where one
step changes little. The best action's Q stays a return, which a search can add to rewards.

σ(x) is the usual size of the error there, which the network predicts too. It keeps the few steps
before a crash from drowning all others, as Huber's loss would, but leaves Q a mean.
"""

import torch
from torch import Tensor

from mtrl.core.values import best_allowed
from mtrl.models.neural import shards
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.perceptron import Perceptron
from mtrl.models.neural.q_network import DuelingQ, dueling
from mtrl.models.neural.temporal_difference import (
    Descent,
    ReplayBatch,
    TemporalDifference,
    encoded_columns,
)

# The network's shift and scale move this far toward the targets' moments, once in so many updates.
_PULL, _EVERY = 0.2, 16
# In standardised rewards. Targets that are all alike would make the scale 0.
_LEAST_SCALE = 0.01
# The least σ, in units of that scale, and the weight of the loss by which σ is learned.
_LEAST_ERROR, _SPREAD_WEIGHT = 0.01, 0.03


class DoubleQ(TemporalDifference[DuelingQ]):
    """A cross-entropy favours the actions of rows whose episode returned more than their target.

    That is self-imitation (Oh et al., 2018), which leaves Q a mean where an optimistic update would
    not. It favours demonstrations alike. On fixed data, λ weighs the same for all rows.
    """

    def __init__(self, networks: DuelingQ, config: NeuralConfig, imitation: float = 0.0) -> None:
        super().__init__(networks, config, imitation)
        self._layers, self._target_layers = map(
            Perceptron, (self._online.layers, self._target.layers)
        )
        self._descent = Descent([self._layers], self._online.encoder_parameters())

    def _step(self, batch: ReplayBatch, lr: float, optimistic: bool) -> None:
        online, config, targets = self._online, self.config, self._targets(batch)
        weights = self._imitation + config.demonstration_weight * batch.cloned
        if optimistic:
            targets = targets.maximum(batch.returns)
        else:
            weights += config.self_imitation_weight * (batch.returns >= targets)
        if self._updates % _EVERY == 1:
            self._renormalize(targets)
        inputs = online.inputs(batch.states, batch.embeddings)
        outputs = self._layers(inputs)
        q_values, spreads = dueling(outputs), outputs[:, -1]
        errors = (q_values * batch.actions).sum(1) - (targets - online.shift) / online.scale
        self._report("loss/source/critic", errors.square().mean())
        # Each row's gradient by its Q-values, and then by V, by the advantages and by log σ.
        by_q = (errors / spreads.exp().clamp(min=_LEAST_ERROR))[:, None] * batch.actions
        if weights.any():
            logits = q_values / config.q_temperature
            if batch.legal is not None:
                logits = logits.where(batch.legal, -torch.inf)
            by_q += weights[:, None] * (logits.softmax(1) - batch.actions)
        by_value = by_q.sum(1, keepdim=True)
        by_spread = 2 * _SPREAD_WEIGHT * (spreads - (errors.abs() + _LEAST_ERROR).log())
        parts = [by_value, by_q - by_value / online.action_dim, by_spread[:, None]]
        gradient = torch.cat(parts, 1) / len(outputs)
        gradient = self._layers.backward(gradient, inputs=encoded_columns(inputs))
        if inputs.requires_grad:
            torch.autograd.backward(inputs, gradient)
        self._descent.step(lr)

    @torch.no_grad()
    def _targets(self, batch: ReplayBatch) -> Tensor:
        online, target = self._online, self._target
        advantages = self._layers(online.inputs(batch.next_states, batch.embeddings))[:, 1:-1]
        states = torch.cat([batch.states, batch.next_states])
        inputs = target.inputs(states, torch.cat([batch.embeddings, batch.embeddings]))
        values = torch.addcmul(target.shift, target.scale, dueling(self._target_layers(inputs)))
        q_values, next_q = values.chunk(2)
        regrets = _at_best(q_values, q_values, batch.legal) - (q_values * batch.actions).sum(1)
        later = batch.continues * _at_best(next_q, advantages, batch.next_legal)
        return batch.rewards + online.discount * later - self.config.advantage_weight * regrets

    def _renormalize(self, targets: Tensor) -> None:
        spread, mean = shards.mean(torch.stack(torch.std_mean(targets, correction=0)))
        shift = self._online.shift.lerp(mean, _PULL)
        scale = self._online.scale.lerp(spread.clamp(min=_LEAST_SCALE), _PULL)
        for networks in (self._online, self._target):
            networks.renormalize(shift, scale)


def _at_best(values: Tensor, scores: Tensor, legal: Tensor | None) -> Tensor:
    """The `values [B, m]` of the legal actions with the best `scores`, `[B]`."""
    best = scores.argmax(1) if legal is None else best_allowed(scores, legal)
    return values.gather(1, best[:, None])[:, 0]
