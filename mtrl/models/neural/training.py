"""The parts of a round of learning: the model and the prior, the actor-critic, and the depth."""

import copy
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from mtrl.core import ranks
from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.episodes import Episodes
from mtrl.core.seeding import stream
from mtrl.core.simulator import Spec
from mtrl.models.neural import shards
from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.aids import Aids, novelty_bonus, returns_to_end
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.double_q import DoubleQ
from mtrl.models.neural.encoder import fit_encoder, is_wide, latent_spec
from mtrl.models.neural.fitting import build_world_model, fit_world_model
from mtrl.models.neural.history import WithHistory, module_with_history, rows_with_history
from mtrl.models.neural.identifiers import find_identifiers, tell_of_tasks
from mtrl.models.neural.imitation import Imitated
from mtrl.models.neural.learning import fit_prior
from mtrl.models.neural.modules import default_module
from mtrl.models.neural.networks import PolicyNetworks, training_discount
from mtrl.models.neural.normalizer import NormalizedBatch
from mtrl.models.neural.overlap import overlap_of
from mtrl.models.neural.posterior import VectorPosterior
from mtrl.models.neural.q_network import DuelingQ
from mtrl.models.neural.relabelling import rewards_and_ends, sample_replay
from mtrl.models.neural.reward_scales import RewardScales
from mtrl.models.neural.sac import SoftActorCritic
from mtrl.models.neural.temporal_difference import TemporalDifference
from mtrl.models.neural.world_model import WorldModel

# Replay is sampled for so many updates at a time.
_CHUNK = 32
# The model's open-loop error is measured from so many states.
_ROLLOUTS = 1000
# Two models are compared on at most so many rows. Fewer than the second could be learned by heart.
_COMPARED, _FEWEST = 5000, 500
# Tasks with less overlap have a scale of rewards each.
_APART = 0.5


def fit_model_and_prior(
    earlier: TrainedControl | nn.Module,
    spec: Spec,
    rows: Transitions,
    updates: int,
    config: NeuralConfig,
    task_agnostic: Tensor | None = None,
    loss: nn.Module | None = None,
) -> tuple[TrainedControl, dict[str, float]]:
    """A model and a prior for all tasks of `rows`, and the losses. The actor-critic is not trained.

    `earlier` is what is known so far, of the first of these tasks, or else the untrained φ. It is
    left as it is. See `fit_prior` for `task_agnostic`. A user's `loss` trains their module.
    """
    fit = partial(_fit_control, earlier, spec, rows, updates, config, task_agnostic, loss)
    control, figures = fit(wary=True)
    if (ignored := control.model.ignored).any():
        sample = shards.pooled(control.encoded(rows))
        if tell_of_tasks(ignored, sample, control.model.normalizer, control.prior):
            return fit(wary=False)
    return control, figures


