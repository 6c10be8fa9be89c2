"""Trains the policy and its values on the replay of a family's steps."""

from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from mtrl.core.batches import Transitions
from mtrl.models.neural import shards
from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.aids import Aids, novelty_bonus, returns_to_end
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.double_q import DoubleQ
from mtrl.models.neural.imitation import Imitated
from mtrl.models.neural.networks import PolicyNetworks
from mtrl.models.neural.normalizer import NormalizedBatch
from mtrl.models.neural.q_network import DuelingQ
from mtrl.models.neural.relabelling import rewards_and_ends, sample_replay
from mtrl.models.neural.sac import SoftActorCritic
from mtrl.models.neural.temporal_difference import TemporalDifference

# Replay is sampled for so many updates at a time.
_CHUNK = 32
# The mean value is taken over so many states.
_VALUED = 1000


def learner_of(
    networks: PolicyNetworks, config: NeuralConfig, imitation: float = 0.0
) -> TemporalDifference[Any]:
    """What trains a copy of the `networks`."""
    if isinstance(networks, DuelingQ):
        return DoubleQ(networks, config, imitation)
    return SoftActorCritic(cast(ActorCritic, networks), config, imitation)


def train_actor_critic(
    learner: TemporalDifference[Any],
    control: TrainedControl,
    vectors: Tensor,
    rows: Transitions,
    updates: int,
    *,
    anneal: bool = False,
    live: bool = False,
    on_policy: Tensor | None = None,
    imitated: Imitated | None = None,
    explored_horizon: int = 0,
) -> None:
    """Update `learner` on replay of encoded `rows`, by the model and the prior of `control`.

    Args:
        vectors: `[T, K]`, of the tasks of `rows`.
        anneal: Lower the learning rate linearly to 0.
        live: Whether more steps can correct what the model imagines.
        on_policy: `[M]`, Boolean: the rows that followed their own task's policy.
        explored_horizon: H, if the policy is to explore further, and so may earn a bonus. On `live`
            sources its updates are then optimistic too.
    """
    data = control.model.normalizer.batch(rows)
    config, continuous = learner.config, isinstance(learner, SoftActorCritic)
    batch_size = config.td_batch_size if continuous else config.q_batch_size
    imagined = config.imagined_share if live and continuous and control.predicts else 0.0
    if imitated and on_policy is not None:
        on_policy = on_policy | (imitated.weights > 0)
    # Returns of several steps are biased by exploring. That pays where nothing is imagined, and
    # where they carry a demonstration's late reward back.
    one_step = imagined and not imitated
    follows = None if on_policy is None or one_step else rows.continued & on_policy
    aids, optimistic = _aids(control, rows, data, explored_horizon), live and explored_horizon > 0
    for done in shards.local_updates(updates, learner.trained):
        if done % _CHUNK == 0:
            control = replace(control, actor_critic=learner.networks)
            size = batch_size * min(_CHUNK, updates - done)
            replay = sample_replay(control, vectors, data, size, imagined, follows, aids, imitated)
            batches, lr_scale = replay.split(batch_size), 1 - done / updates if anneal else 1.0
        learner.update(batches[done % _CHUNK], lr_scale, optimistic)


def _aids(control: TrainedControl, rows: Transitions, data: NormalizedBatch, horizon: int) -> Aids:
    rewards, _ = rewards_and_ends(control, data)
    discount, bonus = control.actor_critic.discount, None
    if horizon:
        entered = control.model.normalizer.next_states(data.states, data.deltas)
        bonus = novelty_bonus(data.tasks, entered, rewards, horizon, discount, control.config)
    return Aids(bonus, returns_to_end(rewards, rows.terminated, rows.continued, discount))


@torch.no_grad()
def mean_value(control: TrainedControl, rows: Transitions) -> float:
    """The critics' mean V at some of the encoded `rows`, in their rewards."""
    normalizer, networks = control.model.normalizer, control.actor_critic
    batch = normalizer.batch(rows[:: -(-len(rows) // _VALUED)])
    embeddings = control.prior.embed(control.prior.vectors[batch.tasks])
    values = networks.value(batch.states, embeddings, batch.legal)
    return float(normalizer.raw_values(values, networks.discount).mean())
