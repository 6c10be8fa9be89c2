"""Fits what is known of a family of tasks, other than how to act: the world model and the prior."""

import copy
import math
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor, nn

from mtrl.core import ranks
from mtrl.core.batches import Transitions
from mtrl.core.episodes import Episodes
from mtrl.core.simulator import Spec
from mtrl.models.neural import shards
from mtrl.models.neural.actor_critic import ActorCritic
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.encoder import fit_encoder, is_wide, latent_spec
from mtrl.models.neural.fitting import build_world_model, fit_world_model
from mtrl.models.neural.history import module_with_history, rows_with_history
from mtrl.models.neural.identifiers import find_identifiers, tell_of_tasks
from mtrl.models.neural.modules import default_module
from mtrl.models.neural.networks import PolicyNetworks, training_discount
from mtrl.models.neural.normalizer import NormalizedBatch
from mtrl.models.neural.overlap import FAR_APART, overlap_of
from mtrl.models.neural.posterior import VectorPosterior
from mtrl.models.neural.prior_fitting import fit_prior
from mtrl.models.neural.q_network import DuelingQ
from mtrl.models.neural.reward_scales import RewardScales, any_faint
from mtrl.models.neural.world_model import WorldModel

# Two models are compared on at most so many rows. Fewer than the second could be learned by heart.
_COMPARED, _FEWEST = 5000, 500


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
    fitter = _Fitter(updates, config, loss)
    control, figures = fitter.control(earlier, spec, rows, task_agnostic)
    if (ignored := control.model.ignored).any():
        sample = shards.pooled(control.encoded(rows))
        if tell_of_tasks(ignored, sample, control.model.normalizer, control.prior):
            return replace(fitter, wary=False).control(earlier, spec, rows, task_agnostic)
    return control, figures


@dataclass(frozen=True, eq=False)
class _Fit:
    model: WorldModel
    vectors: Tensor
    rows: Transitions
    data: NormalizedBatch
    losses: dict[str, float]

    @torch.no_grad()
    def errors(self, size: int) -> Tensor:
        """The median squared errors of the first `size` changes, and of the two outcomes.

        A mean would count rare events, which a brief fit may miss whatever it is shown.
        """
        some = self.data[:: -(-len(self.data) * shards.count() // _COMPARED)]
        errors = (self.model(some, self.vectors[some.tasks]) - some.outputs).square()
        errors = torch.cat(shards.each(errors)).median(0).values
        return torch.cat([errors[:size], errors[-2:]])


@dataclass(frozen=True, eq=False)
class _Fitter:
    """If `wary`, the model ignores the numbers that have been mere identifiers in every fit."""

    updates: int
    config: NeuralConfig
    loss: nn.Module | None
    wary: bool = True

    def control(
        self,
        earlier: TrainedControl | nn.Module,
        spec: Spec,
        rows: Transitions,
        task_agnostic: Tensor | None,
    ) -> tuple[TrainedControl, dict[str, float]]:
        """See `fit_model_and_prior`."""
        config, fitter = self.config, self
        unscaled = shards.pooled(rows)
        scales = RewardScales.of(unscaled, isinstance(earlier, TrainedControl) and earlier.rooted)
        encoder, figures = None, dict[str, float]()
        rows = scales.applied(rows) if scales else rows
        if is_wide(spec, config):
            start = earlier.encoder if isinstance(earlier, TrainedControl) else earlier
            encoder, figures = fit_encoder(
                cast(nn.Module, start), spec, rows, self.updates, config, self.loss
            )
            spec, rows = latent_spec(spec, config), encoder.encode(rows)
            fitter = replace(self, loss=None)
            if not isinstance(earlier, TrainedControl):
                earlier = default_module(spec, config, int(torch.randint(2**31, ())))
        if isinstance(earlier, TrainedControl):
            fit = fitter.further(earlier, rows)
            networks = copy.deepcopy(earlier.actor_critic)
            networks.change_units(*fit.model.normalizer.reward_units(earlier.model.normalizer))
        else:
            fit = fitter.first(earlier, spec, rows)
            if task_agnostic is not None and not task_agnostic.all():
                shown = Episodes.of(rows[~task_agnostic], spec)
                spec = replace(spec, horizon=shown.useful_horizon())
            networks = _untrained_networks(fit.model, spec, config).to(fit.vectors.device)
        model = fit.model
        if model.encoded_dim and networks.representation is None:
            networks.representation = copy.deepcopy(model.representation)
        overlap = overlap_of(fit.rows, model.normalizer, math.prod(spec.observation_shape), config)
        far_apart, first = overlap == FAR_APART, not isinstance(earlier, TrainedControl)
        if first and far_apart and isinstance(networks, ActorCritic) and any_faint(unscaled):
            networks.root = (float(model.normalizer.zero_reward), 1.0)
        prior = fit_prior(model, fit.vectors, fit.data, config, task_agnostic, far_apart)
        control = TrainedControl(
            model, prior, networks, config, encoder=encoder, reward_scales=scales, overlap=overlap
        )
        return shards.leaders(control), figures | fit.losses

    def first(self, module: nn.Module, spec: Spec, rows: Transitions) -> _Fit:
        """A model around the untrained φ, with the previous observation if that is needed."""
        config = self.config

        def fit(history: bool) -> _Fit:
            network = module_with_history(module, spec) if history else module
            seen = rows_with_history(rows) if history else rows
            sample = shards.pooled(seen)
            model, vectors = shards.leaders(build_world_model(network, spec, sample, config))
            model.ignored = find_identifiers(sample, model.normalizer) & self.wary
            return self._trained(model, vectors, seen)

        if config.history != "auto":
            return fit(config.history)
        markov, size = fit(history=False), math.prod(spec.observation_shape)
        errors = markov.errors(size)
        poor = errors > config.history_error
        if not poor.any() or ranks.count(len(rows)) < _FEWEST:
            return markov
        longer = fit(history=True)
        return (
            longer if (errors > config.history_gain * longer.errors(size))[poor].any() else markov
        )

    def further(self, earlier: TrainedControl, rows: Transitions) -> _Fit:
        """A copy of the `earlier` model. A task that joins starts from its likeliest vector."""
        rows = rows_with_history(rows) if earlier.history else rows
        model, sample = copy.deepcopy(earlier.model), shards.pooled(rows)
        model.normalizer.fit(sample)
        if model.ignored.any():
            model.ignored &= find_identifiers(sample, model.normalizer) & self.wary
        known = VectorPosterior(model, earlier.prior, self.config)
        joining = (
            known.condition(model.normalizer.batch(sample[sample.tasks == task])).likeliest()
            for task in range(len(earlier.prior.vectors), rows.num_tasks)
        )
        return self._trained(model, torch.cat([earlier.prior.vectors, *joining]), rows)

    def _trained(self, model: WorldModel, vectors: Tensor, rows: Transitions) -> _Fit:
        data = model.normalizer.batch(rows)
        vectors, losses = fit_world_model(
            model, vectors, data, self.updates, self.config, self.loss
        )
        return _Fit(model, vectors, rows, data, losses)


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
