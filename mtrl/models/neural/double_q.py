"""Double Q-learning (van Hasselt et al., 2016) with advantage learning (Bellemare et al., 2016).

    minimise (Q(x, u) − r − γ·continues·Q̄(x′, argmax Q(x′)) + β·(max Q̄(x) − Q̄(x, u)))² / σ(x)

The last term widens the lead of the best action, which a network would otherwise blur where one
step changes little. The best action's Q stays a return, which a search can add to rewards.

σ(x) is the usual size of the error there, which the network predicts too. It keeps the few steps
before a crash from drowning all others, as Huber's loss would, but leaves Q a mean.
"""

import torch
from torch import Tensor
from torch.nn import functional

from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.q_network import DuelingQ, greedy
from mtrl.models.neural.temporal_difference import ReplayBatch, TemporalDifference, descend, follow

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
        parameters = [*self._online.layers.parameters(), *self._online.encoder_parameters()]
        self._polyak_pairs = self._lagging(parameters)
        self._optimizer = torch.optim.Adam(parameters, fused=True)

    def _step(self, batch: ReplayBatch, lr: float, optimistic: bool) -> None:
        online, targets = self._online, self._targets(batch)
        imitated = (batch.returns >= targets) & (not optimistic)
        if optimistic:
            targets = targets.maximum(batch.returns)
        if self._updates % _EVERY == 1:
            self._renormalize(targets)
        q_values, spreads = online.q_and_spread(batch.states, batch.embeddings)
        errors = ((q_values * batch.actions).sum(1) - targets) / online.scale
        self._report("loss/source/critic", errors.square().mean())
        sizes = spreads.detach().exp().clamp(min=_LEAST_ERROR)
        surprise = spreads - (errors.detach().abs() + _LEAST_ERROR).log()
        loss = (errors.square() / sizes).mean() / 2 + _SPREAD_WEIGHT * surprise.square().mean()
        config = self.config
        logits = q_values / online.scale / config.q_temperature
        if batch.legal is not None:
            logits = logits.where(batch.legal, -torch.inf)
        cloning = functional.cross_entropy(logits, batch.actions.argmax(1), reduction="none")
        weights = self._imitation + config.self_imitation_weight * imitated
        weights += config.demonstration_weight * batch.cloned
        loss = loss + config.q_temperature * (weights * cloning).mean()
        descend(self._optimizer, loss, lr)
        if self._updates % self.config.actor_delay == 0:
            follow(self._polyak_pairs, self.config.polyak_tau)

    @torch.no_grad()
    def _targets(self, batch: ReplayBatch) -> Tensor:
        next_actions = self._online.act(batch.next_states, batch.embeddings, batch.next_legal)
        states = torch.cat([batch.states, batch.next_states])
        q_values, next_q = self._target.q_values(states, batch.embeddings.repeat(2, 1)).chunk(2)
        regrets = (q_values * (greedy(q_values, batch.legal) - batch.actions)).sum(1)
        later = self._online.discount * batch.continues * (next_q * next_actions).sum(1)
        return batch.rewards + later - self.config.advantage_weight * regrets

    def _renormalize(self, targets: Tensor) -> None:
        shift = self._online.shift.lerp(targets.mean(), _PULL)
        scale = self._online.scale.lerp(targets.std(correction=0).clamp(min=_LEAST_SCALE), _PULL)
        for networks in (self._online, self._target):
            networks.renormalize(shift, scale)
