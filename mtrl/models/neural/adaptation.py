"""What an agent does on a target: choose a task vector to act on, or train on its own steps."""

import copy
from dataclasses import replace

import torch
from torch import Tensor, nn

from mtrl.core.batches import Transitions
from mtrl.core.simulator import Spec
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.control import TrainedControl
from mtrl.models.neural.depth import choose_depth
from mtrl.models.neural.family import fit_model_and_prior
from mtrl.models.neural.fitting import fit_world_model
from mtrl.models.neural.posterior import VectorPosterior
from mtrl.models.neural.reward_scales import RewardScales
from mtrl.models.neural.training import learner_of, train_actor_critic


@torch.no_grad()
def optimistic_vector(
    control: TrainedControl, posterior: VectorPosterior, observation: Tensor, legal: Tensor | None
) -> Tensor:
    """The mean `[1, K]` of the component with the largest optimism·(1 − γ)·V − log(1 + Δ log p).

    V is the value of the `observation [1, ...]` under the component, and Δ log p is how far its log
    probability falls short of the largest. The outer logarithm allows for the heavy tails of the
    model's errors. V rises as the agent nears a component's reward, so the agent keeps to that
    component until it is refuted.
    """
    means, log_weights = posterior.components()
    states = control.states(observation.to(means)).expand(len(means), -1)
    values = control.actor_critic.value(states, control.prior.embed(means), legal)
    bonuses = control.config.optimism * (1 - control.actor_critic.discount) * values
    return means[(bonuses - (log_weights.max() - log_weights).log1p()).argmax()][None]


@torch.inference_mode(False)
@torch.no_grad()
def with_best_scale(
    control: TrainedControl, posterior: VectorPosterior, scales: RewardScales, rows: Transitions
) -> tuple[TrainedControl, VectorPosterior]:
    """Those under the one of the sources' `scales` that best predicts the rewards of `rows`.

    The `posterior` gives only the prior.
    """
    rows, found = control.encoded(rows), []
    for each in scales.candidates():
        batch = control.model.normalizer.batch(each.applied(rows))
        informed = posterior.without_evidence().condition(batch)
        errors = control.model(batch, informed.likeliest())[:, -2] - batch.outcomes[:, 0]
        found.append((float(errors.norm() * each.scales), each, informed))
    _, best, informed = min(found, key=lambda entry: entry[0])
    return replace(control, reward_scales=best), informed


def fine_tune(
    control: TrainedControl, vector: Tensor, spec: Spec, rows: Transitions, updates: int
) -> tuple[TrainedControl, Tensor]:
    """Train copies of the model, the actor-critic and the `vector [1, K]` on one task's `rows`.

    An encoder stays as it is. So do the model and the vector with discrete actions, whose
    Q-learning then neither imagines nor searches.
    """
    model, rows = copy.deepcopy(control.model), control.scaled(control.encoded(rows))
    model.normalizer.widen_limits(rows)
    if spec.box is not None:
        data = model.normalizer.batch(rows)
        vector, _ = fit_world_model(model, vector, data, updates, control.config)
    return _fit_policy(replace(control, model=model), vector, spec, rows, updates), vector


def fit_single_task(
    earlier: TrainedControl | nn.Module,
    spec: Spec,
    rows: Transitions,
    updates: int,
    config: NeuralConfig,
) -> tuple[TrainedControl, Tensor]:
    """Learn one task's `rows` without sources, from the `earlier` result or the untrained φ."""
    control, _ = fit_model_and_prior(earlier, spec, rows, updates, config)
    vector = control.prior.vectors
    return _fit_policy(control, vector, spec, control.encoded(rows), updates), vector


def _fit_policy(
    control: TrainedControl, vector: Tensor, spec: Spec, rows: Transitions, updates: int
) -> TrainedControl:
    learner = learner_of(control.actor_critic, control.config, control.config.fine_tune_imitation)
    on_policy = torch.ones_like(rows.terminated)
    train_actor_critic(
        learner, control, vector, rows, updates, on_policy=on_policy, explored_horizon=spec.horizon
    )
    depth = choose_depth(control.model, vector, rows, spec.horizon, control.config)
    return replace(control, actor_critic=learner.networks, depth=depth)