def _fit_control(
    earlier: TrainedControl | nn.Module,
    spec: Spec,
    rows: Transitions,
    updates: int,
    config: NeuralConfig,
    task_agnostic: Tensor | None,
    loss: nn.Module | None,
    wary: bool,
) -> tuple[TrainedControl, dict[str, float]]:
    """If `wary`, the model ignores the numbers that have been mere identifiers in every fit."""
    apart = isinstance(earlier, TrainedControl) and earlier.overlap < _APART
    scales = RewardScales.of(shards.pooled(rows), apart)
    encoder, figures = None, dict[str, float]()
    rows = scales.applied(rows) if scales else rows
    if is_wide(spec, config):
        start = earlier.encoder if isinstance(earlier, TrainedControl) else earlier
        encoder, figures = fit_encoder(cast(nn.Module, start), spec, rows, updates, config, loss)
        spec, rows, loss = latent_spec(spec, config), encoder.encode(rows), None
        if not isinstance(earlier, TrainedControl):
            earlier = default_module(spec, config, int(torch.randint(2**31, ())))
    if isinstance(earlier, TrainedControl):
        rows = rows_with_history(rows) if earlier.history else rows
        model = copy.deepcopy(earlier.model)
        model.normalizer.fit(sample := shards.pooled(rows))
        model.ignored &= find_identifiers(sample, model.normalizer) & wary
        data, batch_of = model.normalizer.batch(rows), model.normalizer.batch
        known = VectorPosterior(model, earlier.prior, config)
        joining = (
            known.condition(batch_of(sample[sample.tasks == task]))
            for task in range(len(earlier.prior.vectors), rows.num_tasks)
        )
        vectors = torch.cat([earlier.prior.vectors, *(each.likeliest() for each in joining)])
        networks = copy.deepcopy(earlier.actor_critic)
        networks.change_units(*model.normalizer.reward_units(earlier.model.normalizer))
        vectors, losses = fit_world_model(model, vectors, data, updates, config, loss)
    else:
        first = _first_fit(earlier, spec, rows, updates, config, loss, wary)
        model, vectors, data, losses = first.model, first.vectors, first.data, first.losses
        rows = rows_with_history(rows) if isinstance(model.representation, WithHistory) else rows
        if task_agnostic is not None and not task_agnostic.all():
            spec = replace(spec, horizon=Episodes.of(rows[~task_agnostic], spec).useful_horizon())
        networks = _untrained_networks(model, spec, config).to(vectors.device)
    if model.encoded_dim and networks.representation is None:
        networks.representation = copy.deepcopy(model.representation)
    prior = fit_prior(model, vectors, data, config, task_agnostic)
    control = TrainedControl(model, prior, networks, config, encoder=encoder, reward_scales=scales)
    control = replace(control, overlap=overlap_of(rows, model.normalizer, config))
    return shards.leaders(control), figures | losses


