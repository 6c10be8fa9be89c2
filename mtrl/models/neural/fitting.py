"""Fits φ jointly with the T task heads, which are of low rank: one vector z for each task."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mtrl.core.actions import Discrete
from mtrl.core.batches import Transitions
from mtrl.core.errors import DivergenceError
from mtrl.core.features import set_training
from mtrl.core.simulator import Spec
from mtrl.models.neural import outliers, shards
from mtrl.models.neural.config import NeuralConfig
from mtrl.models.neural.layers import initialize, one_cycle
from mtrl.models.neural.normalizer import NormalizedBatch
from mtrl.models.neural.user_loss import AtActions, user_terms
from mtrl.models.neural.world_model import WorldModel
from mtrl.representations.checks import takes_actions


def validation_rows(count: int, vectors: Tensor, config: NeuralConfig) -> Tensor:
    """Which of `count` rows no fit sees, so that tasks can be compared. One task needs none.

    A row's draw stays the same as more are appended. A stride could fall on the same steps of each
    episode.
    """
    share = config.validation_share if len(vectors) > 1 else 0.0
    return torch.from_numpy(np.random.default_rng(0).random(count) < share).to(vectors.device)


@torch.no_grad()
def build_world_model(
    module: nn.Module, spec: Spec, rows: Transitions, config: NeuralConfig
) -> tuple[WorldModel, Tensor]:
    """An untrained model of `rows` around a copy of φ, and their tasks' vectors `[T, K]`."""
    device, shape = rows.observations.device, rows.observations.shape[1:]
    module = copy.deepcopy(module).to(device).eval()
    space, observations = spec.space, torch.zeros(2, *shape, device=device)
    if takes_actions(module, spec):
        encoded_dim = 0
        feature_dim = module(observations, observations.new_zeros(2, space.size)).shape[1]
    else:
        encoded_dim = module(observations)[0].numel()
        feature_dim = config.reward_features + encoded_dim + space.size
    # T tasks span T − 1 dimensions, and as many tasks again may join later.
    ranks = [min(k, 2 * rows.num_tasks - 1) for k in (config.dynamics_rank, config.reward_rank)]
    # Between whole numbers every move is a rare jump, and a robust fit would predict none.
    if not rows.observations.frac().any():
        config = config.with_values(student_degrees=0.0, q_student_degrees=0.0)
    model = WorldModel(module, space, shape, feature_dim, ranks, config, encoded_dim).to(device)
    model.normalizer.fit(rows)
    initialize(model.reward_encoder)
    if encoded_dim:
        initialize(model.trunk)
    vectors = config.init_scale * torch.randn(rows.num_tasks, sum(ranks)).to(device)
    for heads in (model.dynamics_heads, model.reward_heads):
        heads.copy_(config.init_scale / len(heads) ** 0.5 * torch.randn(heads.shape))
    return model, vectors


def fit_world_model(
    model: WorldModel,
    vectors: Tensor,
    data: NormalizedBatch,
    updates: int,
    config: NeuralConfig,
    loss: nn.Module | None = None,
) -> tuple[Tensor, dict[str, float]]:
    """Train `model` in place. Gives the trained `vectors [T, K]`, and the mean squared errors.

    The loss is Σₒ weightₒ·log(MSEₒ + floor) over the outputs o. That is a Gaussian likelihood with
    unknown noise, so an output that cannot be predicted takes no capacity from one that can. The
    dynamics' errors are weighed as `outliers` says. A plan needs the mean of the other outputs.

    A user's `loss` takes its place, and is trained in place too. Its labels are divided by the root
    of their MSE, so that the squared error is still the likelihood.
    """
    vectors = vectors.clone().requires_grad_()
    trained = nn.ModuleList([model] if loss is None else [model, loss])
    parameters = [each for each in trained.parameters() if each.requires_grad]
    optimizer, schedule = _build_optimizer(parameters, vectors, updates, config)
    size = model.normalizer.state_dim
    weights = vectors.new_tensor([1 / size] * size + [1, config.termination_weight])
    training_rows = (~validation_rows(len(data), vectors, config)).nonzero()[:, 0]
    errors = torch.zeros_like(weights)
    terms: dict[str, Tensor] = {}
    set_training(trained)
    shared = [*parameters, *model.representation.buffers()]
    for update in shards.local_updates(updates, shared, vectors):
        picks = torch.randint(len(training_rows), [config.model_batch_size], device=vectors.device)
        batch = data[training_rows[picks]]
        row_vectors = vectors.index_select(0, batch.tasks)
        with torch.set_grad_enabled(loss is None):
            predictions = model(batch, row_vectors)
        squares = (predictions - batch.outputs).square()
        if update:
            moves, scales = squares.detach()[:, :size], errors[:size] + config.error_floor
            shares = outliers.weights(moves, scales, model.student_degrees)
            squares = squares * functional.pad(shares, (0, 2), value=1.0)
        squares = squares.mean(0)
        errors = errors.lerp(squares.detach(), config.error_smoothing if update else 1.0)
        if loss is None:  # ∇ log MSE = ∇MSE / MSE, with a running mean as the divisor.
            (squares / (errors + config.error_floor)).dot(weights).backward()
        else:
            terms = _user_terms(loss, model, batch, row_vectors, errors + config.error_floor)
            torch.stack([*terms.values()]).sum().backward()
        nn.utils.clip_grad_norm_(parameters, config.model_grad_clip, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    model.eval()
    if not errors.isfinite().all():
        raise DivergenceError("The model's training diverged. Check the representation's outputs.")
    losses = {"moves": errors[:size].mean(), "reward": errors[size], **terms}
    return vectors.detach(), {name: value.item() for name, value in losses.items()}


def _user_terms(
    loss: nn.Module, model: WorldModel, batch: NormalizedBatch, vectors: Tensor, variances: Tensor
) -> dict[str, Tensor]:
    network, normalizer = model.representation, model.normalizer
    entered = normalizer.next_states(batch.states, batch.deltas)
    return user_terms(
        loss,
        network if model.encoded_dim else AtActions(network, batch.actions),
        partial(model.all_features, batch),
        model.heads(vectors) / variances.sqrt(),
        batch.actions,
        discrete=isinstance(normalizer.space, Discrete),
        observations=model.observations(batch.states),
        next_observations=model.observations(entered),
        tasks=batch.tasks,
        labels=batch.outputs / variances.sqrt(),
        rewards=batch.outcomes[:, 0],
        terminated=batch.outcomes[:, 1].bool(),
    )


def _build_optimizer(
    parameters: list[nn.Parameter], vectors: Tensor, updates: int, config: NeuralConfig
) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
    """AdamW, with `one_cycle` over so many `updates`."""
    groups: list[dict[str, Any]] = [
        {"params": parameters, "lr": config.model_lr * shards.lr_scale()},
        {"params": [vectors], "lr": config.vector_lr * shards.lr_scale()},
    ]
    betas = (config.model_beta1, config.model_beta2)
    optimizer = torch.optim.AdamW(
        groups, betas=betas, weight_decay=config.model_weight_decay, fused=True
    )
    return optimizer, one_cycle(optimizer, updates, config.model_warmup)