@dataclass(frozen=True, eq=False)
class _Fit:
    model: WorldModel
    vectors: Tensor
    data: NormalizedBatch
    losses: dict[str, float]

    @torch.no_grad()
    def errors(self, size: int) -> Tensor:
        """The median squared errors of the first `size` changes, and of the two outcomes.

        A mean would count rare events, which a brief fit may miss whatever it is shown.
        """
        some = self.data[:: -(-len(self.data) // _COMPARED)]
        errors = (self.model(some, self.vectors[some.tasks]) - some.outputs).square()
        errors = shards.mean(errors.median(0).values)
        return torch.cat([errors[:size], errors[-2:]])


def _first_fit(
    module: nn.Module,
    spec: Spec,
    rows: Transitions,
    updates: int,
    config: NeuralConfig,
    loss: nn.Module | None,
    wary: bool,
) -> _Fit:
    """A model around the untrained φ, with the previous observation if that is needed."""

    def fit(history: bool) -> _Fit:
        network = module_with_history(module, spec) if history else module
        seen = rows_with_history(rows) if history else rows
        sample = shards.pooled(seen)
        model, vectors = shards.leaders(build_world_model(network, spec, sample, config))
        model.ignored = find_identifiers(sample, model.normalizer) & wary
        data = model.normalizer.batch(seen)
        vectors, losses = fit_world_model(model, vectors, data, updates, config, loss)
        return _Fit(model, vectors, data, losses)

    if config.history != "auto":
        return fit(config.history)
    markov, size = fit(history=False), math.prod(spec.observation_shape)
    errors = markov.errors(size)
    poor = errors > config.history_error
    if not poor.any() or ranks.count(len(rows)) < _FEWEST:
        return markov
    longer = fit(history=True)
    return longer if (errors > config.history_gain * longer.errors(size))[poor].any() else markov


def _untrained_networks(model: WorldModel, spec: Spec, config: NeuralConfig) -> PolicyNetworks:
    networks = (ActorCritic if spec.box else DuelingQ)(
        input_dim=(model.encoded_dim or model.normalizer.state_dim) + sum(model.ranks),
        action_dim=spec.space.size,
        discount=training_discount(spec, config),
        config=config,
        observation_shape=model.normalizer.observation_shape,
    )
    networks.reset_parameters()
    return networks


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
    batch_size = shards.part(config.td_batch_size if continuous else config.q_batch_size)
    imagined = config.imagined_share if live and continuous and control.predicts else 0.0
    if imitated and on_policy is not None:
        on_policy = on_policy | (imitated.weights > 0)
    # Returns of several steps are biased by exploring. That pays where nothing is imagined, and
    # where they carry a demonstration's late reward back.
    one_step = imagined and not imitated
    follows = None if on_policy is None or one_step else rows.continued & on_policy
    aids, optimistic = _aids(control, rows, data, explored_horizon), live and explored_horizon > 0
    for done in range(0, updates, _CHUNK):
        control = replace(control, actor_critic=learner.networks)
        size = batch_size * min(_CHUNK, updates - done)
        replay = sample_replay(control, vectors, data, size, imagined, follows, aids, imitated)
        for batch in replay.split(batch_size):
            learner.update(batch, 1 - done / updates if anneal else 1.0, optimistic)


def _aids(control: TrainedControl, rows: Transitions, data: NormalizedBatch, horizon: int) -> Aids:
    rewards, _ = rewards_and_ends(control, data)
    discount, bonus = control.actor_critic.discount, None
    if horizon:
        entered = control.model.normalizer.next_states(data.states, data.deltas)
        bonus = novelty_bonus(data.tasks, entered, rewards, horizon, discount, control.config)
    return Aids(bonus, returns_to_end(rewards, rows.terminated, rows.continued, discount))


def choose_depth(
    model: WorldModel, vectors: Tensor, rows: Transitions, horizon: int, config: NeuralConfig
) -> int:
    """The depth of search where no rehearsal has tried it. That of discrete actions often harms."""
    discrete = isinstance(model.normalizer.space, Discrete)
    return 0 if discrete else depth_to_try(model, vectors, rows, horizon, config)


@torch.no_grad()
def depth_to_try(
    model: WorldModel, vectors: Tensor, rows: Transitions, horizon: int, config: NeuralConfig
) -> int:
    """How many steps a search can look ahead. It cannot foresee which actions will be legal.

    One of discrete actions ranks them by the model alone, which must get one step right at least.
    """
    space = model.normalizer.space
    if rows.legal is not None:
        return 0
    if isinstance(space, Discrete) and (space.flags or space.count > config.search_samples):
        return 0
    accurate = _accurate_steps(model, vectors, rows, config)
    if isinstance(space, Discrete) and not accurate:
        return 0
    return min(max(accurate, config.min_search_depth), config.max_search_depth, horizon)


@torch.no_grad()
def mean_value(control: TrainedControl, rows: Transitions) -> float:
    """The critics' mean V at some of the encoded `rows`, in their rewards."""
    normalizer, networks = control.model.normalizer, control.actor_critic
    batch = normalizer.batch(rows[:: -(-len(rows) // _ROLLOUTS)])
    embeddings = control.prior.embed(control.prior.vectors[batch.tasks])
    values = networks.value(batch.states, embeddings, batch.legal)
    return float(normalizer.raw_values(values, networks.discount).mean())


def _accurate_steps(
    model: WorldModel, vectors: Tensor, rows: Transitions, config: NeuralConfig
) -> int:
    """For how many steps the model's open-loop error stays within `max_rollout_error`."""
    normalizer = model.normalizer
    data = normalizer.batch(rows)
    follows = rows.continued
    places = torch.randperm(len(data), generator=stream("depth"))[:_ROLLOUTS].to(vectors.device)
    states = data.states[places]
    for depth in range(1, config.max_search_depth + 1):
        step = data[places]
        deltas = model.deltas(model.encode(states, step.actions), vectors[step.tasks])
        states = normalizer.clamp(normalizer.next_states(states, deltas))
        error = float((states - normalizer.next_states(step.states, step.deltas)).square().mean())
        if error > config.max_rollout_error:
            return depth - 1
        states = states[follows[places]]
        places = places[follows[places]] + 1
        if not len(places):  # The rows show no longer run, so the error is taken to grow as depth².
            return int(depth * (config.max_rollout_error / max(error, 1e-9)) ** 0.5)
    return config.max_search_depth
